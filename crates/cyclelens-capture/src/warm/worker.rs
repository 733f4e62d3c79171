//! Starts one warm worker, and talks to it. The driver's `warm/worker.py` lists what is said.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ChildStdin, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{memory, pool};
use crate::driver::folder::{DriverFolder, Events};
use crate::process_tree::{Tree, kill_descendants};
use crate::running::{Ended, Lines, POLL, Running};

pub(super) const PLAN: &str = "plan.json";
/// A worker that is silent for so long is given up. It speaks before each import.
const PATIENCE: Duration = Duration::from_secs(120);
/// A start is tried again with fewer steps, or after a file has changed under it.
const MOST_STARTS: usize = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The file that the run's process really ran.
    pub(super) python: PathBuf,
    has_overlay: bool,
    steps: Vec<Value>,
}

/// All that it takes to start a program's workers.
pub(super) struct Recipe {
    python: PathBuf,
    request: Value,
    plan: Plan,
    /// How many of the plan's steps a worker can take, as far as is known.
    good_steps: AtomicUsize,
}

/// The process is dropped before its folder.
pub(super) struct Worker {
    process: Process,
    folder: DriverFolder,
}

struct Process {
    tree: Tree,
    orders: ChildStdin,
    answers: Lines,
    is_broken: bool,
}

/// A run that a worker has forked.
pub(super) struct Run<'a> {
    worker: &'a mut Process,
    id: u32,
    has_ended: bool,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NoRun {
    #[error("it does not begin as the last one did")]
    Differs,
    #[error("it was cancelled")]
    Cancelled,
    #[error("{0} has changed")]
    Changed(String),
    #[error("{0}")]
    Broken(String),
}

impl Recipe {
    pub(super) fn new(python: PathBuf, request: Value, plan: Plan) -> Recipe {
        Recipe { python, request, good_steps: AtomicUsize::new(plan.steps.len()), plan }
    }

    /// Returns a worker that has taken as many of the plan's steps as it can.
    pub(super) fn start(&self, is_wanted: &dyn Fn() -> bool) -> Option<Worker> {
        for _ in 0..MOST_STARTS {
            let mut step = None;
            match (self.start_once(&mut step, is_wanted), step) {
                (Ok(worker), _) => return Some(worker),
                (Err(NoRun::Cancelled), _) => return None,
                (Err(reason @ NoRun::Changed(_)), _) => tracing::info!("{reason}"),
                (Err(reason), Some(step)) => {
                    let module = self.plan.steps.get(step).map(|step| &step["module"])?;
                    tracing::info!("each run imports {module} and all that follows it: {reason}");
                    self.good_steps.fetch_min(step, Ordering::Relaxed);
                }
                (Err(reason), None) => {
                    tracing::info!("runs stay cold: {reason}");
                    return None;
                }
            }
        }
        None
    }

    /// `step` gets the number of the last step that was begun.
    fn start_once(
        &self,
        step: &mut Option<usize>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Worker, NoRun> {
        let folder = DriverFolder::new().map_err(broken)?;
        let mut plan = self.plan.clone();
        plan.steps.truncate(self.good_steps.load(Ordering::Relaxed));
        folder.prepare(&self.request).and_then(|_| folder.write(PLAN, &plan)).map_err(broken)?;
        let (reader, writer) = std::io::pipe().map_err(broken)?;
        let mut child = (folder.command(&self.python, Some("serve")))
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().map_err(broken)?)
            .stderr(writer)
            .process_group(0)
            .spawn()
            .map_err(broken)?;
        let orders = child.stdin.take().expect("its input is piped");
        let mut process =
            Process { tree: Tree(child), orders, answers: Lines::of(reader), is_broken: false };
        loop {
            let answer = process.answer(is_wanted)?;
            match answer.split_once(' ') {
                Some(("taking", number)) => *step = number.parse().ok(),
                None if answer == "ready" => break,
                _ => return Err(refusal(&answer)),
            }
        }
        tracing::info!(steps = plan.steps.len(), "a worker is ready");
        Ok(Worker { process, folder })
    }
}

impl Worker {
    /// Forks a run, and waits until that is known to be as a cold one. Its output is kept meanwhile.
    pub(super) fn begin(
        &mut self,
        request: &Value,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<(&DriverFolder, Run<'_>, Lines, Events), NoRun> {
        let Worker { process, folder } = self;
        let events = folder.prepare(request).map_err(broken)?;
        let pipe = folder.file("pipe");
        mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR).map_err(broken)?;
        // Until the run has the pipe open, this keeps a read from finding its end.
        let writer = File::options().read(true).write(true).open(&pipe).map_err(broken)?;
        let mut lines = Lines::of(File::open(&pipe).map_err(broken)?);
        let id = process.fork(&|| !is_cancelled())?;
        drop(writer);

        let mut run = Run { worker: process, id, has_ended: false };
        let mut is_running = true;
        while !folder.file("matched").exists() {
            if is_cancelled() {
                return Err(NoRun::Cancelled);
            } else if !is_running {
                run.wait(PATIENCE).map_err(broken)?;
                return Err(NoRun::Differs);
            }
            is_running = lines.hold_next();
        }
        Ok((folder, run, lines, events))
    }
}

impl pool::Worker for Worker {
    fn bytes(&self) -> u64 {
        memory::of_process(self.process.tree.0.id()).unwrap_or(0)
    }

    fn reset(&mut self) -> bool {
        let report = |error: &_| tracing::info!("a worker's folder cannot be cleared: {error}");
        !self.process.is_broken && self.folder.clear().inspect_err(report).is_ok()
    }
}

impl Process {
    /// Returns the id of the new process.
    fn fork(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<u32, NoRun> {
        // Unless it answers as it should, it is not asked again.
        self.is_broken = true;
        self.orders.write_all(b"run\n").map_err(broken)?;
        let answer = self.answer(is_wanted)?;
        let id = answer.strip_prefix("started ").and_then(|id| id.parse().ok());
        self.is_broken = id.is_none();
        id.ok_or_else(|| refusal(&answer))
    }

    fn answer(&mut self, is_wanted: &dyn Fn() -> bool) -> Result<String, NoRun> {
        let asked = Instant::now();
        loop {
            match self.answers.next() {
                Ok(line) => return Ok(line),
                Err(RecvTimeoutError::Disconnected) => return Err(broken("the worker has ended")),
                Err(_) if !is_wanted() => return Err(NoRun::Cancelled),
                Err(_) if asked.elapsed() > PATIENCE => return Err(broken("the worker is silent")),
                Err(_) => {}
            }
        }
    }
}

impl Running for Run<'_> {
    fn wait(&mut self, patience: Duration) -> std::io::Result<Option<Ended>> {
        let ended = match self.worker.answers.next_within(patience) {
            Ok(answer) => {
                let status = answer.strip_prefix("ended ").and_then(|it| it.parse().ok());
                Some(ExitStatus::from_raw(status.ok_or(std::io::Error::other(answer))?).into())
            }
            Err(RecvTimeoutError::Timeout) => None,
            // A run goes on without its worker, but then nobody can say how it ended.
            Err(RecvTimeoutError::Disconnected) => {
                self.worker.is_broken = true;
                // A process that has ended has no memory.
                if memory::of_process(self.id).is_some() {
                    std::thread::sleep(patience.min(POLL));
                    return Ok(None);
                }
                kill_descendants(self.id);
                Some(Ended { status: "an unknown status".to_owned(), ..Ended::default() })
            }
        };
        self.has_ended = ended.is_some();
        Ok(ended)
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            kill_descendants(self.id);
            // It may not lead a group yet.
            let _ = Pid::from_raw(self.id.cast_signed()).map(|id| kill_process(id, Signal::KILL));
            self.worker.is_broken |= !matches!(self.wait(PATIENCE), Ok(Some(_)));
        }
    }
}

fn refusal(answer: &str) -> NoRun {
    match answer.split_once(' ') {
        Some(("changed", path)) => NoRun::Changed(path.to_owned()),
        Some(("refused", reason)) => broken(reason),
        _ => broken(format!("the worker says: {answer}")),
    }
}

fn broken(reason: impl ToString) -> NoRun {
    NoRun::Broken(reason.to_string())
}
