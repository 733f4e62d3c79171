//! Which op defines each value, and which ops use it.

use crate::graph::{Graph, OpId, ValueId};

pub(crate) struct Uses {
    definers: Vec<Option<OpId>>,
    users: Vec<Vec<OpId>>,
}

impl Uses {
    pub(crate) fn of(graph: &Graph) -> Uses {
        let count = graph.values.len();
        let mut uses = Uses { definers: vec![None; count], users: vec![Vec::new(); count] };
        for (id, op) in (0..).map(OpId).zip(&graph.ops) {
            for result in &op.results {
                uses.definers[result.0 as usize] = Some(id);
            }
            for operand in &op.operands {
                uses.users[operand.0 as usize].push(id);
            }
        }
        uses
    }

    /// A region's argument has none.
    pub(crate) fn definer(&self, value: ValueId) -> Option<OpId> {
        self.definers[value.0 as usize]
    }

    /// An op is there once for each time that it uses the value.
    pub(crate) fn users(&self, value: ValueId) -> &[OpId] {
        &self.users[value.0 as usize]
    }
}
