//! The third stage of an estimate: runs a schedule on a machine.
//!
//! It reads no file and knows no source line, and the same arguments always give the same timing.

use cyclelens_machine::{Cycles, Machine, Microseconds};
use cyclelens_model::{Guess, HbmTraffic, Omission};
use cyclelens_timing::Chronicle;
use cyclelens_timing::cores::{self, HbmShare};
use cyclelens_timing::network::Network;
use serde::{Deserialize, Serialize};

use crate::opcode::Class;
use crate::replay::{self, Conditions, Holds, Images, Run, Watch};
use crate::{Launch, Operand, Schedule, layout};

/// A replay stops after this many steps, which is some seconds of work. Skipped ones do not count.
const STEP_LIMIT: u64 = if cfg!(fuzzing) { 20_000 } else { 200_000_000 };
/// A replay that ends within this many steps is over too soon for skipping to pay.
const SKIPS_AFTER: u64 = if cfg!(fuzzing) { 100 } else { 100_000 };
/// A chronicle ends after this many steps, which is some milliseconds of work.
const CHRONICLED_STEPS: u64 = if cfg!(fuzzing) { 2_000 } else { 300_000 };

/// What a kernel is run on, as far as its scalar unit can see that.
#[derive(Clone, Debug, Default, Hash)]
pub struct Inputs {
    pub(crate) images: Images,
    /// The chips along each axis of the slice.
    pub(crate) slice: Vec<u32>,
}

/// What came of running a schedule once.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    #[serde(skip)]
    pub(crate) machine: Option<Machine>,
    /// Transfers and the chip's own waits were timed. Otherwise, bundles were only counted.
    pub(crate) is_timed: bool,
    /// The runs of the cores that have work, slowest first. There is at least one.
    pub(crate) runs: Vec<Run>,
    /// With any of these, the cycles are a lower bound.
    pub omissions: Vec<Omission>,
}

pub fn simulate(schedule: &Schedule, machine: &Machine, inputs: &Inputs) -> Timing {
    run(schedule, Some(machine), inputs)
}

/// Gives a lower bound for a schedule whose chip is not known: each bundle that runs takes a cycle.
pub fn count_bundles(schedule: &Schedule, inputs: &Inputs) -> Timing {
    run(schedule, None, inputs)
}

impl Inputs {
    /// Lays out the operands whose values are known, as `schedule` expects them in memory.
    pub fn new(schedule: &Schedule, launch: &Launch) -> Inputs {
        let image = |(index, operand): (usize, &Operand)| {
            Some((index as u32, layout::image(&schedule.hlo, index, operand.values.as_ref()?)?))
        };
        let images = launch.operands.iter().enumerate().filter_map(image).collect();
        Inputs { images, slice: launch.slice.clone() }
    }
}

impl Timing {
    /// Returns the cycles that elapse, which are those of the slowest core.
    pub fn cycles(&self) -> Cycles {
        Cycles(self.slowest().cycles)
    }

    pub fn time(&self) -> Option<Microseconds> {
        Some(self.machine.as_ref()?.clock.value.time_of(self.cycles()))
    }

    /// Returns what all cores together move to and from HBM, if transfers were timed.
    pub fn traffic(&self) -> Option<HbmTraffic> {
        self.is_timed.then(|| self.runs.iter().map(|run| run.traffic).sum())
    }

    /// Returns the part of the traffic that belongs to the operand with this index.
    pub(crate) fn traffic_of(&self, operand: usize) -> Option<HbmTraffic> {
        let parts =
            self.runs.iter().filter_map(|run| run.traffic_by_operand.get(&(operand as u32)));
        self.is_timed.then(|| parts.copied().sum())
    }

    /// Whether it has the form of a timing of `schedule`. One that was read from a file may not.
    pub(crate) fn fits(&self, schedule: &Schedule) -> bool {
        let (bundles, instructions) =
            (schedule.program.bundles.len(), schedule.program.instructions.len());
        let fits = |run: &Run| {
            let waiting = run.waits.keys().map(|wait| wait.instruction);
            [run.issued.len(), run.bundle_cycles.len(), run.executed.len()]
                == [bundles, bundles, instructions]
                && waiting
                    .chain(run.guesses.keys().map(|it| it.instruction))
                    .all(|index| index < instructions)
        };
        !self.runs.is_empty() && self.runs.iter().all(fits)
    }

    pub(crate) fn slowest(&self) -> &Run {
        &self.runs[0]
    }

    /// Returns the machine, if it timed the run.
    pub(crate) fn timed_by(&self) -> Option<&Machine> {
        if self.is_timed { self.machine.as_ref() } else { None }
    }
}

/// Runs the start of the slowest core's replay again, to learn when things happen in it.
pub(crate) fn chronicle(
    schedule: &Schedule,
    timing: &Timing,
    inputs: &Inputs,
    watch: Watch,
) -> Option<Chronicle> {
    let machine = timing.timed_by()?;
    let conditions = Conditions {
        dialect: schedule.dialect(),
        network: Some(Network::new(machine, &inputs.slice)),
        hbm_share: HbmShare(timing.slowest().hbm_share),
        holds: &holds(schedule, Some(machine)),
        images: &inputs.images,
        step_limit: CHRONICLED_STEPS,
        skips_after: CHRONICLED_STEPS,
    };
    let core = timing.slowest().core;
    Some(replay::chronicle(&schedule.program, &schedule.plan, &conditions, core, watch))
}

fn holds(schedule: &Schedule, machine: Option<&Machine>) -> Holds {
    let program = &schedule.program;
    let Some(machine) = machine.filter(|_| schedule.has_waits) else { return Holds::none(program) };
    let holds = match &machine.store_to_load {
        Some(latency) => {
            Holds::new(schedule.plan.reloads(program, schedule.dialect()), latency.value, program)
        }
        None => Holds::none(program),
    };
    match &schedule.occupancy {
        Some(table) => holds.with_mxu_loss(machine.mxu.loss.value, table, program),
        None => holds,
    }
}

fn run(schedule: &Schedule, machine: Option<&Machine>, inputs: &Inputs) -> Timing {
    let (program, dialect) = (&schedule.program, schedule.dialect());
    let omission = schedule.omission().or(machine.is_none().then_some(Omission::Transfers));
    let holds = holds(schedule, machine);
    let network = machine.map(|machine| Network::new(machine, &inputs.slice));
    let conditions = Conditions {
        dialect,
        network: if omission.is_none() { network } else { None },
        hbm_share: HbmShare::WHOLE,
        holds: &holds,
        images: &inputs.images,
        step_limit: STEP_LIMIT,
        skips_after: SKIPS_AFTER,
    };
    let cores = machine.map_or(1, |machine| machine.cores.value).max(1);
    let replay = |core, hbm_share| {
        replay::replay(program, &schedule.plan, &Conditions { hbm_share, ..conditions }, core)
    };
    let mut runs = cores::run_all(cores, replay, |run| run.traffic.total());
    runs.sort_by(|a, b| b.cycles.total_cmp(&a.cycles));

    // A core that waits for a shared read keeps in step with the core that starts and awaits it.
    if runs.iter().any(|run| run.shares_reads) {
        for run in &mut runs {
            run.guesses.retain(|guessed, _| {
                guessed.guess != Guess::ForeignWait
                    || program.instructions[guessed.instruction].class != Class::DmaWait
            });
        }
    }
    // A kernel with no parallel dimension leaves its second core nothing but a few scalar steps.
    let has_work = |run: &Run| {
        let mut executed = program.instructions.iter().zip(&run.executed).filter(|(_, n)| **n > 0);
        executed.any(|(instruction, _)| matches!(instruction.class, Class::Load | Class::DmaStart))
    };
    let idle = runs.iter().skip(1).filter(|run| !has_work(run)).count();
    runs.truncate(runs.len() - idle);
    let cut_short =
        runs.iter().any(|run| run.was_cut_short).then_some(Omission::AfterSteps(STEP_LIMIT));
    Timing {
        machine: machine.cloned(),
        is_timed: omission.is_none(),
        runs,
        omissions: omission.into_iter().chain(cut_short).collect(),
    }
}
