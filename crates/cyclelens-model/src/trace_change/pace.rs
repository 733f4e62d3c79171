//! Decides what a step is in two traces, which may have recorded different numbers of them.

use std::collections::BTreeSet;

use crate::{KernelReport, ProgramRuns, Steps};

/// A program with less than this share of a trace's time is a helper, whose runs are no steps.
const LEAST_SHARE: f64 = 0.1;
/// A step may call one of JAX's own functions any number of times, unless that is nearly all it does.
const LEAST_EAGER_SHARE: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub struct Pace {
    /// The steps before and after. It is None where the traces do not tell.
    pub steps: Option<[u64; 2]>,
    /// The programs whose runs are the steps, before and after. It is None where the steps are marked.
    pub programs: Option<[String; 2]>,
    /// The programs that do not run with the steps, such as one that makes the weights.
    outside: BTreeSet<String>,
}

impl Pace {
    pub(super) fn of(sides: [&Steps; 2]) -> Pace {
        let marked = sides[0].marked.zip(sides[1].marked).map(<[u64; 2]>::from);
        let marked = marked.filter(|counts| !counts.contains(&0));
        let programs = if marked.is_some() { None } else { step_programs(sides) };
        let Some(steps) = marked.or(programs.map(|both| both.map(|it| it.runs))) else {
            return Pace::default();
        };
        let names = sides.iter().flat_map(|side| &side.programs).map(|program| &program.name);
        let mut outside: BTreeSet<String> =
            names.filter(|name| is_outside(name, sides, steps)).cloned().collect();
        // If hardly anything is left, then each step has run programs of its own.
        let is_left = |side: &&Steps| {
            let inside = side.programs.iter().filter(|it| !outside.contains(&it.name));
            inside.map(|program| share(side, program)).sum::<f64>() >= LEAST_SHARE
        };
        if !sides.iter().all(is_left) {
            outside.clear();
        }
        let programs = programs.map(|both| both.map(|program| program.name.clone()));
        Pace { steps: Some(steps), programs, outside }
    }

    /// Two traces in which the main program ran once are alike as they are, and have no steps.
    pub fn is_by_step(&self) -> bool {
        self.steps.is_some_and(|steps| self.programs.is_none() || steps != [1, 1])
    }

    /// Returns the word for what the figures are for.
    pub fn per(&self) -> &'static str {
        if self.is_by_step() { "step" } else { "trace" }
    }

    /// Returns what the sums of one side, 0 for the earlier, are divided by.
    pub(super) fn divisor(&self, side: usize) -> f64 {
        self.steps.map_or(1.0, |steps| steps[side] as f64)
    }

    /// Returns the shares of an op's time, and of its launches, that are no part of any step.
    pub(super) fn shares_outside(&self, op: &KernelReport) -> [f64; 2] {
        match &op.runs.traced {
            Some(op) if self.outside.contains(&op.program) => [1.0; 2],
            Some(op) if self.steps.is_some() && self.programs.is_none() => {
                [op.time_before_steps, op.launches_before_steps]
            }
            _ => [0.0; 2],
        }
    }

    pub(super) fn is_outside_steps(&self, op: &KernelReport) -> bool {
        self.shares_outside(op)[1] == 1.0
    }
}

impl Steps {
    /// Returns the program whose runs are the steps where none are marked, if it is repeated.
    pub fn repeated_program(&self) -> Option<&ProgramRuns> {
        step_programs([self, self]).map(|[program, _]| program).filter(|program| program.runs > 1)
    }
}

/// Finds the program whose runs are the steps. Of those that take much time and are repeated, it is
/// the one that runs least, since a step may run each of the others several times.
fn step_programs(sides: [&Steps; 2]) -> Option<[&ProgramRuns; 2]> {
    let [before, after] = sides.map(|side| {
        let is_large = |program: &&ProgramRuns| {
            let least = if program.is_eager { LEAST_EAGER_SHARE } else { LEAST_SHARE };
            program.runs > 0 && share(side, program) >= least
        };
        Vec::from_iter(side.programs.iter().filter(is_large))
    });
    // Functions that share a name are paired in their order.
    let shared = before.iter().enumerate().filter_map(|(at, &old)| {
        let earlier = before[..at].iter().filter(|it| it.name == old.name).count();
        Some([old, *after.iter().filter(|new| new.name == old.name).nth(earlier)?])
    });
    let repeated = shared.filter(|[old, new]| old.runs > 1 || new.runs > 1);
    // The function may have been renamed, or replaced with another.
    let costliest = || {
        let [old, new] = [&before, &after]
            .map(|large| large.iter().copied().max_by(|a, b| a.time.0.total_cmp(&b.time.0)));
        Some([old?, new?])
    };
    repeated.min_by_key(|[old, new]| old.runs.saturating_add(new.runs)).or_else(costliest)
}

fn share(trace: &Steps, program: &ProgramRuns) -> f64 {
    program.time.0 / trace.programs.iter().map(|program| program.time.0).sum::<f64>()
}

/// Whether a program ran only once in many steps, or just as often in more steps as in fewer.
fn is_outside(name: &str, sides: [&Steps; 2], steps: [u64; 2]) -> bool {
    let runs =
        sides.map(|side| side.programs.iter().filter(|it| it.name == name).map(|it| it.runs).max());
    let in_many = (0..2).filter(|&side| steps[side] > 1).filter_map(|side| runs[side]);
    in_many.max() == Some(1) || (steps[0] != steps[1] && runs[0] == runs[1])
}
