//! Remembers what came of each candidate, so that a later search goes on from there.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cyclelens_capture::{Store, digest};
use cyclelens_tune::Outcome;
use cyclelens_tune::values::Written;
use serde_json::json;

use super::subject::Subject;

/// The searches of this many programs, kernels and targets are remembered.
const MOST_SEARCHES: usize = 32;
const FOLDER: &str = "trials";

pub(super) struct Cache {
    root: PathBuf,
    name: String,
    /// By their edits.
    outcomes: BTreeMap<String, Outcome>,
}

impl Cache {
    /// The original is run every time. So its op graph and its outcome show a change of whatever else
    /// the kernel depends on, such as a variable, a data file or the model.
    pub(super) fn open(subject: &Subject, root: PathBuf) -> Cache {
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
        let name = format!("{}.json", digest(key.to_string().as_bytes()));
        Cache { outcomes: Store::of(&root).read_cached(FOLDER, &name).unwrap_or_default(), root, name }
    }

    pub(super) fn get(&self, edits: &[(&Written, &str)]) -> Option<Outcome> {
        self.outcomes.get(&key(edits)).cloned()
    }

    pub(super) fn put(&mut self, edits: &[(&Written, &str)], outcome: &Outcome) {
        self.outcomes.insert(key(edits), outcome.clone());
    }

    pub(super) fn save(&self) {
        let saved = Store::of(&self.root).write_cached(FOLDER, &self.name, &self.outcomes, MOST_SEARCHES);
        if let Err(error) = saved {
            tracing::warn!("the next search will start afresh: {error}");
        }
    }
}

fn key(edits: &[(&Written, &str)]) -> String {
    let mut edits = Vec::from_iter(edits.iter().map(|(it, new)| json!([it.file, it.places, new]).to_string()));
    edits.sort();
    edits.concat()
}
