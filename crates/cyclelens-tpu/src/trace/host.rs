//! Reads a host's threads: its steps, its compiles, its allocations, and what else took long.

use std::io;
use std::path::Path;
use std::sync::Arc;

use cyclelens_model::timeline::{Compile, CompileEvent, Host, HostLog, Interval, Step, StepTimes};
use rustc_hash::FxHashMap;

use super::host_names::{BARRIER, Role, call_of, function_in, letters, role_of};
use super::memory;
use super::plane::{Plane, Stat};

/// `jax.profiler.StepTraceAnnotation` gives its event this stat.
const STEP: &str = "step_num";
/// `cyclelens capture` writes a sample of Python's stack after the fact. These stats say how many
/// nanoseconds before the event it began and ended, and how far apart the samples are.
const SAMPLE: [&str; 3] = ["began_ns_ago", "ended_ns_ago", "sampled_every_ns"];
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
    /// The steps of this thread, and of the earlier one that has the most.
    steps: [Vec<Step>; 2],
    barrier: Option<i64>,
    has_events: bool,
    pub(super) memory: memory::Peaks,
}

/// What a host's threads tell, while its devices are read.
pub(super) struct HostEvents {
    pub(super) host: Host,
    pub(super) steps: Vec<Step>,
    pub(super) memory: memory::Peaks,
    /// When `cyclelens capture` began to wait for the devices.
    pub(super) barrier: Option<i64>,
    pub(super) kept: Arc<OnHost>,
}

/// What is kept of them for the timeline.
#[derive(Default)]
pub(super) struct OnHost {
    pub(super) steps: Option<StepTimes>,
    pub(super) first_step: Option<Step>,
    /// Each has the time at which it ended. They are unknown if the host has no events.
    pub(super) compiles: Option<Vec<(Compile, i64)>>,
}

impl HostEvents {
    pub(super) fn of_plane(plane: &Plane, path: &Path) -> io::Result<HostEvents> {
        let roles = plane.kinds.iter().map(|(&id, kind)| (id, (role_of(&kind.name), &*kind.name)));
        let roles = FxHashMap::from_iter(roles.filter(|(_, (role, _))| *role != Role::Other));
        let [step, allocator] = [STEP, "allocator_name"].map(|name| plane.id_of(name));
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
                    threads.add_step(Step { during, number: number.integer() });
                } else if role == Role::Allocation {
                    threads
                        .memory
                        .add(plane.text(event.stat(allocator)).as_deref(), bytes.map(number));
                } else if number(sample[0]).is_some() {
                    threads.add_sample(event.start, sample.map(number), event.kind.cast_unsigned());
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
        // Several threads, such as a loader's and the main one, may mark the same steps.
        let steps = Step::outermost(std::mem::take(&mut self.steps[0]));
        if steps.len() >= self.steps[1].len() {
            self.steps[1] = steps;
        }
    }

    pub(super) fn add_step(&mut self, step: Step) {
        self.has_events = true;
        self.steps[0].push(step);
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

    fn add_sample(&mut self, written: i64, stats: [Option<i64>; 3], key: u64) {
        let picoseconds =
            |it: Option<i64>| Some(it.filter(|it| (0..OLDEST_SAMPLE).contains(it))? * 1000);
        if let [Some(began), Some(ended), Some(period)] = stats.map(picoseconds) {
            self.log.add(
                self.thread,
                Interval { start: written - began, end: written - ended },
                key,
            );
            self.log.add_dispatch(self.thread, written);
            self.log.set_sampled(self.thread, period);
        }
    }

    fn note(&mut self, during: Interval, role: Role, name: &'a str) {
        while self.open.pop_if(|(call, _)| call.end <= during.start).is_some() {}
        let mut compile = CompileEvent { thread: self.thread, during, ..CompileEvent::default() };
        match role {
            Role::Jitted | Role::Compiling => {
                let function = function_in(name);
                if role == Role::Jitted {
                    self.log.add_dispatch(self.thread, during.end);
                    let first = self.first_calls.entry(function).or_insert((during.end, None));
                    first.0 = first.0.min(during.end);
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
            Role::Allocation | Role::Other => {}
        }
    }

    pub(super) fn finish(mut self, name_of: impl Fn(u64) -> &'a str) -> HostEvents {
        self.next_thread();
        let [_, steps] = self.steps;
        let mut compiles = self.compiles;
        if compiles.is_empty() {
            compiles = self.runtime_compiles;
            compiles.sort_by_key(|compile| compile.during.order());
            compiles.dedup_by(|inner, outer| outer.during.holds(inner.during));
        }
        compiles
            .retain(|it| it.name != BARRIER && self.barrier.is_none_or(|at| it.during.start < at));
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
        let compiles = host.compiles(&steps).into_iter().zip(host.ends_of_compiles());
        let kept = Arc::new(OnHost {
            steps: StepTimes::of_marks(&steps),
            first_step: steps.first().copied(),
            compiles: self.has_events.then(|| compiles.collect()),
        });
        HostEvents { host, steps, memory: self.memory, barrier: self.barrier, kept }
    }
}
