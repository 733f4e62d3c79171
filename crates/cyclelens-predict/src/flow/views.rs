//! Follows what part of which buffer each memref refers to.

use cyclelens_timing::arithmetic::Arithmetic;

use super::builder::Builder;
use super::program::{Dimension, Place, Register, View};
use crate::graph::Type;
use crate::interface::Memory;

impl Builder {
    /// Returns the whole of a new buffer of this type.
    pub(super) fn new_view(&mut self, of: &Type, operand: Option<usize>) -> View {
        let start =
            Place { buffer: self.buffer(Memory::of(of), operand), offset: self.constant(0) };
        let dimensions = self.dimensions(shape_of(of), Register::DATA);
        View { start, dimensions, bits: of.element().bits() as u64 }
    }

    /// Returns the place of the element at these `indices`.
    pub(super) fn element(&mut self, view: &View, indices: &[Register]) -> Place {
        let mut indices = indices.iter().rev();
        let (mut offset, mut stride) = (view.start.offset, self.constant(1));
        for dimension in view.dimensions.iter().rev() {
            if !dimension.is_squeezed {
                let index = indices.next().copied().unwrap_or(Register::DATA);
                let distance = self.binary(Arithmetic::Multiply, index, stride);
                offset = self.binary(Arithmetic::Add, offset, distance);
            }
            let whole = dimension.whole.map_or(dimension.size, |whole| self.size(whole));
            stride = self.binary(Arithmetic::Multiply, stride, whole);
        }
        Place { offset, ..view.start }
    }

    pub(super) fn slice(&mut self, view: &View, starts: &[Register], sizes: &[Register]) -> View {
        let mut slice = View { start: self.element(view, starts), ..view.clone() };
        let kept = slice.dimensions.iter_mut().filter(|dimension| !dimension.is_squeezed);
        kept.zip(sizes).for_each(|(dimension, &size)| dimension.size = size);
        slice
    }

    /// Returns the sizes of a memref's type, with the `dynamic` ones filled in.
    pub(super) fn sizes(&mut self, of: &Type, dynamic: &[Register]) -> Vec<Register> {
        let mut dynamic = dynamic.iter().copied();
        let size = |size: &Option<u64>| match size {
            Some(size) => self.size(*size),
            None => dynamic.next().unwrap_or(Register::DATA),
        };
        shape_of(of).iter().map(size).collect()
    }

    pub(super) fn squeeze(&mut self, mut view: View, from: &Type, to: &Type) -> View {
        // Where either of two dimensions of one element could be the one that goes, it is the first.
        let mut remaining = shape_of(to).iter().rev().peekable();
        let kept = view.dimensions.iter_mut().rev().filter(|dimension| !dimension.is_squeezed);
        for (dimension, size) in kept.zip(shape_of(from).iter().rev()) {
            dimension.is_squeezed = remaining.next_if_eq(&size).is_none();
        }
        view
    }

    /// The dimensions that stay as they are, at either end, keep their strides.
    pub(super) fn reshape(&mut self, view: View, to: &Type) -> View {
        let one = self.constant(1);
        let elements =
            view.sizes().fold(one, |all, size| self.binary(Arithmetic::Multiply, all, size));
        let fixed = self.size(shape_of(to).iter().flatten().product());
        let is_told = shape_of(to).iter().filter(|size| size.is_none()).count() == 1;
        let dynamic = if is_told { self.divide(elements, fixed, false) } else { Register::DATA };
        let mut dimensions = self.dimensions(shape_of(to), dynamic);
        let ends = dimensions.iter_mut().rev().zip(view.dimensions.iter().rev());
        ends.take_while(|(new, old)| new.size == old.size)
            .for_each(|(new, old)| new.whole = old.whole);
        // Elements keep their order only if no dimension but the first was a part of the buffer's.
        let inner = view.dimensions.iter().skip_while(|it| it.size == one).skip(1);
        let is_contiguous =
            inner.into_iter().all(|it| it.whole == self.constant_in(it.size).map(u64::from));
        let offset = if is_contiguous { view.start.offset } else { Register::DATA };
        View { start: Place { offset, ..view.start }, dimensions, bits: view.bits }
    }

    /// Elements of another width are packed along the second dimension from the end.
    pub(super) fn bitcast(&mut self, mut view: View, to: &Type) -> View {
        let (old, new) = (view.bits, to.element().bits() as u64);
        let mut kept = view.dimensions.iter_mut().rev().filter(|dimension| !dimension.is_squeezed);
        let last = kept.next();
        if let Some(packed) = kept.next().or(last).filter(|_| old != new) {
            let (bits, width) =
                (self.with(Arithmetic::Multiply, packed.size, old as u32), self.size(new));
            packed.size = self.divide(bits, width, false);
            packed.whole = packed.whole.map(|whole| whole.saturating_mul(old) / new);
            view.start.offset = Register::DATA;
        }
        View { bits: new, ..view }
    }

    fn dimensions(&mut self, shape: &[Option<u64>], dynamic: Register) -> Vec<Dimension> {
        let dimension = |&whole: &Option<u64>| {
            let size = whole.map_or(dynamic, |size| self.size(size));
            Dimension { size, whole, is_squeezed: false }
        };
        shape.iter().map(dimension).collect()
    }
}

pub(super) fn shape_of(of: &Type) -> &[Option<u64>] {
    if let Type::Memref { shape, .. } = of { shape } else { &[] }
}
