//! Lists what an estimate had to assume.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Machine;
use cyclelens_model::{Assumption, Guess, GuessedAt, Kernel};
use cyclelens_text::file_name;

use crate::{Schedule, Timing, network};

/// `kernel` must have its instructions. The replay's own assumptions go before any that it has.
pub(crate) fn add(
    kernel: &mut Kernel,
    schedule: &Schedule,
    timing: &Timing,
    has_guessed_matmuls: bool,
) {
    let omissions = timing.omissions.iter().copied().map(Assumption::LowerBound);
    let of_replay: Vec<Assumption> = omissions.chain(guesses(kernel, schedule, timing)).collect();
    let all = &mut kernel.origin.assumptions;
    all.splice(0..0, of_replay);
    all.extend(schedule.is_collapsed.then_some(Assumption::CollapsedByDifferentiation));
    all.extend(has_guessed_matmuls.then_some(Assumption::MatmulLinesFollowSource));
    if let Some(machine) = timing.timed_by() {
        let mut guesses = timing.runs.iter().flat_map(|run| run.guesses.keys());
        if guesses.any(|guessed| guessed.guess == Guess::RemoteCopy) {
            all.push(network::assumption(machine));
        }
        all.extend(code_fits(schedule.program.filled_bundles().count(), machine));
        all.extend(borrowed_transfers(machine));
    }
}

pub(crate) fn borrowed_transfers(machine: &Machine) -> Option<Assumption> {
    machine.lender_of(&machine.dma.read_start).map(|lender| Assumption::BorrowedTransfers {
        lender: lender.to_owned(),
        has_own_speeds: machine.lender_of(&machine.hbm.read).is_none(),
    })
}

/// Guesses that together cannot move the total by this share leave it modelled.
const NEGLIGIBLE: f64 = 0.01;

/// Where each kind of guess was made, and the most cycles by which that can move the total.
pub(crate) type GuessesByKind = BTreeMap<Guess, (BTreeSet<GuessedAt>, f64)>;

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
            line.map(|(file, line)| GuessedAt::Line {
                file_name: file_name(kernel.sources.path(file)).to_owned(),
                line,
            })
        };
        let guess = if enters_loop { Guess::LoopRunsOnce } else { guessed.guess };
        let (places, sum) = kinds.entry(guess).or_default();
        places.extend(place);
        *sum += at_most;
    }
    weigh(kinds, timing.cycles().0)
}

/// Words the guesses behind a total of these `cycles`.
pub(crate) fn weigh(kinds: GuessesByKind, cycles: f64) -> Vec<Assumption> {
    let allowed = NEGLIGIBLE * cycles;
    let small: f64 = kinds.values().map(|(_, at_most)| at_most).filter(|&&sum| sum < allowed).sum();
    let assumption = |(guess, (places, at_most))| Assumption::Guessed {
        guess,
        at: Vec::from_iter(places),
        is_negligible: small.max(at_most) < allowed,
    };
    kinds.into_iter().map(assumption).collect()
}

/// Where a chip's overlays are not known, long code is run as if it needed none.
pub(crate) fn code_fits(filled_bundles: usize, machine: &Machine) -> Option<Assumption> {
    let is_long = filled_bundles > machine.code_capacity.value;
    let lender = machine.lender_of(&machine.code_capacity).unwrap_or(&machine.name);
    (is_long && machine.overlays.is_none())
        .then(|| Assumption::CodeFits { lender: lender.to_owned() })
}
