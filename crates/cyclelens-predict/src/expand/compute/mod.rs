//! Ops that compute with vectors, apart from matmuls.
//!
//! Two kinds of evidence stand behind them. Mosaic's own passes tell which ops on single vregs an op
//! on a whole vector becomes. Schedules of the real compiler tell which instructions each of those
//! becomes, and `alu` has what they show.

mod alu;
mod casts;
mod elementwise;
mod operations;
mod random;
mod reductions;

use super::{Expander, Rule, moves};
use crate::graph::{Op, ValueId};
use crate::layout::{Layout, Layouts, SUBLANES, Vregs};

pub(super) fn rule(name: &str) -> Option<Rule> {
    let families = [elementwise::rule, casts::rule, reductions::rule, random::rule];
    families.into_iter().find_map(|rule| rule(name))
}

/// Returns the layout that unpacking gives to elements of more `bits`.
fn unpacked(layout: Layout, bits: usize) -> Layout {
    Layout { bits, ..layout }.with_rows(layout.rows.min(SUBLANES * 32 / bits))
}

/// Packs or unpacks vregs into a layout of another width. With the same width, it does nothing.
fn repacked(ex: &mut Expander, vregs: Vregs, shape: &[usize], to: Layout) -> Vregs {
    if vregs.layout.bits == to.bits { vregs } else { moves::repack(ex, &vregs, shape, to) }
}

/// Returns what every element of a constant vector is. A float in hexadecimal is not read.
fn constant(layouts: &Layouts, value: ValueId) -> Option<f64> {
    let op = layouts.definer(value).filter(|op| op.name == "arith.constant")?;
    enclosed(op, "value")?.parse().ok()
}

/// Returns the `add` of an attribute such as `#vector.kind<add>`.
fn enclosed<'a>(op: &'a Op, attribute: &str) -> Option<&'a str> {
    Some(op.attribute(attribute)?.split_once('<')?.1.split_once('>')?.0)
}
