//! Adds actions to a program, and leaves out those whose result constants tell.

use cyclelens_timing::arithmetic::{Arithmetic, Relation};
use rustc_hash::FxHashMap;

use super::program::{Action, Buffer, Label, Loop, Operation, Origin, Program, Register, Value};
use crate::graph::{IntegerOp, OpId};
use crate::interface::Memory;

pub(super) struct Builder {
    pub(super) program: Program,
    /// What the next actions stand for.
    pub(super) origin: Origin,
    constants: FxHashMap<u32, Register>,
}

impl Builder {
    pub(super) fn new() -> Builder {
        let program =
            Program { registers: vec![Value::known(0), Value::DATA], ..Program::default() };
        Builder { program, origin: Origin::Pipeline, constants: FxHashMap::default() }
    }

    pub(super) fn push(&mut self, action: Action) {
        self.program.actions.push(action);
        self.program.origins.push(self.origin);
    }

    pub(super) fn register(&mut self, initial: Value) -> Register {
        self.program.registers.push(initial);
        Register(self.program.registers.len() as u32 - 1)
    }

    /// Returns a new register that is written before it is read.
    pub(super) fn variable(&mut self) -> Register {
        self.register(Value::known(0))
    }

    /// Returns a new register with the present value of another.
    pub(super) fn copy_of(&mut self, from: Register) -> Register {
        let to = self.variable();
        self.push(Action::Move { to, from });
        to
    }

    /// Gives each of `targets` its value at the same moment, since one may be another's source.
    pub(super) fn assign(&mut self, targets: &[Register], sources: &[Register]) {
        let pairs = targets.iter().zip(sources).filter(|(to, from)| to != from);
        let save =
            |(&to, from)| (to, if targets.contains(from) { self.copy_of(*from) } else { *from });
        for (to, from) in Vec::from_iter(pairs.map(save)) {
            self.push(Action::Move { to, from });
        }
    }

    pub(super) fn constant(&mut self, bits: u32) -> Register {
        if let Some(&register) = self.constants.get(&bits) {
            return register;
        }
        let register = self.register(Value::known(bits));
        self.constants.insert(bits, register);
        register
    }

    /// A size that no register can hold is unknown.
    pub(super) fn size(&mut self, size: u64) -> Register {
        i32::try_from(size).map_or(Register::DATA, |size| self.constant(size.cast_unsigned()))
    }

    pub(super) fn constant_in(&self, register: Register) -> Option<u32> {
        let bits = self.program.registers[register.0 as usize].bits;
        (self.constants.get(&bits) == Some(&register)).then_some(bits)
    }

    pub(super) fn compute(&mut self, operation: Operation, a: Register, b: Register) -> Register {
        let constants = [a, b].map(|register| self.constant_in(register));
        if let [Some(a), Some(b)] = constants
            && let Some(bits) = operation.apply(a, b)
        {
            return self.constant(bits);
        }
        if let Operation::Integer(operation) = operation
            && let Some(side) = operation.passes_on(constants, false)
        {
            return [a, b][side];
        }
        let to = self.variable();
        self.push(Action::Compute { operation, to, inputs: [a, b] });
        to
    }

    pub(super) fn binary(&mut self, arithmetic: Arithmetic, a: Register, b: Register) -> Register {
        self.compute(Operation::Integer(IntegerOp::Binary(arithmetic)), a, b)
    }

    pub(super) fn with(&mut self, arithmetic: Arithmetic, a: Register, constant: u32) -> Register {
        let b = self.constant(constant);
        self.binary(arithmetic, a, b)
    }

    pub(super) fn divide(&mut self, a: Register, b: Register, gives_remainder: bool) -> Register {
        let operation = IntegerOp::Divide { is_signed: false, gives_remainder };
        self.compute(Operation::Integer(operation), a, b)
    }

    pub(super) fn compare(&mut self, relation: Relation, a: Register, b: Register) -> Register {
        self.compute(Operation::Integer(IntegerOp::Compare(relation)), a, b)
    }

    pub(super) fn select(&mut self, condition: Register, choices: [Register; 2]) -> Register {
        if let Some(bits) = self.constant_in(condition) {
            return choices[usize::from(bits == 0)];
        }
        let to = self.variable();
        self.push(Action::Select { to, condition, choices });
        to
    }

    /// One condition that is false decides this, however badly the other one is known.
    pub(super) fn both(&mut self, a: Register, b: Register) -> Register {
        match [a, b].map(|it| self.constant_in(it)) {
            [_, Some(1)] => a,
            [Some(1), _] => b,
            _ => self.binary(Arithmetic::And, a, b),
        }
    }

    pub(super) fn either(&mut self, a: Register, b: Register) -> Register {
        match [a, b].map(|it| self.constant_in(it)) {
            [Some(1), _] | [_, Some(0)] => a,
            [Some(0), _] | [_, Some(1)] => b,
            _ => {
                let [a, b] = [a, b].map(|it| self.not(it));
                let neither = self.both(a, b);
                self.not(neither)
            }
        }
    }

    pub(super) fn not(&mut self, condition: Register) -> Register {
        self.with(Arithmetic::Xor, condition, 1)
    }

    /// Returns a label that is at the next action until it is placed elsewhere.
    pub(super) fn label(&mut self) -> Label {
        self.program.labels.push(self.program.actions.len());
        Label(self.program.labels.len() - 1)
    }

    pub(super) fn place(&mut self, label: Label) {
        self.program.labels[label.0] = self.program.actions.len();
    }

    pub(super) fn when(&mut self, condition: Register, add: impl FnOnce(&mut Builder)) {
        match self.constant_in(condition) {
            Some(0) => {}
            Some(_) => add(self),
            None => {
                let end = self.label();
                self.push(Action::Branch { condition, otherwise: end, end, assumed: true });
                add(self);
                self.place(end);
            }
        }
    }

    /// Begins a loop at the next action, and returns its number.
    pub(super) fn begin_loop(&mut self, op: Option<OpId>) -> usize {
        let (head, body, exit) = (self.label(), self.label(), self.label());
        self.program.loops.push(Loop { op, head, body, exit });
        self.program.loops.len() - 1
    }

    pub(super) fn stay_in_loop(&mut self, number: usize, condition: Register) {
        self.push(Action::Stay { condition, number });
        self.place(self.program.loops[number].body);
    }

    pub(super) fn end_loop(&mut self, number: usize) {
        self.push(Action::Repeat(number));
        self.place(self.program.loops[number].exit);
    }

    pub(super) fn buffer(&mut self, memory: Memory, operand: Option<usize>) -> usize {
        self.program.buffers.push(Buffer { memory, operand, steers: false, is_written: false });
        self.program.buffers.len() - 1
    }
}
