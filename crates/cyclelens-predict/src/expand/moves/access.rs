//! Where in a buffer a load or a store is, and the layout in which it needs no shuffle.

use crate::code::{Kind, Node};
use crate::expand::expander::Expander;
use crate::expand::stores::{Place, viewed_buffer};
use crate::graph::{Op, Type, ValueId};
use crate::layout::{LANES, Layout, Layouts, SUBLANES};
use crate::shuffle::identity;

/// A load or a store of a vector.
pub(super) struct Access<'a> {
    pub(super) memref: ValueId,
    pub(super) indices: &'a [ValueId],
    pub(super) mask: Option<ValueId>,
    pub(super) vector: ValueId,
    pub(super) shape: &'a [usize],
    pub(super) strides: Vec<usize>,
    /// The buffer, or the last view of it that changed its shape or its type.
    whole: ValueId,
    /// The sizes of `whole`.
    sizes: &'a [Option<u64>],
    /// The first element's index along each axis of `whole`.
    starts: Vec<Index>,
    /// The axis of `whole` for each of the vector's.
    axes: Vec<usize>,
}

/// A constant plus values that are only known when the kernel runs.
#[derive(Clone, Default)]
struct Index {
    constant: usize,
    values: Vec<ValueId>,
}

impl<'a> Access<'a> {
    pub(super) fn of(layouts: &Layouts<'a>, op: &'a Op) -> Option<Access<'a>> {
        let (vector, operands) = match op.results.first() {
            Some(&result) => (result, op.operands.as_slice()),
            None => op.operands.split_first().map(|(&stored, rest)| (stored, rest))?,
        };
        let (shape, (&memref, rest)) = (layouts.shape(vector)?, operands.split_first()?);
        let (indices, mask) = rest.split_at_checked(shape.len())?;
        let given = op.integers("strides").unwrap_or_default();
        let stride = |axis| given.get(axis).map_or(1, |&it: &i64| it.clamp(0, 1 << 24) as usize);
        let mut access = Access {
            memref,
            indices,
            mask: mask.first().copied(),
            vector,
            shape,
            strides: (0..shape.len()).map(stride).collect(),
            whole: memref,
            sizes: sizes(layouts, memref).filter(|sizes| sizes.len() == shape.len())?,
            starts: vec![Index::default(); shape.len()],
            axes: (0..shape.len()).collect(),
        };
        access.add(layouts, indices);
        while access.leave_view(layouts).is_some() {}
        (!shape.is_empty()).then_some(access)
    }

    /// The layout that the elements have in memory. A store gives the one that they are in now.
    pub(super) fn layout(&self, layouts: &Layouts, stored: Option<Layout>) -> Option<Layout> {
        let native = layouts.native(self.vector)?;
        let start = |back: usize| self.starts[self.axes[self.axes.len() - back]].constant;
        let column = Some(start(1) % LANES);
        let &[.., rows, columns] = self.shape else {
            let column = Some(start(1) % (LANES * native.packing()));
            return Some(native.with_rows(1).with_offsets([Some(0), column]));
        };
        let tile = self.tile_rows(native);
        let is_short = tile == 1 && stored.is_none();
        let (rows, row) = if self.is_strided() {
            (native.rows, 0)
        } else if native.bits == 32 && rows == 1 && (columns > LANES || is_short) {
            // One load takes a row from each of eight tiles.
            (1, 0)
        } else if native.bits == 32 && self.is_one_tile_wide() {
            // Its rows follow each other in memory, so a vreg may start at any.
            (native.rows, stored.and_then(|stored| stored.offsets[0]).unwrap_or(0) % native.rows)
        } else if native.bits == 32 && rows == 1 {
            (tile, 0)
        } else if tile >= SUBLANES && start(2) % tile + rows > tile {
            // The compiler joins the tiles of packed elements that fill a vreg into one access.
            (native.rows, start(2) % tile)
        } else {
            (tile, start(2) % tile)
        };
        Some(native.with_rows(rows).with_offsets([Some(row), column]))
    }

    /// The rows of the tiles that the buffer is stored in. A short buffer has short tiles.
    pub(super) fn tile_rows(&self, native: Layout) -> usize {
        let rows = self.sizes.iter().rev().nth(1).copied().flatten().unwrap_or(u64::MAX);
        (rows.min(SUBLANES as u64) as usize).next_power_of_two().max(native.packing())
    }

    pub(super) fn is_strided(&self) -> bool {
        self.strides.iter().any(|&stride| stride != 1)
    }

    /// Tells whether it takes so few packed rows, from an unknown one on, that they may need shifts.
    pub(super) fn may_start_within_words(&self, layout: Layout) -> bool {
        let row = self.axes.iter().rev().nth(1).map(|&axis| &self.starts[axis]);
        row.is_some_and(|row| !row.values.is_empty())
            && layout.matrix(self.shape)[0] < layout.packing()
    }

    pub(super) fn is_one_tile_wide(&self) -> bool {
        self.sizes.last().copied().flatten().is_some_and(|columns| columns <= LANES as u64)
    }

    /// Tells whether it covers all rows and all columns of the buffer.
    pub(super) fn has_whole_matrices(&self) -> bool {
        let mut sizes = self.sizes.iter().rev().zip(self.shape.iter().rev()).take(2);
        sizes.all(|(&whole, &own)| whole == Some(own as u64))
    }

    /// Returns where the vreg at `index` is.
    pub(super) fn place(&self, layout: Layout, full: &[usize], index: &[usize], place: &mut Place) {
        let [rows, columns] = layout.elements_in(full, index);
        let rank = self.shape.len();
        let span = |whole_axis: usize| {
            let start = self.starts[whole_axis].constant;
            let Some(axis) = self.axes.iter().position(|&it| it == whole_axis) else {
                return start..=start;
            };
            let own = match rank - axis {
                1 => columns.clone(),
                2 => rows.clone(),
                _ => index[axis]..index[axis] + 1,
            };
            let at = |element: usize| start + element * self.strides[axis];
            at(own.start)..=at(own.end.saturating_sub(1))
        };
        let count = self.starts.len();
        place.matrix =
            (0..count.saturating_sub(2)).fold(0, |all, axis| identity((all, span(axis))));
        place.rows = count.checked_sub(2).map_or(0..=0, span);
        place.columns = span(count - 1);
        place.form = identity((layout, &self.strides));
    }

    /// Returns a place in this access's buffer, for [`Access::place`] to fill in.
    pub(super) fn origin(&self, layouts: &Layouts) -> Place {
        let values = Vec::from_iter(self.starts.iter().map(|index| &index.values));
        Place::in_buffer(viewed_buffer(layouts, self.whole), identity((self.whole, values)))
    }

    /// Works out the part of an address that is not a constant. Each index is scaled and added.
    pub(super) fn address(&self, ex: &mut Expander) -> Option<Node> {
        let mut address = ex.scalar(self.memref);
        for (axis, &index) in self.indices.iter().enumerate() {
            if ex.layouts.integer(index).is_none() {
                let index = ex.scalar(index);
                let scaled = ex.code.add(Kind::Scalar, "scale", identity(axis), &[index]);
                address = ex.code.add(Kind::Scalar, "address", 0, &[address, scaled]);
            }
        }
        Some(address).filter(|&address| ex.code.kind(address) != Kind::Constant)
    }

    /// Steps from a slice or a squeeze to the memref that it is a view of.
    fn leave_view(&mut self, layouts: &Layouts<'a>) -> Option<()> {
        let view = layouts.definer(self.whole)?;
        let (&outer, rest) = view.operands.split_first()?;
        let outer_sizes = sizes(layouts, outer)?;
        match view.name.as_str() {
            "tpu.memref_slice" if outer_sizes.len() == self.sizes.len() => self.add(layouts, rest),
            "tpu.annotate" if outer_sizes == self.sizes => {}
            "tpu.memref_squeeze" => {
                let mut outer_axes = (0..outer_sizes.len()).rev();
                let matching = |size| outer_axes.find(|&axis| outer_sizes[axis] == size);
                let mut kept: Vec<_> =
                    self.sizes.iter().rev().copied().map(matching).collect::<Option<_>>()?;
                kept.reverse();
                let mut starts = vec![Index::default(); outer_sizes.len()];
                kept.iter().zip(self.starts.drain(..)).for_each(|(&axis, it)| starts[axis] = it);
                self.axes.iter_mut().for_each(|axis| *axis = kept[*axis]);
                self.starts = starts;
            }
            _ => return None,
        }
        (self.whole, self.sizes) = (outer, outer_sizes);
        Some(())
    }

    fn add(&mut self, layouts: &Layouts, indices: &[ValueId]) {
        for (start, &index) in self.starts.iter_mut().zip(indices) {
            start.add(layouts, index);
        }
    }
}

impl Index {
    fn add(&mut self, layouts: &Layouts, mut value: ValueId) {
        let constant =
            |value| usize::try_from(layouts.integer(value)?).ok().filter(|&it| it < 1 << 32);
        loop {
            if let Some(number) = constant(value) {
                self.constant += number;
                return;
            }
            match layouts.definer(value).map(|op| (op.name.as_str(), op.operands.as_slice())) {
                Some(("arith.index_cast", &[inner])) => value = inner,
                Some(("arith.addi", &[inner, added])) if constant(added).is_some() => {
                    self.constant += constant(added).unwrap_or(0);
                    value = inner;
                }
                _ => return self.values.push(value),
            }
        }
    }
}

fn sizes<'a>(layouts: &Layouts<'a>, memref: ValueId) -> Option<&'a [Option<u64>]> {
    if let Type::Memref { shape, .. } = layouts.graph.type_of(memref) { Some(shape) } else { None }
}
