//! Runs a program in a warm worker, and learns from each run what its workers are to import.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

use super::memory;
use super::pool::{Limits, Pool};
use super::worker::{NoRun, PLAN, Plan, Recipe, Worker};
use crate::driver::folder::{DriverFolder, Events};
use crate::driver::request::Placed;
use crate::process::{self, Ended};
use crate::{Error, Observer};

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
    has_seen_plan: bool,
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

    pub(crate) fn program(&self, python: &Path, request: &Placed) -> Option<Program<'_>> {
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
        Some(Program { pool, key, python, executable, request, has_seen_plan: false })
    }
}

impl Program<'_> {
    /// Returns how the run ended and whether its folder was full, or nothing if it must run cold.
    /// In that case neither `observer` nor `listen` has heard anything of it.
    pub(crate) fn run(
        &mut self,
        observer: &dyn Observer,
        mut listen: impl FnMut(&DriverFolder, &mut Events, Option<&str>) -> Result<bool, Error>,
    ) -> Result<Option<(Ended, bool)>, Error> {
        let cold = || if observer.is_cancelled() { Err(Error::Cancelled) } else { Ok(None) };
        let pool = self.pool;
        let Some(mut lease) = pool.take(self.key, &|| observer.is_cancelled()) else {
            return cold();
        };
        let (folder, run, lines, mut events) = match lease.begin(&self.request, observer) {
            Ok(begun) => begun,
            Err(reason) => {
                tracing::info!("the run is cold: {reason}");
                if !matches!(reason, NoRun::Differs | NoRun::Cancelled) {
                    pool.forget(self.key);
                }
                return cold();
            }
        };
        tracing::info!("the run is warm");
        let python = self.python.clone();
        let ended = process::follow(run, &python, lines, observer, |line| {
            self.look_for_plan(folder);
            listen(folder, &mut events, line)
        })?;
        Ok(Some((ended, folder.is_full())))
    }

    /// If the run in `folder` has left a new plan by now, this starts a worker that follows it.
    pub(crate) fn look_for_plan(&mut self, folder: &DriverFolder) {
        if self.has_seen_plan {
            return;
        }
        let Ok(text) = fs::read_to_string(folder.file(PLAN)) else { return };
        self.has_seen_plan = true;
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
