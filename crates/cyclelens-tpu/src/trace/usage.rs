//! Follows one device's ops through time, and finds where each run of a program starts and ends.
//!
//! A TPU lists its runs, and a CPU numbers them. A GPU does neither, so there a run ends where its
//! program's first kernel comes again.

use std::collections::BTreeMap;
use std::sync::Arc;

use cyclelens_model::timeline::{
    DeviceLog, DeviceUse, Interval, PeakMemory, Step, StepTimes, Work, is_collective,
};
use cyclelens_model::unnumbered;
use rustc_hash::FxHashMap;

use super::host::{HostEvents, OnHost};
use super::host_names::BARRIER;
use super::run_log::{RunLog, RunTimes};
use super::step_ends::Timing;

/// A TPU's line of the ops that go on while others run.
pub(super) const ASYNC_LINE: &str = "Async XLA Ops";
/// The profiler sets a TPU's own clock by the host's, and can be out by a good part of this many
/// picoseconds: in real traces, programs seem to start up to 0.6 ms before they are launched.
const TPU_CLOCK_DOUBT: i64 = 1_000_000_000;

/// No time in a trace is greater, so that sums of two cannot overflow.
const LONGEST_RUN: i64 = 1 << 60;

/// A program's name and its id.
pub(super) type Program<'a> = (&'a str, u64);

/// What is kept of a device for the timeline.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) time: DeviceUse,
    /// The steps on its own line of steps.
    pub(super) steps: Option<StepTimes>,
    /// What it tells of the steps that its host has marked.
    pub(super) marked: Timing,
    /// The runs of each program, by its name.
    pub(super) runs: BTreeMap<String, RunTimes>,
    /// When each program first ran, by its id.
    pub(super) first_runs: FxHashMap<u64, i64>,
    pub(super) memory: Option<PeakMemory>,
    pub(super) host: Arc<OnHost>,
}

/// What an op does with its device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    Does(Work),
    StartsCollective,
    EndsCollective,
}

#[derive(Default)]
pub(super) struct Recorder {
    log: DeviceLog,
    /// Each program's place in `runs` and in `open`, by its name.
    names: FxHashMap<String, usize>,
    runs: RunLog,
    /// On a GPU, the runs that are under way.
    open: Vec<Option<OpenRun>>,
    first_runs: FxHashMap<u64, i64>,
    /// On a TPU, the run that is under way.
    listed: Option<ListedRun>,
    /// How many collectives have started and not ended, and up to when that has been logged.
    in_flight: (u32, i64),
    has_pairs: bool,
    /// What to add to the latest op's times to get the host's.
    to_host: i64,
    has_own_clock: bool,
    /// On a GPU, each program's first kernel, by the program's id.
    first_kernels: FxHashMap<u64, FirstKernel>,
}

struct ListedRun {
    /// Its place among the programs. The barrier has none.
    program: Option<usize>,
    id: u64,
    /// By the trace's clock.
    during: Interval,
    /// By the device's clock: its stated length, and from its first op to its last.
    stated: Option<i64>,
    ops: Option<Interval>,
}

struct OpenRun {
    program: u64,
    during: Interval,
    last: Kernel,
}

struct FirstKernel {
    id: (u64, i64),
    has_others: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    /// Tells its op, and it from the op's other kernels.
    pub(super) id: (u64, i64),
    /// The host's call that started it.
    pub(super) launch: Option<i64>,
    /// Its op is in a loop, a branch or a call.
    pub(super) is_nested: bool,
}

impl Task {
    /// `category` is the op's `hlo_category`.
    pub(super) fn of_op(name: &str, category: Option<&str>) -> Task {
        let category = category.unwrap_or_default();
        let names = [unnumbered(name), category];
        // XLA can name a fusion or a copy after the collective that it prepares.
        let only_prepares = ["loop fusion", "data formatting"].contains(&category);
        if names.iter().any(|name| ["while", "call", "conditional"].contains(name)) {
            Task::Does(Work::Container)
        } else if only_prepares || !names.into_iter().any(is_collective) {
            Task::Does(Work::Compute)
        } else if names.iter().any(|name| name.contains("-start")) {
            Task::StartsCollective
        } else if names.iter().any(|name| name.contains("-done")) {
            Task::EndsCollective
        } else {
            Task::Does(Work::Collective)
        }
    }

    pub(super) fn of_kernel(op: &str, kernel: &str) -> Work {
        if is_collective(op) || is_collective(kernel) {
            Work::Collective
        } else if is_copy(kernel) {
            Work::Copy
        } else {
            Work::Compute
        }
    }

    pub(super) fn work(self) -> Work {
        if let Task::Does(work) = self { work } else { Work::Collective }
    }
}

/// Whether this is the name of one of XLA's copies, or of CUDA's or ROCm's copies and fills.
pub(super) fn is_copy(name: &str) -> bool {
    let name = unnumbered(name).to_lowercase();
    ["copy", "copy-start", "copy-done"].contains(&name.as_str())
        || ["memcpy", "memset", "__amd_rocclr_"].iter().any(|start| name.starts_with(start))
}

impl Recorder {
    /// Says that a TPU's next ops belong to this run. `stated` is its length by the device's clock.
    pub(super) fn tpu_run(&mut self, (name, id): Program, during: Interval, stated: Option<i64>) {
        self.end_listed();
        self.first_runs.entry(id).or_insert(during.start);
        let program = (!name.contains(BARRIER)).then(|| self.place_of(name));
        self.listed = Some(ListedRun { program, id, during, stated, ops: None });
    }

    /// `during` is by the device's clock, and `start` is its start by the trace's.
    #[inline]
    pub(super) fn tpu_op(&mut self, during: Interval, start: i64, task: Task) {
        self.to_host = start - during.start;
        self.has_own_clock |= self.to_host != 0;
        if let Some(run) = self.listed.as_mut().filter(|run| start <= run.during.end) {
            if run.program.is_none() {
                return;
            }
            if run.ops.is_none() {
                let Interval { start, end } = run.during;
                let whole = Interval { start: start - self.to_host, end: end - self.to_host };
                self.log.add(whole, Work::Program, self.to_host);
            }
            let before = run.ops.unwrap_or(during);
            run.ops = Some(Interval { end: before.end.max(during.end), ..before });
        } else {
            self.runs.add_op(Interval { start, end: start + during.length() });
        }
        self.log.add(during, task.work(), self.to_host);
        let (open, logged) = self.in_flight;
        // A loop's op comes before those of its body, which may end the collective.
        let reached = if task == Task::Does(Work::Container) { during.start } else { during.end };
        if open > 0 && logged < reached {
            self.log.add(Interval { start: logged, end: reached }, Work::InFlight, self.to_host);
        }
        self.has_pairs |= task == Task::StartsCollective;
        let open = match task {
            Task::StartsCollective => open.saturating_add(1),
            Task::EndsCollective => open.saturating_sub(1),
            Task::Does(_) => open,
        };
        self.in_flight = (open, reached);
    }

    /// Takes a collective from a TPU's [`ASYNC_LINE`]. Only some TPUs of a trace have that line,
    /// and it is by the trace's clock, so the ops that start and end a collective are preferred.
    pub(super) fn tpu_async(&mut self, Interval { start, end }: Interval) {
        if !self.has_pairs {
            let during = Interval { start: start - self.to_host, end: end - self.to_host };
            self.log.add(during, Work::InFlight, self.to_host);
        }
    }

    pub(super) fn start_over(&mut self) {
        self.log.start_over();
        self.in_flight = (0, 0);
    }

    /// Takes the kernels of all a GPU's streams, in the order of their starts.
    #[inline]
    pub(super) fn gpu_kernel(
        &mut self,
        (name, program): Program,
        kernel: Kernel,
        during: Interval,
        work: Work,
    ) {
        if name.contains(BARRIER) {
            return;
        }
        self.log.add(during, work, 0);
        if name.is_empty() {
            return self.runs.add_op(during);
        }
        let new = OpenRun { program, during, last: kernel };
        if !kernel.is_nested {
            self.first_runs.entry(program).or_insert(during.start);
            let first = FirstKernel { id: kernel.id, has_others: false };
            self.first_kernels.entry(program).or_insert(first);
        }
        let at = self.place_of(name);
        let open = &mut self.open[at];
        let first = self.first_kernels.get_mut(&program);
        let Some(run) = open else {
            *open = Some(new);
            return;
        };
        let starts_over = first.is_some_and(|first| {
            first.has_others |= first.id != kernel.id;
            let is_same_call = (first.has_others && run.last.id == kernel.id)
                || (kernel.launch.is_some() && kernel.launch == run.last.launch);
            first.id == kernel.id && !is_same_call
        });
        if starts_over || run.program != program {
            let ended = std::mem::replace(run, new);
            self.runs.add(at, ended.program, ended.during);
        } else {
            (run.during.end, run.last) = (run.during.end.max(during.end), kernel);
        }
    }

    /// Takes all of a CPU's ops, each with its program and the number of the run.
    pub(super) fn cpu_ops<'a>(
        &mut self,
        ops: impl Iterator<Item = (Program<'a>, Option<i64>, Interval, Work)>,
    ) {
        let (mut all, mut runs) = (Vec::new(), FxHashMap::<_, Interval>::default());
        for (program, run, during, work) in ops.filter(|((name, _), ..)| !name.contains(BARRIER)) {
            all.push((during, work));
            if let Some(run) = run {
                let known = runs.entry((program, run)).or_insert(during);
                *known = Interval {
                    start: known.start.min(during.start),
                    end: known.end.max(during.end),
                };
            }
        }
        let mut runs = Vec::from_iter(runs.into_iter().map(|((program, _), run)| (run, program)));
        runs.sort_unstable();
        for (during, (name, id)) in runs {
            self.first_runs.entry(id).or_insert(during.start);
            let at = self.place_of(name);
            self.runs.add(at, id, during);
            all.push((during, Work::Program));
        }
        all.sort_by_key(|(during, _)| during.start);
        all.into_iter().for_each(|(during, work)| self.log.add(during, work, 0));
    }

    /// `steps` are those on the device's own line of steps.
    pub(super) fn finish(mut self, device: &str, steps: &[Step], host: &HostEvents) -> Usage {
        self.end_listed();
        for (at, open) in self.open.iter().enumerate() {
            open.iter().for_each(|run| self.runs.add(at, run.program, run.during));
        }
        let mut time = self.log.finish(device.to_owned());
        let doubt = if self.has_own_clock { TPU_CLOCK_DOUBT } else { 0 };
        host.host.explain(&mut time, doubt);
        let OnHost { steps: marks, launches, .. } = &*host.kept;
        let mut steps = steps.to_vec();
        // A device may only count its steps, where the host has the program's own numbers.
        if steps.len() == marks.len() {
            steps
                .iter_mut()
                .zip(marks)
                .for_each(|(it, mark)| it.number = mark.number.or(it.number));
        }
        Usage {
            time,
            steps: StepTimes::of_marks(&steps),
            marked: self.runs.timing(&self.names, marks, launches, doubt),
            runs: self.runs.finish(self.names),
            first_runs: self.first_runs,
            memory: host.memory.of(device),
            host: Arc::clone(&host.kept),
        }
    }

    /// The trace's clock can jump, so the device's is used where the trace has it.
    fn end_listed(&mut self) {
        self.in_flight.0 = 0;
        let Some(run) = self.listed.take() else { return };
        let by_ops = run.ops.filter(|_| self.has_own_clock).map(Interval::length);
        let length = run.stated.or(by_ops).unwrap_or(run.during.length());
        if let Some(at) = run.program {
            let start = run.during.start;
            self.runs.add(at, run.id, Interval { start, end: start + length.min(LONGEST_RUN) });
        }
    }

    fn place_of(&mut self, name: &str) -> usize {
        self.names.get(name).copied().unwrap_or_else(|| {
            self.names.insert(name.to_owned(), self.open.len());
            self.open.push(None);
            self.open.len() - 1
        })
    }
}
