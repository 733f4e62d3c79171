//! Keeps what the user has chosen in each project's store, so that it outlasts the server.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use cyclelens_capture::{EDITOR_FILE as FILE, Store};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::catalog::{Choices, Opened};
use crate::configuration::Overrides;
use crate::state::State;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Remembered {
    /// What each project's file is known to hold. A project that is not here has not been restored,
    /// so its file must not be written yet.
    files: Mutex<BTreeMap<PathBuf, Content>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    #[serde(flatten)]
    choices: Choices,
    #[serde(flatten)]
    overrides: Overrides,
    /// The folder names of the captures that no process may prune, since the editor uses them.
    #[serde(default)]
    in_use: BTreeSet<String>,
}

impl Remembered {
    /// Restores a project's choices, once. Returns the profiles that are to be opened again.
    pub(crate) fn restore(&self, state: &State, root: &Path) -> Vec<Opened> {
        let mut files = lock(&self.files);
        if files.contains_key(root) {
            return Vec::new();
        }
        let bytes = std::fs::read(Store::of(root).file(FILE)).unwrap_or_default();
        let content: Content = serde_json::from_slice(&bytes).unwrap_or_default();
        let Content { choices, overrides, .. } = content.clone();
        let opened = choices.opened.clone();
        state.edit_catalog(|catalog| catalog.restore(root, choices));
        state.edit_configuration(|configuration| configuration.restore(root, overrides));
        files.insert(root.to_owned(), content);
        opened
    }

    /// Writes the file of each project whose choices have changed. This blocks.
    pub(crate) fn save(&self, state: &State) {
        let mut files = lock(&self.files);
        let snapshot = state.snapshot();
        for (root, known) in files.iter_mut() {
            let (store, choices) = (Store::of(root), snapshot.catalog().choices_in(root));
            // The editor's own settings can name a baseline that the command line knows nothing of.
            let baseline = snapshot.catalog().baseline_in(root);
            let used = choices.profiles().chain(baseline);
            let mut in_use = BTreeSet::from_iter(used.filter_map(|it| store.name_within(it)));
            let settings = snapshot.configuration().projects().get(root);
            if baseline.is_none() && settings.is_some_and(|it| it.baseline.is_some()) {
                // It is still being read.
                in_use.extend(known.in_use.clone());
            }
            let now =
                Content { in_use, overrides: snapshot.configuration().overrides_in(root), choices };
            // A unit alone is no reason to leave a folder wherever a Python file was open.
            if now == *known || (now.choices.opened.is_empty() && !store.captures_folder().exists())
            {
                continue;
            }
            match store.write_json(FILE, &merged(&store, known, &now)) {
                Ok(()) => *known = now,
                Err(error) => {
                    tracing::warn!("the editor's choices will not be remembered: {error}")
                }
            }
        }
    }
}

/// Another editor may have written the file too, so only the fields that have changed are replaced.
fn merged(store: &Store, before: &Content, now: &Content) -> Map<String, Value> {
    let bytes = std::fs::read(store.file(FILE)).unwrap_or_default();
    let is_valid = serde_json::from_slice::<Content>(&bytes).is_ok();
    let mut file: Map<String, Value> =
        serde_json::from_slice(&bytes).ok().filter(|_| is_valid).unwrap_or_default();
    let [before, now] = [before, now].map(|it| serde_json::to_value(it).unwrap_or_default());
    for (field, value) in now.as_object().into_iter().flatten() {
        if before[field] != *value || !file.contains_key(field) {
            file.insert(field.clone(), value.clone());
        }
    }
    file
}
