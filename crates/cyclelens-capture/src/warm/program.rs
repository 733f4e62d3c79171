//! Runs a program in a warm worker, and learns from each run what its workers are to import.

use std::cell::Cell;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::memory;
use super::pool::{Limits, Pool};
use super::worker::{NoRun, PLAN, Plan, Recipe, Worker};
use crate::driver::folder::{DriverFolder, Events};
use crate::running::{Lines, Running};

const IDLE: Duration = Duration::from_secs(10 * 60);
/// All workers together may take the machine's memory divided by this.
const MEMORY_DIVISOR: u64 = 4;
/// Besides one for each core, which a search uses, so many workers may wait for other programs.
const SPARE_WORKERS: usize = 2;

/// The parts of a request that may differ between the runs of one worker. Its hooks read them only
/// during a run. Any other difference, even in a field that is added later, takes another worker.
const OF_ONE_RUN: [&str; 5] =
    ["/output", "/kernel", "/notebook/text", "/notebook/cells", "/trial/texts"];

/// Several threads may run programs through it at once. Dropping it ends its processes.
pub struct WarmWorkers {
    pool: Pool<Worker>,
}

/// One run of a program, in one interpreter.
pub(crate) struct Program<'a> {
    pool: &'a Pool<Worker>,
    key: u64,
    python: PathBuf,
    /// The same, with links resolved.
    executable: PathBuf,
    request: Value,
    has_seen_plan: Cell<bool>,
}

impl Default for WarmWorkers {
    fn default() -> WarmWorkers {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let bytes = memory::of_machine().map_or(0, |all| all / MEMORY_DIVISOR);
        WarmWorkers {
            pool: Pool::new(Limits { workers: cores + SPARE_WORKERS, bytes, idle: IDLE }),
        }
    }
}

impl WarmWorkers {
    /// Ends the workers that no run is using, and waits for that. All later runs are cold.
    pub fn end(&self) {
        self.pool.close();
    }

    pub(crate) fn program(&self, python: &Path, request: &impl Serialize) -> Option<Program<'_>> {
        let request = serde_json::to_value(request).ok()?;
        let executable = python.canonicalize().ok()?;
        let mut shared = request.clone();
        // Only a compile reads which kernels were compiled before.
        for pointer in OF_ONE_RUN.iter().chain(&["/task/estimate/compiled"]) {
            shared.pointer_mut(pointer).map(Value::take);
        }
        let mut hasher = DefaultHasher::new();
        (python, &executable, shared.to_string(), Vec::from_iter(std::env::vars_os()))
            .hash(&mut hasher);
        let (pool, key, python) = (&self.pool, hasher.finish(), python.to_owned());
        Some(Program { pool, key, python, executable, request, has_seen_plan: Cell::new(false) })
    }
}

impl Program<'_> {
    /// Starts the run in a worker, and returns what `follow` makes of it.
    ///
    /// Returns nothing if it is cancelled before that, or must run cold. It has had no effect then.
    pub(crate) fn run<T>(
        &self,
        is_cancelled: &dyn Fn() -> bool,
        follow: impl FnOnce(Box<dyn Running + '_>, Lines, &DriverFolder, Events) -> T,
    ) -> Option<T> {
        let mut lease = self.pool.take(self.key, is_cancelled)?;
        match lease.begin(&self.request, is_cancelled) {
            Ok((folder, run, lines, events)) => {
                tracing::info!("the run is warm");
                Some(follow(Box::new(run), lines, folder, events))
            }
            Err(reason) => {
                tracing::info!("the run is not warm: {reason}");
                if !matches!(reason, NoRun::Differs | NoRun::Cancelled) {
                    self.pool.forget(self.key);
                }
                None
            }
        }
    }

    /// If the run in `folder` has left a new plan by now, this starts a worker that follows it.
    pub(crate) fn look_for_plan(&self, folder: &DriverFolder) {
        if self.has_seen_plan.get() {
            return;
        }
        let Ok(text) = fs::read_to_string(folder.file(PLAN)) else { return };
        self.has_seen_plan.set(true);
        match serde_json::from_str::<Plan>(&text) {
            Ok(plan) if plan.python == self.executable => {
                let recipe = Recipe::new(self.python.clone(), self.request.clone(), plan);
                self.pool.offer(self.key, text, move |is_wanted| recipe.start(is_wanted));
            }
            // What a wrapper does before it starts Python may be different each time.
            Ok(_) => tracing::info!("runs stay cold: {} is a wrapper", self.python.display()),
            Err(error) => tracing::warn!("runs stay cold: their plan cannot be read: {error}"),
        }
    }
}
