//! Gathers along the rows or the columns, in which each element picks one from a vreg.

use crate::code::{Known, Node};
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::{Layout, Vregs};
use crate::shuffle::identity;

pub(super) const GATHER: Rule = Rule { layout: |_, _| None, expand };

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (source, result) = (*op.operands.first()?, *op.results.first()?);
    let (shape, native) = (ex.shape(result)?, ex.layout(result)?);
    let axis = op.integer("dimensions").or_else(|| op.integer("dimension"))?;
    let axis = usize::try_from(axis).ok().filter(|&axis| axis < shape.len())?;
    let is_along_lanes = axis + 1 == shape.len();
    let axis = native.implicit.full_axis(axis, shape.len());
    // The rows that are packed into a lane can only pick their own lanes when they are apart.
    let layout = if is_along_lanes { Layout::native(32, shape.len()) } else { native };
    let vregs = ex.vregs(source, layout)?;
    let indices = match op.operands.get(1) {
        Some(&indices) => ex.vregs(indices, layout)?,
        None => Vregs::splat(layout, shape, ex.code.constant(identity(op.attribute("indices")))),
    };
    let (grid, choices) = (layout.grid(shape), *layout.grid(ex.shape(source)?).get(axis)?);
    let is_checked = choices == 1 && native.bits == 32 && axis + 2 >= grid.len();
    ex.code.known_by(if is_checked { Known::Passes } else { Known::Guess });
    let mut place = grid.clone();
    let gathered = Vregs::from_fn(layout, &grid, |index| {
        let (indices, mut picked) = (indices.at(index), None);
        place.copy_from_slice(index);
        for choice in 0..choices {
            place[axis] = choice;
            let vreg = match is_along_lanes {
                true => ex.code.lane_permute("gather lanes", 0, &[vregs.at(&place), indices]),
                false => gather_rows(ex, vregs.at(&place), indices, layout),
            };
            picked = Some(picked.map_or(vreg, |rest| {
                let first = ex.code.constant(choice as u64);
                let is_there = ex.code.mask("compare", &[indices, first]);
                ex.code.valu("select", &[is_there, vreg, rest])
            }));
            if ex.code.is_full() {
                break;
            }
        }
        picked.unwrap_or(indices)
    });
    ex.define(result, gathered)
}

/// Packed elements are gathered byte by byte, with indices whose bits are in another order.
fn gather_rows(ex: &mut Expander, vreg: Node, mut indices: Node, layout: Layout) -> Node {
    if layout.bits == 16 {
        let doubled = ex.code.valu("double", &[indices]);
        let next = ex.code.valu("add one", &[doubled]);
        indices = ex.code.valu("pack", &[doubled, next]);
    }
    if layout.bits < 32 {
        let parts = ["shift left", "shift right"].map(|name| ex.code.valu(name, &[indices]));
        indices = ex.code.valu("or", &parts);
    }
    ex.code.valu("gather sublanes", &[vreg, indices])
}
