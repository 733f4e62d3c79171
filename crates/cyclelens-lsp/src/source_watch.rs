//! Notices when a file that the shown figures depend on is saved, made or removed outside the editor,
//! and when one that a profile lacks appears.
//!
//! The files are few, and can be in any folder, also one that is removed and made again or that is
//! on a network mount. Looking at them at intervals covers all of that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cyclelens_model::format::file_name;
use cyclelens_workspace::{Watched, python_files};

use crate::editor::Editor;
use crate::entry::Loaded;
use crate::loader::Loader;
use crate::state::State;
use crate::versions::Stamp;

const INTERVAL: Duration = Duration::from_millis(500);
/// After a search of the workspace, the next waits this many times as long as that one took.
const REST: u32 = 100;

type Stamps = BTreeMap<String, Option<Stamp>>;

/// Starts a thread that runs for as long as the server does.
pub(crate) fn start(state: Arc<State>, editor: Arc<Editor>, loader: Arc<Loader>) {
    std::thread::spawn(move || {
        let (mut known, mut candidates) = (Stamps::new(), BTreeMap::<PathBuf, Stamps>::new());
        let mut next_search = Instant::now();
        loop {
            std::thread::sleep(INTERVAL);
            let shown = state.snapshot().catalog().shown();
            let profiles =
                BTreeMap::from_iter(shown.iter().map(|it| (it.profile_path(), &it.loaded)));
            let now = stamps(profiles.values().flat_map(|loaded| followed_by(loaded)).collect());
            if now != known {
                known = now;
                editor.mark_changed();
            }
            let started = Instant::now();
            if started < next_search {
                continue;
            }
            for (&path, loaded) in
                profiles.iter().filter(|it| !it.1.profile.absent_files.is_empty())
            {
                let now = candidates_for(loaded);
                let before = candidates.entry(path.to_owned()).or_default();
                if now != *before {
                    *before = now;
                    loader.reload(loaded);
                }
            }
            next_search = started + started.elapsed() * REST;
        }
    });
}

/// Lists the paths that can put the profile out of date.
fn followed_by(loaded: &Loaded) -> impl Iterator<Item = String> {
    let watched = loaded.profile.watched.iter().flat_map(Watched::paths);
    let watched = watched.map(|path| path.to_string_lossy().into_owned());
    loaded.profile.texts.keys().cloned().chain(watched)
}

/// Lists the files that exist, and that might be one of those which the profile lacks.
fn candidates_for(loaded: &Loaded) -> Stamps {
    let absent = &loaded.profile.absent_files;
    let mut paths = BTreeSet::from_iter(python_files(&loaded.root));
    paths.retain(|path| absent.iter().any(|it| file_name(&it.recorded) == file_name(path)));
    paths.extend(
        absent
            .iter()
            .filter(|it| it.tried.is_file())
            .map(|it| it.tried.to_string_lossy().into_owned()),
    );
    stamps(paths)
}

fn stamps(paths: BTreeSet<String>) -> Stamps {
    paths.into_iter().map(|path| (path.clone(), Stamp::of(&path))).collect()
}
