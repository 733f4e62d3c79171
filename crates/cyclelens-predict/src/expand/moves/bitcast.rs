//! A bitcast keeps every vreg. With another width, each sublane stands for more or fewer rows.

use crate::code::Known;
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::{Layout, Layouts};

pub(super) const BITCAST: Rule = Rule { layout: |layouts, op| Some(plan(layouts, op)?.1), expand };

/// Returns the layouts of the source and of the result.
fn plan(layouts: &Layouts, op: &Op) -> Option<(Layout, Layout)> {
    let source = *op.operands.first()?;
    let (own, from) = (layouts.of(source)?, layouts.native(source)?);
    let to = layouts.native(*op.results.first()?)?;
    if own.bits == to.bits {
        return Some((own, own));
    }
    let [row, column] = if own.implicit == from.implicit { own.offsets } else { from.offsets };
    let row = match row {
        None if from.bits < to.bits => None,
        row => row.filter(|row| row * from.bits % to.bits == 0).or(Some(0)),
    };
    let from = from.with_offsets([row, column]).with_native_rows();
    Some((from, to.with_offsets([row.map(|row| row * from.bits / to.bits), from.offsets[1]])))
}

fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let (from, to) = plan(ex.layouts, op)?;
    ex.code.known_by(Known::Passes);
    let vregs = ex.vregs(op.operands[0], from)?;
    ex.define(op.results[0], vregs.with_layout(to))
}
