//! The chip's generator of random bits. No schedule of it was seen, but timed attention with dropout
//! leaves no time for more than one instruction a vreg.

use crate::code::{Kind, Known};
use crate::expand::expander::{Expander, Rule};
use crate::graph::Op;
use crate::layout::Vregs;

pub(super) fn rule(name: &str) -> Option<Rule> {
    (name == "tpu.prng_random_bits").then_some(Rule { layout: |_, _| None, expand })
}

/// Each vreg comes from the state that the one before it left.
fn expand(ex: &mut Expander, op: &Op) -> Option<()> {
    let &result = op.results.first()?;
    let layout = ex.layout(result)?;
    ex.code.known_by(Known::Guess);
    let mut state = ex.code.constant(0);
    let bits = Vregs::from_fn(layout, &layout.grid(ex.shape(result)?), |_| {
        state = ex.code.add_distinct(Kind::Valu, "random", &[state]);
        state
    });
    ex.code.keep(state);
    ex.define(result, bits)
}
