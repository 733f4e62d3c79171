//! Gives a kernel the picture of its first steps: when each transfer and each wait happens.

use cyclelens_model::{Kernel, Pipeline};
use cyclelens_timing::steps_to_follow;

use super::code::Waiters;
use super::outcome::Outcome;
use crate::flow::{Action, Loop};

pub(super) fn of(outcome: &Outcome, waiters: &Waiters, kernel: &Kernel) -> Option<Pipeline> {
    let (program, run) = (outcome.player.program, outcome.played.slowest());
    let repeats = |index: &usize| run.taken.get(*index).is_some_and(|&count| count > 1);
    let has_transfers = |each: &&Loop| {
        each.op.is_some()
            && program.actions[program.extent(each)].iter().any(|it| matches!(it, Action::Start(_)))
    };
    let of_grid = Some(program.at(program.body)).filter(repeats);
    // Without a grid, the steps are those of the longest loop that copies, such as `emit_pipeline`'s.
    let loops =
        program.loops.iter().filter(|each| repeats(&program.at(each.body))).filter(has_transfers);
    let marker = of_grid.or_else(|| {
        loops.max_by_key(|each| program.extent(each).len()).map(|each| program.at(each.body))
    });
    let step_count = marker.map_or(0, |index| run.taken[index]);
    let mut chronicle =
        outcome.player.chronicle(outcome.played, marker, steps_to_follow(step_count));
    chronicle.renumber(|index| waiters.get(&index).copied());
    chronicle.into_pipeline(step_count, of_grid.is_some(), outcome.player.launch, kernel)
}
