//! Keeps the latest result of each search, so that findings can name the edits that it has tried.
//!
//! A result is one file in the store's cache, for a command, a kernel and a target. It *holds* for a
//! kernel of a capture if both are the same variant, with the same figure by the same engine and
//! model, and if their sources differ in nothing that can matter. Only what shows advice attaches
//! results, so `check` and its baselines never see one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use cyclelens_capture::{Command, Store, digest};
use cyclelens_machine::Machine;
use cyclelens_model::tuning::{Figures, Tuning};
use cyclelens_model::{Basis, Clue, Finding, KernelReport};
use cyclelens_source::{Dependencies, LineMap, Text, Texts};
use cyclelens_text::is_installed;
use serde::{Deserialize, Serialize};

use crate::{Job, Profile};

const PREFIX: &str = "tuning-";
/// Beyond this many results, the oldest are removed.
const MOST_KEPT: usize = 32;

#[derive(Serialize, Deserialize)]
struct Kept {
    /// What [`subject`] said of the original.
    subject: String,
    /// The user's files as the original ran them, by their absolute paths.
    sources: BTreeMap<String, String>,
    tuning: Tuning,
}

/// `original` is the kernel as `job` launches it with no edit, and `texts` are its program's files.
/// A result that cannot be written is only logged, since the search has given it to its caller.
pub fn keep(job: &Job, texts: &Texts, original: &KernelReport, tuning: &Tuning) {
    let is_edited = |path: &str| tuning.tunables.iter().any(|tunable| tunable.file == path);
    let own = texts.iter().filter(|(path, _)| !is_installed(path) || is_edited(path));
    let kept = Kept {
        subject: subject(original),
        sources: own.map(|(path, text)| (path.clone(), text.as_str().to_owned())).collect(),
        tuning: tuning.clone(),
    };
    let store = Store::of(&job.root);
    if let Err(error) = store.write_cached(&name(&job.command, original), &kept) {
        tracing::warn!("the search's result is not kept: {error}");
    }
    store.prune_cached(PREFIX, MOST_KEPT);
}

/// Lists the files of a workspace's results with their dates, newest first.
pub fn files(root: &Path) -> Vec<(SystemTime, PathBuf)> {
    Store::of(root).cached(PREFIX)
}

/// Whether a file of the cache is a result.
pub fn is_result(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

/// Gives each kernel of a capture the result that holds for it, which rewords its findings.
pub fn attach(profile: &mut Profile) {
    for index in 0..profile.report.kernels.len() {
        let Some(tuning) = holding(profile, &profile.report.kernels[index]) else { continue };
        let kernel = &mut profile.report.kernels[index];
        for finding in kernel.findings.iter_mut().filter(|it| lacks_count(it, &profile.texts)) {
            finding.suggestion = None;
        }
        kernel.take_tuning(Arc::new(tuning));
    }
}

/// Returns the result that holds for one of the profile's kernels, with its places in those texts.
pub fn holding(profile: &Profile, kernel: &KernelReport) -> Option<Tuning> {
    let capture = profile.capture.as_ref().filter(|it| it.manifest.recording.is_none())?;
    let path = capture.cache_folder()?.join(name(&capture.manifest.command, kernel));
    let bytes = path.is_file().then(|| fs::read(&path))?.ok()?;
    let read = serde_json::from_slice(&bytes).ok().filter(|it: &Kept| is_whole(&it.tuning));
    let Some(Kept { subject: tuned, sources, mut tuning }) = read else {
        tracing::info!("{} is damaged, and is ignored", path.display());
        return None;
    };
    if tuned != subject(kernel) || !has_same_figure(&tuning, kernel) {
        return None;
    }
    let mut dependencies = None;
    for (path, then) in &sources {
        // A run that has stopped at the kernel lacks the files that are imported later.
        let Some(now) = profile.texts.get(path).filter(|now| now.as_str() != then) else {
            continue;
        };
        let then = Text::new(then);
        let lines = kernel.places().map(|place| (place.file.as_str(), place.line));
        let reached =
            dependencies.get_or_insert_with(|| Dependencies::of(&profile.texts, lines, None));
        if reached.changed_in(path, &then) {
            return None;
        }
        let map = LineMap::new(&then, now);
        let tunables = tuning.tunables.iter_mut().filter(|tunable| tunable.file == *path);
        for place in tunables.flat_map(|tunable| &mut tunable.places) {
            *place = map.moved(&then, now, place)?;
        }
    }
    is_written_in(&tuning, &profile.texts).then_some(tuning)
}

fn name(command: &Command, kernel: &KernelReport) -> String {
    let key = serde_json::json!([command, kernel.identity.id, kernel.identity.target]);
    format!("{PREFIX}{}.json", &digest(key.to_string().as_bytes())[..16])
}

/// Writes down the variant, as it is whatever its siblings are, and the model that timed it.
fn subject(kernel: &KernelReport) -> String {
    let variant = &kernel.identity.variant;
    let parameters = Vec::from_iter(variant.parameters.iter().map(ToString::to_string));
    let clues = [Clue::Types, Clue::Scratch, Clue::Buffers, Clue::Integers, Clue::Code];
    let clues = clues.map(|clue| variant.clues.get(&clue));
    let chip = kernel.identity.target.as_deref().and_then(Machine::named);
    let model = (env!("CARGO_PKG_VERSION"), chip.map(|it| (it.revision, it.prediction_revision)));
    serde_json::json!([variant.plain(), parameters, clues, model]).to_string()
}

/// An original that did not compile has no figure, so the best candidate's tells the engine.
fn has_same_figure(tuning: &Tuning, kernel: &KernelReport) -> bool {
    let figure = |it: Figures| (it.basis, it.cycles);
    match tuning.candidates[tuning.original].figures {
        Some(original) => Figures::of(kernel).map(figure) == Some(figure(original)),
        None => {
            let best = tuning.best.and_then(|best| tuning.candidates[best].figures);
            let basis = best.map_or(Basis::Predicted, |best| best.basis);
            kernel.failed_to_compile() && kernel.origin.basis == basis
        }
    }
}

/// Whether every index leads to a candidate, and every candidate has a value for each tunable.
fn is_whole(tuning: &Tuning) -> bool {
    let mut indices = [tuning.original].into_iter().chain(tuning.best).chain(tuning.smallest_fit);
    indices.all(|index| index < tuning.candidates.len())
        && tuning.candidates.iter().all(|it| it.values.len() == tuning.tunables.len())
}

/// Whether each tunable has its original value in all its places.
fn is_written_in(tuning: &Tuning, texts: &Texts) -> bool {
    let values = &tuning.candidates[tuning.original].values;
    tuning.tunables.iter().zip(values).all(|(tunable, value)| {
        let written = |place| texts.get(&tunable.file)?.between(place);
        !tunable.places.is_empty() && tunable.places.iter().all(|it| written(it) == Some(value))
    })
}

/// Whether it asks for more buffers on a `BlockSpec` that names no number, which no search can vary.
fn lacks_count(finding: &Finding, texts: &Texts) -> bool {
    let Some((place, more)) = finding.place.as_ref().zip(finding.more_buffers) else {
        return false;
    };
    let mut specs = texts.get(&place.file).into_iter().flat_map(|it| &it.syntax().block_specs);
    specs.any(|spec| spec.start == (place.line, more.column) && spec.buffer_count.is_none())
}
