//! A core's time, in cycles.
//!
//! The scalar unit issues every instruction and runs ahead, while the vector units work off a short
//! queue. So the scalar code after a block can hide behind that block's last cycles.

use cyclelens_timing::{Clock, Meter};

#[derive(Default)]
pub(super) struct Time {
    /// When both sides have done all that they were given.
    now: f64,
    /// For how long the scalar unit has been free by then.
    slack: f64,
    /// When the latest block began, and how much of it was hidden.
    latest: (f64, f64),
}

impl Time {
    /// Runs code whose first `lead` cycles are only scalar, or all of them if it has no lead. The
    /// scalar unit is free for its last `tail` cycles. Returns how many of its cycles are hidden.
    pub(super) fn run(&mut self, cycles: f64, lead: Option<f64>, tail: f64) -> f64 {
        let hidden = self.slack.min(lead.unwrap_or(cycles));
        self.slack = if lead.is_some() { tail } else { self.slack - hidden };
        self.latest = (self.now, hidden);
        self.now += cycles - hidden;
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
            self.slack = 0.0;
        }
        waited
    }
}
