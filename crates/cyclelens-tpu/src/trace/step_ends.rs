//! Times the marked steps of a host that does not wait for them.
//!
//! Such a host marks only how long a step takes to launch. So a step lasts until the runs that it
//! launched have ended too, and the next one counts from then:
//!
//! ```text
//! marks   |0|1|2|
//! runs     |  0  |  1  |  2  |
//! steps   |   0  |  1  |  2  |
//! ```
//!
//! A device runs its programs in the order of their launches, which tells whose each run is.

use cyclelens_model::timeline::{Durations, Interval, Step, StepTimes};

/// The steps are timed by their runs only if this share of the device's work can be given to them.
const MOST_WORK: f64 = 0.9;
/// A step is taken to have waited if its work outlasts it by less than one part in this many.
const SLACK: i64 = 20;

/// What a device tells of the time of its host's steps.
#[derive(Default)]
pub(super) enum Timing {
    #[default]
    AsMarked,
    /// Its work outlasts the marks, and the steps take this long.
    Longer(StepTimes),
    /// Its work outlasts the marks, and the trace does not tell which step launched it.
    Unknown,
}

/// All the runs of one program on one device, and the host's calls of it. Both are in order.
pub(super) struct Launched<'a> {
    pub(super) runs: Vec<Interval>,
    pub(super) calls: &'a [Interval],
}

/// A host's marked steps, in order. There is at least one.
pub(super) struct Marked<'a> {
    pub(super) steps: &'a [Step],
    /// How many picoseconds the device's clock may be from the host's.
    pub(super) doubt: i64,
}

/// A program's runs, from the first that was launched in the trace, each with the time of that.
struct Matched {
    runs: Vec<(i64, Interval)>,
    /// The first launch whose run the trace ends before.
    cut_at: Option<i64>,
}

impl Marked<'_> {
    /// `busy` is the time of the device's runs since the first mark. `programs` may be empty.
    pub(super) fn timing(&self, programs: &[Launched], busy: i128) -> Timing {
        let by = |matching: &dyn Fn(&Launched) -> Option<Matched>| {
            let matched = Vec::from_iter(programs.iter().map(matching));
            let known = programs.iter().zip(&matched).filter(|(_, it)| it.is_some());
            let runs = known.flat_map(|(program, _)| &program.runs);
            let time: i128 = runs.map(|&run| self.since_first(run)).sum();
            let is_clear = busy > 0 && time as f64 >= MOST_WORK * busy as f64;
            (is_clear && !overlap(self.steps)).then(|| {
                self.until_runs_end(programs, &Vec::from_iter(matched.into_iter().flatten()))
            })
        };
        by(&|program| self.by_calls(program).filter(|it| it.runs.len() == program.calls.len()))
            .or_else(|| self.mostly_wait(programs).then_some(Timing::AsMarked))
            .or_else(|| {
                let is_behind = self.starts_behind(programs);
                by(&|program| {
                    let queued = || self.by_last_calls(program).filter(|_| is_behind);
                    self.by_calls(program).or_else(queued).or_else(|| self.evenly(program))
                })
            })
            .unwrap_or_else(|| {
                let marked = StepTimes::of_marks(self.steps).unwrap_or_default();
                let usual = marked.median.0 * 1e6 * marked.count as f64;
                if usual >= MOST_WORK * busy as f64 { Timing::AsMarked } else { Timing::Unknown }
            })
    }

    /// Returns the part of a run that comes after the first mark's start.
    pub(super) fn since_first(&self, run: Interval) -> i128 {
        run.overlap(Interval { start: self.steps[0].during.start, end: run.end }).into()
    }

    /// Gives the first run that can be the first call's to that call, and so on.
    fn by_calls(&self, Launched { runs, calls }: &Launched) -> Option<Matched> {
        let first = calls.first()?.start - self.doubt;
        let early = runs.partition_point(|run| run.start < first);
        // A run that only seems to be early enough is of an earlier call, if there is one too many.
        let unsure = runs.partition_point(|run| run.start < first + 2 * self.doubt);
        let runs = &runs[runs.len().saturating_sub(calls.len()).clamp(early, unsure)..];
        let cut_at = calls.get(runs.len()).map(|call| call.start);
        self.matched(calls.iter().map(|call| call.start), runs, cut_at)
            .filter(|_| !runs.is_empty() && runs.len() <= calls.len())
    }

    /// Gives the last run to the last call, since the first ones were launched before the trace.
    fn by_last_calls(&self, Launched { runs, calls }: &Launched) -> Option<Matched> {
        let runs = &runs[runs.len().checked_sub(calls.len()).filter(|_| !calls.is_empty())?..];
        self.matched(calls.iter().map(|call| call.start), runs, None)
    }

    /// Gives each step equally many runs. Any that are left over must have begun before the steps.
    fn evenly(&self, Launched { runs, .. }: &Launched) -> Option<Matched> {
        let first = self.steps[0].during.start;
        let early = runs.partition_point(|run| run.start < first - self.doubt);
        let each = (runs.len() - early) / self.steps.len();
        let (before, runs) = runs.split_at(runs.len() - each * self.steps.len());
        let launches = self.steps.iter().flat_map(|it| std::iter::repeat_n(it.during.start, each));
        self.matched(launches, runs, None)
            .filter(|_| before.last().is_none_or(|run| run.start < first + self.doubt))
    }

    /// No run can start before its launch.
    fn matched(
        &self,
        launches: impl Iterator<Item = i64>,
        runs: &[Interval],
        cut_at: Option<i64>,
    ) -> Option<Matched> {
        let runs = Vec::from_iter(launches.zip(runs.iter().copied()));
        let is_possible = runs.iter().all(|(launch, run)| launch - self.doubt <= run.start);
        is_possible.then_some(Matched { runs, cut_at })
    }

    /// Whether the device was at work when the host made its first call.
    fn starts_behind(&self, programs: &[Launched]) -> bool {
        let first = programs.iter().filter_map(|it| it.calls.first()).map(|call| call.start).min();
        let mut runs = programs.iter().flat_map(|program| &program.runs);
        first.is_some_and(|first| runs.any(|run| run.start < first && first < run.end))
    }

    /// Whether most marks hold a whole run, and end while the device runs nothing.
    fn mostly_wait(&self, programs: &[Launched]) -> bool {
        let mut runs = Vec::from_iter(programs.iter().flat_map(|program| &program.runs));
        runs.sort_unstable();
        let waited = self.steps.iter().filter(|step| {
            let begun = &runs[..runs.partition_point(|run| run.start < step.during.end)];
            begun.last().is_some_and(|&&run| step.during.holds(run))
        });
        waited.count() > self.steps.len() / 2
    }

    fn until_runs_end(&self, programs: &[Launched], matched: &[Matched]) -> Timing {
        // For each step, the end of its own runs, and of those launched since the step before.
        let mut ends = vec![(None, None); self.steps.len() + 1];
        // A device whose clock is in doubt is taken to be as early as it can have been.
        let mut shift = self.doubt;
        for &(launch, run) in matched.iter().flat_map(|it| &it.runs) {
            let at = self.steps.partition_point(|step| step.during.end <= launch);
            let is_own = self.steps.get(at).is_some_and(|step| step.during.start <= launch);
            let (own, others) = &mut ends[at];
            let end = if is_own { own } else { others };
            *end = Some(run.end).max(*end);
            shift = shift.min(run.start - launch);
        }
        // Whatever ran before the first run of a step was launched before that step.
        let runs = matched.iter().flat_map(|it| &it.runs);
        let first = self.steps[0].during.start;
        let first_run = runs.filter(|(launch, _)| *launch >= first).map(|(_, run)| run.start).min();
        let is_earlier = |run: &&Interval| Some(run.start) < first_run;
        let earlier = programs.iter().flat_map(|program| &program.runs).filter(is_earlier);
        ends[0].1 = ends[0].1.max(earlier.map(|run| run.end).max());

        let cut_at = matched.iter().filter_map(|it| it.cut_at).min().unwrap_or(i64::MAX);
        let whole = self.steps.iter().zip(ends).take_while(|(step, _)| step.during.end <= cut_at);
        let (mut durations, mut reached, mut outlasts) = (Durations::default(), i64::MIN, false);
        for (step, (own, others)) in whole {
            let [own, others] = [own, others].map(|end| end.map_or(i64::MIN, |end| end - shift));
            let start = step.during.start.max(reached).max(others);
            outlasts |= own > step.during.end + step.during.length() / SLACK;
            reached = step.during.end.max(own).max(start);
            durations.add(reached - start, step.number);
        }
        match durations.times() {
            None => Timing::Unknown,
            Some(_) if !outlasts => Timing::AsMarked,
            Some(times) => Timing::Longer(StepTimes { count: self.steps.len() as u64, ..times }),
        }
    }
}

/// Whether several threads were in steps at once. The steps are in order.
pub(super) fn overlap(steps: &[Step]) -> bool {
    // A `trace.json` rounds its times, which can put a step's end just after the next one's start.
    steps
        .windows(2)
        .any(|pair| pair[1].during.start.midpoint(pair[1].during.end) < pair[0].during.end)
}
