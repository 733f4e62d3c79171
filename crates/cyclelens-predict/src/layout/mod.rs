//! How each vector of a module lies in vregs.

use cyclelens_machine::Machine;

use crate::graph::Graph;

pub(crate) struct Layouts {}

impl Layouts {
    pub(crate) fn infer(_graph: &Graph, _machine: &Machine) -> Layouts {
        Layouts {}
    }
}
