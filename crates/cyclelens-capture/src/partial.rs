//! Hands over the kernels that are ready while the program still runs.
//!
//! That happens on a thread of its own, so a slow reader delays neither the driver's events nor a
//! request to cancel.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::conclusion::conclude;
use crate::outcome::Outcome;
use crate::running::Ended;
use crate::sources::Sources;
use crate::used_files::UsedFiles;
use crate::{Capture, Manifest, Request};

/// A program that ends this soon after a kernel is ready gets only its whole capture.
const GRACE: Duration = Duration::from_millis(100);
/// Each partial result repeats some work for all earlier kernels. The thread then rests this many
/// times as long, so that work stays a fixed share of the run however many kernels there are.
const REST: u32 = 4;

/// What a run has finished so far. The capture's folder is the draft's, which has no manifest yet.
pub struct Partial {
    pub capture: Capture,
    /// The text of each of the manifest's sources, which have no copies yet.
    pub sources: BTreeMap<String, Option<Vec<u8>>>,
}

/// Reads an estimate's kernels before the run has ended, which this crate cannot do.
pub trait Reader: Sync {
    fn wants_partial(&self) -> bool;

    /// Once the run `has_ended`, the result is of no more use. Returns the time spent on work that
    /// the next call will repeat.
    fn read_partial(&self, partial: Partial, has_ended: &mut dyn FnMut() -> bool) -> Duration;

    /// Returns why the capture's only kernel, which has been lowered, could not be compiled.
    fn find_error(&self, capture: &Capture) -> Option<String>;
}

/// Returns None while nothing is ready. `output` is the draft's folder.
pub(crate) fn of(
    mut outcome: Outcome,
    request: &Request,
    sources: &Sources,
    output: &Path,
) -> Option<Partial> {
    outcome.keep_only_ready();
    let used = UsedFiles::take(&mut outcome, request);
    let mut manifest = Manifest::new(request.command.clone());
    conclude(outcome, request, Path::new(""), &Ended::default(), &mut manifest).ok()?;
    // They would speak of a run that has ended.
    manifest.warnings.clear();
    let sources = used.list(sources, request, &mut manifest);
    Some(Partial { capture: Capture { folder: output.to_owned(), manifest }, sources })
}

/// Calls `reader` after `news`, until their sender is dropped.
pub(crate) fn follow(
    news: &Receiver<()>,
    so_far: impl Fn() -> Option<Partial>,
    reader: &dyn Reader,
) {
    let (mut has_news, mut rested) = (false, Instant::now());
    while has_news || news.recv().is_ok() {
        if wait(news, rested.max(Instant::now() + GRACE)).is_none() {
            return;
        }
        has_news = false;
        let started = Instant::now();
        let Some(partial) = so_far() else { continue };
        let has_ended =
            &mut || wait(news, Instant::now()).map(|has_more| has_news |= has_more).is_none();
        let repeated = started.elapsed() + reader.read_partial(partial, has_ended);
        rested = Instant::now() + REST * repeated;
    }
}

/// Returns whether there were any news, or None as soon as the run has ended.
fn wait(news: &Receiver<()>, until: Instant) -> Option<bool> {
    let mut has_news = false;
    loop {
        match news.recv_timeout(until.saturating_duration_since(Instant::now())) {
            Ok(()) => has_news = true,
            Err(RecvTimeoutError::Timeout) => return Some(has_news),
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
}
