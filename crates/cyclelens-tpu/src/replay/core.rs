//! One core's way through a program: which step comes next, and what each operation does.

use cyclelens_machine::Dialect;
use cyclelens_model::{Guess, StallReason};
use cyclelens_timing::cores::HbmShare;
use cyclelens_timing::network::Network;
use cyclelens_timing::steady::{Cell, State, Strides};
use cyclelens_timing::{Chronicle, Clock as _, Fetcher, MOST_WAITS, Meter, Transfers, Wait, Waits};

use super::decode::{Kind, Operation};
use super::hazards::Holds;
use super::plan::{Branch, Plan, Step};
use super::run::{Guessed, Guesses, Run};
use super::scalar::{Images, ScalarUnit};
use super::steady::{Scalars, Skipper};
use super::timing::Clock;
use super::value::{Knowledge, Value, Word};
use crate::bundles::Program;

/// Says where the steps of a pipeline begin, and how many of them are followed.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    /// A bundle that issues once in each step.
    pub(crate) marker: Option<usize>,
    pub(crate) most_steps: usize,
}

/// All that a replay depends on besides its program.
#[derive(Clone, Copy)]
pub(crate) struct Conditions<'a> {
    pub(crate) dialect: &'a Dialect,
    /// The machine, in its slice. Without one, each bundle takes a cycle and transfers take no time.
    pub(crate) network: Option<Network<'a>>,
    pub(crate) hbm_share: HbmShare,
    pub(crate) holds: &'a Holds,
    pub(crate) images: &'a Images,
    pub(crate) step_limit: u64,
    /// After this many steps, the replay looks for periods that it can skip.
    pub(crate) skips_after: u64,
}

/// Runs `program` on the core with this `index`, from its first bundle to its last.
pub(crate) fn replay(program: &Program, plan: &Plan, conditions: &Conditions, index: u32) -> Run {
    let mut core = start(program, plan, conditions, index);
    let has_ended =
        core.run(conditions.step_limit.saturating_sub(conditions.skips_after), |_, _| true);
    Run {
        core: index,
        hbm_share: conditions.hbm_share.0,
        was_cut_short: !has_ended,
        shares_reads: core.shares_reads,
        ..core.finish(program)
    }
}

/// Runs as [`replay`] does, but skips nothing, notes when things happen, and stops once it has enough.
pub(crate) fn chronicle(
    program: &Program,
    plan: &Plan,
    conditions: &Conditions,
    index: u32,
    watch: Watch,
) -> Chronicle {
    let mut core = start(program, plan, conditions, index);
    core.transfers.iter_mut().for_each(Transfers::begin_chronicle);
    let marked = watch.marker.map(|bundle| plan.step_of[bundle]);
    let mut chronicle = Chronicle::default();
    chronicle.has_ended = core.run(0, |core, next| {
        if Some(next) == marked {
            if chronicle.steps.len() == watch.most_steps {
                return false;
            }
            chronicle.steps.push(core.clock.now());
        }
        core.transfers.as_ref().is_some_and(|it| it.chronicled_waits() < MOST_WAITS)
    });
    chronicle.cycles = core.clock.finish();
    if let Some(transfers) = core.transfers {
        transfers.end_chronicle(&mut chronicle);
    }
    chronicle
}

/// Returns a core that is about to issue its first bundle.
fn start<'a>(
    program: &'a Program,
    plan: &'a Plan,
    conditions: &Conditions<'a>,
    index: u32,
) -> Core<'a> {
    let Conditions { dialect, network, hbm_share, holds, images, step_limit, .. } = *conditions;
    let machine = network.map(|network| network.machine);
    let run_ahead = machine.map_or(0, |machine| machine.run_ahead.value);
    let mut core = Core {
        program,
        plan,
        dialect,
        scalar: ScalarUnit::new(program, dialect, images, index),
        clock: Clock::new(&plan.pacing, holds, run_ahead),
        transfers: network.map(|network| Transfers::new(network, hbm_share)),
        fetcher: machine.and_then(|machine| Fetcher::new(program.filled_bundles(), machine)),
        guesses: Guesses::new(),
        delays: Waits::new(),
        holds,
        has_stayed: vec![false; plan.branches.len()],
        step_runs: vec![0; plan.steps.len()],
        skips: vec![0; plan.counters],
        steps_left: step_limit,
        shares_reads: false,
        skipper: None,
    };
    core.load_operands();
    core
}

pub(super) struct Core<'a> {
    program: &'a Program,
    pub(super) plan: &'a Plan,
    pub(super) dialect: &'a Dialect,
    pub(super) scalar: ScalarUnit<'a>,
    pub(super) clock: Clock<'a>,
    pub(super) transfers: Option<Transfers<'a, Word>>,
    holds: &'a Holds,
    fetcher: Option<Fetcher>,
    guesses: Guesses,
    delays: Waits,
    /// For each branch out of a loop, whether the last guess there was to stay in the loop.
    has_stayed: Vec<bool>,
    /// How often each step has run.
    step_runs: Vec<u64>,
    /// How often each guard has been false, by its counter.
    skips: Vec<u64>,
    pub(super) steps_left: u64,
    pub(super) shares_reads: bool,
    pub(super) skipper: Option<Box<Skipper>>,
}

impl State<Scalars> for Core<'_> {
    fn snapshot(&self) -> Scalars {
        Scalars::of(&self.scalar)
    }

    fn strides_since(&self, start: &Scalars) -> Option<Strides<Word>> {
        start.strides_to(&self.scalar)
    }

    fn bits(&mut self, cell: Cell<Word>) -> Option<&mut u32> {
        let value = match cell {
            Cell::Register(index) => self.scalar.registers.get_mut(index),
            Cell::Word(word) => self.scalar.memory.get_mut(&word),
        };
        value.map(|value| &mut value.bits)
    }

    fn show_core(&mut self, meter: &mut Meter) {
        self.clock.show(meter);
        self.fetcher.iter_mut().for_each(|fetcher| fetcher.show(meter));
        self.has_stayed.iter().for_each(|&has_stayed| meter.exactly(has_stayed.into()));
        self.step_runs.iter_mut().chain(&mut self.skips).for_each(|count| meter.count(count));
        meter.sums(self.guesses.values_mut());
        meter.sums(self.delays.values_mut());
    }

    fn show_transfers(&mut self, meter: &mut Meter) {
        self.transfers.iter_mut().for_each(|transfers| transfers.show(meter));
    }
}

impl Core<'_> {
    /// Returns whether the program ended before the steps ran out. It starts to skip when fewer
    /// steps than `skips_below` are left. `goes_on` is asked before each step, with that step's index.
    fn run(&mut self, skips_below: u64, mut goes_on: impl FnMut(&Self, usize) -> bool) -> bool {
        let plan = self.plan;
        // A taken branch jumps only once its delay slots have run.
        let mut jump: Option<(usize, &Branch)> = None;
        let mut next = 0;
        while let Some(step) = plan.steps.get(next) {
            if self.steps_left == 0 || !goes_on(self, next) {
                return false;
            }
            self.steps_left -= 1;
            self.step_runs[next] += 1;
            if let Some(fetcher) = &mut self.fetcher {
                let Program { bundles, instructions, .. } = self.program;
                // Empty bundles at the very end have no instruction of their own, nor one after them.
                let waiter = |bundle: usize| bundles[bundle].start.min(instructions.len() - 1);
                fetcher.fetch(&step.bundles, &mut self.clock, waiter);
            }
            self.clock.issue(step.bundles.clone(), step.vector_bundles.clone());
            if let Some(branch) = step.branch.filter(|&branch| self.is_taken(step, branch)) {
                jump = Some((branch, &plan.branches[branch]));
            }
            for guarded in &step.guards {
                let test = self.scalar.test(Some(guarded.guard));
                self.skips[guarded.counter] += u64::from(test.get() == Some(0));
                if let (None, Some(decider)) = (test.get(), guarded.decider) {
                    // The bundles issue either way. Only the units' work is in doubt.
                    self.guess_for(decider, Guess::BodyRuns, test, 1.0);
                }
            }
            step.operations.iter().for_each(|operation| self.execute(operation));
            if let Some(skipper) = &mut self.skipper {
                skipper.end_step(next, step, &self.scalar);
            }
            self.scalar.end_bundle();
            next += 1;
            if let Some((index, branch)) = jump.take_if(|(_, it)| it.end == step.bundles.end) {
                next = plan.step_of[branch.target];
                if self.steps_left < skips_below && branch.closes().is_some() {
                    let mut skipper =
                        self.skipper.take().unwrap_or_else(|| Skipper::new(plan).into());
                    skipper.periods.at_head(index, self);
                    self.skipper = Some(skipper);
                }
            }
        }
        true
    }

    fn finish(mut self, program: &Program) -> Run {
        let mut run = Run { cycles: self.clock.finish(), guesses: self.guesses, ..Run::default() };
        if let Some(transfers) = self.transfers {
            let moved = transfers.finish(run.cycles);
            (run.waits, run.dma_busy_cycles) = (moved.waits, moved.busy_cycles);
            (run.traffic, run.traffic_by_operand) = (moved.traffic, moved.by_operand);
        }
        let steps = &self.plan.step_of[..program.bundles.len()];
        run.issued = steps.iter().map(|&step| self.step_runs[step]).collect();
        run.waits.extend(self.fetcher.into_iter().flat_map(|fetcher| fetcher.waits));
        run.waits.append(&mut self.delays);
        for hold in &self.holds.all {
            let (instruction, reason) = (hold.instruction, hold.reason);
            let cycles = run.issued[hold.bundle] as f64 * hold.cycles as f64;
            run.waits.insert(Wait { instruction, reason, operand: None }, cycles);
        }
        run.executed = (program.instructions.iter().zip(&self.plan.counter_of))
            .map(|(instruction, counter)| {
                run.issued[instruction.bundle] - counter.map_or(0, |counter| self.skips[counter])
            })
            .collect();
        run.bundle_cycles = (run.issued.iter().zip(&self.clock.hidden))
            .map(|(&issued, hidden)| issued as f64 - hidden)
            .collect();
        run
    }

    /// The operands are in their registers before the first bundle.
    fn load_operands(&mut self) {
        let first = self.plan.steps.iter().take(1).flat_map(|step| &step.operations);
        for operation in first.filter(|operation| matches!(operation.kind, Kind::Operand { .. })) {
            self.scalar.execute(operation);
        }
        self.scalar.end_bundle();
    }

    fn is_taken(&mut self, step: &Step, index: usize) -> bool {
        let branch = &self.plan.branches[index];
        let operation = step.operations.iter().find(|op| op.instruction == branch.instruction);
        let Some(guard) = operation.and_then(|operation| operation.guard) else { return true };
        let test = self.scalar.test(Some(guard));
        if test.knowledge == Knowledge::Known {
            return test.bits == 1;
        }
        let (taken, guess) = if branch.leaves_loop {
            self.has_stayed[index] ^= true;
            (!self.has_stayed[index], Guess::LoopRunsOnce)
        } else if branch.closes().is_some() {
            (false, Guess::LoopRunsOnce)
        } else {
            (test.get() == Some(1), Guess::BodyRuns)
        };
        self.scalar.assume(guard, taken);
        let at_most = branch
            .skips_only_work
            .clone()
            .map_or(f64::INFINITY, |body| body.len() as f64 + self.holds.within(body));
        self.guess_for(branch.instruction, guess, test, at_most);
        taken
    }

    fn execute(&mut self, operation: &Operation) {
        if let Some(skipper) = &mut self.skipper {
            skipper.follow(operation, &self.scalar);
        }
        let test = self.scalar.test(operation.guard);
        match (operation.kind, test.get(), operation.guard) {
            (Kind::Branch, ..) => return,
            (_, Some(0), _) if test.knowledge == Knowledge::Known => return,
            (_, Some(0), _) => return self.guess_if_it_takes_time(operation, test),
            (Kind::Store, None, _) => {
                let address = self.scalar.argument(operation, 0);
                return self.scalar.store(address, Value::unknown(test.knowledge));
            }
            (_, None, Some(guard)) => {
                self.scalar.assume(guard, true);
                self.guess_if_it_takes_time(operation, test);
            }
            _ if test.knowledge == Knowledge::Assumed => {
                self.guess_if_it_takes_time(operation, test)
            }
            _ => {}
        }
        match operation.kind {
            Kind::DmaStart(route) => self.start_transfer(operation, route),
            Kind::DmaWait => {
                let [semaphore, size] = [0, 1].map(|index| self.scalar.argument(operation, index));
                let Some(transfers) = &mut self.transfers else { return };
                let semaphore = semaphore.semaphore();
                if !transfers.wait(operation.instruction, semaphore, size.get(), &mut self.clock) {
                    self.guess(operation.instruction, Guess::ForeignWait);
                }
            }
            Kind::Signal => {
                let [semaphore, amount] =
                    [0, 1].map(|index| self.scalar.argument(operation, index));
                if let (Some(transfers), Some(amount)) = (&mut self.transfers, amount.get()) {
                    transfers.signal(semaphore.semaphore(), amount.cast_signed());
                }
            }
            Kind::SemaphoreWait => {
                let [semaphore, least] = [0, 1].map(|index| self.scalar.argument(operation, index));
                let own = self.transfers.as_ref().zip(semaphore.get().and(least.get()));
                if !own
                    .is_some_and(|(transfers, least)| transfers.has(semaphore.semaphore(), least))
                {
                    self.guess(operation.instruction, Guess::ForeignWait);
                }
            }
            Kind::Delay => self.delay(operation),
            Kind::UnknownEffect => self.guess(operation.instruction, Guess::UnknownEffect),
            Kind::Store => {
                // If the address is unknown, later loads still see the value that this replaces.
                self.blame(self.scalar.argument(operation, 0), f64::INFINITY);
                self.scalar.execute(operation);
            }
            _ => self.scalar.execute(operation),
        }
    }

    fn delay(&mut self, operation: &Operation) {
        let instruction = operation.instruction;
        let Some(cycles) = self.scalar.argument(operation, 0).get() else {
            return self.guess(instruction, Guess::UnknownDelay);
        };
        let wait = Wait { instruction, reason: StallReason::Delay, operand: None };
        *self.delays.entry(wait).or_default() += self.clock.hold(cycles.into());
    }

    /// `test` is a guard whose value is not known.
    fn guess_if_it_takes_time(&mut self, operation: &Operation, test: Value) {
        if matches!(operation.kind, Kind::DmaStart(_) | Kind::DmaWait | Kind::Delay) {
            self.guess_for(operation.instruction, Guess::BodyRuns, test, f64::INFINITY);
        }
    }

    /// Notes a guess that could move the total by any amount.
    pub(super) fn guess(&mut self, instruction: usize, guess: Guess) {
        self.guess_within(instruction, guess, f64::INFINITY);
    }

    /// Notes a guess that moves the total by at most these `cycles`.
    pub(super) fn guess_within(&mut self, instruction: usize, guess: Guess, cycles: f64) {
        *self.guesses.entry(Guessed { instruction, guess }).or_default() += cycles;
    }

    /// Notes the instruction that is to blame for an `unknown` value, if it is not the data.
    pub(super) fn blame(&mut self, unknown: Value, cycles: f64) {
        if let Knowledge::Unsupported(culprit) = unknown.knowledge {
            self.guess_within(culprit as usize, Guess::Unsupported, cycles);
        }
    }

    /// Notes a guess that `unknown` made necessary.
    fn guess_for(&mut self, instruction: usize, guess: Guess, unknown: Value, cycles: f64) {
        self.guess_within(instruction, guess, cycles);
        self.blame(unknown, cycles);
    }
}
