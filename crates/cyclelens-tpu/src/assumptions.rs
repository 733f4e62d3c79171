//! Lists what an estimate had to assume.

use std::collections::BTreeSet;

use cyclelens_model::{Assumption, Guess, GuessedAt, Kernel, Omission};
use cyclelens_timing::assumptions::{
    GuessesByKind, at_line, code_fits, unmeasured_transfers, weigh,
};
use cyclelens_timing::network;

use crate::{Schedule, Timing};

/// `kernel` must have its instructions. The replay's own assumptions go before any that it has.
pub(crate) fn add(
    kernel: &mut Kernel,
    schedule: &Schedule,
    timing: &Timing,
    has_guessed_matmuls: bool,
) {
    let omissions = timing.omissions.iter().map(|&omission| match omission {
        Omission::Transfers if schedule.has_unknown_chip => Omission::UnknownChip,
        other => other,
    });
    let omissions = omissions.map(Assumption::LowerBound);
    let of_replay: Vec<Assumption> = omissions.chain(guesses(kernel, schedule, timing)).collect();
    let all = &mut kernel.origin.assumptions;
    all.splice(0..0, of_replay);
    all.extend(schedule.is_collapsed.then_some(Assumption::CollapsedByDifferentiation));
    all.extend(has_guessed_matmuls.then_some(Assumption::MatmulLinesFollowSource));
    if let Some(machine) = timing.timed_by() {
        all.extend(schedule.is_recognized.then(|| Assumption::ChipByUnits(machine.name.clone())));
        let mut guesses = timing.runs.iter().flat_map(|run| run.guesses.keys());
        if guesses.any(|guessed| guessed.guess == Guess::RemoteCopy) {
            all.push(network::assumption(machine));
        }
        all.extend(code_fits(schedule.program.filled_bundles().count(), machine));
        all.extend(unmeasured_transfers(machine));
    }
}

/// Any core's guess counts, since it could make that core the slowest.
fn guesses(kernel: &Kernel, schedule: &Schedule, timing: &Timing) -> Vec<Assumption> {
    let mut kinds = GuessesByKind::new();
    let all = || timing.runs.iter().flat_map(|run| &run.guesses);
    let line_of = |instruction: usize| {
        let frames = kernel.frames(&kernel.code.instructions[instruction]);
        frames.first().map(|span| (span.file, span.line))
    };
    let loops: BTreeSet<_> = all()
        .filter(|(guessed, _)| guessed.guess == Guess::LoopRunsOnce)
        .filter_map(|(guessed, _)| line_of(guessed.instruction))
        .collect();
    for (guessed, at_most) in all() {
        let line = line_of(guessed.instruction);
        // The branch that skips an empty loop is part of the guess about that loop's length.
        let enters_loop =
            guessed.guess == Guess::BodyRuns && line.is_some_and(|line| loops.contains(&line));
        let place = if matches!(guessed.guess, Guess::Unsupported | Guess::UnknownEffect) {
            let mnemonic = schedule.program.instructions[guessed.instruction].mnemonic();
            Some(GuessedAt::Mnemonic(mnemonic.to_owned()))
        } else {
            line.map(|(file, line)| at_line(kernel, file, line))
        };
        let guess = if enters_loop { Guess::LoopRunsOnce } else { guessed.guess };
        let (places, sum) = kinds.entry(guess).or_default();
        places.extend(place);
        *sum += at_most;
    }
    weigh(kinds, timing.cycles().0)
}
