//! One core's way through a program: which action comes next, and what it does.
//!
//! Where a condition is not known, a guarded body runs, and a loop ends after one iteration. Each such
//! choice is recorded (`guesses`).

use std::collections::BTreeMap;

use cyclelens_machine::{Machine, Nanoseconds};
use cyclelens_model::{Guess, StallReason};
use cyclelens_timing::cores::HbmShare;
use cyclelens_timing::network::Network;
use cyclelens_timing::steady::{Cell, State, Strides};
use cyclelens_timing::{
    Chronicle, Clock, Fetcher, Launch, MOST_WAITS, Meter, Moved, Transfers, Wait, Waits,
};

use super::clock::Time;
use super::memory::{Scalars, Word};
use super::prices::Prices;
use super::steady::{Skipper, Snapshot};
use crate::flow::{Action, Knowledge, Origin, Program, Register, Value};

/// All that a run depends on.
#[derive(Clone, Copy)]
pub(super) struct Conditions<'a> {
    pub(super) program: &'a Program,
    pub(super) launch: &'a Launch,
    pub(super) machine: &'a Machine,
    pub(super) prices: &'a Prices<'a>,
    pub(super) in_vmem: &'a [usize],
    pub(super) bookkeeping: f64,
}

/// What one core did. Its blocks, its bookkeeping and its waits, less what was hidden, add up to `cycles`.
pub(crate) struct Run {
    pub(crate) core: u32,
    pub(super) share: HbmShare,
    pub(crate) cycles: f64,
    /// How often each action was taken.
    pub(crate) taken: Vec<u64>,
    /// For each action, its cycles in all that were hidden behind vector code.
    pub(crate) hidden: Vec<f64>,
    /// Its waits name the action that waits, by its index, in place of an instruction.
    pub(crate) moved: Moved,
    pub(crate) guesses: Guesses,
    pub(crate) was_cut_short: bool,
}

/// For each guess, the most cycles by which it can move the total. Most have no such limit.
pub(crate) type Guesses = BTreeMap<(Origin, Guess), f64>;

pub(super) struct Core<'a> {
    pub(super) on: Conditions<'a>,
    index: u32,
    share: HbmShare,
    pub(super) scalars: Scalars<'a>,
    pub(super) clock: Time,
    pub(super) transfers: Transfers<'a, Word>,
    fetcher: Option<Fetcher>,
    delays: Waits,
    pub(super) guesses: Guesses,
    taken: Vec<u64>,
    hidden: Vec<f64>,
    /// For each loop, whether it has had an iteration since it was entered.
    has_iterated: Vec<bool>,
    pub(super) actions_left: u64,
    skipper: Option<Box<Skipper>>,
    /// The numbers that the skipper has read so far.
    metered: u64,
}

impl State<Snapshot> for Core<'_> {
    fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.scalars)
    }

    fn strides_since(&self, start: &Snapshot) -> Option<Strides<Word>> {
        start.strides_to(&self.scalars)
    }

    fn bits(&mut self, cell: Cell<Word>) -> Option<&mut u32> {
        let value = match cell {
            Cell::Register(index) => self.scalars.registers.get_mut(index),
            Cell::Word(word) => self.scalars.words.get_mut(&word),
        };
        value.map(|value| &mut value.bits)
    }

    fn show_core(&mut self, meter: &mut Meter) {
        self.metered +=
            (self.taken.len() + self.scalars.words.len() + self.transfers.unawaited()) as u64;
        self.clock.show(meter);
        meter.sums(&mut self.hidden);
        self.fetcher.iter_mut().for_each(|fetcher| fetcher.show(meter));
        self.has_iterated.iter().for_each(|&has_iterated| meter.exactly(has_iterated.into()));
        self.taken.iter_mut().for_each(|count| meter.count(count));
        meter.sums(self.guesses.values_mut());
        meter.sums(self.delays.values_mut());
    }

    fn show_transfers(&mut self, meter: &mut Meter) {
        self.transfers.show(meter);
    }
}

impl<'a> Core<'a> {
    pub(super) fn new(on: &Conditions<'a>, index: u32, share: HbmShare) -> Self {
        Core {
            on: *on,
            index,
            share,
            scalars: Scalars::new(on.program, on.launch, index),
            clock: Time::new(on.machine),
            transfers: Transfers::new(Network::new(on.machine, &on.launch.slice), share),
            fetcher: on.prices.fetcher(),
            delays: Waits::new(),
            guesses: Guesses::new(),
            taken: vec![0; on.program.actions.len()],
            hidden: vec![0.0; on.program.actions.len()],
            has_iterated: vec![false; on.program.loops.len()],
            actions_left: 0,
            skipper: None,
            metered: 0,
        }
    }

    pub(super) fn run_to_end(mut self, most_actions: u64, skips_after: u64) -> Run {
        let has_ended = self.run(most_actions, skips_after, |_, _| true);
        let mut moved = self.transfers.finish(self.clock.now());
        moved.waits.extend(
            self.delays.into_iter().chain(self.fetcher.into_iter().flat_map(|it| it.waits)),
        );
        let Core { index: core, share, clock, taken, hidden, guesses, .. } = self;
        Run {
            core,
            share,
            cycles: clock.now(),
            taken,
            hidden,
            moved,
            guesses,
            was_cut_short: !has_ended,
        }
    }

    /// Skips nothing, notes when things happen, and stops once it has enough.
    pub(super) fn chronicle(
        mut self,
        most_actions: u64,
        marker: Option<usize>,
        most_steps: usize,
    ) -> Chronicle {
        self.transfers.begin_chronicle();
        let mut chronicle = Chronicle::default();
        chronicle.has_ended = self.run(most_actions, most_actions, |core, next| {
            if Some(next) == marker {
                if chronicle.steps.len() == most_steps {
                    return false;
                }
                chronicle.steps.push(core.clock.now());
            }
            core.transfers.chronicled_waits() < MOST_WAITS
        });
        chronicle.cycles = self.clock.now();
        self.transfers.end_chronicle(&mut chronicle);
        chronicle
    }

    /// Returns whether the program ended. `goes_on` is asked before each action, with its index.
    fn run(
        &mut self,
        most_actions: u64,
        skips_after: u64,
        mut goes_on: impl FnMut(&Self, usize) -> bool,
    ) -> bool {
        let program = self.on.program;
        self.actions_left = most_actions;
        let mut next = 0;
        while let Some(action) = program.actions.get(next) {
            if self.actions_left == 0 || !goes_on(self, next) {
                return false;
            }
            self.actions_left -= 1;
            self.taken[next] += 1;
            if let Some(skipper) = &mut self.skipper {
                skipper.follow(program, next, &self.scalars);
            }
            next = self.take(next, action).unwrap_or(next + 1);
            if let Action::Repeat(number) = *action
                && most_actions - self.actions_left > skips_after
            {
                self.skip_from_head(number, most_actions - self.actions_left);
            }
        }
        true
    }

    /// In a long program with short loops, the skipper could read far more than the core does. It then
    /// rests until the core, which has taken these `actions`, has caught up.
    fn skip_from_head(&mut self, number: usize, actions: u64) {
        const ALLOWANCE: u64 = 10_000_000;
        let skipper = self.skipper.take();
        if self.metered <= ALLOWANCE + actions {
            let mut skipper = skipper.unwrap_or_else(|| {
                self.metered += self.taken.len() as u64;
                Skipper::new(self.on.program).into()
            });
            skipper.periods.at_head(number, self);
            self.skipper = Some(skipper);
        }
    }

    /// Takes the action with this `index`. Returns the index of the one that it jumps to, if it does.
    fn take(&mut self, index: usize, action: &Action) -> Option<usize> {
        let (program, scalars) = (self.on.program, &mut self.scalars);
        match *action {
            Action::Compute { operation, to, inputs } => {
                scalars.set(to, scalars.compute(operation, inputs))
            }
            Action::Select { to, condition, choices } => {
                scalars.set(to, scalars.select(condition, choices))
            }
            Action::Move { to, from } => scalars.set(to, scalars.get(from)),
            Action::Load { to, from } => scalars.set(to, scalars.load(from)),
            Action::Store { to, value } => {
                let work = scalars.store(to, scalars.get(value));
                self.spend(work);
            }
            Action::Forget(buffer) => {
                let work = scalars.forget(buffer);
                self.spend(work);
            }
            Action::Run(block) => self.run_block(index, block),
            Action::Bookkeeping => self.hidden[index] += self.clock.run_scalar(self.on.bookkeeping),
            Action::Jump(label) => return Some(program.at(label)),
            Action::Branch { condition, otherwise, end, assumed } => {
                let test = scalars.get(condition);
                let holds = test.get().map_or(assumed, |bits| bits != 0);
                if test.knowledge != Knowledge::Known {
                    self.assume(condition, holds);
                    self.guess_for(
                        index,
                        Guess::BodyRuns,
                        test,
                        self.work_between(index + 1, program.at(end)),
                    );
                }
                return (!holds).then(|| program.at(otherwise));
            }
            Action::Stay { condition, number } => {
                let test = scalars.get(condition);
                let mut stays = test.bits != 0;
                if test.knowledge != Knowledge::Known {
                    stays = !self.has_iterated[number];
                    self.guess_for(index, Guess::LoopRunsOnce, test, f64::INFINITY);
                }
                self.has_iterated[number] = stays;
                return (!stays).then(|| program.at(program.loops[number].exit));
            }
            Action::Repeat(number) => return Some(program.at(program.loops[number].head)),
            Action::Start(ref transfer) => self.start(index, transfer),
            Action::AwaitTransfer { semaphore, ref amount } => {
                self.await_transfer(index, semaphore, amount.as_deref())
            }
            Action::Signal { semaphore, amount } => self.signal(semaphore, amount),
            Action::AwaitSignals { semaphore, amount } => {
                self.await_signals(index, semaphore, amount)
            }
            Action::ReadSemaphore { to, semaphore } => {
                let count = self.transfers.signalled(scalars.word(semaphore));
                scalars
                    .set(to, Value { bits: count as i32 as u32, ..scalars.get(semaphore.offset) });
            }
            Action::Delay { nanoseconds } => self.delay(index, nanoseconds),
            Action::Guess(guess) => self.guess(index, guess, f64::INFINITY),
        }
        None
    }

    fn run_block(&mut self, index: usize, block: usize) {
        let prices = self.on.prices;
        if let Some((fetcher, addresses)) = self.fetcher.as_mut().zip(prices.addresses_of(block)) {
            fetcher.fetch(&addresses, &mut self.clock, |_| index);
        }
        self.hidden[index] += self.clock.run(prices.of(block));
    }

    fn delay(&mut self, index: usize, nanoseconds: Register) {
        let length = self.scalars.get(nanoseconds);
        if length.knowledge != Knowledge::Known {
            return self.guess_for(index, Guess::UnknownDelay, length, f64::INFINITY);
        }
        let cycles =
            self.on.machine.clock.value.cycles_in(Nanoseconds(length.bits.cast_signed().into()));
        let wait = Wait { instruction: index, reason: StallReason::Delay, operand: None };
        *self.delays.entry(wait).or_default() +=
            self.clock.block_until(self.clock.now() + cycles.0);
    }

    /// Counts work against the limit, as this many actions.
    pub(super) fn spend(&mut self, actions: u64) {
        self.actions_left = self.actions_left.saturating_sub(actions);
    }
}
