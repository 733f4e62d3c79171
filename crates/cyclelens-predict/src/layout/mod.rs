//! How each vector of a module lies in vregs.
//!
//! A vreg has 8 sublanes of 128 lanes of 32 bits. A vector's last two axes, its rows and columns,
//! are cut into windows of one vreg each, and every other axis only counts vregs. So an
//! `f32[3, 20, 256]` takes a grid of 3 by 3 by 2 vregs. Narrower elements are packed: each sublane
//! holds two rows of `bf16`, and the window has 16 rows.

mod infer;
mod vregs;

use std::ops::Range;

pub(crate) use self::infer::{Choose, Layouts};
pub(crate) use self::vregs::{Vregs, flatten, for_each_index, unflatten};
use crate::graph::{Element, Shape};

pub(crate) const SUBLANES: usize = 8;
pub(crate) const LANES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    /// A mask has the width of the elements that it selects between.
    pub(crate) bits: usize,
    /// The rows of a vreg's window. With fewer rows than fit, it has that many more columns.
    pub(crate) rows: usize,
    /// The row and the column of the first element in its window. None means that the vector is
    /// the same all along that axis, and that its vregs are too.
    pub(crate) offsets: [Option<usize>; 2],
    pub(crate) implicit: Implicit,
}

/// Which of the two axes of the window the vector lacks. They count as axes of size 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Implicit {
    Neither,
    /// The vector's last axis lies along the lanes, in one row.
    Rows,
    /// The vector's last axis lies along the sublanes, in one column.
    Columns,
    Both,
}

impl Layout {
    /// Windows of 128 columns, filled from their corner.
    pub(crate) fn native(bits: usize, rank: usize) -> Layout {
        let bits = bits.clamp(2, 32).next_power_of_two();
        let implicit = match rank {
            0 => Implicit::Both,
            1 => Implicit::Rows,
            _ => Implicit::Neither,
        };
        Layout { bits, rows: SUBLANES * 32 / bits, offsets: [Some(0); 2], implicit }
    }

    /// A mask is taken to select between elements of 32 bits.
    pub(crate) fn native_of(element: &Element, rank: usize) -> Layout {
        Layout::native(if element.is_mask() { 32 } else { element.bits() }, rank)
    }

    pub(crate) fn with_offsets(self, offsets: [Option<usize>; 2]) -> Layout {
        Layout { offsets, ..self }
    }

    /// Offsets that the new window is too small for wrap around.
    pub(crate) fn with_rows(self, rows: usize) -> Layout {
        let layout = Layout { rows: rows.clamp(1, self.native_rows()), ..self };
        let window = layout.window();
        layout.with_offsets([0, 1].map(|axis| self.offsets[axis].map(|at| at % window[axis])))
    }

    pub(crate) fn with_native_rows(self) -> Layout {
        self.with_rows(self.native_rows())
    }

    pub(crate) fn without_replication(self) -> Layout {
        self.with_offsets(self.offsets.map(|offset| offset.or(Some(0))))
    }

    /// How many elements share the 32 bits of a lane.
    pub(crate) fn packing(self) -> usize {
        32 / self.bits
    }

    pub(crate) fn native_rows(self) -> usize {
        SUBLANES * self.packing()
    }

    pub(crate) fn has_native_rows(self) -> bool {
        self.rows == self.native_rows()
    }

    /// The rows and the columns that one vreg holds.
    pub(crate) fn window(self) -> [usize; 2] {
        [self.rows, (self.native_rows() / self.rows).max(1) * LANES]
    }

    /// Returns `shape` with the implicit axes put in, so that it ends in rows and columns.
    pub(crate) fn full_shape(self, shape: &[usize]) -> Shape {
        self.implicit.insert(shape, 1)
    }

    /// Returns the rows and the columns of a vector.
    pub(crate) fn matrix(self, shape: &[usize]) -> [usize; 2] {
        let full = self.full_shape(shape);
        [full[full.len() - 2], full[full.len() - 1]]
    }

    /// Returns how many vregs a vector takes along each axis of its full shape.
    pub(crate) fn grid(self, shape: &[usize]) -> Shape {
        self.grid_of_full(&self.full_shape(shape))
    }

    pub(crate) fn grid_of_full(self, full: &[usize]) -> Shape {
        let mut grid = full.to_vec();
        let first = grid.len() - 2;
        for (axis, size) in grid[first..].iter_mut().enumerate() {
            let windows = |at: usize| size.saturating_add(at).div_ceil(self.window()[axis]);
            *size = self.offsets[axis].map_or(1, windows);
        }
        grid
    }

    /// Tells whether a vector takes several times the vregs that the largest VMEM could spill.
    pub(crate) fn is_too_large(self, shape: &[usize]) -> bool {
        let most = if cfg!(fuzzing) { 1 << 10 } else { 1 << 17 };
        self.grid(shape).into_iter().fold(1, usize::saturating_mul) > most
    }

    /// Returns the rows and the columns of a full shape that the vreg at `index` holds. Along a
    /// replicated axis, that is the first.
    pub(crate) fn elements_in(self, full: &[usize], index: &[usize]) -> [Range<usize>; 2] {
        [0, 1].map(|axis| {
            let Some(offset) = self.offsets[axis] else { return 0..1 };
            let (size, window) = (full[full.len() - 2 + axis], self.window()[axis]);
            let start = index[index.len() - 2 + axis] * window;
            start.saturating_sub(offset)..(start + window).saturating_sub(offset).min(size)
        })
    }

    /// Returns the rows and the columns of its window that the vreg at `index` fills.
    pub(crate) fn filled_part(self, full: &[usize], index: &[usize]) -> [Range<usize>; 2] {
        let elements = self.elements_in(full, index);
        [0, 1].map(|axis| {
            let Some(offset) = self.offsets[axis] else { return 0..self.window()[axis] };
            let start = (elements[axis].start + offset) % self.window()[axis];
            start..start + elements[axis].len()
        })
    }

    /// Returns the layout without implicit axes that a vector in this one is cheapest to move to.
    pub(crate) fn for_full_matrix(self, shape: &[usize]) -> Layout {
        let native = Layout::native(self.bits, shape.len());
        let is_one_row = native.matrix(shape)[0] == 1 && self.implicit == Implicit::Columns;
        let column = if self.implicit == Implicit::Rows { self.offsets[1] } else { Some(0) };
        native.with_offsets([(!is_one_row).then_some(0), column]).with_native_rows()
    }

    /// Turns the index of an element into that of its vreg, and returns its slot and its lane
    /// there. The slots of a vreg hold the first 128 columns of each row, then the next 128.
    pub(crate) fn place(self, index: &mut [usize]) -> (usize, usize) {
        let (first, window) = (index.len() - 2, self.window());
        let [row, column] = [0, 1].map(|axis| {
            let at = self.offsets[axis].map_or(0, |offset| offset + index[first + axis]);
            index[first + axis] = at / window[axis];
            at % window[axis]
        });
        (column / LANES * self.rows + row, column % LANES)
    }

    /// Takes those offsets of `wanted` that whole windows of `from`, or of this, can move to.
    pub(crate) fn aligned_towards(self, from: Layout, wanted: Layout) -> Layout {
        self.with_offsets([0, 1].map(|axis| {
            let (own, window) = (self.offsets[axis]?, self.window()[axis]);
            let step = window.min(from.window()[axis]);
            let fits = |offset: &usize| offset % step == own % step && *offset < window;
            wanted.offsets[axis].filter(fits).or(Some(own))
        }))
    }

    /// Tells whether the vregs of a vector in this layout serve, as they are, for `other`.
    pub(crate) fn serves_as(self, other: Layout, shape: &[usize]) -> bool {
        if self.bits != other.bits {
            return false;
        }
        if self.offsets == [None; 2] && self.implicit == other.implicit {
            return true;
        }
        let matrix = self.matrix(shape);
        let has_offset = |axis: usize| {
            // A window of one row has no other row that could differ.
            let is_whole = axis == 0 && self.rows == 1 && other.rows == 1 && matrix[0] == 1;
            self.offsets[axis].is_none() || self.offsets[axis] == other.offsets[axis] || is_whole
        };
        let ends = |axis: usize| other.offsets[axis].unwrap_or(0).saturating_add(matrix[axis]);
        let is_in_first_tile = ends(0) <= self.rows.min(other.rows)
            && ends(1) <= LANES
            && (other.offsets[0].is_some() || other.rows <= self.rows || self.offsets[0].is_none());
        matrix == other.matrix(shape)
            && has_offset(0)
            && has_offset(1)
            && (self.rows == other.rows || is_in_first_tile)
    }

    /// Returns a layout that both serve as, if there is one. It keeps what both replicate.
    pub(crate) fn join(self, other: Layout, shape: &[usize]) -> Option<Layout> {
        let offsets = [0, 1].map(|axis| self.offsets[axis].or(other.offsets[axis]));
        let candidates = [other, self, self.with_offsets(offsets)];
        candidates.into_iter().find(|&it| self.serves_as(it, shape) && other.serves_as(it, shape))
    }
}

impl Implicit {
    /// Puts `filler` into `values`, which has one for each axis, for the axes that are implicit.
    pub(crate) fn insert<T: Copy>(self, values: &[T], filler: T) -> Vec<T> {
        let mut full = values.to_vec();
        match self {
            Implicit::Neither => {}
            Implicit::Rows => full.insert(full.len().saturating_sub(1), filler),
            Implicit::Columns => full.push(filler),
            Implicit::Both => full.extend([filler; 2]),
        }
        while full.len() < 2 {
            full.insert(0, filler);
        }
        full
    }

    /// Returns where an axis of a vector of this rank is in its full shape.
    pub(crate) fn full_axis(self, axis: usize, rank: usize) -> usize {
        axis + usize::from(self == Implicit::Rows && axis + 1 == rank)
    }
}
