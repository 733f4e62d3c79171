//! Changes how many rows a vreg's window has.
//!
//! Going from 2 rows by 512 columns to 8 by 128, four vregs each give a quarter to four others.

use super::{Shuffler, identity};
use crate::code::{Kind, Node};
use crate::layout::{LANES, Layout, SUBLANES, Vregs};

impl Shuffler<'_> {
    /// The result has the rows of `wanted`, and its offsets too where that costs nothing more.
    pub(super) fn retile(&mut self, vregs: &Vregs, shape: &[usize], wanted: Layout) -> Vregs {
        let from = vregs.layout;
        let to = from.with_rows(wanted.rows).aligned_towards(from, wanted);
        if let Some(same) = vregs.seen_as(to, shape) {
            return same;
        }
        let (fewer, more) = (from.rows.min(to.rows), from.rows.max(to.rows));
        let packing = from.packing();
        if fewer < packing && more > packing {
            let halfway = self.retile(vregs, shape, wanted.with_rows(packing));
            return self.retile(&halfway, shape, wanted);
        }
        // One instruction unpacks a half of each of two vregs, and packs those together.
        if fewer == SUBLANES && more == from.native_rows() && packing < 8 {
            return vregs
                .regrouped(shape, to, |sources, part| self.pack(sources, ("halves", part)));
        }
        if fewer < packing {
            let unpacked = self.unpack_all(vregs, shape, 32, fewer);
            return self.pack_all(&unpacked, shape, to);
        }
        let is_one_row = from.offsets[0].is_none() || (packing == 1 && from.matrix(shape)[0] == 1);
        let can_permute = !self.machine.arithmetic.rotates_by_one_sublane.value;
        if to.rows > from.rows && is_one_row && (can_permute || wanted.offsets[0].is_none()) {
            let to = to.with_offsets([None, to.offsets[1]]);
            let row = from.offsets[0];
            let vregs = vregs.clone().with_layout(from.with_offsets([None, from.offsets[1]]));
            return vregs.regrouped(shape, to, |sources, part| {
                Some(self.permute_sublanes(sources[0]?, ("row of tile", row, part)))
            });
        }
        let is_near_corner = from.offsets == to.offsets && from.offsets[1].unwrap_or(0) < LANES;
        vregs.regrouped(shape, to, |sources, part| {
            if self.machine.arithmetic.combines_halves.value {
                self.exchange(sources, part, more < from.native_rows())
            } else if can_permute && to.rows < from.rows && is_near_corner {
                self.rotate_and_select(sources, part, [fewer, more].map(|rows| rows / packing))
            } else {
                Some(self.through_memory(sources, part))
            }
        })
    }

    /// Gathers one `part` of each of the `sources`, in one round for each halving of their number.
    /// All parts of the same sources share the earlier rounds.
    pub(crate) fn exchange(
        &mut self,
        sources: &[Option<Node>],
        part: usize,
        permutes_last: bool,
    ) -> Option<Node> {
        let (left, right) = match sources {
            [] => return None,
            [only] => return *only,
            _ => sources.split_at(sources.len() / 2),
        };
        let [left, right] = [left, right].map(|half| self.exchange(half, part / 2, true));
        let is_high = part % 2 == 1;
        let combined = match (left, right) {
            (Some(left), None) if !is_high => left,
            (None, Some(right)) if is_high => right,
            _ => self.combine_halves(left.or(right)?, right.or(left)?, is_high),
        };
        Some(if permutes_last { self.permute_sublanes(combined, "interleave") } else { combined })
    }

    /// Puts together the low four sublanes of two vregs, or their high four.
    fn combine_halves(&mut self, left: Node, right: Node, is_high: bool) -> Node {
        if self.machine.arithmetic.combines_halves.value {
            return self.valu("combine halves", is_high, &[left, right]);
        }
        let (moving, staying) = if is_high { (left, right) } else { (right, left) };
        let moved = self.rotate_sublanes(moving, SUBLANES / 2);
        self.select(("half", is_high), moved, staying)
    }

    /// Each tile of the sources is rotated once for all of its parts, and the selection is rotated
    /// into place. `new` and `old` are the sublanes of a tile.
    fn rotate_and_select(
        &mut self,
        sources: &[Option<Node>],
        part: usize,
        [new, old]: [usize; 2],
    ) -> Option<Node> {
        let tiles = sources
            .iter()
            .flat_map(|&source| (0..SUBLANES).step_by(old).map(move |at| (source, at)));
        let mut result = None;
        for ((source, at), place) in tiles.zip((0..).step_by(new)) {
            let Some(source) = source else { continue };
            let rotated = self.rotate_sublanes(source, place + SUBLANES - at);
            let mask = (new, (place + part * new) % SUBLANES);
            result = Some(result.map_or(rotated, |rest| self.select(mask, rotated, rest)));
        }
        Some(self.rotate_sublanes(result?, SUBLANES - part * new % SUBLANES))
    }

    /// Stores the sources in the compiler's scratch memory, and loads a part with a stride.
    fn through_memory(&mut self, sources: &[Option<Node>], part: usize) -> Node {
        let stores = Vec::from_iter(sources.iter().zip(0..).filter_map(|(source, place)| {
            Some(self.code.add(Kind::Store, "store", place, &[(*source)?]))
        }));
        let stored = self.code.join(&stores);
        self.code.load(identity(("scratch", part)), &[stored])
    }
}
