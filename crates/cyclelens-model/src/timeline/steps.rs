//! How long a trace's steps took.

use std::hash::BuildHasher;

use cyclelens_machine::Microseconds;
use rustc_hash::FxBuildHasher;

use super::interval::{Interval, microseconds};

/// The median of more steps than this is that of a random sample of this many.
const SAMPLE: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepTimes {
    pub count: u64,
    pub median: Microseconds,
    pub slowest: Microseconds,
    /// The number that the program gave the slowest step, or else its place from 0.
    pub slowest_step: i64,
    /// The program whose runs are the steps. Marked steps have none.
    pub program: Option<String>,
}

/// A step that the program has marked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    pub during: Interval,
    pub number: Option<i64>,
}

/// The lengths of steps, in a bounded space.
#[derive(Clone, Debug, Default)]
pub struct Durations {
    count: u64,
    sample: Vec<i64>,
    /// The longest, and its step's number.
    slowest: (i64, i64),
}

impl Step {
    /// Sorts the steps of one thread, and drops each that is inside another.
    pub fn outermost(mut steps: Vec<Step>) -> Vec<Step> {
        steps.sort_by_key(|step| step.during.order());
        steps.dedup_by(|inner, outer| inner.during.end <= outer.during.end);
        steps
    }
}

impl StepTimes {
    pub fn of_marks(steps: &[Step]) -> Option<StepTimes> {
        let mut durations = Durations::default();
        steps.iter().for_each(|step| durations.add(step.during.length(), step.number));
        durations.times()
    }

    /// Takes the same steps as several devices or hosts saw them. The median is the mean of those
    /// that saw the most steps, and the slowest step is the slowest on any of those.
    pub fn mean(mut all: Vec<StepTimes>) -> Option<StepTimes> {
        let most = all.iter().map(|steps| steps.count).max()?;
        all.retain(|steps| steps.count == most);
        let median = all.iter().map(|steps| steps.median.0).sum::<f64>() / all.len() as f64;
        let slowest = all.into_iter().max_by(|a, b| a.slowest.0.total_cmp(&b.slowest.0))?;
        Some(StepTimes { median: Microseconds(median), ..slowest })
    }
}

impl Durations {
    /// Takes the next step's length in picoseconds.
    pub fn add(&mut self, length: i64, number: Option<i64>) {
        if self.count == 0 || length > self.slowest.0 {
            self.slowest = (length, number.unwrap_or(self.count.cast_signed()));
        }
        self.count += 1;
        if self.sample.len() < SAMPLE {
            return self.sample.push(length);
        }
        // This is reservoir sampling, with a hash for its dice so that a report never varies.
        let place = FxBuildHasher.hash_one(FxBuildHasher.hash_one(self.count)) % self.count;
        if let Some(kept) = self.sample.get_mut(place as usize) {
            *kept = length;
        }
    }

    pub fn times(&self) -> Option<StepTimes> {
        let mut sample = self.sample.clone();
        sample.sort_unstable();
        let middle = sample.get(sample.len() / 2)?.midpoint(sample[(sample.len() - 1) / 2]);
        Some(StepTimes {
            count: self.count,
            median: microseconds(middle),
            slowest: microseconds(self.slowest.0),
            slowest_step: self.slowest.1,
            program: None,
        })
    }
}
