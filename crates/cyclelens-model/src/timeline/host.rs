//! Finds what a host did in a device's gaps, and what it compiled.
//!
//! Only a long event can explain a long gap, and the events around it are longer still. So of a
//! host's millions of events, it is enough to keep the longest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::activity::{Call, Cause, HostActivity};
use super::device::DeviceUse;
use super::figures::Compile;
use super::interval::{Interval, microseconds};
use super::nested::{Nested, divide, outward};
use super::steps::Step;

/// At least this many of the longest events are kept.
const KEPT: usize = 1 << 16;
/// Python's own limit on recursion is about this.
const DEEPEST: usize = 1024;
/// A launch takes from microseconds to a few milliseconds. This is 50 ms.
const LONGEST_LAUNCH: i64 = 50_000_000_000;
/// With these, Python waits for another thread. What that one does explains a gap better.
const JOINS: [&str; 5] = ["as_completed", "join", "result", "result_iterator", "wait"];

/// Takes a host's events in any order. Events of one thread nest.
#[derive(Default)]
pub struct HostLog {
    events: Vec<Event>,
    /// An event must be longer than this to be kept.
    too_short: i64,
    /// For each thread that launches work, the time of its last launch.
    dispatchers: BTreeMap<usize, i64>,
    /// For each thread that is only sampled, the time between its samples.
    periods: BTreeMap<usize, i64>,
    compiles: Vec<CompileEvent>,
}

/// One run of the compiler.
#[derive(Clone, Debug, Default)]
pub struct CompileEvent {
    pub thread: usize,
    pub during: Interval,
    /// When the tracing and lowering before it began, where the trace shows those apart.
    pub traced_from: Option<i64>,
    /// The function's name, which is empty where the trace has none.
    pub name: String,
    /// The trace shows that the function had run before, so it had been compiled too.
    pub has_run_before: bool,
}

pub struct Host {
    threads: BTreeMap<usize, Vec<Nested>>,
    calls: FxHashMap<u64, Call>,
    dispatchers: BTreeMap<usize, i64>,
    periods: BTreeMap<usize, i64>,
    /// In order, and none inside another.
    compiles: Vec<CompileEvent>,
}

struct Event {
    thread: usize,
    during: Interval,
    key: u64,
}

/// Nested calls, the outermost first, and the time that they took of a gap.
type Part = (Vec<Call>, i64);

impl CompileEvent {
    fn with_tracing(&self) -> Interval {
        Interval { start: self.traced_from.unwrap_or(self.during.start), ..self.during }
    }
}

impl HostLog {
    /// Events with the same `key` are the same call, which [`HostLog::finish`] asks for.
    #[inline]
    pub fn add(&mut self, thread: usize, during: Interval, key: u64) {
        if during.length() <= self.too_short {
            return;
        }
        self.events.push(Event { thread, during, key });
        if self.events.len() == 2 * KEPT {
            let longest = |event: &Event| Reverse(event.during.length());
            self.too_short =
                self.events.select_nth_unstable_by_key(KEPT, longest).1.during.length();
            self.events.truncate(KEPT);
        }
    }

    /// Says that a thread launched work on a device. Only such a thread can keep a device waiting.
    pub fn add_dispatch(&mut self, thread: usize, time: i64) {
        let last = self.dispatchers.entry(thread).or_insert(time);
        *last = time.max(*last);
    }

    /// Says that a thread's events come from samples, so that their ends are this uncertain.
    pub fn set_sampled(&mut self, thread: usize, period: i64) {
        self.periods.insert(thread, period);
    }

    /// A compile inside another on the same thread counts as part of that one.
    pub fn add_compile(&mut self, compile: CompileEvent) {
        self.compiles.push(compile);
    }

    pub fn finish(mut self, mut describe: impl FnMut(u64) -> Call) -> Host {
        self.events.sort_by_key(|event| (event.thread, event.during.order()));
        let (mut threads, mut calls) = (BTreeMap::new(), FxHashMap::default());
        for events in self.events.chunk_by(|a, b| a.thread == b.thread) {
            let (mut nested, mut open) = (Vec::<Nested>::new(), Vec::<usize>::new());
            for &Event { during, key, .. } in events {
                calls.entry(key).or_insert_with(|| describe(key));
                // Rounding can make an event outlast the one around it, so its middle decides.
                let middle = during.start.midpoint(during.end);
                while open.pop_if(|outer| nested[*outer].during.end <= middle).is_some() {}
                nested.push(Nested { during, key, parent: open.last().copied() });
                open.extend((open.len() < DEEPEST).then_some(nested.len() - 1));
            }
            threads.insert(events[0].thread, nested);
        }
        self.compiles.sort_by_key(|compile| (compile.thread, compile.during.order()));
        self.compiles.dedup_by(|inner, outer| {
            let is_inside = inner.thread == outer.thread && inner.during.start < outer.during.end;
            if is_inside {
                outer.during.end = outer.during.end.max(inner.during.end);
                if outer.name.is_empty() {
                    outer.name = std::mem::take(&mut inner.name);
                }
            }
            is_inside
        });
        // Tracing a function can compile others, whose time is then not its own.
        let mut before = None;
        for compile in &mut self.compiles {
            let earlier = before.replace((compile.thread, compile.during.end));
            let earlier = earlier.filter(|&(thread, _)| thread == compile.thread);
            let earliest = earlier.map_or(i64::MIN, |(_, end)| end);
            let from = compile.traced_from.map(|from| from.max(earliest).min(compile.during.start));
            compile.traced_from = from;
        }
        self.compiles.sort_by_key(|compile| compile.with_tracing().order());
        let HostLog { dispatchers, periods, compiles, .. } = self;
        Host { threads, calls, dispatchers, periods, compiles }
    }
}

impl Host {
    /// Divides each gap among what the host did in it. The device's clock may be up to `doubt`
    /// picoseconds from the host's, and a cause is named only if it holds for any such offset.
    pub fn explain(&self, device: &mut DeviceUse, doubt: i64) {
        let mut known: BTreeMap<Vec<Call>, usize> = BTreeMap::new();
        let gaps = device.gaps.iter_mut().take_while(|gap| gap.length / 2 >= doubt);
        for gap in gaps.filter(|gap| !gap.is_in_program) {
            let mut times: BTreeMap<usize, i64> = BTreeMap::new();
            for (stack, time) in self.parts(gap.on_host, doubt) {
                let at = *known.entry(stack).or_insert_with_key(|stack| {
                    device
                        .activities
                        .push((HostActivity::of(stack.clone()).unwrap_or_default(), 0));
                    device.activities.len() - 1
                });
                device.activities[at].1 += i128::from(time);
                *times.entry(at).or_default() += time;
            }
            let is_explained = times.values().sum::<i64>() - doubt > gap.length / 2;
            let main = times.into_iter().min_by_key(|&(_, time)| Reverse(time));
            if let Some((at, time)) = main.filter(|_| is_explained) {
                (gap.activity, gap.in_activity) = (Some(at), time);
            }
        }
        device.clock_doubt = doubt;
        device.trim();
    }

    /// Lists the compiles in order. `steps` are the host's marked steps, in order.
    pub fn compiles(&self, steps: &[Step]) -> Vec<Compile> {
        let mut compiled = BTreeSet::new();
        let mut reached = i64::MIN;
        let compiles = self.compiles.iter().map(|compile| {
            let CompileEvent { during, name, .. } = compile;
            let middle = during.start.midpoint(during.end);
            let step = steps.partition_point(|step| step.during.start <= middle).checked_sub(1);
            let step = step.filter(|&at| middle < steps[at].during.end);
            // Threads that compile side by side share the time.
            let time = (during.end - during.start.max(reached)).max(0);
            reached = reached.max(during.end);
            let is_known = !name.is_empty() && !compiled.insert(name);
            let stack = self.around(compile.thread, *during);
            Compile {
                name: name.clone(),
                time: microseconds(time),
                tracing: compile.traced_from.map(|from| microseconds(during.start - from)),
                place: stack.iter().rfind(|call| call.is_users).and_then(|it| it.place.clone()),
                step: step.map(|at| steps[at].number.unwrap_or(at as i64)),
                is_recompile: is_known || compile.has_run_before,
                stack,
            }
        });
        compiles.collect()
    }

    /// Lists when each of [`Host::compiles`] ended.
    pub fn ends_of_compiles(&self) -> impl Iterator<Item = i64> {
        self.compiles.iter().map(|compile| compile.during.end)
    }

    /// Whether a thread may be the one that a device waits for in a gap.
    fn may_feed(&self, thread: usize, gap: Interval, doubt: i64) -> bool {
        self.dispatchers.is_empty()
            || self.dispatchers.get(&thread).is_some_and(|last| last + doubt >= gap.start)
    }

    /// Takes the compiles out of a gap, and divides what is left. No instant is in two parts.
    fn parts(&self, gap: Interval, doubt: i64) -> Vec<Part> {
        let (mut parts, mut left) = (Vec::new(), gap);
        for compile in self.compiles.iter().take_while(|it| it.with_tracing().start < gap.end) {
            let during = compile.with_tracing();
            let time = during.overlap(left);
            if time == 0 || !self.may_feed(compile.thread, gap, doubt) {
                continue;
            }
            parts.extend(self.busy_with(Interval { end: during.start, ..left }, doubt));
            left.start = during.end;
            if time > doubt {
                let mut stack = self.around(compile.thread, compile.during);
                let name = compile.name.clone();
                stack.push(Call { name, cause: Cause::Compile, ..Call::default() });
                parts.push((stack, time));
            }
        }
        parts.extend(self.busy_with(left, doubt));
        parts
    }

    /// Divides a gap among the calls of the one thread that explains it best.
    fn busy_with(&self, gap: Interval, doubt: i64) -> Vec<Part> {
        if gap.length() <= 0 {
            return Vec::new();
        }
        let threads =
            || self.threads.iter().filter(|(thread, _)| self.may_feed(**thread, gap, doubt));
        let real = threads().filter(|(thread, _)| !self.periods.contains_key(thread));
        let is_only_feeder = !self.dispatchers.is_empty() && real.count() == 1;
        let time_of = |parts: &[Part]| parts.iter().map(|(_, time)| time).sum::<i64>();
        let (mut most, mut some) = (Vec::new(), Vec::new());
        for (thread, events) in threads() {
            let period = self.periods.get(thread).copied().unwrap_or(0);
            let has_cause = |key| self.calls[&key].cause != Cause::Other;
            let mut found = divide(events, gap, doubt + period, has_cause);
            // Of several threads, one whose call goes on after the gap is not what the device waited
            // for. But samples miss a short step, so one event of theirs can span many gaps.
            let overruns = |at: usize| events[at].during.end - gap.end - doubt > gap.length();
            found.retain(|&(at, _)| is_only_feeder || period > 0 || !overruns(at));
            let Some(&(main, _)) = found.iter().max_by_key(|(_, time)| time) else { continue };
            let part = |(at, time): (usize, i64)| {
                let mut stack = self.stack(events, Some(at));
                if events[at].during.overlap(gap) > LONGEST_LAUNCH {
                    let launches = stack.iter_mut().filter(|call| call.cause == Cause::Dispatch);
                    launches.for_each(|call| call.cause = Cause::Blocked);
                }
                (stack, time)
            };
            let parts = Vec::from_iter(found.into_iter().map(part));
            if time_of(&parts) - doubt - period > gap.length() / 2 {
                let has_users = parts.iter().flat_map(|(stack, _)| stack).any(|it| it.is_users);
                let joins = JOINS.contains(&self.calls[&events[main].key].name.as_str());
                most.push(((!has_users, joins, events[main].during.length()), parts));
            } else if is_only_feeder && period < gap.length() / 2 {
                some.push(parts);
            }
        }
        let best = most.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, parts)| parts);
        best.or_else(|| Some(vec![self.elsewhere(gap, doubt)?]))
            .or_else(|| some.into_iter().max_by_key(|parts| time_of(parts)))
            .unwrap_or_default()
    }

    /// Other threads do all sorts of things meanwhile. So an event of theirs counts only if it
    /// begins and ends with the gap, and is not Python's or a wait.
    fn elsewhere(&self, gap: Interval, doubt: i64) -> Option<Part> {
        let slack = gap.length() / 20 - doubt;
        let others = self.threads.iter().filter(|(thread, _)| !self.may_feed(**thread, gap, doubt));
        others.filter(|_| slack > 0).find_map(|(_, events)| {
            let first = events.partition_point(|event| event.during.start < gap.start - slack);
            let mut near =
                events[first..].iter().take_while(|it| it.during.start <= gap.start + slack);
            let found = near.find(|event| (event.during.end - gap.end).abs() <= slack)?;
            let call = &self.calls[&found.key];
            (call.place.is_none() && call.cause == Cause::Other).then(|| {
                (
                    vec![Call { cause: Cause::OtherThread, ..call.clone() }],
                    found.during.overlap(gap),
                )
            })
        })
    }

    /// Returns the calls that hold all of an interval, the outermost first.
    fn around(&self, thread: usize, during: Interval) -> Vec<Call> {
        let Some(events) = self.threads.get(&thread) else { return Vec::new() };
        let last = events.partition_point(|event| event.during.start <= during.start);
        let mut outward = outward(events, last.checked_sub(1));
        self.stack(events, outward.find(|&at| events[at].during.holds(during)))
    }

    fn stack(&self, events: &[Nested], innermost: Option<usize>) -> Vec<Call> {
        let calls = outward(events, innermost).map(|at| self.calls[&events[at].key].clone());
        let mut stack = Vec::from_iter(calls);
        stack.reverse();
        stack
    }
}
