//! Tells the skipper of long loops what each bundle does. `cyclelens_timing::steady` has the method.

mod proof;
#[cfg(test)]
mod tests;

use cyclelens_timing::steady;

use self::proof::Follower;
pub(super) use self::proof::Scalars;
use super::decode::{FIRST_PREDICATE, Operation};
use super::plan::{Plan, Step};
use super::scalar::ScalarUnit;

pub(super) struct Skipper {
    /// For each step, the branch that closes its innermost loop. That is the loop's number.
    loop_of: Vec<Option<usize>>,
    pub(super) periods: steady::Skipper<Scalars>,
}

impl Skipper {
    pub(super) fn new(plan: &Plan) -> Skipper {
        let branches = plan.branches.iter().enumerate();
        let mut loops: Vec<_> = branches.filter_map(|(at, it)| Some((at, it.closes()?))).collect();
        loops.sort_by_key(|(_, bundles)| std::cmp::Reverse(bundles.len()));
        let mut loop_of = vec![None; plan.steps.len()];
        for (branch, bundles) in loops {
            loop_of[plan.step_of[bundles.start]..plan.step_of[bundles.end]].fill(Some(branch));
        }
        Skipper { loop_of, periods: steady::Skipper::new(plan.branches.len()) }
    }

    /// Takes an operation that `unit` is about to execute.
    pub(super) fn follow(&mut self, operation: &Operation, unit: &ScalarUnit) {
        self.periods.follow(|proof| Follower(proof).follow(operation, unit));
    }

    /// Takes the step with this `index`, before `unit` ends its bundle.
    pub(super) fn end_step(&mut self, index: usize, step: &Step, unit: &ScalarUnit) {
        if let Some(branch) = self.loop_of[index] {
            for (_, value) in unit.pending.iter().filter(|it| u32::from(it.0) >= FIRST_PREDICATE) {
                self.periods.note_comparison(branch, value.bits);
            }
        }
        self.periods.follow(|proof| {
            let mut follower = Follower(proof);
            step.guards.iter().for_each(|guarded| follower.follow_guard(guarded.guard));
            follower.end_bundle();
        });
        self.periods.drop_failed();
    }
}
