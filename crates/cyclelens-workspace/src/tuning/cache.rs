//! Remembers what came of each candidate, so that a later search goes on from there.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use cyclelens_capture::{Store, digest};
use cyclelens_tune::Outcome;
use cyclelens_tune::values::Written;
use serde_json::json;

use super::subject::Subject;

/// The searches of this many programs, kernels and targets are remembered.
const MOST_SEARCHES: usize = 32;
const PREFIX: &str = "trials-";
/// A search that is killed loses no more than this.
const BETWEEN_SAVES: Duration = Duration::from_secs(5);

pub(super) struct Cache {
    store: Store,
    name: String,
    saved: Instant,
    /// By their edits.
    outcomes: BTreeMap<String, Outcome>,
}

impl Cache {
    /// The original is run every time. So its op graph and its outcome show a change of whatever else
    /// the kernel depends on, such as a variable, a data file or the model.
    pub(super) fn open(subject: &Subject, root: &Path) -> Cache {
        let (manifest, launch) = (&subject.first.draft.capture.manifest, subject.launch());
        let texts = subject.texts().iter().map(|(name, text)| (name, text.as_str()));
        let files = ["graph.json", "scalars.json"].map(|it| subject.first.read(&launch, it));
        let key = json!([
            BTreeMap::from_iter(texts),
            files.map(|bytes| bytes.as_deref().map(digest)),
            [&manifest.followed.digests, &manifest.versions],
            (&manifest.command, &manifest.target, manifest.devices, manifest.has_computed),
            (&launch.report.identity.id, subject.namesakes, launch.report.origin.model_revision),
            subject.original,
        ]);
        let (store, name) =
            (Store::of(root), format!("{PREFIX}{}.json", digest(key.to_string().as_bytes())));
        let read =
            || serde_json::from_slice(&fs::read(store.cache_folder()?.join(&name)).ok()?).ok();
        Cache { outcomes: read().unwrap_or_default(), store, name, saved: Instant::now() }
    }

    pub(super) fn get(&self, edits: &[(&Written, &str)]) -> Option<Outcome> {
        self.outcomes.get(&key(edits)).cloned()
    }

    pub(super) fn put(&mut self, edits: &[(&Written, &str)], outcome: &Outcome) {
        self.outcomes.insert(key(edits), outcome.clone());
        if self.saved.elapsed() > BETWEEN_SAVES {
            self.save();
        }
    }

    pub(super) fn save(&mut self) {
        self.saved = Instant::now();
        if let Err(error) = self.store.write_cached(&self.name, &self.outcomes) {
            tracing::warn!("the next search will start afresh: {error}");
        }
        self.store.prune_cached(PREFIX, MOST_SEARCHES);
    }
}

fn key(edits: &[(&Written, &str)]) -> String {
    let mut edits =
        Vec::from_iter(edits.iter().map(|(it, new)| json!([it.file, it.places, new]).to_string()));
    edits.sort();
    edits.concat()
}
