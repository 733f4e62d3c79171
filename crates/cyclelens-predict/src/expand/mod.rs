//! Turns the ops of a block into instructions.

use cyclelens_machine::Machine;

use crate::code::Code;
use crate::graph::{Graph, OpId};
use crate::layout::Layouts;

/// What all blocks of a module are expanded with.
pub(crate) struct Module<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    layouts: Layouts,
}

impl<'a> Module<'a> {
    pub(crate) fn new(graph: &'a Graph, machine: &'a Machine) -> Self {
        Module { graph, machine, layouts: Layouts::infer(graph, machine) }
    }

    /// Expands a block: ops that follow each other in one region. Only its last op may be a wait, a
    /// branch, a loop or the end of a region.
    pub(crate) fn expand(&self, _block: &[OpId]) -> Code {
        Code::new()
    }
}
