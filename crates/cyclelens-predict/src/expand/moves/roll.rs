//! Rolls a vector along an axis: each vreg is rotated, and shares its elements with the next.

use crate::code::{Kind, Known, Node};
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::Vregs;
use crate::shuffle::{Pieces, Shuffler, identity};

pub(super) const ROLL: Rule = Rule { layout: |_, _| None, expand };

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (source, result) = (*op.operands.first()?, *op.results.first()?);
    let (layout, shape) =
        (ex.layout(result)?, ex.shape(result).filter(|&it| Some(it) == ex.shape(source))?);
    let full_axis = |name: &str| {
        let axis = usize::try_from(op.integer(name)?).ok().filter(|&axis| axis < shape.len())?;
        Some(layout.implicit.full_axis(axis, shape.len()))
    };
    let (axis, full) = (full_axis("dimension")?, layout.full_shape(shape));
    let size = full[axis];
    let wrapped = |amount: i64| amount.rem_euclid(size as i64) as usize;
    let stride = op.integer("stride").map(wrapped).filter(|&stride| stride > 0);
    let stride = stride.zip(full_axis("stride_dimension"));
    let amount = match op.operands.get(1) {
        Some(&amount) => ex.layouts.integer(amount).ok_or_else(|| ex.scalar(amount)),
        None => Ok(op.integer("amount")?),
    };
    let tiled = (axis + 2).checked_sub(full.len());
    let window = tiled.map_or(1, |tiled| layout.window()[tiled]);
    let is_checked = layout.bits == 32 && shape.len() > 1;
    let is_plain = amount.is_ok() && stride.is_none_or(|(_, along)| along + 2 < full.len());
    ex.code.known_by(match is_checked && size % window == 0 {
        true => Known::Passes,
        false => Known::Guess,
    });
    let vregs = ex.vregs(source, layout)?;
    let rolled = ex.shuffle(result, &vregs, |shuffler, vregs| match amount {
        Ok(amount) if is_plain => {
            shuffler.rearrange(vregs, layout, &full, Pieces::Largest, |index, source| {
                let more = stride.map_or(0, |(stride, along)| stride * index[along]);
                source.copy_from_slice(index);
                source[axis] = (index[axis] + size - (wrapped(amount) + more) % size) % size;
                full[full.len() - 1] - source[full.len() - 1]
            })
        }
        _ => {
            let roll = Roll { grid: layout.grid(shape), axis, tiled, stride };
            let scalar =
                amount.err().map(|it| shuffler.code.add(Kind::Scalar, "remainder", 0, &[it]));
            let by = scalar.unwrap_or_else(|| shuffler.code.constant(identity(amount)));
            let rotated = roll.within_vregs(shuffler, vregs, by);
            if scalar.is_some() { roll.across_vregs(shuffler, rotated, by) } else { rotated }
        }
    });
    ex.define(result, rolled)
}

/// A roll by an amount that is not known, or that differs from row to row.
struct Roll {
    grid: Vec<usize>,
    axis: usize,
    /// Which axis of the window that is.
    tiled: Option<usize>,
    stride: Option<(usize, usize)>,
}

impl Roll {
    fn within_vregs(&self, shuffler: &mut Shuffler, vregs: &Vregs, by: Node) -> Vregs {
        let Some(tiled) = self.tiled else { return vregs.clone() };
        let step = |index: &[usize]| self.stride.map_or(0, |(_, along)| index[along] as u64);
        let rotated = Vregs::from_fn(vregs.layout, &self.grid, |index| match tiled {
            0 => shuffler.valu("rotate sublanes by", step(index), &[vregs.at(index), by]),
            _ => shuffler.code.lane_permute("rotate lanes by", step(index), &[vregs.at(index), by]),
        });
        self.blend(shuffler, &rotated, 1, |shuffler, index| {
            let (numbers, limit) = (shuffler.code.valu("lane numbers", &[]), step(index));
            let limit = shuffler.valu("splat", limit, &[by]);
            shuffler.code.mask("compare", &[numbers, limit])
        })
    }

    /// Registers cannot be indexed, so each bit of the amount selects between two of them.
    fn across_vregs(&self, shuffler: &mut Shuffler, vregs: Vregs, by: Node) -> Vregs {
        let bits = self.grid[self.axis].next_power_of_two().ilog2();
        (0..bits).fold(vregs, |vregs, bit| {
            self.blend(shuffler, &vregs, 1 << bit, |shuffler, _| {
                let is_set = shuffler.code.add(Kind::Scalar, "and", bit.into(), &[by]);
                let is_set = shuffler.code.valu("splat", &[is_set]);
                shuffler.code.mask("number to mask", &[is_set])
            })
        })
    }

    /// Selects between each vreg and the one that is `distance` before it.
    fn blend(
        &self,
        shuffler: &mut Shuffler,
        vregs: &Vregs,
        distance: usize,
        mask: impl Fn(&mut Shuffler, &[usize]) -> Node,
    ) -> Vregs {
        let (count, mut before) = (self.grid[self.axis], self.grid.clone());
        Vregs::from_fn(vregs.layout, &self.grid, |index| {
            before.copy_from_slice(index);
            before[self.axis] = (index[self.axis] + count - distance % count) % count;
            let (own, other) = (vregs.at(index), vregs.at(&before));
            if own == other {
                return own;
            }
            let mask = mask(shuffler, index);
            shuffler.code.valu("select", &[mask, other, own])
        })
    }
}
