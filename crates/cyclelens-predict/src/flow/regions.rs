//! Turns the regions of a function into actions, and cuts them into blocks on the way.

use cyclelens_model::Guess;
use cyclelens_timing::arithmetic::{Arithmetic, Relation};
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::program::{Action, Knowledge, Origin, Register, Value, View};
use super::views::shape_of;
use super::{copies, scalars};
use crate::graph::{Graph, Op, OpId, Region, Type, ValueId};
use crate::interface::Memory;

pub(super) struct Decoder<'a> {
    pub(super) graph: &'a Graph,
    pub(super) code: Builder,
    /// The steps along each axis of the grid.
    pub(super) bounds: Vec<Register>,
    /// An index map has no blocks, since its cost is a part of the pipeline's.
    pub(super) is_in_index_map: bool,
    pub(super) views: FxHashMap<ValueId, View>,
    /// A value that is no scalar, or that comes from a vector, has the unknown register.
    registers: Vec<Register>,
    /// Another core or device may signal this one's semaphores.
    has_foreign_signals: bool,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        Decoder {
            graph,
            code: Builder::new(),
            bounds: Vec::new(),
            is_in_index_map: false,
            views: FxHashMap::default(),
            registers: vec![Register::DATA; graph.values.len()],
            has_foreign_signals: graph.ops.iter().any(copies::is_foreign_signal),
        }
    }

    /// Adds a region whose first arguments are in these registers. Returns those that it yields.
    pub(super) fn region(&mut self, region: &Region, arguments: &[Register]) -> Vec<Register> {
        self.define(&region.arguments, arguments);
        let outer = self.code.origin;
        for block in region.ops.split_inclusive(|&id| ends_block(self.graph.op(id))) {
            if !self.is_in_index_map {
                self.code.origin = Origin::Op(block[0]);
                self.code.push(Action::Run(self.code.program.blocks.len()));
                self.code.program.blocks.push(block.to_vec());
            }
            for &id in block {
                self.code.origin = Origin::Op(id);
                self.op(id);
            }
        }
        self.code.origin = outer;
        self.registers_of(self.graph.yielded(region))
    }

    fn op(&mut self, id: OpId) {
        let op = self.graph.op(id);
        let inputs = self.registers_of(&op.operands);
        let results = match op.name.as_str() {
            "scf.if" => self.branch(op, inputs[0]),
            "scf.index_switch" => self.switch(op, inputs[0]),
            "scf.for" => self.counted_loop(id, &inputs),
            "scf.while" => self.open_loop(id, &inputs),
            _ if !op.regions.is_empty() => {
                self.code.push(Action::Guess(Guess::UnknownEffect));
                op.regions.iter().for_each(|region| drop(self.region(region, &[])));
                Vec::new()
            }
            _ => Vec::from_iter(self.plain_op(id, &inputs)),
        };
        self.define(&op.results, &results);
    }

    /// Returns the register with the op's result, if that is a scalar which can be followed.
    fn plain_op(&mut self, id: OpId, inputs: &[Register]) -> Option<Register> {
        let (graph, op) = (self.graph, self.graph.op(id));
        let result = op.results.first().map(|&result| graph.type_of(result));
        if let Some(result @ Type::Memref { .. }) = result {
            let view = self.derived_view(op, result, inputs)?;
            self.views.insert(op.results[0], view);
            return None;
        }
        let is_memref = |value: &&ValueId| matches!(graph.type_of(**value), Type::Memref { .. });
        if op.operands.iter().any(|value| is_memref(&value)) {
            let views = Vec::from_iter(
                op.operands.iter().map(|value| is_memref(&value).then(|| self.view(*value))),
            );
            return self.access(op, &views, inputs);
        }
        let is_scalar = |value: &ValueId| matches!(graph.type_of(*value), Type::Scalar { .. });
        match op.name.as_str() {
            "tpu.iteration_bound" => return self.bounds.get(op.integer("dim")? as usize).copied(),
            "tpu.core_id" => return Some(Register::CORE),
            "tpu.device_id" => return None,
            "tpu.delay" => self.code.push(Action::Delay { nanoseconds: *inputs.first()? }),
            _ => {}
        }
        if op.results.is_empty() || !op.operands.iter().chain(&op.results).all(is_scalar) {
            return None;
        }
        let unsupported = Value { bits: 0, knowledge: Knowledge::Unsupported(id) };
        let computed = scalars::compute(&mut self.code, graph, op, inputs);
        Some(computed.unwrap_or_else(|| self.code.register(unsupported)))
    }

    /// Adds an op that takes memrefs. `views` and `inputs` are by the position of the operand.
    fn access(&mut self, op: &Op, views: &[Option<View>], inputs: &[Register]) -> Option<Register> {
        let code = &mut self.code;
        match (op.name.as_str(), views) {
            ("memref.load", [Some(view), ..]) => {
                let (from, to) = (code.element(view, &inputs[1..]), code.variable());
                code.push(Action::Load { to, from });
                return Some(scalars::narrowed(code, to, view.bits as u32));
            }
            ("memref.store", [_, Some(view), ..]) => {
                let to = code.element(view, &inputs[2..]);
                code.push(Action::Store { to, value: inputs[0] });
            }
            ("tpu.sem_read", [Some(view)]) => {
                let counts_transfers =
                    self.graph.type_of(op.operands[0]).element().0.contains("dma");
                let to =
                    (!counts_transfers && !self.has_foreign_signals).then(|| code.variable())?;
                code.push(Action::ReadSemaphore { to, semaphore: view.start });
                return Some(to);
            }
            _ if copies::add(code, op, views, inputs) => {}
            _ => {
                for view in views.iter().flatten() {
                    if code.program.buffers[view.start.buffer].memory == Memory::Smem {
                        code.push(Action::Forget(view.start.buffer));
                    }
                }
            }
        }
        None
    }

    /// Returns the view that an op makes, unless that is of a buffer of its own.
    fn derived_view(&mut self, op: &Op, result: &Type, inputs: &[Register]) -> Option<View> {
        let source = *op.operands.first()?;
        let (view, of) = (self.view(source), self.graph.type_of(source));
        let code = &mut self.code;
        match op.name.as_str() {
            "tpu.memref_slice" => {
                let (starts, dynamic) = inputs[1..].split_at_checked(shape_of(of).len())?;
                let sizes = code.sizes(result, dynamic);
                Some(code.slice(&view, starts, &sizes))
            }
            "tpu.memref_squeeze" => Some(code.squeeze(view, of, result)),
            "tpu.memref_reshape" => Some(code.reshape(view, result)),
            "tpu.memref_bitcast" => Some(code.bitcast(view, result)),
            "tpu.erase_memref_layout"
            | "tpu.annotate"
            | "memref.cast"
            | "memref.memory_space_cast" => Some(view),
            _ if matches!(of, Type::Memref { .. }) => {
                let mut other = code.new_view(result, None);
                (other.start.buffer, other.start.offset) = (view.start.buffer, Register::DATA);
                Some(other)
            }
            _ => None,
        }
    }

    /// A memref that no op has derived from another is a buffer of its own.
    fn view(&mut self, value: ValueId) -> View {
        let new = || self.code.new_view(self.graph.type_of(value), None);
        self.views.entry(value).or_insert_with(new).clone()
    }

    fn branch(&mut self, op: &Op, condition: Register) -> Vec<Register> {
        let results = Vec::from_iter(op.results.iter().map(|_| self.code.variable()));
        let has_work = |region: &&Region| region.ops.len() > 1 || !op.results.is_empty();
        let (otherwise, end) = (self.code.label(), self.code.label());
        let assumed = has_work(&&op.regions[0]);
        self.code.push(Action::Branch { condition, otherwise, end, assumed });
        let yielded = self.region(&op.regions[0], &[]);
        self.code.assign(&results, &yielded);
        let other = op.regions.get(1).filter(has_work);
        other.iter().for_each(|_| self.code.push(Action::Jump(end)));
        self.code.place(otherwise);
        let yielded = other.map(|other| self.region(other, &[]));
        self.code.assign(&results, &yielded.unwrap_or_default());
        self.code.place(end);
        results
    }

    /// The first region is the default, and the others are the cases.
    fn switch(&mut self, op: &Op, index: Register) -> Vec<Register> {
        let results = Vec::from_iter(op.results.iter().map(|_| self.code.variable()));
        let end = self.code.label();
        for (case, region) in
            op.integers("cases").unwrap_or_default().into_iter().zip(&op.regions[1..])
        {
            let (case, otherwise) = (self.code.constant(case as u32), self.code.label());
            let condition = self.code.compare(Relation::EQUAL, index, case);
            self.code.push(Action::Branch { condition, otherwise, end, assumed: true });
            let yielded = self.region(region, &[]);
            self.code.assign(&results, &yielded);
            self.code.push(Action::Jump(end));
            self.code.place(otherwise);
        }
        let yielded = self.region(&op.regions[0], &[]);
        self.code.assign(&results, &yielded);
        self.code.place(end);
        results
    }

    fn counted_loop(&mut self, id: OpId, inputs: &[Register]) -> Vec<Register> {
        let initial = [&inputs[..1], &inputs[3..]].concat();
        let mut carried = Vec::from_iter(initial.into_iter().map(|it| self.code.copy_of(it)));
        let number = self.code.begin_loop(Some(id));
        let goes_on = self.code.compare(Relation::LESS, carried[0], inputs[1]);
        self.code.stay_in_loop(number, goes_on);
        let mut next = self.region(&self.graph.op(id).regions[0], &carried);
        next.insert(0, self.code.binary(Arithmetic::Add, carried[0], inputs[2]));
        self.code.assign(&carried, &next);
        self.code.end_loop(number);
        carried.split_off(1)
    }

    fn open_loop(&mut self, id: OpId, inputs: &[Register]) -> Vec<Register> {
        let regions = &self.graph.op(id).regions;
        let carried = Vec::from_iter(inputs.iter().map(|&it| self.code.copy_of(it)));
        let number = self.code.begin_loop(Some(id));
        let mut passed = self.region(&regions[0], &carried);
        self.code.stay_in_loop(number, passed.remove(0));
        let next = self.region(&regions[1], &passed);
        self.code.assign(&carried, &next);
        self.code.end_loop(number);
        passed
    }

    fn define(&mut self, values: &[ValueId], registers: &[Register]) {
        for (value, &register) in values.iter().zip(registers) {
            self.registers[value.0 as usize] = register;
        }
    }

    fn registers_of(&self, values: &[ValueId]) -> Vec<Register> {
        values.iter().map(|value| self.registers[value.0 as usize]).collect()
    }
}

/// Nothing is scheduled across an op that holds the core or that jumps.
fn ends_block(op: &Op) -> bool {
    !op.regions.is_empty()
        || op.name.starts_with("tpu.wait_")
        || matches!(op.name.as_str(), "tpu.sem_wait" | "tpu.delay")
}
