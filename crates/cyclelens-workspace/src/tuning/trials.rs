//! Runs the program once, with some of its texts replaced.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use cyclelens_capture::{
    Backend, Draft, Engine, Error, KernelRecord, Observer, Options, Programs, Request, Task, Trial,
    WarmWorkers, run,
};
use cyclelens_model::KernelReport;
use cyclelens_tune::{Outcome, tiling};

use crate::finish::finish;
use crate::{LoadError, Profile, Settings, load};

/// How often a thread that waits for trials looks whether the user has cancelled.
pub(super) const POLL: Duration = Duration::from_millis(20);

type Piece<'a, T> = &'a (dyn Fn(&dyn Observer) -> T + Sync);

pub(super) struct Trials<'a> {
    /// That of an ordinary estimate.
    pub(super) request: Request,
    pub(super) settings: &'a Settings,
    pub(super) workers: &'a WarmWorkers,
}

/// A run that has launched kernels. Its files last as long as it does.
pub(super) struct Ran {
    pub(super) draft: Draft,
    pub(super) profile: Profile,
}

/// One of the TensorCore's kernels in a run.
pub(super) struct Launch<'a> {
    pub(super) record: &'a KernelRecord,
    pub(super) report: &'a KernelReport,
}

/// Keeps a run's output from the user, who has seen the original's.
#[derive(Clone, Copy)]
pub(super) struct Quiet<'a> {
    pub(super) workers: &'a WarmWorkers,
    pub(super) must_stop: &'a AtomicBool,
    pub(super) deadline: Option<Instant>,
}

/// Gives the user's own observer the workers of the search.
pub(super) struct Shown<'a> {
    pub(super) user: &'a dyn Observer,
    pub(super) workers: &'a WarmWorkers,
}

impl Trials<'_> {
    /// With a `kernel`, the program is stopped there. A trial's results are stand-ins for a kernel that
    /// may be wrong, so it may write nowhere.
    pub(super) fn run(
        &self,
        trial: Trial,
        kernel: Option<&str>,
        engine: Engine,
        observer: &dyn Observer,
    ) -> Result<Ran, LoadError> {
        let mut request = Request {
            kernel: kernel.map(str::to_owned),
            writable: Vec::new(),
            trial: Some(trial),
            ..self.request.clone()
        };
        if let Task::Estimate { options, .. } = &mut request.task {
            let Options { must_compute, devices, .. } = *options;
            *options = Options {
                engine,
                must_compute,
                devices,
                programs: Programs::None,
                ..Options::default()
            };
        }
        let draft = run(&request, observer)?;
        let data = load::of_capture(draft.capture.clone(), &request.root, self.settings)?;
        Ok(Ran { draft, profile: finish(data, &request.root, self.settings)? })
    }

    /// Does each piece of `work` on a thread of its own, until `deadline` or until the user cancels.
    pub(super) fn at_once<T: Send, const N: usize>(
        &self,
        work: [Piece<T>; N],
        deadline: Option<Instant>,
        user: &dyn Observer,
    ) -> [T; N] {
        let quiet = &Quiet { workers: self.workers, must_stop: &AtomicBool::new(false), deadline };
        std::thread::scope(|scope| {
            let threads = work.map(|work| scope.spawn(move || work(quiet)));
            while !threads.iter().all(ScopedJoinHandle::is_finished) {
                quiet.must_stop.store(user.is_cancelled(), Ordering::Relaxed);
                std::thread::sleep(POLL);
            }
            threads.map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

impl Ran {
    /// Lists them in the order in which they were launched.
    pub(super) fn launches(&self) -> Vec<Launch<'_>> {
        let records = self.draft.capture.manifest.kernels.iter();
        let own = records.filter(|record| record.backend == Backend::TensorCore);
        let mut launches = Vec::from_iter(own.filter_map(|record| {
            let mut reports = self.profile.report.kernels.iter();
            Some(Launch { record, report: reports.find(|it| it.record == Some(record.number))? })
        }));
        launches.sort_by_key(|launch| launch.record.number);
        launches
    }

    /// Lists those of the kernel with this id.
    pub(super) fn launches_of(&self, id: &str) -> Vec<Launch<'_>> {
        self.launches().into_iter().filter(|it| it.report.identity.id == id).collect()
    }

    pub(super) fn outcome(&self, launch: &Launch) -> Outcome {
        let tiling =
            self.read(launch, tiling::FILE).and_then(|json| serde_json::from_slice(&json).ok());
        let pipelined = launch.record.pipelined.iter().map(|it| it.buffers.into());
        Outcome::of(launch.report, tiling, pipelined.collect())
    }

    /// Returns the absolute path of a source file, given its name in the capture.
    pub(super) fn path(&self, file: &str) -> String {
        self.profile.local_path(file).unwrap_or(file).to_owned()
    }

    pub(super) fn read(&self, launch: &Launch, file: &str) -> Option<Vec<u8>> {
        fs::read(self.draft.capture.kernel_folder(launch.record.number).join(file)).ok()
    }
}

/// Returns what a run that failed says of its candidate. Any other error is not the candidate's fault.
pub(super) fn refusal(error: LoadError) -> Result<Outcome, LoadError> {
    match error {
        LoadError::Capture(Error::Raised(failure)) => {
            let reason = failure.message.lines().next().unwrap_or_default();
            Ok(Outcome::refused(&format!("The program raises {reason}")))
        }
        LoadError::Capture(Error::NoKernel | Error::NoSuchKernel { .. }) => {
            Ok(Outcome::refused("The program does not launch the kernel"))
        }
        error => Err(error),
    }
}

pub(super) fn is_cancelled(error: &LoadError) -> bool {
    matches!(error, LoadError::Capture(Error::Cancelled))
}

impl Observer for Quiet<'_> {
    fn progress(&self, _: &str) {}

    fn output(&self, line: &str) {
        tracing::debug!("a trial prints: {line}");
    }

    fn is_cancelled(&self) -> bool {
        self.must_stop.load(Ordering::Relaxed)
            || self.deadline.is_some_and(|it| Instant::now() > it)
    }

    fn workers(&self) -> Option<&WarmWorkers> {
        Some(self.workers)
    }
}

impl Observer for Shown<'_> {
    fn progress(&self, message: &str) {
        self.user.progress(message);
    }

    fn output(&self, line: &str) {
        self.user.output(line);
    }

    fn is_cancelled(&self) -> bool {
        self.user.is_cancelled()
    }

    fn workers(&self) -> Option<&WarmWorkers> {
        Some(self.workers)
    }
}
