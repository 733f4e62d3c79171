//! Runs a launch's program on each core, against the model of transfers.
//!
//! A block takes the cycles of its schedule, which is made once, when the block first runs (`prices`).
//! The `clock` hides scalar code behind vector code, and waits for transfers, overlays and delays.
//! Where a value is not known, the core makes
//! a choice and records it (`core`). Long loops are skipped through once they repeat (`steady`).

mod clock;
mod copies;
mod core;
mod guesses;
mod memory;
mod prices;
mod steady;
#[cfg(test)]
mod tests;

use cyclelens_machine::Machine;
use cyclelens_timing::{Chronicle, Launch, cores};

pub(crate) use self::core::Run;
use self::core::{Conditions, Core};
pub(crate) use self::prices::{MOST_IN_ALL, Prices};
use crate::flow::{Action, Program};
use crate::interface::Interface;
use crate::schedule;

/// How many actions a core takes. Those of skipped iterations do not count.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// It stops after this many, which is about a second of work.
    pub(crate) most: u64,
    /// A launch that ends within this many is over too soon for skipping to pay.
    pub(crate) skips_after: u64,
}

/// A chronicle ends after this many actions, which is some milliseconds of work.
const CHRONICLED_ACTIONS: u64 = if cfg!(fuzzing) { 2_000 } else { 500_000 };

pub(crate) struct Player<'a> {
    pub(crate) program: &'a Program,
    pub(crate) interface: &'a Interface,
    pub(crate) launch: &'a Launch,
    pub(crate) machine: &'a Machine,
    pub(crate) prices: Prices<'a>,
    pub(crate) limits: Limits,
}

/// What came of playing a launch once.
pub(crate) struct Played {
    /// The runs of the cores that have work, slowest first. There is at least one.
    pub(crate) runs: Vec<Run>,
    /// The operands that were taken to be in VMEM, by their indices.
    pub(crate) in_vmem: Vec<usize>,
    /// What the compiler's own pipeline takes in each step.
    pub(crate) bookkeeping: f64,
}

impl Limits {
    pub(crate) const USUAL: Limits = match cfg!(fuzzing) {
        true => Limits { most: 20_000, skips_after: 100 },
        false => Limits { most: 100_000_000, skips_after: 200_000 },
    };
}

impl Played {
    pub(crate) fn slowest(&self) -> &Run {
        &self.runs[0]
    }
}

impl Player<'_> {
    /// XLA keeps the operands with the indices `in_vmem` there, so the pipeline does not copy them.
    pub(crate) fn play(&self, in_vmem: &[usize]) -> Played {
        let is_copied = |operand: Option<usize>| operand.is_none_or(|it| !in_vmem.contains(&it));
        let windows = self.interface.windows().filter(|(it, _)| is_copied(it.operand)).count();
        let axes = self.interface.grid.iter().filter(|axis| axis.steps != Some(1)).count();
        let bookkeeping =
            schedule::step_cycles(self.machine, axes, windows, self.program.index_ops);
        let mut played = Played { runs: Vec::new(), in_vmem: in_vmem.to_vec(), bookkeeping };
        let run_cores = |played: &Played| {
            let conditions = self.conditions(played);
            let run = |index, share| {
                Core::new(&conditions, index, share)
                    .run_to_end(self.limits.most, self.limits.skips_after)
            };
            cores::run_all(self.program.cores, run, |run| run.moved.traffic.total())
        };
        played.runs = run_cores(&played);
        // Only now is it known how long the code is.
        if self.prices.lay_out_overlays() {
            played.runs = run_cores(&played);
        }
        played.runs.sort_by(|a, b| b.cycles.total_cmp(&a.cycles));
        let mut others = played.runs.split_off(1);
        others.retain(|run| self.has_work(run));
        played.runs.append(&mut others);
        played
    }

    /// A core that is given no step of a pipeline has nothing but a few scalar ops.
    fn has_work(&self, run: &Run) -> bool {
        let mut taken = self.program.actions.iter().zip(&run.taken).filter(|(_, runs)| **runs > 0);
        !run.guesses.is_empty()
            || taken.any(|(action, _)| match *action {
                Action::Run(block) => self.prices.of(block).lead.is_some(),
                Action::Start(_) => true,
                _ => false,
            })
    }

    /// Plays the start of the slowest core's run again, to learn when things happen in it. A step
    /// begins at the action with the index `marker`.
    pub(crate) fn chronicle(
        &self,
        played: &Played,
        marker: Option<usize>,
        most_steps: usize,
    ) -> Chronicle {
        let conditions = self.conditions(played);
        let Run { core, share, .. } = *played.slowest();
        Core::new(&conditions, core, share).chronicle(CHRONICLED_ACTIONS, marker, most_steps)
    }

    fn conditions<'a>(&'a self, played: &'a Played) -> Conditions<'a> {
        let Player { program, launch, machine, ref prices, .. } = *self;
        Conditions {
            program,
            launch,
            machine,
            prices,
            in_vmem: &played.in_vmem,
            bookkeeping: played.bookkeeping,
        }
    }
}
