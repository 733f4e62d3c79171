//! Tells the skipper of long loops what each action does. `cyclelens_timing::steady` has the method.

use cyclelens_timing::steady::{self, Cell, Proof, Stride, Strides, Term};
use rustc_hash::FxHashMap;

use super::memory::{Scalars, Word, is_decided_by_zero};
use crate::flow::{Action, Knowledge, Operation, Program, Register, Value, steered_by};
use crate::graph::IntegerOp;

pub(super) struct Skipper {
    /// For each action, the number of its innermost loop.
    loop_of: Vec<Option<usize>>,
    pub(super) periods: steady::Skipper<Snapshot>,
}

/// All scalars at one moment.
pub(super) struct Snapshot {
    registers: Vec<Value>,
    words: FxHashMap<Word, Value>,
}

impl steady::Snapshot for Snapshot {
    type Word = Word;
    type Notes = ();
}

impl Snapshot {
    pub(super) fn of(scalars: &Scalars) -> Snapshot {
        Snapshot { registers: scalars.registers.clone(), words: scalars.words.clone() }
    }

    /// Returns how far each scalar has moved since. There is nothing if one has changed otherwise.
    pub(super) fn strides_to(&self, scalars: &Scalars) -> Option<Strides<Word>> {
        if self.words.len() != scalars.words.len() {
            return None;
        }
        let mut strides = Strides::still(self.registers.len());
        let mut compare = |cell: Cell<Word>, old: Value, new: Value| {
            if old.bits != new.bits {
                strides.set(cell, Stride::By(new.bits.wrapping_sub(old.bits).cast_signed()));
            }
            (old.knowledge == new.knowledge).then_some(())
        };
        for (index, (&old, &new)) in self.registers.iter().zip(&scalars.registers).enumerate() {
            compare(Cell::Register(index), old, new)?;
        }
        for (word, &old) in &self.words {
            compare(Cell::Word(*word), old, *scalars.words.get(word)?)?;
        }
        Some(strides)
    }
}

impl Skipper {
    pub(super) fn new(program: &Program) -> Skipper {
        let mut loop_of = vec![None; program.actions.len()];
        for (number, each) in program.loops.iter().enumerate() {
            loop_of[program.extent(each)].fill(Some(number));
        }
        Skipper { loop_of, periods: steady::Skipper::new(program.loops.len()) }
    }

    /// Takes the action with this `index`, before the core does.
    pub(super) fn follow(&mut self, program: &Program, index: usize, scalars: &Scalars) {
        let action = &program.actions[index];
        if let Action::Compute {
            operation: Operation::Integer(IntegerOp::Compare(relation)),
            inputs,
            ..
        } = action
            && let Some(number) = self.loop_of[index]
        {
            let [a, b] = inputs.map(|input| scalars.get(input).bits);
            self.periods.note_comparison(number, relation.holds(a, b).into());
        }
        self.periods.follow(|proof| follow(proof, program, action, scalars));
        self.periods.drop_failed();
    }
}

/// Works out the stride of what an action writes, and requires all that it decides to stand still.
fn follow(proof: &mut Proof<Snapshot>, program: &Program, action: &Action, scalars: &Scalars) {
    let cell = |register: Register| Cell::Register(register.0 as usize);
    let stride = |proof: &Proof<Snapshot>, register: Register| proof.derived.get(cell(register));
    let require_still =
        |proof: &mut Proof<Snapshot>, register| proof.require_still(stride(proof, register));
    let (written, result) = match *action {
        Action::Compute { operation, to, inputs } => {
            let [a, b] =
                inputs.map(|it| Term { bits: scalars.get(it).bits, stride: stride(proof, it) });
            let is_known = inputs.iter().all(|&it| scalars.get(it).knowledge == Knowledge::Known);
            (cell(to), stride_of(proof, operation, [a, b], is_known))
        }
        Action::Select { to, condition, choices } => match stride(proof, condition) {
            Stride::STILL => {
                (cell(to), stride(proof, choices[usize::from(scalars.get(condition).bits == 0)]))
            }
            moving => {
                (cell(to), moving.mixed(stride(proof, choices[0])).mixed(stride(proof, choices[1])))
            }
        },
        Action::Move { to, from } => (cell(to), stride(proof, from)),
        Action::Load { to, from } => {
            // The next entry of a table may hold anything, but unknown data is the same everywhere.
            if scalars.images[from.buffer].is_some() || program.buffers[from.buffer].is_written {
                require_still(proof, from.offset);
            }
            (cell(to), proof.derived.get(Cell::Word(scalars.word(from))))
        }
        Action::Store { to, value } if scalars.get(to.offset).get().is_some() => {
            require_still(proof, to.offset);
            (Cell::Word(scalars.word(to)), stride(proof, value))
        }
        Action::Store { .. } | Action::Forget(_) => return proof.fail(),
        // What signals have added to a semaphore only counts as a sum, so nothing may depend on it.
        Action::AwaitSignals { .. } | Action::ReadSemaphore { .. } => return proof.fail(),
        Action::Start(ref it)
            if it.sender.is_some() || program.buffers[it.to.start.buffer].steers =>
        {
            return proof.fail();
        }
        _ => {
            proof.has_transfers |= matches!(
                action,
                Action::Start(_) | Action::AwaitTransfer { .. } | Action::Signal { .. }
            );
            return steered_by(action)
                .into_iter()
                .for_each(|register| require_still(proof, register));
        }
    };
    proof.derived.set(written, result);
}

fn stride_of(
    proof: &mut Proof<Snapshot>,
    operation: Operation,
    [a, b]: [Term; 2],
    is_known: bool,
) -> Stride {
    let (horizon, otherwise) = (&mut proof.horizon, a.stride.mixed(b.stride));
    let is_zero = |term: Term| term.stride == Stride::STILL && term.bits == 0;
    match operation {
        _ if otherwise == Stride::STILL => otherwise,
        // How well such a result is known depends on whether an input is zero.
        _ if is_decided_by_zero(operation) && !is_known => otherwise,
        _ if is_decided_by_zero(operation) && (is_zero(a) || is_zero(b)) => Stride::STILL,
        Operation::Other(_) => otherwise,
        Operation::Integer(IntegerOp::Binary(arithmetic)) => horizon.apply(arithmetic, a, b),
        Operation::Integer(IntegerOp::Compare(relation)) => {
            horizon.keep_order(a, b, relation.is_signed)
        }
        Operation::Integer(IntegerOp::Divide { is_signed, gives_remainder }) => {
            let is_negative = |term: Term| is_signed && term.bits.cast_signed() < 0;
            if b.stride != Stride::STILL || is_negative(a) || is_negative(b) {
                return otherwise;
            }
            if is_signed {
                // It rounds as an unsigned division does for as long as the dividend is above -1.
                horizon.keep_order(a, Term { bits: u32::MAX, stride: Stride::STILL }, true);
            }
            horizon.divide(a, false, 1, b.bits.into())[usize::from(gives_remainder)]
        }
    }
}
