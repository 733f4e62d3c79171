//! Turns the ops of a block into instructions.
//!
//! Each op on vectors has a [`Rule`]. Its first half chooses the layout of the result, once for the
//! whole module. Its second half asks the [`Expander`] for the operands' vregs, in whatever layouts
//! it needs them, and adds the instructions.

mod compute;
mod dialect;
mod expander;
mod matmul;
mod moves;
mod scalar;
mod stores;

use cyclelens_machine::Machine;

pub(crate) use self::dialect::is_unknown;
pub(crate) use self::expander::{Expander, Rule};
use crate::code::Code;
use crate::graph::{Graph, OpId};
use crate::layout::{Choose, Layouts};

/// What all blocks of a module are expanded with.
pub(crate) struct Module<'a> {
    layouts: Layouts<'a>,
}

impl<'a> Module<'a> {
    pub(crate) fn new(graph: &'a Graph, machine: &'a Machine) -> Self {
        let choose = Choose {
            layout: |layouts, op| (rule(&op.name)?.layout)(layouts, op),
            is_guess: moves::is_unchecked_reshape,
        };
        Module { layouts: Layouts::infer(graph, machine, choose) }
    }

    /// Expands a block: ops that follow each other in one region. Only its last op may be a wait, a
    /// branch, a loop or the end of a region.
    pub(crate) fn expand(&self, block: &[OpId]) -> Code {
        Expander::expand_block(&self.layouts, block, rule, scalar::expand)
    }
}

/// Finds the rule of an op that takes or gives a vector.
fn rule(name: &str) -> Option<Rule> {
    let families = [moves::rule, matmul::rule, compute::rule];
    families.into_iter().find_map(|rule| rule(name))
}

#[cfg(test)]
mod dialect_tests {
    use super::dialect::{ELSEWHERE, SCALAR, SMALL, WITH_RULES};
    use super::rule;

    #[test]
    fn exactly_the_ops_that_are_listed_with_rules_have_one() {
        let lists = [(WITH_RULES, true), (SCALAR, false), (SMALL, false), (ELSEWHERE, false)];
        for (list, has_rules) in lists {
            for name in list.split_whitespace() {
                assert_eq!(rule(name).is_some(), has_rules, "{name}");
            }
        }
    }
}
