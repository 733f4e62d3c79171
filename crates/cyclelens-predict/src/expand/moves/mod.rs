//! Ops that only move data: between memory and vregs, or from one vreg to another.

use super::{Expander, Rule};
use crate::code::{Known, Node};
use crate::graph::{Op, ValueId};
use crate::layout::{Layout, Vregs};

#[derive(Default)]
pub(super) struct Memory {}

pub(super) fn rule(_name: &str) -> Option<Rule> {
    None
}

pub(super) fn is_cheap_to_repeat(op: &Op) -> bool {
    let names =
        ["arith.constant", "tpu.iota", "vector.broadcast", "vector.load", "tpu.vector_load"];
    names.contains(&op.name.as_str())
}

pub(super) fn after_stores(_expander: &mut Expander, _memref: ValueId) -> Option<Node> {
    None
}

pub(super) fn relayout(ex: &mut Expander, vregs: &Vregs, shape: &[usize], wanted: Layout) -> Vregs {
    if vregs.layout.serves_as(wanted, shape) {
        return vregs.clone().with_layout(wanted);
    }
    ex.code.known_by(Known::Guess);
    Vregs::from_fn(wanted, &wanted.grid(shape), |index| ex.code.valu("move", &[vregs.at(index)]))
}
