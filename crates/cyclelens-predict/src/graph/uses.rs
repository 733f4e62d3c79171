//! Which op defines each value, and which ops use it.

use super::{Graph, OpId, ValueId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Definer {
    Result {
        op: OpId,
        index: usize,
    },
    /// An argument of a function, or of a loop's body.
    Argument {
        op: OpId,
        region: usize,
        index: usize,
    },
}

pub(crate) struct Uses {
    definers: Vec<Option<Definer>>,
    users: Vec<Vec<OpId>>,
    parents: Vec<Option<OpId>>,
}

impl Uses {
    pub(crate) fn of(graph: &Graph) -> Uses {
        let mut uses = Uses {
            definers: vec![None; graph.values.len()],
            users: vec![Vec::new(); graph.values.len()],
            parents: vec![None; graph.ops.len()],
        };
        graph.functions.iter().for_each(|&function| uses.add(graph, function));
        uses
    }

    pub(crate) fn definer(&self, value: ValueId) -> Option<Definer> {
        self.definers[value.0 as usize]
    }

    /// Returns the op that has `value` as a result.
    pub(crate) fn maker(&self, value: ValueId) -> Option<OpId> {
        if let Definer::Result { op, .. } = self.definer(value)? { Some(op) } else { None }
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
        for (index, value) in op.results.iter().enumerate() {
            self.definers[value.0 as usize] = Some(Definer::Result { op: id, index });
        }
        for (region, body) in op.regions.iter().enumerate() {
            for (index, value) in body.arguments.iter().enumerate() {
                self.definers[value.0 as usize] = Some(Definer::Argument { op: id, region, index });
            }
            for &inner in &body.ops {
                self.parents[inner.0 as usize] = Some(id);
                self.add(graph, inner);
            }
        }
    }
}
