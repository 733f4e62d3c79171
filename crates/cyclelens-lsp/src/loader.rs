//! Keeps the catalog in step with the disk, on a thread of its own.
//!
//! The server watches by itself, since Neovim offers no file watching on Linux.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use cyclelens_capture::Store;
use cyclelens_workspace::settings::PROJECT_FILES;
use cyclelens_workspace::{Profile, Settings, is_root, load};
use notify::{RecursiveMode, Watcher};
use tower_lsp_server::ls_types::MessageType;

use crate::catalog::Loaded;
use crate::state::{State, lock};

const POLL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Loader {
    wake: OnceLock<Sender<()>>,
    /// Held for a whole scan, so that scans do not overlap.
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    watcher: Option<notify::RecommendedWatcher>,
    /// What the user has been told about each project's settings.
    problems: BTreeMap<PathBuf, Vec<String>>,
    /// Captures that did not load, and were reported.
    broken: BTreeSet<PathBuf>,
    must_poll: bool,
    /// What each project's baseline was read from, and when that was written.
    baselines: BTreeMap<PathBuf, Option<(PathBuf, Option<SystemTime>)>>,
}

impl Loader {
    pub(crate) fn start(state: &Arc<State>) {
        let (wake, wakes) = mpsc::channel();
        let _ = state.loader.wake.set(wake.clone());
        let notice = move |event: notify::Result<notify::Event>| {
            if event.map_or(true, |event| {
                !event.kind.is_access() && event.paths.iter().any(|path| matters(path))
            }) {
                let _ = wake.send(());
            }
        };
        lock(&state.loader.memory).watcher = notify::recommended_watcher(notice).ok();
        let state = state.clone();
        std::thread::spawn(move || {
            loop {
                wakes.try_iter().for_each(drop);
                // The panic's message is on standard error, and the next change gets a new try.
                let _ = catch_unwind(AssertUnwindSafe(|| scan(&state)));
                let must_poll = lock(&state.loader.memory).must_poll;
                let _ = if must_poll { wakes.recv_timeout(POLL).ok() } else { wakes.recv().ok() };
            }
        });
    }

    /// Asks for a scan, without waiting for it.
    pub(crate) fn wake(&self) {
        self.wake.get().map(|wake| wake.send(()));
    }
}

/// Reads each project's settings, and loads its captures that are new. Blocks.
fn scan(state: &State) {
    let mut memory = lock(&state.loader.memory);
    memory.must_poll = false;
    for root in roots(state) {
        let store = Store::of(&root);
        // Watching comes first, so that nothing happens unseen between the two.
        let captures = store.captures_folder();
        for folder in captures.ancestors().take(3).filter(|folder| folder.is_dir()) {
            let watched = memory
                .watcher
                .as_mut()
                .map(|watcher| watcher.watch(folder, RecursiveMode::NonRecursive));
            memory.must_poll |= !matches!(watched, Some(Ok(())));
        }
        let (settings, problems) = state.read_settings(&root);
        memory.must_poll |= settings.poll;
        for problem in &problems {
            if !memory.problems.values().any(|told| told.contains(problem)) {
                state.tell(MessageType::WARNING, problem);
            }
        }
        memory.problems.insert(root.clone(), problems);

        let before = lock(&state.catalog).projects.insert(root.clone(), settings.clone());
        let is_new_project = before.is_none();
        let must_reload = before.as_ref().is_some_and(|before| {
            (before.thresholds(), &before.source_map, &before.device, &before.budgets)
                != (
                    settings.thresholds(),
                    &settings.source_map,
                    &settings.device,
                    &settings.budgets,
                )
        });
        if must_reload {
            memory.broken.clear();
            let opened = lock(&state.catalog).opened_in(&root);
            for (path, rank) in opened {
                match read(&path, &root, &settings) {
                    Ok(profile) => add(state, Loaded::new(profile, &root, Some(rank))),
                    Err(reason) => state.tell(MessageType::WARNING, &reason),
                }
            }
        }
        load_baseline(state, &mut memory, &root, &settings);
        let folders = store.list();
        let known = lock(&state.catalog).stored_in(&root);
        lock(&state.catalog).retain(|loaded| {
            loaded.root != root || loaded.is_opened || folders.contains(&loaded.profile.path)
        });
        if before.as_ref() != Some(&settings)
            || known.iter().any(|path| !folders.contains(path) && !path.exists())
        {
            state.changed.notify_one();
        }
        for folder in folders.iter().filter(|folder| must_reload || !known.contains(*folder)) {
            if memory.broken.contains(folder) {
                continue;
            }
            match read(folder, &root, &settings) {
                // Pruning may have taken it away meanwhile, and then only part of it was read.
                _ if !folder.exists() => {}
                Ok(profile) if is_new_project || must_reload => {
                    add(state, Loaded::new(profile, &root, None))
                }
                Ok(profile) => announce(state, Loaded::new(profile, &root, None)),
                Err(reason) => {
                    state.tell(MessageType::WARNING, &reason);
                    memory.broken.insert(folder.clone());
                }
            }
        }
    }
    // A capture that is still being copied in is tried again when something else changes.
    let is_settled = |folder: &PathBuf| {
        let age = folder
            .metadata()
            .and_then(|data| data.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        age.is_some_and(|age| age > POLL)
    };
    let count = memory.broken.len();
    memory.broken.retain(is_settled);
    memory.must_poll |= memory.broken.len() < count;
}

fn load_baseline(state: &State, memory: &mut Memory, root: &Path, settings: &Settings) {
    let path = settings
        .baseline
        .as_ref()
        .map(|name| Store::of(root).find(name).unwrap_or(root.join(name)));
    let stamp = path
        .clone()
        .map(|path| (path.clone(), path.metadata().and_then(|data| data.modified()).ok()));
    if memory.baselines.insert(root.to_owned(), stamp.clone()).flatten() == stamp {
        return;
    }
    let tell = |reason: &String| {
        state.tell(MessageType::WARNING, &format!("the baseline is not used: {reason}"))
    };
    match path.and_then(|path| read(&path, root, settings).inspect_err(tell).ok()) {
        Some(profile) => lock(&state.catalog)
            .baselines
            .insert(root.to_owned(), Arc::new(Loaded::new(profile, root, None))),
        None => lock(&state.catalog).baselines.remove(root),
    };
    state.changed.notify_one();
}

/// Takes a capture that has just been made, unless a scan has found it first.
pub(crate) fn take(state: &State, profile: Profile, root: &Path) {
    let _no_scan = lock(&state.loader.memory);
    if !lock(&state.catalog).stored_in(root).contains(&profile.path) {
        announce(state, Loaded::new(profile, root, None));
    }
    state.loader.wake();
}

/// Loads a profile that the user names. Blocks.
pub(crate) fn open(state: &State, path: &Path, root: &Path) -> Result<(), String> {
    let profile = read(path, root, &state.read_settings(root).0)?;
    announce(state, Loaded::new(profile, root, Some(jiff::Timestamp::now())));
    Ok(())
}

/// Blocks.
pub(crate) fn read(path: &Path, root: &Path, settings: &Settings) -> Result<Profile, String> {
    match catch_unwind(AssertUnwindSafe(|| load(Some(path), root, settings))) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!(
            "a bug in cyclelens stopped it from reading {}. Please report it",
            path.display()
        )),
    }
}

fn announce(state: &State, loaded: Loaded) {
    for warning in &loaded.profile.report.warnings {
        state.tell(MessageType::WARNING, warning);
    }
    add(state, loaded);
}

fn add(state: &State, loaded: Loaded) {
    lock(&state.catalog).insert(loaded);
    state.changed.notify_one();
}

/// The editor's folders, and every folder from which a command could have estimated an open file.
fn roots(state: &State) -> BTreeSet<PathBuf> {
    let mut roots: BTreeSet<PathBuf> = lock(&state.editor).folders.iter().cloned().collect();
    roots.extend(lock(&state.catalog).projects.keys().cloned());
    for (_, path) in state.documents.list().into_iter().filter(|(_, path)| path.ends_with(".py")) {
        let root = state.root_for(&path);
        let between =
            Path::new(&path).ancestors().skip(1).take_while(|folder| folder.starts_with(&root));
        roots.extend(between.filter(|folder| is_root(folder)).map(Path::to_owned));
        roots.insert(root);
    }
    roots
}

fn matters(path: &Path) -> bool {
    let is_named = |path: &Path, names: &[&str]| names.iter().any(|name| path.ends_with(name));
    is_named(path, &PROJECT_FILES)
        || is_named(path, &[".cyclelens", "captures"])
        || path.extension().is_some_and(|extension| extension == "json")
        || path.parent().is_some_and(|parent| parent.ends_with(".cyclelens/captures"))
}
