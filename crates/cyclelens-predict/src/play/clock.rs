//! A core's time, in cycles.
//!
//! The scalar unit issues every instruction and runs ahead, while the vector units work off a short
//! queue. So the scalar code after a block can hide behind that block's last cycles. A wait holds
//! only the vector units, so scalar code can hide behind that too, as it does in a replay.

use cyclelens_machine::Machine;
use cyclelens_timing::{Clock, Meter};

use crate::schedule::Priced;

pub(super) struct Time {
    /// When both sides have done all that they were given.
    now: f64,
    /// For how long the scalar unit has been free by then.
    slack: f64,
    /// How many more bundles it can queue behind the latest wait, and how many the queue holds.
    room: usize,
    queue_length: usize,
    /// When the latest block began, and how much of it was hidden.
    latest: (f64, f64),
}

impl Time {
    pub(super) fn new(machine: &Machine) -> Time {
        Time {
            now: 0.0,
            slack: 0.0,
            room: 0,
            queue_length: machine.run_ahead.value,
            latest: (0.0, 0.0),
        }
    }

    /// Runs scalar code, and returns how many of its cycles are hidden.
    pub(super) fn run_scalar(&mut self, cycles: f64) -> f64 {
        let hidden = self.slack.min(cycles);
        self.slack -= hidden;
        self.latest = (self.now, hidden);
        self.now += cycles - hidden;
        hidden
    }

    /// Runs a block, and returns how many of its cycles are hidden.
    pub(super) fn run(&mut self, block: &Priced) -> f64 {
        let Some(lead) = block.lead else { return self.run_scalar(block.cycles) };
        let hidden = self.run_scalar(lead);
        self.now += block.cycles - lead;
        // A block that fits in the queue leaves the scalar unit as far ahead as it was.
        (self.slack, self.room) = match self.room.checked_sub(block.code_length) {
            Some(room) => (self.slack.max(block.tail), room),
            None => (block.tail, 0),
        };
        hidden
    }

    /// Returns when a transfer starts that the latest block issues in this `cycle`. It does not
    /// overtake the vector code before it, which may still be using its buffer.
    pub(super) fn start_of_transfer(&self, cycle: f64) -> f64 {
        let (began, hidden) = self.latest;
        began + (cycle - hidden).max(0.0)
    }

    /// The first number that it shows is the time.
    pub(super) fn show(&mut self, meter: &mut Meter) {
        meter.moment(&mut self.now);
        meter.fixed(self.slack);
        meter.exactly(self.room);
    }
}

impl Clock for Time {
    fn now(&self) -> f64 {
        self.now
    }

    fn block_until(&mut self, time: f64) -> f64 {
        let waited = (time - self.now).max(0.0);
        self.now += waited;
        if waited > 0.0 {
            (self.slack, self.room) = (self.slack.max(waited), self.queue_length);
        }
        waited
    }
}
