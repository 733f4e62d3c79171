//! Follows one period of a loop, to prove that the next ones take the same path.

use cyclelens_timing::steady::{Cell, Proof, Snapshot, Stride, Strides, Term};
use rustc_hash::FxHashMap;

use crate::replay::decode::{Guard, Kind, Operation, REGISTERS, Source};
use crate::replay::route::MOST_LEVELS;
use crate::replay::scalar::ScalarUnit;
use crate::replay::value::{Knowledge, Value, Word};

/// All scalars at one moment.
pub(in crate::replay) struct Scalars {
    registers: Box<[Value; REGISTERS]>,
    memory: FxHashMap<Word, Value>,
}

/// What a proof keeps of the instructions whose results come later.
#[derive(Default)]
pub(in crate::replay) struct InFlight {
    pending: Vec<(u8, Stride)>,
    divisions: FxHashMap<u32, Vec<Stride>>,
}

/// Works out the strides of one proof.
pub(super) struct Follower<'a>(pub(super) &'a mut Proof<Scalars>);

impl Snapshot for Scalars {
    type Word = Word;
    type Notes = InFlight;
}

impl Scalars {
    pub(in crate::replay) fn of(unit: &ScalarUnit) -> Scalars {
        Scalars { registers: Box::new(unit.registers), memory: unit.memory.clone() }
    }

    /// Returns how far each scalar has moved since. There is nothing if one has changed otherwise.
    pub(in crate::replay) fn strides_to(&self, unit: &ScalarUnit) -> Option<Strides<Word>> {
        if self.memory.len() != unit.memory.len() {
            return None;
        }
        let registers = (0..REGISTERS).map(|index| {
            let [old, new] = [&*self.registers, &unit.registers].map(|all| all[index]);
            Some((Cell::Register(index), old, new))
        });
        let words = (self.memory.iter())
            .map(|(word, &old)| Some((Cell::Word(*word), old, *unit.memory.get(word)?)));
        let mut strides = Strides::still(REGISTERS);
        for found in registers.chain(words) {
            let (cell, old, new) = found?;
            if (old.base, old.knowledge) != (new.base, new.knowledge) {
                return None;
            }
            if old.bits != new.bits {
                strides.set(cell, Stride::By(new.bits.wrapping_sub(old.bits).cast_signed()));
            }
        }
        Some(strides)
    }
}

impl Follower<'_> {
    /// A guard must be the same in every period.
    pub(super) fn follow_guard(&mut self, guard: Guard) {
        self.0.require_still(self.0.derived.get(Cell::Register(guard.register.into())));
    }

    /// Takes an operation that `unit` is about to execute.
    pub(super) fn follow(&mut self, operation: &Operation, unit: &ScalarUnit) {
        if let Some(guard) = operation.guard {
            self.follow_guard(guard);
        }
        let test = unit.test(operation.guard).get();
        if test == Some(0) {
            return;
        }
        let (a, b) = (self.argument(operation, 0, unit), self.argument(operation, 1, unit));
        let value = |index| unit.argument(operation, index);
        let stride = match operation.kind {
            Kind::Move => a.stride,
            Kind::Binary(arithmetic) => self.0.horizon.apply(arithmetic, a, b),
            Kind::Compare(relation) => self.0.horizon.keep_order(a, b, relation.is_signed),
            Kind::SetBits | Kind::Not | Kind::Or { .. } => a.stride.mixed(b.stride),
            Kind::Select => {
                let c = self.argument(operation, 2, unit);
                // How well the result is known then depends on whether the two choices are equal.
                if value(0).knowledge != Knowledge::Known {
                    let order = self.0.horizon.keep_order(b, c, true);
                    self.0.require_still(order.mixed(a.stride));
                }
                match a.stride {
                    Stride::STILL => {
                        if a.bits != 0 {
                            b.stride
                        } else {
                            c.stride
                        }
                    }
                    _ => a.stride.mixed(b.stride).mixed(c.stride),
                }
            }
            Kind::Load if value(0).get().is_none() => Stride::STILL,
            Kind::Load => {
                self.0.require_still(a.stride);
                self.0.derived.get(Cell::Word(Word { base: value(0).base, offset: a.bits }))
            }
            Kind::Store if test.and(value(0).get()).is_none() => return self.0.fail(),
            Kind::Store => {
                self.0.require_still(a.stride);
                return self.0.derived.set(Cell::Word(unit.word_to_store(value(0))), b.stride);
            }
            Kind::Divide => {
                let [quotient, remainder] = match b.stride {
                    Stride::STILL => self.0.horizon.divide(a, false, 1, b.bits.into()),
                    _ => [a.stride.mixed(b.stride); 2],
                };
                let (ordinal, count) = unit.results_of(operation);
                self.0.notes.divisions.insert(ordinal, [remainder, quotient][..count].to_vec());
                return;
            }
            Kind::PopDivision(ordinal) => self
                .0
                .notes
                .divisions
                .get_mut(&ordinal)
                .and_then(Vec::pop)
                .unwrap_or(Stride::Inherited),
            Kind::DmaStart(route) => {
                self.0.has_transfers = true;
                return self.follow_transfer(operation, route.is_general, unit);
            }
            Kind::DmaWait | Kind::Signal | Kind::Delay => {
                self.0.has_transfers |= !matches!(operation.kind, Kind::Delay);
                return self.0.require_still(a.stride.mixed(b.stride));
            }
            Kind::SemaphoreWait => return self.0.fail(),
            Kind::Branch | Kind::UnknownEffect => return,
            Kind::Operand { .. } | Kind::Data | Kind::Unsupported => Stride::STILL,
        };
        self.0.notes.pending.extend(operation.result.map(|register| (register, stride)));
    }

    pub(super) fn end_bundle(&mut self) {
        for (register, stride) in self.0.notes.pending.drain(..) {
            self.0.derived.set(Cell::Register(register.into()), stride);
        }
    }

    /// A transfer takes as long wherever its data is, so only its two addresses may move.
    fn follow_transfer(&mut self, operation: &Operation, is_general: bool, unit: &ScalarUnit) {
        for index in (1..operation.arguments.len()).filter(|&index| index != 2) {
            self.0.require_still(self.argument(operation, index, unit).stride);
        }
        if is_general {
            let table = unit.argument(operation, 5);
            for offset in 0..3 * MOST_LEVELS {
                let word = Word { base: table.base, offset: table.bits.wrapping_add(offset) };
                self.0.require_still(self.0.derived.get(Cell::Word(word)));
            }
        }
    }

    fn argument(&self, operation: &Operation, index: usize, unit: &ScalarUnit) -> Term {
        let of = |source: &Source| match source {
            Source::Register(register) => {
                self.0.derived.get(Cell::Register(usize::from(*register)))
            }
            Source::Constant(_) => Stride::STILL,
        };
        let stride = match operation.arguments.get(index) {
            Some([base, offset]) => of(base).plus(of(offset)),
            None => Stride::STILL,
        };
        Term { bits: unit.argument(operation, index).bits, stride }
    }
}
