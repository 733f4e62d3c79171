//! Reads a host's threads: its steps, its compiles, its allocations, and what else took long.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use cyclelens_model::timeline::{Compile, CompileEvent, Host, HostLog, Interval, Step};
use rustc_hash::FxHashMap;

use super::host_names::{BARRIER, Role, call_of, function_in, letters, role_of};
use super::launch_log::{LaunchLog, Launches};
use super::marks::{Mark, Marks};
use super::memory;
use super::plane::{Plane, Stat};
use super::step_ends::overlap;

/// `jax.profiler.StepTraceAnnotation` gives its event this stat.
pub(super) const STEP: &str = "step_num";
/// `cyclelens capture` writes a sample of Python's stack after the fact. These stats say how many
/// nanoseconds before the event it began and ended, and how far apart the samples are.
const SAMPLE: [&str; 3] = ["began_ns_ago", "ended_ns_ago", "sampled_every_ns"];
/// This stat of a sample names its thread, as does that of an event on the thread itself.
const THREAD: &str = "sampled_thread";
/// A day, in nanoseconds. No sample lasts longer.
const OLDEST_SAMPLE: i64 = 86_400_000_000_000;

/// Takes each thread's events in the order of their starts, one thread after another.
#[derive(Default)]
pub(super) struct Threads<'a> {
    log: HostLog,
    thread: usize,
    /// The calls of jitted functions that are around the latest event, and their names.
    open: Vec<(Interval, &'a str)>,
    /// For each jitted function, the end of its first call, and of the first that ran a program.
    first_calls: FxHashMap<&'a str, (i64, Option<i64>)>,
    compiles: Vec<CompileEvent>,
    runtime_compiles: Vec<CompileEvent>,
    marks: Marks<'a>,
    launches: LaunchLog<'a>,
    /// For each thread that launches work, when it last did.
    last_launches: BTreeMap<usize, i64>,
    /// For each name that samples give a thread, that thread, and the number of its samples in `log`.
    named: FxHashMap<i64, usize>,
    sampled: FxHashMap<i64, usize>,
    barrier: Option<i64>,
    has_events: bool,
    pub(super) memory: memory::Peaks,
}

/// What a host's threads tell, while its devices are read.
pub(super) struct HostEvents {
    pub(super) host: Host,
    pub(super) memory: memory::Peaks,
    /// When `cyclelens capture` began to wait for the devices.
    pub(super) barrier: Option<i64>,
    pub(super) kept: Arc<OnHost>,
}

/// What is kept of them for the timeline.
#[derive(Default)]
pub(super) struct OnHost {
    /// The marked steps, in order.
    pub(super) steps: Vec<Step>,
    pub(super) launches: Launches,
    /// Each has the time at which it ended. They are unknown if the host has no events.
    pub(super) compiles: Option<Vec<(Compile, i64)>>,
}

impl HostEvents {
    pub(super) fn of_plane(plane: &Plane, path: &Path) -> io::Result<HostEvents> {
        let roles = plane.kinds.iter().map(|(&id, kind)| (id, (role_of(&kind.name), &*kind.name)));
        let roles = FxHashMap::from_iter(roles.filter(|(_, (role, _))| *role != Role::Other));
        let [step, allocator, thread] =
            [STEP, "allocator_name", THREAD].map(|name| plane.id_of(name));
        let (sample, bytes) =
            (SAMPLE.map(|name| plane.id_of(name)), memory::STATS.map(|name| plane.id_of(name)));
        let mut threads = Threads::default();
        for line in &plane.lines {
            threads.next_thread();
            let mut cursor = line.cursor(path)?;
            while let Some(event) = cursor.next()? {
                let during = event.during();
                let number = |id| event.stat(id).and_then(Stat::integer);
                let (role, name) = roles.get(&event.kind).copied().unwrap_or((Role::Other, ""));
                if let Some(number) = event.stat(step) {
                    let step = Step { during, number: number.integer() };
                    threads.add_step(plane.kind_name(event.kind), step);
                } else if role == Role::Allocation {
                    threads
                        .memory
                        .add(plane.text(event.stat(allocator)).as_deref(), bytes.map(number));
                } else if number(sample[0]).is_some() {
                    let key = event.kind.cast_unsigned();
                    threads.add_sample(event.start, sample.map(number), number(thread), key);
                } else if role == Role::Thread {
                    threads.named.extend(number(thread).map(|name| (name, threads.thread)));
                } else {
                    threads.add(during, event.kind.cast_unsigned(), role, name);
                }
            }
        }
        Ok(threads.finish(|kind| plane.kind_name(kind.cast_signed())))
    }
}

impl<'a> Threads<'a> {
    pub(super) fn next_thread(&mut self) {
        self.thread += 1;
        self.open.clear();
    }

    pub(super) fn add_step(&mut self, name: &'a str, step: Step) {
        self.has_events = true;
        self.marks.add(self.thread, name, step);
    }

    /// Events with the same `key` have the same name.
    #[inline]
    pub(super) fn add(&mut self, during: Interval, key: u64, role: Role, name: &'a str) {
        self.has_events = true;
        if role != Role::Other {
            self.note(during, role, name);
        }
        if role != Role::Compiling {
            self.log.add(self.thread, during, key);
        }
    }

    /// The samples of all threads are written on one, and are taken apart here.
    fn add_sample(&mut self, written: i64, stats: [Option<i64>; 3], of: Option<i64>, key: u64) {
        let picoseconds =
            |it: Option<i64>| Some(it.filter(|it| (0..OLDEST_SAMPLE).contains(it))? * 1000);
        let [Some(began), Some(ended), Some(period)] = stats.map(picoseconds) else { return };
        let next = usize::MAX - self.sampled.len();
        let thread = of.map_or(self.thread, |name| *self.sampled.entry(name).or_insert(next));
        self.log.add(thread, Interval { start: written - began, end: written - ended }, key);
        self.log.set_sampled(thread, period);
        if of.is_none() {
            self.log.add_dispatch(thread, written);
        }
    }

    fn note(&mut self, during: Interval, role: Role, name: &'a str) {
        while self.open.pop_if(|(call, _)| call.end <= during.start).is_some() {}
        let mut compile = CompileEvent { thread: self.thread, during, ..CompileEvent::default() };
        let is_programs = self.barrier.is_none_or(|at| during.start < at);
        if is_programs && matches!(role, Role::Jitted | Role::Execute) {
            let last = self.last_launches.entry(self.thread).or_insert(during.end);
            *last = during.end.max(*last);
        }
        match role {
            Role::Jitted | Role::Compiling => {
                let function = function_in(name);
                if role == Role::Jitted {
                    self.log.add_dispatch(self.thread, during.end);
                    let first = self.first_calls.entry(function).or_insert((during.end, None));
                    first.0 = first.0.min(during.end);
                    if self.open.is_empty() {
                        self.launches.add(function, during);
                    }
                }
                // A call is marked several times, and the outer mark has its start.
                let is_same = |outer: &str| letters(outer) == letters(function);
                let outer = self.open.last().map(|&(_, outer)| outer);
                if !outer
                    .is_some_and(|it| it == function || (role == Role::Compiling && is_same(it)))
                {
                    self.open.push((during, function));
                }
            }
            Role::Execute => {
                if let Some((call, function)) = self.open.last()
                    && let Some((_, run)) = self.first_calls.get_mut(function)
                {
                    *run = Some(run.map_or(call.end, |known| known.min(call.end)));
                }
            }
            Role::Compile => {
                if let Some(&(call, function)) = self.open.last() {
                    (compile.name, compile.traced_from) = (function.to_owned(), Some(call.start));
                }
                self.compiles.push(compile);
            }
            Role::RuntimeCompile => {
                compile.name = self.open.last().map_or("", |(_, function)| function).to_owned();
                self.runtime_compiles.push(compile);
            }
            Role::Barrier => self.barrier = Some(during.start),
            Role::Allocation | Role::Thread | Role::Other => {}
        }
    }

    pub(super) fn finish(mut self, name_of: impl Fn(u64) -> &'a str) -> HostEvents {
        for (name, &samples) in &self.sampled {
            let last = self.named.get(name).and_then(|thread| self.last_launches.get(thread));
            last.inspect(|&&last| self.log.add_dispatch(samples, last));
        }
        let mut marks = self.marks.into_steps(|thread| self.last_launches.contains_key(&thread));
        let steps = Vec::from_iter(marks.iter().map(|&(_, step)| step));
        let mut compiles = self.compiles;
        if compiles.is_empty() {
            compiles = self.runtime_compiles;
            compiles.sort_by_key(|compile| compile.during.order());
            compiles.dedup_by(|inner, outer| outer.during.holds(inner.during));
        }
        compiles
            .retain(|it| it.name != BARRIER && self.barrier.is_none_or(|at| it.during.start < at));
        let threads = FxHashMap::from_iter(compiles.iter().map(|it| (it.during.end, it.thread)));
        for mut compile in compiles {
            let start = compile.during.start;
            // A call that runs no program may only have been traced, as part of another function.
            let step = steps.get(steps.partition_point(|step| step.during.end <= start));
            let began = step.map(|step| step.during.start).filter(|&began| began <= start);
            compile.has_run_before =
                self.first_calls.get(&*compile.name).is_some_and(|&(called, run)| {
                    let is_in_earlier_step = began
                        .is_some_and(|began| (steps[0].during.start..=began).contains(&called));
                    is_in_earlier_step || run.is_some_and(|run| run <= start)
                });
            self.log.add_compile(compile);
        }
        let host = self.log.finish(|key| call_of(name_of(key)));
        let mut compiles =
            Vec::from_iter(host.compiles(&steps).into_iter().zip(host.ends_of_compiles()));
        // Of several steps that are under way, a compile is in that of its own thread.
        if overlap(&steps) {
            marks.sort_by_key(|&(thread, _)| thread);
            for (compile, end) in &mut compiles {
                compile.step = threads.get(end).and_then(|&thread| step_at(&marks, thread, *end));
            }
        }
        let is_needed = !steps.is_empty() || !compiles.is_empty();
        let kept = Arc::new(OnHost {
            steps,
            launches: if is_needed { self.launches.finish() } else { Launches::new() },
            compiles: self.has_events.then_some(compiles),
        });
        HostEvents { host, memory: self.memory, barrier: self.barrier, kept }
    }
}

/// Returns the number of a thread's step at a time. The `marks` are by thread, and then in order.
fn step_at(marks: &[Mark], thread: usize, time: i64) -> Option<i64> {
    let at = marks.partition_point(|&(of, step)| (of, step.during.end) < (thread, time));
    marks.get(at).filter(|(of, step)| *of == thread && step.during.start <= time)?.1.number
}
