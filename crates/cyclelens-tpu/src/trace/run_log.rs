//! Keeps the runs of one device's programs, in a bounded space.

use std::collections::BTreeMap;

use cyclelens_model::timeline::{Durations, Interval, Step, StepTimes};
use rustc_hash::FxHashMap;

use super::host_names::function_of;
use super::launch_log::Launches;
use super::step_ends::{Launched, Marked, Timing};

/// Memory must not follow the size of a trace, so no more runs than this are listed.
const MOST: usize = 1 << 19;
/// A list outlives the reading of its device only if it is at most this long.
const MOST_KEPT: usize = 1 << 14;

/// Takes the runs of each name in order.
#[derive(Default)]
pub(super) struct RunLog {
    programs: Vec<Named>,
    count: usize,
    /// Once there are too many runs to list, their time and their extent.
    unlisted: Option<(i128, Interval)>,
    /// The ops stand for the runs on a device that lists none.
    ops: Vec<Interval>,
}

/// The runs of the programs of one name.
#[derive(Default)]
struct Named {
    durations: Durations,
    /// Each has its program's id.
    runs: Vec<(u64, Interval)>,
}

/// What is kept of those.
pub(super) struct RunTimes {
    pub(super) all: StepTimes,
    /// It is empty unless several programs have the name.
    each: Vec<(u64, Interval)>,
}

impl RunLog {
    /// `name` is a number that stands for the program's name, and is small.
    pub(super) fn add(&mut self, name: usize, id: u64, during: Interval) {
        if self.programs.len() <= name {
            self.programs.resize_with(name + 1, Named::default);
        }
        self.programs[name].durations.add(during.length(), None);
        self.programs[name].runs.push((id, during));
        self.count += 1;
        if self.count > MOST {
            let (time, extent) = self.unlisted.get_or_insert((0, during));
            let from = if self.count == MOST + 1 { 0..self.programs.len() } else { name..name + 1 };
            for (_, run) in self.programs[from].iter_mut().flat_map(|it| it.runs.drain(..)) {
                *time += i128::from(run.length());
                *extent =
                    Interval { start: extent.start.min(run.start), end: extent.end.max(run.end) };
            }
        }
    }

    /// Takes an op that is in no known run.
    #[inline]
    pub(super) fn add_op(&mut self, during: Interval) {
        if self.count == 0 && self.ops.len() <= MOST {
            self.ops.push(during);
        }
    }

    /// Times the host's marked `steps`. The device's clock may be `doubt` from the host's.
    pub(super) fn timing(
        &self,
        names: &FxHashMap<String, usize>,
        steps: &[Step],
        launches: &Launches,
        doubt: i64,
    ) -> Timing {
        let Some(first) = steps.first() else { return Timing::AsMarked };
        let marked = Marked { steps, doubt };
        if let Some((time, extent)) = self.unlisted {
            let before = (first.during.start - extent.start).max(0);
            return marked.timing(&[], time - i128::from(before));
        }
        let named = names.iter().filter_map(|(name, &at)| {
            let runs = self.programs.get(at)?.runs.iter().map(|&(_, run)| run).collect();
            Some(Launched { runs, calls: launches.get(&function_of(name)).map_or(&[], |it| it) })
        });
        let ops = (self.count == 0).then(|| Launched { runs: self.ops.clone(), calls: &[] });
        let mut programs = Vec::from_iter(named.chain(ops));
        programs.iter_mut().for_each(|program| program.runs.sort_unstable());
        let runs = programs.iter().flat_map(|program| &program.runs);
        let busy = runs.map(|&run| marked.since_first(run)).sum();
        let is_whole = self.count > 0 || self.ops.len() <= MOST;
        marked.timing(if is_whole { &programs } else { &[] }, busy)
    }

    pub(super) fn finish(mut self, names: FxHashMap<String, usize>) -> BTreeMap<String, RunTimes> {
        let named = names.into_iter().filter_map(|(name, at)| {
            let Named { durations, runs } = std::mem::take(self.programs.get_mut(at)?);
            let is_kept = runs.len() <= MOST_KEPT && runs.iter().any(|(id, _)| *id != runs[0].0);
            let each = if is_kept { runs } else { Vec::new() };
            Some((name, RunTimes { all: durations.times()?, each }))
        });
        named.collect()
    }
}

impl RunTimes {
    /// Returns the times of the programs whose ids are `wanted`.
    pub(super) fn of_some(&self, wanted: impl Fn(u64) -> bool) -> Option<StepTimes> {
        let mut durations = Durations::default();
        let runs = self.each.iter().filter(|(id, _)| wanted(*id));
        runs.for_each(|(_, run)| durations.add(run.length(), None));
        durations.times()
    }
}
