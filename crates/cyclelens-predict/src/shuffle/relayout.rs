//! Takes a vector from one layout to another.

use super::Shuffler;
use super::rearrange::Pieces;
use crate::code::Known;
use crate::layout::{Implicit, Layout, Vregs};

impl Shuffler<'_> {
    /// The window changes first, then the implicit axes, and last the offsets.
    pub(crate) fn relayout(&mut self, vregs: &Vregs, shape: &[usize], wanted: Layout) -> Vregs {
        if let Some(same) = vregs.seen_as(wanted, shape) {
            return same;
        }
        if vregs.layout.bits != wanted.bits {
            return self.repack(vregs, shape, wanted);
        }
        self.code.known_by(Known::Passes);
        let (from, to) = (vregs.layout, wanted.full_shape(shape));
        let has_column = [from.implicit, wanted.implicit].contains(&Implicit::Columns);
        let renamed = Layout { implicit: wanted.implicit, ..from };
        let vregs = if from.matrix(shape) == wanted.matrix(shape) {
            vregs.reshaped(shape, renamed, shape)
        } else if from.rows == 1 && !has_column {
            // Each row has vregs of its own, whether it counts as a matrix or as a row of one.
            let offsets = [Some(0), from.offsets[1]];
            let vregs = vregs.clone().with_layout(from.with_offsets(offsets));
            vregs.reshaped(shape, renamed.with_offsets(offsets), shape)
        } else {
            return self.change_implicit(vregs, shape, wanted);
        };
        let vregs = self.retile(&vregs, shape, wanted);
        self.shift(&vregs, &to, wanted)
    }

    /// Mosaic's open passes change the window first, even where they then have to change it back. For a
    /// reduction's column, timed kernels show that today's compiler does not.
    fn change_implicit(&mut self, vregs: &Vregs, shape: &[usize], wanted: Layout) -> Vregs {
        let from = vregs.layout;
        if from.bits < 32 {
            self.code.known_by(Known::Guess);
        }
        let vregs = match from.implicit {
            Implicit::Columns => vregs.clone(),
            _ => self.retile(vregs, shape, wanted),
        };
        self.regroup(
            &vregs,
            &from.full_shape(shape),
            wanted,
            &wanted.full_shape(shape),
            Pieces::Largest,
        )
    }

    pub(crate) fn relayout_mask(
        &mut self,
        masks: &Vregs,
        shape: &[usize],
        wanted: Layout,
    ) -> Vregs {
        let from = masks.layout;
        let is_uniform = from.offsets == [None; 2];
        let cast = Layout { bits: wanted.bits, ..from }.with_rows(wanted.rows);
        if is_uniform && let Some(same) = masks.clone().with_layout(cast).seen_as(wanted, shape) {
            return same;
        }
        if let Some(same) = masks.seen_as(wanted, shape) {
            return same;
        }
        let is_aligned = (from.offsets, from.implicit) == (wanted.offsets, wanted.implicit);
        if (from.bits, wanted.bits) == (32, 16) && is_aligned && from.rows <= wanted.rows {
            self.code.known_by(Known::Passes);
            return self.pack_masks(masks, shape, wanted);
        }
        self.as_numbers(masks, |shuffler, numbers| shuffler.relayout(numbers, shape, wanted))
    }

    /// Changes only the offsets. `full` is the vector's full shape.
    pub(super) fn shift(&mut self, vregs: &Vregs, full: &[usize], wanted: Layout) -> Vregs {
        let mut vregs = vregs.clone();
        if wanted.offsets[0].is_none() {
            vregs = self.replicate_rows(&vregs);
        }
        if wanted.offsets[1].is_none() {
            vregs = self.replicate_columns(&vregs);
        }
        for axis in [0, 1] {
            let mut offsets = vregs.layout.offsets;
            if offsets[axis].is_some() && offsets[axis] != wanted.offsets[axis] {
                offsets[axis] = wanted.offsets[axis];
                let layout = vregs.layout.with_offsets(offsets);
                vregs = self.rearrange(&vregs, layout, full, Pieces::Largest, |index, source| {
                    source.copy_from_slice(index);
                    usize::MAX
                });
            }
        }
        vregs.with_layout(wanted)
    }
}
