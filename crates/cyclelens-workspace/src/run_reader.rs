//! Reads an estimate while its program runs, and once more when it has ended.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cyclelens_capture::{Asked, Capture, Partial, Reader};

use crate::finish::finish;
use crate::readings::Readings;
use crate::{LoadError, Profile, Settings, load};

/// It gets the kernels that are ready so far, on another thread than the run's.
pub type ShowPartial<'a> = &'a (dyn Fn(Profile) + Sync);

pub(crate) struct RunReader<'a> {
    root: &'a Path,
    settings: &'a Settings,
    asked: Option<Asked>,
    show: Option<ShowPartial<'a>>,
    readings: Mutex<Readings>,
}

impl<'a> RunReader<'a> {
    pub(crate) fn new(
        root: &'a Path,
        settings: &'a Settings,
        asked: Option<Asked>,
        show: Option<ShowPartial<'a>>,
    ) -> RunReader<'a> {
        RunReader { root, settings, asked, show, readings: Mutex::default() }
    }

    /// Reads what the run has left at its end.
    pub(crate) fn read(&self, capture: &Capture) -> Result<Profile, LoadError> {
        let readings = &mut self.readings(false);
        let data = load::of_run(capture.clone(), readings, self.root, self.settings)?;
        finish(data, self.root, self.settings)
    }

    fn readings(&self, must_remember: bool) -> MutexGuard<'_, Readings> {
        let mut readings = self.readings.lock().unwrap_or_else(PoisonError::into_inner);
        readings.must_remember = must_remember;
        readings
    }
}

impl Reader for RunReader<'_> {
    fn wants_partial(&self) -> bool {
        self.show.is_some()
    }

    fn read_partial(&self, partial: Partial, has_ended: &mut dyn FnMut() -> bool) -> Duration {
        let Partial { mut capture, sources } = partial;
        capture.manifest.asked.clone_from(&self.asked);
        let data = load::of_run(capture, &mut self.readings(true), self.root, self.settings);
        let started = Instant::now();
        let Some(show) = self.show.filter(|_| !has_ended()) else { return Duration::ZERO };
        let profile = data.and_then(|mut data| {
            data.stored_sources.extend(sources);
            finish(data, self.root, self.settings)
        });
        match profile {
            Ok(profile) => show(profile),
            // If it is still so at the run's end, the user is told then.
            Err(error) => tracing::info!("the kernels so far are not shown: {error}"),
        }
        started.elapsed()
    }

    fn find_error(&self, capture: &Capture) -> Option<String> {
        let data = Readings::default().read(capture);
        let data = data.inspect_err(|error| tracing::warn!("no error is raised: {error}")).ok()?;
        // A prediction's only error is an overflow of VMEM, for which the compiler has this code.
        let error = data.kernels.into_iter().find_map(|kernel| kernel.compile_error)?;
        Some(format!("RESOURCE_EXHAUSTED: {}", error.message))
    }
}
