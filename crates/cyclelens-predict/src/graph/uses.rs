//! Which op defines each value, and which ops use it.

use super::{Graph, OpId, ValueId};

pub(crate) struct Uses {
    makers: Vec<Option<OpId>>,
    users: Vec<Vec<OpId>>,
    parents: Vec<Option<OpId>>,
}

impl Uses {
    pub(crate) fn of(graph: &Graph) -> Uses {
        let mut uses = Uses {
            makers: vec![None; graph.values.len()],
            users: vec![Vec::new(); graph.values.len()],
            parents: vec![None; graph.ops.len()],
        };
        graph.functions.iter().for_each(|&function| uses.add(graph, function));
        uses
    }

    /// Returns the op that has `value` as a result.
    pub(crate) fn maker(&self, value: ValueId) -> Option<OpId> {
        self.makers[value.0 as usize]
    }

    /// Lists the ops that take `value`, in the order of the source, once for each such operand.
    pub(crate) fn users(&self, value: ValueId) -> &[OpId] {
        &self.users[value.0 as usize]
    }

    /// Returns the op in one of whose regions `op` is. A function has none.
    pub(crate) fn parent(&self, op: OpId) -> Option<OpId> {
        self.parents[op.0 as usize]
    }

    fn add(&mut self, graph: &Graph, id: OpId) {
        let op = graph.op(id);
        op.operands.iter().for_each(|value| self.users[value.0 as usize].push(id));
        op.results.iter().for_each(|value| self.makers[value.0 as usize] = Some(id));
        for body in &op.regions {
            for &inner in &body.ops {
                self.parents[inner.0 as usize] = Some(id);
                self.add(graph, inner);
            }
        }
    }
}
