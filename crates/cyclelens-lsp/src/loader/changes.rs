//! Which folders the loader looks at, and which changes there call for another look.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use cyclelens_workspace::settings::PROJECT_FILES;
use cyclelens_workspace::tuning::kept;
use cyclelens_workspace::{Settings, is_python, is_root};

use crate::snapshot::Snapshot;

pub(super) const POLL: Duration = Duration::from_secs(2);

/// The editor's folders, the known projects, and every folder from which a command in a terminal
/// could have estimated an open file.
pub(super) fn roots(snapshot: &Snapshot) -> BTreeSet<PathBuf> {
    let configuration = snapshot.configuration();
    let mut roots: BTreeSet<PathBuf> = configuration.folders().iter().cloned().collect();
    roots.extend(configuration.projects().keys().cloned());
    for file in snapshot.documents().files().filter(|file| is_python(Path::new(file.path))) {
        let root = configuration.root_for(file.path);
        let between =
            Path::new(file.path).ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
        roots.extend(between.filter(|folder| is_root(folder)).map(Path::to_owned));
        roots.insert(root);
    }
    roots
}

/// Whether a profile that was loaded under `before` would load differently under `after`.
pub(super) fn affects_figures(before: &Settings, after: &Settings) -> bool {
    before.thresholds() != after.thresholds()
        || before.source_map != after.source_map
        || before.device != after.device
        || before.budgets != after.budgets
}

/// Whether a change to `path` could be a change of settings, of a baseline, of the captures or of a
/// search's result.
pub(super) fn matters(path: &Path) -> bool {
    let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
    if path.parent().is_some_and(|parent| parent.ends_with(".cyclelens/cache")) {
        return kept::is_result(path);
    }
    is_named(path, &PROJECT_FILES)
        || is_named(path, &[".cyclelens", "captures", "cache"])
        || path.extension().is_some_and(|extension| extension == "json")
        || path.parent().is_some_and(|parent| parent.ends_with(".cyclelens/captures"))
}

pub(super) fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}
