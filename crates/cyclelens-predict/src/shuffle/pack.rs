//! Changes the width of a vector's elements.

use std::hash::Hash;

use super::Shuffler;
use crate::code::Node;
use crate::layout::{Layout, Vregs};

impl Shuffler<'_> {
    /// Packs or unpacks a vector into `wanted`, with whatever relayout that takes.
    pub(crate) fn repack(&mut self, vregs: &Vregs, shape: &[usize], wanted: Layout) -> Vregs {
        let from = vregs.layout;
        let repacked = if wanted.bits > from.bits {
            self.unpack_all(vregs, shape, wanted.bits, wanted.rows)
        } else if wanted.bits < from.bits {
            let rows = wanted.rows.clamp(from.rows, from.rows * from.bits / wanted.bits);
            let to = Layout { bits: wanted.bits, ..from }.with_rows(rows);
            self.pack_all(vregs, shape, to.aligned_towards(from, wanted))
        } else {
            vregs.clone()
        };
        self.relayout(&repacked, shape, wanted)
    }

    /// The result's window is a part of the old one, with as nearly `rows` rows as that allows.
    pub(super) fn unpack_all(
        &mut self,
        vregs: &Vregs,
        shape: &[usize],
        bits: usize,
        rows: usize,
    ) -> Vregs {
        let from = vregs.layout;
        let rows = rows.clamp((from.rows * from.bits / bits).max(1), from.rows);
        let to = Layout { bits, ..from }.with_rows(rows);
        vregs.regrouped(shape, to, |sources, part| {
            Some(self.valu("unpack", (bits, part), &[sources[0]?]))
        })
    }

    pub(super) fn pack_all(&mut self, vregs: &Vregs, shape: &[usize], to: Layout) -> Vregs {
        vregs.regrouped(shape, to, |sources, _| self.pack(sources, "compressed"))
    }

    pub(super) fn pack_masks(&mut self, masks: &Vregs, shape: &[usize], to: Layout) -> Vregs {
        masks.regrouped(shape, to, |sources, _| {
            Some(self.code.mask("pack masks", &Vec::from_iter(sources.iter().flatten().copied())))
        })
    }

    /// One instruction packs two vregs, so four take three. A missing part is padding.
    pub(crate) fn pack(
        &mut self,
        parts: &[Option<Node>],
        format: impl Hash + Copy,
    ) -> Option<Node> {
        let (low, high) = match parts {
            [] => return None,
            [only] => return *only,
            _ => parts.split_at(parts.len() / 2),
        };
        let [low, high] = [low, high].map(|half| self.pack(half, format));
        Some(self.valu("pack", (format, parts.len()), &[low.or(high)?, high.or(low)?]))
    }
}
