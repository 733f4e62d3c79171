//! A stretch of a trace's time.

use cyclelens_machine::{Microseconds, Picoseconds};

/// Times are in picoseconds, and must lie within 2^61 of zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Interval {
    pub start: i64,
    pub end: i64,
}

impl Interval {
    pub fn length(self) -> i64 {
        self.end - self.start
    }

    pub fn holds(self, other: Interval) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn overlap(self, other: Interval) -> i64 {
        (self.end.min(other.end) - self.start.max(other.start)).max(0)
    }

    /// Sorts intervals by their starts, each before those that are inside it.
    pub fn order(self) -> (i64, i64) {
        (self.start, -self.end)
    }
}

pub(super) fn microseconds(picoseconds: impl Into<i128>) -> Microseconds {
    Picoseconds(picoseconds.into() as f64).into()
}
