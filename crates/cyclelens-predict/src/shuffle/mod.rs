//! The instructions that move a vector's elements from some vregs into others. It knows no ops.
//!
//! A vreg is seen as slots of 128 lanes: one for each sublane, or several where elements are
//! packed. Moving between slots takes the VALU, and moving between lanes takes an XLU.

mod columns;
mod pack;
mod rearrange;
mod relayout;
mod retile;
#[cfg(test)]
pub(crate) mod tests;

use std::hash::{BuildHasher, Hash};

use cyclelens_machine::Machine;
use rustc_hash::FxBuildHasher;

pub(crate) use self::rearrange::Pieces;
use crate::code::{Code, Kind, Node};
use crate::layout::{LANES, Layout, SUBLANES, Vregs};

pub(crate) struct Shuffler<'a> {
    pub(crate) code: &'a mut Code,
    pub(crate) machine: &'a Machine,
}

/// Makes an instruction's immediate out of whatever tells it from others.
pub(crate) fn identity(parts: impl Hash) -> u64 {
    FxBuildHasher.hash_one(parts)
}

impl Shuffler<'_> {
    /// Moves each sublane to the one that is `by` higher.
    pub(crate) fn rotate_sublanes(&mut self, vreg: Node, by: usize) -> Node {
        match by % SUBLANES {
            0 => vreg,
            by if self.machine.arithmetic.rotates_by_one_sublane.value => {
                (by..SUBLANES).fold(vreg, |vreg, _| self.valu("rotate sublanes", 1, &[vreg]))
            }
            by => self.valu("rotate sublanes", SUBLANES - by, &[vreg]),
        }
    }

    pub(crate) fn rotate_lanes(&mut self, vreg: Node, by: usize) -> Node {
        match by % LANES {
            0 => vreg,
            by => self.code.lane_permute("rotate lanes", by as u64, &[vreg]),
        }
    }

    /// Each sublane of the result is some sublane of `vreg`.
    pub(crate) fn permute_sublanes(&mut self, vreg: Node, pattern: impl Hash) -> Node {
        self.valu("permute sublanes", pattern, &[vreg])
    }

    /// Takes the `part` of the vreg that is named from `chosen`, and the rest from `other`.
    pub(crate) fn select(&mut self, part: impl Hash, chosen: Node, other: Node) -> Node {
        if chosen == other {
            return chosen;
        }
        let mask = self.mask_of(part);
        self.code.valu("select", &[mask, chosen, other])
    }

    pub(crate) fn mask_of(&mut self, part: impl Hash) -> Node {
        self.code.add(Kind::Mask, "make mask", identity(part), &[])
    }

    pub(crate) fn valu(&mut self, name: &'static str, which: impl Hash, inputs: &[Node]) -> Node {
        self.code.add(Kind::Valu, name, identity(which), inputs)
    }

    /// Copies the first row of each matrix into all rows of its vregs.
    pub(crate) fn replicate_rows(&mut self, vregs: &Vregs) -> Vregs {
        let Layout { offsets: [Some(row), column], rows, .. } = vregs.layout else {
            return vregs.clone();
        };
        let packing = vregs.layout.packing();
        let replicated = vregs.map(|mut vreg| {
            if rows > 1 && packing > 1 {
                let unpacked = self.valu("unpack", ("interleaved", row % packing), &[vreg]);
                vreg = self.pack(&vec![Some(unpacked); packing], "interleaved").unwrap_or(vreg);
            }
            if rows > 1 { self.permute_sublanes(vreg, (rows, row / packing)) } else { vreg }
        });
        replicated.with_layout(vregs.layout.with_offsets([None, column]))
    }

    /// Copies the first column of each matrix into all columns of its vregs.
    pub(crate) fn replicate_columns(&mut self, vregs: &Vregs) -> Vregs {
        let [row, Some(column)] = vregs.layout.offsets else { return vregs.clone() };
        let replicated = vregs.map(|vreg| {
            let vreg = self.code.lane_permute("broadcast lane", (column % LANES) as u64, &[vreg]);
            match vregs.layout.has_native_rows() {
                true => vreg,
                false => self.permute_sublanes(vreg, ("tile", column / LANES)),
            }
        });
        replicated.with_layout(vregs.layout.with_offsets([row, None]))
    }

    /// A mask register cannot be shuffled, so a mask moves as a vreg of zeros and ones.
    pub(crate) fn as_numbers(
        &mut self,
        masks: &Vregs,
        shuffle: impl FnOnce(&mut Self, &Vregs) -> Vregs,
    ) -> Vregs {
        let numbers = masks.map(|mask| self.code.valu("mask to number", &[mask]));
        shuffle(self, &numbers).map(|number| {
            let operation = self.code.instructions[number.0 as usize].operation;
            match operation.inputs {
                [Some(mask), ..] if operation.name == "mask to number" => mask,
                _ => self.code.mask("number to mask", &[number]),
            }
        })
    }
}
