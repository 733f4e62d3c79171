//! When each bundle issues. This module knows nothing of control flow: it is told what runs.
//!
//! A post-RA schedule has one bundle for each cycle, as if the core were one pipeline. The chip has
//! two: the scalar unit issues every bundle and runs ahead, while the vector side drains a short
//! queue and waits for its own results. So scalar code can hide behind the vector code before it.
//! The vector side keeps the schedule's spacing, except across scalar code during which none of
//! its results is in flight.

use std::collections::VecDeque;
use std::ops::Range;

use cyclelens_timing::{Clock as _, Meter};

use super::hazards::Holds;
use crate::bundles::Program;
use crate::dataflow::Dataflow;
use crate::opcode::Class;

/// What timing needs to know of each bundle.
pub(super) struct Pacing {
    bundles: Vec<Pace>,
    /// The bundles that have vector instructions, in order.
    vector: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    is_vector: bool,
    /// It takes a value from the vector side, so the scalar unit must wait for that.
    synchronizes: bool,
    /// It takes a cycle of the scalar unit.
    scalar_cycle: bool,
    /// The vector side needs this cycle, though the bundle has nothing for it.
    vector_cycle: bool,
}

pub(super) struct Clock<'a> {
    pacing: &'a Pacing,
    holds: &'a Holds,
    run_ahead: usize,
    /// When each side has finished the last bundle that it was given.
    scalar: f64,
    vector: f64,
    /// When the latest vector bundles left the queue.
    queue: VecDeque<f64>,
    /// The bundles since the last vector bundle, and how many of them the vector side needs.
    between: Vec<usize>,
    needed: f64,
    /// For each bundle, the cycles that were hidden behind other bundles.
    pub(super) hidden: Vec<f64>,
}

/// No vector code can hide this many scalar bundles, so the clock settles them and starts afresh.
const LONGEST_GAP: usize = 1 << 12;

impl Pacing {
    pub(super) fn of(program: &Program, flow: &Dataflow, is_delay_slot: &[bool]) -> Pacing {
        let count = program.bundles.len();
        let mut in_flight = vec![0_i32; count + 1];
        for (index, pop) in program.instructions.iter().enumerate() {
            if matches!(pop.class, Class::Pop(_) | Class::ScalarPop) {
                let pushes = flow.producers(index).iter().map(|&p| &program.instructions[p]);
                let pushes = pushes.filter(|push| push.class.is_vector()).map(|push| push.bundle);
                if let Some(first) = pushes.min().filter(|&first| first < pop.bundle) {
                    in_flight[first] += 1;
                    in_flight[pop.bundle] -= 1;
                }
            }
        }
        (1..count).for_each(|bundle| in_flight[bundle] += in_flight[bundle - 1]);

        let mut bundles = vec![Pace::default(); count];
        let mut next_is_vector = false;
        for (bundle, range) in program.bundles.iter().enumerate().rev() {
            let classes = || program.instructions[range.clone()].iter().map(|i| i.class);
            let synchronizes = classes().any(|class| class == Class::ScalarPop);
            let is_vector = synchronizes || classes().any(Class::is_vector);
            // An empty bundle stands for a wait of whichever side issues next.
            let issues = is_delay_slot[bundle] || classes().any(|class| class != Class::Pseudo);
            if issues {
                next_is_vector = is_vector;
            }
            bundles[bundle] = Pace {
                is_vector,
                synchronizes,
                scalar_cycle: issues || !next_is_vector,
                vector_cycle: next_is_vector || in_flight[bundle] > 0,
            };
        }
        Pacing { vector: (0..count).filter(|&b| bundles[b].is_vector).collect(), bundles }
    }

    /// Returns the positions in `vector` of the vector bundles among `bundles`.
    pub(super) fn vector_bundles(&self, bundles: &Range<usize>) -> Range<usize> {
        let at = |bundle: usize| self.vector.partition_point(|&other| other < bundle);
        at(bundles.start)..at(bundles.end)
    }
}

impl<'a> Clock<'a> {
    /// With a `run_ahead` of 0, every bundle takes one cycle.
    pub(super) fn new(pacing: &'a Pacing, holds: &'a Holds, run_ahead: usize) -> Self {
        Clock {
            pacing,
            holds,
            run_ahead,
            scalar: 0.0,
            vector: 0.0,
            queue: VecDeque::new(),
            between: Vec::new(),
            needed: 0.0,
            hidden: vec![0.0; pacing.bundles.len()],
        }
    }

    /// Issues one bundle, or several that have no scalar instructions and no delay slots.
    pub(super) fn issue(&mut self, bundles: Range<usize>, vector_bundles: Range<usize>) {
        if self.run_ahead == 0 {
            self.vector += bundles.len() as f64 + self.holds.within(bundles);
            return;
        }
        let vector = &self.pacing.vector[vector_bundles];
        let mut next = bundles.start;
        // In the middle of a long run the vector side sets the pace, at the schedule's spacing.
        if vector.len() > self.run_ahead + 2 {
            let resume = vector.len() - self.run_ahead - 2;
            (next..=vector[0]).for_each(|bundle| self.issue_one(bundle));
            let skipped = vector[0] + 1..vector[resume] + 1;
            self.vector += skipped.len() as f64 + self.holds.within(skipped);
            self.scalar += resume as f64;
            self.queue.clear();
            next = vector[resume] + 1;
        }
        (next..bundles.end).for_each(|bundle| self.issue_one(bundle));
    }

    /// Holds the vector side for these `cycles`, and returns them.
    pub(super) fn hold(&mut self, cycles: f64) -> f64 {
        self.block_until(self.vector + cycles)
    }

    /// Makes the scalar unit wait for the vector side.
    pub(super) fn drain(&mut self) {
        self.scalar = self.now();
    }

    /// Returns the elapsed cycles.
    pub(super) fn finish(&mut self) -> f64 {
        self.settle(self.scalar);
        self.vector
    }

    /// The first number that it shows is the time of the vector side.
    pub(super) fn show(&mut self, meter: &mut Meter) {
        meter.moment(&mut self.vector);
        if self.run_ahead > 0 {
            meter.moment(&mut self.scalar);
        }
        self.queue.iter_mut().for_each(|time| meter.moment(time));
        self.between.iter().for_each(|&bundle| meter.exactly(bundle));
        meter.fixed(self.needed);
        meter.sums(&mut self.hidden);
    }

    fn issue_one(&mut self, bundle: usize) {
        let pace = self.pacing.bundles[bundle];
        if !pace.is_vector {
            self.scalar += f64::from(u8::from(pace.scalar_cycle));
            self.needed += f64::from(u8::from(pace.vector_cycle));
            self.between.push(bundle);
            if self.between.len() >= LONGEST_GAP {
                self.settle(self.scalar);
            }
            return;
        }
        if self.queue.len() >= self.run_ahead {
            self.scalar = self.scalar.max(self.queue.pop_front().unwrap_or(0.0));
        }
        self.settle(self.scalar);
        self.scalar += 1.0;
        self.vector += 1.0 + self.holds.within(bundle..bundle + 1);
        self.queue.push_back(self.vector);
        if pace.synchronizes {
            self.drain();
        }
    }

    /// Moves the vector side past the bundles in `between`, to a time no sooner than `earliest`.
    /// Whatever part of those bundles it did not have to wait for is recorded as hidden.
    fn settle(&mut self, earliest: f64) {
        let exposed = self.needed.max(earliest - self.vector);
        let hidden = 1.0 - exposed / self.between.len().max(1) as f64;
        if hidden != 0.0 {
            self.between.iter().for_each(|&bundle| self.hidden[bundle] += hidden);
        }
        self.between.clear();
        self.vector += exposed;
        self.needed = 0.0;
    }
}

impl cyclelens_timing::Clock for Clock<'_> {
    /// Returns the time by which both sides have done all that they were given.
    fn now(&self) -> f64 {
        self.scalar.max(self.vector)
    }

    /// Holds the vector side until `time`, and returns for how long.
    fn block_until(&mut self, time: f64) -> f64 {
        let waited = (time - self.vector).max(0.0);
        self.vector += waited;
        if let Some(last) = self.queue.back_mut() {
            *last = self.vector;
        }
        waited
    }
}
