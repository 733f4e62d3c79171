//! Ops that compute with vectors, apart from matmuls.
//!
//! Two kinds of evidence stand behind them. Mosaic's own passes tell which ops on single vregs an op
//! on a whole vector becomes. Schedules of the real compiler tell which instructions each of those
//! becomes, and `alu` has what they show.

mod alu;
mod casts;
mod elementwise;
mod operands;
mod operations;
mod random;
mod reductions;

use super::expander::Rule;

pub(super) fn rule(name: &str) -> Option<Rule> {
    let families = [elementwise::rule, casts::rule, reductions::rule, random::rule];
    families.into_iter().find_map(|rule| rule(name))
}
