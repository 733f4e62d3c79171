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
use super::steps::Step;

/// At least this many of the longest events are kept.
const KEPT: usize = 1 << 16;
/// Python's own limit on recursion is about this.
const DEEPEST: usize = 1024;
/// A launch takes from microseconds to a few milliseconds. This is 50 ms.
const LONGEST_LAUNCH: i64 = 50_000_000_000;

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

/// A thread's events are in the order of their starts.
struct Nested {
    during: Interval,
    key: u64,
    /// The index of the event around it.
    parent: Option<usize>,
}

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
    /// Names what the host did for most of each gap. The device's clock may be up to `doubt`
    /// picoseconds from the host's, and a cause is named only if it holds for any such offset.
    pub fn explain(&self, device: &mut DeviceUse, doubt: i64) {
        let mut known: BTreeMap<Vec<Call>, usize> = BTreeMap::new();
        let mut count = |(stack, time): (Vec<Call>, i64)| {
            let at = *known.entry(stack.clone()).or_insert(device.activities.len());
            if at == device.activities.len() {
                device.activities.extend(HostActivity::of(stack).map(|activity| (activity, 0)));
            }
            device.activities[at].1 += i128::from(time);
            at
        };
        let gaps = device.gaps.iter_mut().take_while(|gap| gap.length / 2 >= doubt);
        for gap in gaps.filter(|gap| !gap.is_in_program) {
            let Some((compiles, stack, time)) = self.compiling(gap.on_host, doubt) else {
                gap.activity = self.busy_with(gap.on_host, doubt).map(&mut count);
                continue;
            };
            gap.activity = Some(count((stack, time)));
            // What the host does between all its steps is still there beside a compile.
            let before = Interval { end: compiles.start, ..gap.on_host };
            let after = Interval { start: compiles.end, ..gap.on_host };
            for rest in [before, after].into_iter().filter(|rest| rest.length() > 0) {
                self.busy_with(rest, doubt).map(&mut count);
            }
        }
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

    /// If compiles took most of a gap, returns from when to when they did, the calls that led to
    /// the longest, and the time that they took of the gap.
    fn compiling(&self, gap: Interval, doubt: i64) -> Option<(Interval, Vec<Call>, i64)> {
        let overlap = |compile: &CompileEvent| compile.with_tracing().overlap(gap);
        let begun = self.compiles.iter().take_while(|it| it.with_tracing().start < gap.end);
        let compiles = begun.filter(|it| overlap(it) > 0 && self.may_feed(it.thread, gap, doubt));
        let start = compiles.clone().next()?.with_tracing().start;
        let (mut time, mut end) = (0, start);
        for during in compiles.clone().map(CompileEvent::with_tracing) {
            time += Interval { start: during.start.max(end), ..during }.overlap(gap);
            end = end.max(during.end);
        }
        let longest = compiles.max_by_key(|compile| overlap(compile))?;
        let mut stack = self.around(longest.thread, longest.during);
        stack.push(Call { name: longest.name.clone(), cause: Cause::Compile, ..Call::default() });
        (time - doubt > gap.length() / 2).then_some((Interval { start, end }, stack, time))
    }

    /// Returns the calls that took most of a gap, the outermost first, and the time that they took.
    fn busy_with(&self, gap: Interval, doubt: i64) -> Option<(Vec<Call>, i64)> {
        let is_most = |time: i64| time - doubt > gap.length() / 2;
        // Of several threads, one whose call goes on after the gap is not what the device waited for.
        let threads =
            || self.threads.iter().filter(|(thread, _)| self.may_feed(**thread, gap, doubt));
        let real = threads().filter(|(thread, _)| !self.periods.contains_key(thread));
        let is_only_feeder = !self.dispatchers.is_empty() && real.count() == 1;
        let found = threads().filter_map(|(thread, events)| {
            let period = self.periods.get(thread).copied().unwrap_or(0);
            let (at, time) = innermost(events, gap, |time| is_most(time - period))?;
            let overrun = events[at].during.end - gap.end - doubt;
            // Samples miss a short step, so one event of theirs can span many gaps.
            let may_overrun = is_only_feeder || period > 0;
            let mut stack = self.stack(events, Some(at));
            if events[at].during.overlap(gap) > LONGEST_LAUNCH {
                let launches = stack.iter_mut().filter(|call| call.cause == Cause::Dispatch);
                launches.for_each(|call| call.cause = Cause::Blocked);
            }
            (may_overrun || overrun <= gap.length())
                .then(|| (stack, time, events[at].during.length()))
        });
        let lacks_users = |stack: &[Call]| !stack.iter().any(|call| call.is_users);
        let best = found.min_by_key(|(stack, _, length)| (lacks_users(stack), *length));
        best.map(|(stack, time, _)| (stack, time)).or_else(|| self.elsewhere(gap, doubt))
    }

    /// Other threads do all sorts of things meanwhile. So an event of theirs counts only if it
    /// begins and ends with the gap, and is not Python's or a wait.
    fn elsewhere(&self, gap: Interval, doubt: i64) -> Option<(Vec<Call>, i64)> {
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

fn outward(events: &[Nested], from: Option<usize>) -> impl Iterator<Item = usize> {
    std::iter::successors(from, |&at| events[at].parent)
}

/// Goes down through the calls that take most of a gap, each with its repeats. Returns the longest
/// event of the last such call, and the time that the call takes of the gap.
fn innermost(
    events: &[Nested],
    gap: Interval,
    is_most: impl Fn(i64) -> bool,
) -> Option<(usize, i64)> {
    let first = events.partition_point(|event| event.during.start <= gap.start);
    let end = events.partition_point(|event| event.during.start < gap.end);
    let mut begun = Vec::from_iter(outward(events, first.checked_sub(1)));
    begun.reverse();
    // A path is a call with the path of its caller. Each is listed after that.
    let mut numbers: FxHashMap<(Option<usize>, u64), usize> = FxHashMap::default();
    let mut path_of: FxHashMap<usize, usize> = FxHashMap::default();
    let mut paths: Vec<(usize, i64)> = Vec::new();
    for at in begun.into_iter().chain(first..end) {
        let Nested { during, key, parent } = events[at];
        let caller = parent.and_then(|parent| path_of.get(&parent).copied());
        let path = *numbers.entry((caller, key)).or_insert(paths.len());
        if path == paths.len() {
            paths.push((at, 0));
        }
        path_of.insert(at, path);
        let (longest, time) = &mut paths[path];
        *time = gap.length().min(*time + during.overlap(gap));
        if during.overlap(gap) > events[*longest].during.overlap(gap) {
            *longest = at;
        }
    }
    paths.into_iter().rfind(|&(_, time)| is_most(time))
}
