//! Sums events by op, so that time counts once where ops run inside others.
//!
//! A `while` of 100 µs whose body's ops take 80 µs keeps 20 µs as its own. One whose body left no
//! events keeps all 100.

use std::hash::Hash;

use cyclelens_model::timeline::Interval;
use rustc_hash::FxHashMap;

/// Ops nest no deeper than a program's loops and calls.
const DEEPEST: usize = 1024;
/// Times may have been rounded to nanoseconds, so an op can seem to outlast the one around it.
const ROUNDING: i64 = 2_000;

/// No sum of two times up to this can overflow.
const LATEST: i64 = 1 << 60;

/// Times are in picoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Runs {
    pub(super) count: u64,
    /// With the ops that run inside it.
    pub(super) time: i128,
    pub(super) own_time: i128,
    /// The time of its runs that are inside no other op. Over all ops, this adds up to the same as
    /// `own_time`, and it is summed apart so that the two can be checked against each other.
    pub(super) outer_time: i128,
    /// The parts of `own_time` and of `count` that came before the first marked step began.
    pub(super) time_before_steps: i128,
    pub(super) count_before_steps: u64,
}

/// One run of an op. Times are in picoseconds.
#[derive(Clone, Copy)]
pub(super) struct Run<K> {
    pub(super) op: K,
    /// By the device's own clock, where the trace has that.
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) time: i64,
    /// Its middle by the trace's clock, which the other lines go by.
    pub(super) middle: i64,
}

/// A run on one of a CPU's threads.
pub(super) struct OnThread<K> {
    pub(super) run: Run<K>,
    pub(super) thread: usize,
    /// Which run of its program it belongs to.
    pub(super) run_id: Option<i64>,
}

pub(super) struct Added {
    /// The op's place in [`Summer::runs`].
    pub(super) at: usize,
    pub(super) has_started_over: bool,
}

pub(super) struct Summer<K> {
    pub(super) runs: Vec<(K, Runs)>,
    index: FxHashMap<K, usize>,
    /// The runs around the latest, each with its place in `runs`.
    open: Vec<Run<usize>>,
    /// When the line's first run started.
    first_start: Option<i64>,
    first_step: Option<i64>,
}

impl Runs {
    pub(super) fn add(&mut self, other: &Runs) {
        self.count += other.count;
        self.time += other.time;
        self.own_time += other.own_time;
        self.outer_time += other.outer_time;
        self.time_before_steps += other.time_before_steps;
        self.count_before_steps += other.count_before_steps;
    }

    /// Takes off the time in which other ops ran inside one of its runs.
    fn give_up(&mut self, time: i128, is_before_steps: bool) {
        self.own_time -= time;
        self.time_before_steps -= if is_before_steps { time } else { 0 };
    }

    /// Counts a GPU's `calls`, where each of its kernels has been counted so far.
    pub(super) fn with_calls(self, calls: Option<u64>) -> Runs {
        let Some(count) = calls else { return self };
        let early = self.count_before_steps as f64 / self.count as f64;
        Runs { count, count_before_steps: (early * count as f64).round() as u64, ..self }
    }
}

impl<K> Run<K> {
    pub(super) fn new(op: K, start: i64, end: i64) -> Run<K> {
        Run { op, start, end, time: end - start, middle: start.midpoint(end) }
    }

    /// Takes a TPU's own times. The trace's clock can jump, and make two ops seem to run at once.
    pub(super) fn on_device(self, start: Option<i64>, time: Option<i64>) -> Run<K> {
        let [start, time] = [start, time].map(|it| it.filter(|it| (0..LATEST).contains(it)));
        match (start, time) {
            (Some(start), Some(time)) => Run { start, end: start + time, time, ..self },
            (_, time) => Run { time: time.unwrap_or(self.time), ..self },
        }
    }

    pub(super) fn of<L>(&self, op: L) -> Run<L> {
        Run { op, start: self.start, end: self.end, time: self.time, middle: self.middle }
    }

    pub(super) fn during(&self) -> Interval {
        Interval { start: self.start, end: self.start + self.time }
    }

    /// Sorts runs by their starts, each before those that are inside it.
    pub(super) fn order(&self) -> (i64, i64) {
        (self.start, -self.end)
    }

    fn is_before(&self, time: Option<i64>) -> bool {
        time.is_some_and(|time| self.middle < time)
    }

    fn holds<L>(&self, inner: &Run<L>) -> bool {
        self.start <= inner.start
            && inner.start.midpoint(inner.end) < self.end
            && inner.end <= self.end + ROUNDING
    }
}

impl<K: Copy + Eq + Hash> Summer<K> {
    /// `first_step` is when the first marked step began, by the trace's clock.
    pub(super) fn new(first_step: Option<i64>) -> Self {
        let (runs, index, open) = Default::default();
        Summer { runs, index, open, first_start: None, first_step }
    }

    /// Runs on different lines of the trace do not nest by their times alone.
    pub(super) fn start_line(&mut self) {
        self.open.clear();
        self.first_start = None;
    }

    /// Whether the device's clock has started over, as where two recordings are joined. A run that
    /// is only listed late ends where the latest one starts, and this one ends nearer to the first.
    fn has_started_over(&self, run: &Run<K>) -> bool {
        let starts = self.first_start.zip(self.open.last());
        starts
            .is_some_and(|(first, last)| first < last.start && run.end < first.midpoint(last.start))
    }

    /// A line's runs come in their [`Run::order`], except that a jump of the trace's clock can put
    /// one after the op that follows it.
    #[inline]
    pub(super) fn add(&mut self, run: Run<K>) -> Added {
        let next = self.runs.len();
        let at = *self.index.entry(run.op).or_insert(next);
        if at == next {
            self.runs.push((run.op, Runs::default()));
        }
        let has_started_over = self.has_started_over(&run);
        if has_started_over {
            self.start_line();
        }
        self.first_start.get_or_insert(run.start);
        while self.open.last().is_some_and(|last| last.start <= run.start && !last.holds(&run)) {
            self.open.pop();
        }
        let time = i128::from(run.time);
        let outer = self.open.iter().rposition(|outer| outer.holds(&run));
        if let Some(outer) = outer {
            let outer = &self.open[outer];
            self.runs[outer.op].1.give_up(time, outer.is_before(self.first_step));
        }
        let is_early = run.is_before(self.first_step);
        self.runs[at].1.add(&Runs {
            count: 1,
            time,
            own_time: time,
            outer_time: if outer.is_none() { time } else { 0 },
            time_before_steps: if is_early { time } else { 0 },
            count_before_steps: is_early.into(),
        });
        if self.open.len() < DEEPEST && outer == self.open.len().checked_sub(1) {
            self.open.push(run.of(at));
        }
        Added { at, has_started_over }
    }

    /// Adds all of a CPU's runs. The ops of a loop's body may run on other threads than the loop,
    /// and so may ops that have nothing to do with it. `is_inside` tells which is the case, given
    /// an op for which `holds_ops` is true, and another.
    pub(super) fn add_threads(
        &mut self,
        mut runs: Vec<OnThread<K>>,
        holds_ops: impl Fn(K) -> bool,
        is_inside: impl Fn(K, K) -> bool,
    ) {
        runs.sort_by_key(|on| (on.thread, on.run.order()));
        for thread in runs.chunk_by(|a, b| a.thread == b.thread) {
            self.start_line();
            for on in thread {
                self.add(on.run);
            }
        }
        runs.sort_by_key(|on| on.run.order());
        for outer in runs.iter().filter(|on| holds_ops(on.run.op)) {
            let first = runs.partition_point(|on| on.run.start < outer.run.start);
            let during = || {
                let during = runs[first..].iter().take_while(|on| on.run.start < outer.run.end);
                during.filter(|on| !std::ptr::eq(*on, outer))
            };
            let is_here = |on: &&OnThread<K>| on.thread == outer.thread;
            let is_its_own =
                |on: &OnThread<K>| on.run_id == outer.run_id && is_inside(outer.run.op, on.run.op);
            let anywhere = during().filter(|on| is_here(on) || is_its_own(on));
            let only_elsewhere =
                covered(&outer.run, anywhere) - covered(&outer.run, during().filter(is_here));
            let sums = &mut self.runs[self.index[&outer.run.op]].1;
            sums.give_up(only_elsewhere, outer.run.is_before(self.first_step));
            sums.outer_time -= only_elsewhere;
        }
    }
}

/// Returns for how much of `outer` any of `inner` runs. Those are in the order of their starts.
fn covered<'a, K: 'a>(outer: &Run<K>, inner: impl Iterator<Item = &'a OnThread<K>>) -> i128 {
    let (mut sum, mut reached) = (0, outer.start);
    for OnThread { run, .. } in inner {
        let end = run.end.min(outer.end).max(reached);
        sum += i128::from(end - run.start.max(reached));
        reached = end;
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::{Run, Summer};

    fn own_times(runs: &[(&'static str, i64, i64)]) -> Vec<(u64, i128)> {
        let mut summer = Summer::new(None);
        for &(op, start, end) in runs {
            summer.add(Run::new(op, start, end));
        }
        summer.runs.iter().map(|(_, runs)| (runs.count, runs.own_time)).collect()
    }

    #[test]
    fn an_op_inside_a_loop_is_not_counted_twice() {
        let runs = [("while", 0, 100), ("body", 10, 40), ("body", 40, 90), ("next", 100, 105)];
        assert_eq!(own_times(&runs), [(1, 20), (2, 80), (1, 5)]);
    }

    #[test]
    fn an_op_that_is_listed_late_does_not_end_the_loop_that_follows_it() {
        let runs = [("while", 10, 100), ("earlier", 0, 10), ("body", 20, 90)];
        assert_eq!(own_times(&runs), [(1, 20), (1, 10), (1, 70)]);
    }

    #[test]
    fn ops_nest_again_after_the_clock_has_started_over() {
        let runs = [("first", 0, 10), ("while", 10, 100), ("body", 20, 90), ("last", 100, 105)];
        assert_eq!(own_times(&runs.repeat(3)), [(3, 30), (3, 60), (3, 210), (3, 15)]);
    }

    #[test]
    fn rounding_neither_frees_an_op_from_its_loop_nor_puts_one_inside_its_neighbour() {
        assert_eq!(own_times(&[("while", 0, 100), ("body", 21, 101)]), [(1, 20), (1, 80)]);
        assert_eq!(own_times(&[("first", 0, 100), ("next", 99, 109)]), [(1, 100), (1, 10)]);
    }
}
