//! Gives every vector of a module its layout, in one pass from the first op to the last.
//!
//! Each op's own rule chooses its result's layout from those of its operands. This file only knows
//! how vectors pass into and out of regions.

use cyclelens_machine::Machine;
use rustc_hash::FxHashMap;

use super::Layout;
use crate::graph::{Graph, Op, OpId, Region, Uses, ValueId};

/// Chooses the layout of an op's results. Without a choice, it is the native one.
#[derive(Clone, Copy)]
pub(crate) struct Choose {
    pub(crate) layout: fn(&Layouts, &Op) -> Option<Layout>,
    /// Tells whether the compiler may well choose another.
    pub(crate) is_guess: fn(&Layouts, &Op) -> bool,
}

pub(crate) struct Layouts<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) machine: &'a Machine,
    pub(crate) uses: Uses,
    of_values: Vec<Option<Layout>>,
    /// For a vector whose layout is a guess, the op that guessed it.
    guessers: FxHashMap<ValueId, OpId>,
    /// For an op that hands its operands to a region, or out of one, the values that they become.
    receivers: FxHashMap<OpId, &'a [ValueId]>,
}

impl<'a> Layouts<'a> {
    pub(crate) fn infer(graph: &'a Graph, machine: &'a Machine, choose: Choose) -> Layouts<'a> {
        let of_values = vec![None; graph.values.len()];
        let (uses, receivers) = (Uses::of(graph), FxHashMap::default());
        let guessers = FxHashMap::default();
        let mut layouts = Layouts { graph, machine, uses, of_values, guessers, receivers };
        for &function in &graph.functions {
            for region in &graph.op(function).regions {
                layouts.infer_region(region, choose);
            }
        }
        layouts
    }

    /// Only a vector has a layout.
    pub(crate) fn of(&self, value: ValueId) -> Option<Layout> {
        self.of_values[value.0 as usize].or_else(|| self.native(value))
    }

    pub(crate) fn native(&self, value: ValueId) -> Option<Layout> {
        Some(Layout::native_of(self.graph.type_of(value).element(), self.shape(value)?.len()))
    }

    pub(crate) fn shape(&self, value: ValueId) -> Option<&'a [usize]> {
        self.graph.type_of(value).vector_shape()
    }

    pub(crate) fn definer(&self, value: ValueId) -> Option<&'a Op> {
        self.uses.maker(value).map(|id| self.graph.op(id))
    }

    /// Returns the value of a scalar that is an integer constant.
    pub(crate) fn integer(&self, value: ValueId) -> Option<i64> {
        let op = self.definer(value).filter(|op| op.name == "arith.constant")?;
        op.integer("value").filter(|_| self.shape(value).is_none())
    }

    /// Returns the op that guessed the layout of one of the operands of `op`, if any did.
    pub(crate) fn guesser_before(&self, op: &Op) -> Option<OpId> {
        op.operands.iter().find_map(|operand| self.guessers.get(operand).copied())
    }

    /// Pairs the operands that a loop or the end of a region hands on with the values they become.
    pub(crate) fn handed_on(&self, id: OpId) -> Vec<(ValueId, ValueId)> {
        let receivers = self.receivers.get(&id).copied().unwrap_or_default();
        // Bounds, a condition and an induction variable come before what is handed on.
        let operands = self.graph.op(id).operands.iter().copied();
        operands.rev().zip(receivers.iter().copied().rev()).collect()
    }

    fn infer_region(&mut self, region: &'a Region, choose: Choose) {
        for &id in &region.ops {
            let op = self.graph.op(id);
            match (op.name.as_str(), op.regions.as_slice()) {
                (_, []) => self.infer_op(id, choose),
                ("scf.for", [body]) => self.infer_loop(id, body, body, choose),
                ("scf.while", [before, after]) => self.infer_loop(id, before, after, choose),
                _ => self.infer_branches(op, choose),
            }
        }
    }

    fn infer_op(&mut self, id: OpId, choose: Choose) {
        let op = self.graph.op(id);
        if op.results.iter().any(|&result| self.shape(result).is_some()) {
            let layout = (choose.layout)(self, op);
            let guesser = (choose.is_guess)(self, op).then_some(id).or(self.guesser_before(op));
            for &result in &op.results {
                self.set(result, layout);
                // The doubt ends where the vregs have their usual rows, as they have in any case.
                let is_unusual = |layout: Layout| layout.rows != layout.native_rows();
                match guesser.filter(|_| layout.is_some_and(is_unusual)) {
                    Some(guesser) => self.guessers.insert(result, guesser),
                    None => self.guessers.remove(&result),
                };
            }
        }
    }

    fn infer_branches(&mut self, op: &'a Op, choose: Choose) {
        for (index, region) in op.regions.iter().enumerate() {
            self.infer_region(region, choose);
            if let Some(&end) = region.ops.last() {
                self.receive(end, &op.results, index > 0);
            }
        }
    }

    /// What a loop carries has one layout on entry and after every pass. So the body is inferred
    /// again if it ends with other layouts than it began with.
    fn infer_loop(&mut self, id: OpId, first: &'a Region, last: &'a Region, choose: Choose) {
        let is_while = !std::ptr::eq(first, last);
        self.receive(id, &first.arguments, false);
        for is_final in [false, true] {
            self.infer_region(first, choose);
            if is_while && let Some(&condition) = first.ops.last() {
                self.receive(condition, &last.arguments, false);
                self.infer_region(last, choose);
            }
            let Some(&end) = last.ops.last() else { break };
            if is_final || !self.receive(end, &first.arguments, true) {
                break;
            }
        }
        for (&result, &carried) in
            self.graph.op(id).results.iter().rev().zip(last.arguments.iter().rev())
        {
            self.set(result, self.of(carried));
        }
    }

    /// Gives `receivers` the layouts of the operands of `giver`, or, if they have another giver
    /// too, layouts that suit both. Tells whether that changed any.
    fn receive(&mut self, giver: OpId, receivers: &'a [ValueId], has_other: bool) -> bool {
        self.receivers.insert(giver, receivers);
        let mut has_changed = false;
        for (operand, receiver) in self.handed_on(giver) {
            let (Some(mut layout), Some(old)) = (self.of(operand), self.of(receiver)) else {
                continue;
            };
            if has_other {
                let shape = self.shape(receiver).unwrap_or_default();
                layout = old.join(layout, shape).unwrap_or(Layout::native(old.bits, shape.len()));
            }
            has_changed |= layout != old;
            self.set(receiver, Some(layout));
        }
        has_changed
    }

    fn set(&mut self, value: ValueId, layout: Option<Layout>) {
        self.of_values[value.0 as usize] = layout.filter(|_| self.shape(value).is_some());
    }
}
