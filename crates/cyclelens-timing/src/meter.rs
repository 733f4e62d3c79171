//! Reads and winds on all that a replay has timed and counted, so that it can skip periods of a loop.

use cyclelens_machine::Bytes;
use cyclelens_model::HbmTraffic;

/// How one number must behave over a period for the next period to go the same way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// It is a moment, and must have moved on as far as the clock.
    Moment,
    /// It must be as it was.
    Fixed,
    /// It only adds up, and has no effect on what follows.
    Sum,
}

/// Each part of a replay shows a meter its numbers, always in the same order. It may change them.
pub struct Meter<'a>(pub(crate) &'a mut dyn FnMut(Role, &mut f64));

impl Meter<'_> {
    pub fn moment(&mut self, time: &mut f64) {
        self.0(Role::Moment, time);
    }

    pub fn fixed(&mut self, mut value: f64) {
        self.0(Role::Fixed, &mut value);
    }

    /// Shows a whole number that must be exactly as it was.
    pub fn exactly(&mut self, value: usize) {
        /// No tolerance for times comes near this.
        const SCALE: f64 = 1e15;
        self.fixed(value as f64 * SCALE);
    }

    pub fn sums<'a>(&mut self, sums: impl IntoIterator<Item = &'a mut f64>) {
        let finite = sums.into_iter().filter(|sum| sum.is_finite());
        let count = finite.map(|sum| self.0(Role::Sum, sum)).count();
        self.exactly(count);
    }

    pub fn count(&mut self, count: &mut u64) {
        let mut sum = *count as f64;
        self.0(Role::Sum, &mut sum);
        *count = sum as u64;
    }

    pub fn traffic(&mut self, traffic: &mut HbmTraffic) {
        let HbmTraffic { read: Bytes(read), written: Bytes(written) } = traffic;
        self.count(read);
        self.count(written);
    }
}
