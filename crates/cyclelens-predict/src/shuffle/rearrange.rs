//! Builds vregs out of any pieces of others, by rotating each piece into place and selecting it.

use std::ops::Range;

use super::Shuffler;
use crate::code::Node;
use crate::layout::{LANES, Layout, SUBLANES, Vregs};

/// How much of a vreg one select takes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pieces {
    Largest,
    /// A reshape starts from zeros, and adds one row at a time.
    Rows,
}

/// The elements of one vreg that reach their places in another by the same moves.
struct Piece {
    moves: Moves,
    /// A bit for each slot that it fills.
    slots: u128,
    lanes: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Moves {
    vreg: Node,
    lanes: usize,
    sublanes: usize,
    /// How far packed elements move within their 32 bits.
    elements: isize,
}

impl Shuffler<'_> {
    /// Makes a vector with the full shape `full`. For the index of one of its elements, `locate`
    /// writes that element's index in `vregs`, and tells how many columns follow it in both.
    pub(crate) fn rearrange(
        &mut self,
        vregs: &Vregs,
        to: Layout,
        full: &[usize],
        size: Pieces,
        mut locate: impl FnMut(&[usize], &mut [usize]) -> usize,
    ) -> Vregs {
        let (from, last) = (vregs.layout, full.len() - 1);
        let (mut element, mut source) = (full.to_vec(), vec![0; vregs.grid().len()]);
        let mut pieces: Vec<Piece> = Vec::new();
        Vregs::from_fn(to, &to.grid_of_full(full), |index| {
            if self.code.is_full() {
                return vregs.nodes()[0];
            }
            element.copy_from_slice(index);
            let [rows, columns] = to.elements_in(full, index);
            for row in rows {
                let mut column = columns.start;
                while column < columns.end {
                    element[last - 1..].copy_from_slice(&[row, column]);
                    let run = locate(&element, &mut source);
                    let (slot, lane) = to.place(&mut element);
                    let (mut old_slot, mut old_lane) = from.place(&mut source);
                    if from.offsets[0].is_none() {
                        old_slot += slot % from.rows;
                    }
                    if from.offsets[1].is_none() {
                        (old_slot, old_lane) = (old_slot + slot / from.rows * from.rows, lane);
                    }
                    let run = run.clamp(1, (columns.end - column).min(LANES - lane.max(old_lane)));
                    let packing = to.packing();
                    let moves = Moves {
                        vreg: vregs.at(&source),
                        lanes: lane.wrapping_sub(old_lane) % LANES,
                        sublanes: (slot / packing).wrapping_sub(old_slot / packing) % SUBLANES,
                        elements: (slot % packing) as isize - (old_slot % packing) as isize,
                    };
                    add_piece(&mut pieces, size, moves, slot, lane..lane + run);
                    column += run;
                    self.code.spend(pieces.len() / 16);
                }
            }
            let mut result = (size == Pieces::Rows).then(|| self.code.constant(0));
            for Piece { moves, slots, lanes } in pieces.drain(..) {
                let moved = self.make_moves(moves, size);
                result =
                    Some(result.map_or(moved, |rest| self.select((slots, lanes), moved, rest)));
            }
            result.unwrap_or(vregs.nodes()[0])
        })
    }

    fn make_moves(&mut self, moves: Moves, size: Pieces) -> Node {
        let shift = |shuffler: &mut Self, vreg| match moves.elements {
            0 => vreg,
            by => shuffler.valu("shift elements", by, &[vreg]),
        };
        let vreg = self.rotate_lanes(moves.vreg, moves.lanes);
        // The order decides which of the two steps other pieces can share.
        if size == Pieces::Rows {
            let rotated = self.rotate_sublanes(vreg, moves.sublanes);
            shift(self, rotated)
        } else {
            let shifted = shift(self, vreg);
            self.rotate_sublanes(shifted, moves.sublanes)
        }
    }
}

fn add_piece(
    pieces: &mut Vec<Piece>,
    size: Pieces,
    moves: Moves,
    slot: usize,
    lanes: Range<usize>,
) {
    let slots = 1 << (slot % u128::BITS as usize);
    let joinable = if size == Pieces::Largest { &mut pieces[..] } else { &mut [] };
    match joinable.iter_mut().rfind(|piece| piece.moves == moves) {
        Some(piece) => {
            piece.slots |= slots;
            piece.lanes = piece.lanes.start.min(lanes.start)..piece.lanes.end.max(lanes.end);
        }
        None => pieces.push(Piece { moves, slots, lanes }),
    }
}
