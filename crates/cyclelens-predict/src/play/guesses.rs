//! Records what a core had to assume, and how far that can move the total.

use cyclelens_model::Guess;

use super::core::Core;
use crate::flow::{Action, Knowledge, Origin, Register, Value};

impl Core<'_> {
    /// Gives an unknown condition a value, so that all that depends on it agrees.
    pub(super) fn assume(&mut self, condition: Register, holds: bool) {
        if condition != Register::DATA {
            self.scalars
                .set(condition, Value { bits: holds.into(), knowledge: Knowledge::Assumed });
        }
    }

    /// Returns the cycles of some actions, if they do nothing but run a few blocks.
    pub(super) fn work_between(&self, first: usize, end: usize) -> f64 {
        const FEW: usize = 8;
        let cycles = |action: &Action| match action {
            Action::Run(block) => self.on.prices.of(*block).cycles,
            Action::Jump(_) => 0.0,
            _ => f64::INFINITY,
        };
        let actions = &self.on.program.actions[first..end];
        if actions.len() <= FEW { actions.iter().map(cycles).sum() } else { f64::INFINITY }
    }

    /// Notes a guess at the action with this `index`, which moves the total by at most these `cycles`.
    pub(super) fn guess(&mut self, index: usize, guess: Guess, cycles: f64) {
        *self.guesses.entry((self.on.program.origins[index], guess)).or_default() += cycles;
    }

    /// Notes a guess that `unknown` made necessary, and the op to blame if that is not the data.
    pub(super) fn guess_for(&mut self, index: usize, guess: Guess, unknown: Value, cycles: f64) {
        self.guess(index, guess, cycles);
        if let Knowledge::Unsupported(op) = unknown.knowledge {
            *self.guesses.entry((Origin::Op(op), Guess::Unsupported)).or_default() += cycles;
        }
    }
}
