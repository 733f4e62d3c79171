//! Keeps the catalog and the projects' settings in step with the disk, on a thread of its own.
//!
//! The server watches the disk by itself, since Neovim offers no file watching on Linux. Any change
//! that might matter wakes the thread, which then scans every project. A scan only lists what is
//! to be read, and leaves the reading to `turns`, so a slow capture delays nothing else.

mod arrivals;
mod changes;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use cyclelens_capture::{Capture, Store};
use cyclelens_workspace::tuning::kept;
use cyclelens_workspace::{Profile, Settings, note_on_room};
use notify::{RecursiveMode, Watcher};
use tower_lsp_server::ls_types::MessageType;

use self::arrivals::Arrivals;
use self::changes::{POLL, affects_figures, matters, modified, roots};
use crate::catalog::Opened;
use crate::configuration::Reading;
use crate::editor::Editor;
use crate::entry::Loaded;
use crate::reading::{self, ReadError, read};
use crate::remembered::Remembered;
use crate::state::State;
use crate::sync::lock;
use crate::turns::Turns;

pub(crate) struct Loader {
    state: Arc<State>,
    editor: Arc<Editor>,
    wake: OnceLock<Sender<()>>,
    memory: Mutex<Memory>,
    /// This is locked while a capture is added, so that a scan and a run do not both add it.
    reads: Mutex<Reads>,
    turns: Turns<Rank>,
    remembered: Remembered,
}

/// The newest capture has the highest rank.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Capture(jiff::Timestamp),
    /// The user has named the profile, by opening it or as the baseline.
    Named,
}

#[derive(Default)]
struct Reads {
    /// The profiles that are being read, each with the settings that it is wanted under.
    wanted: BTreeMap<PathBuf, Arc<Settings>>,
    /// Captures that did not load, and that the user has been told about.
    broken: BTreeSet<PathBuf>,
    /// The file that each project's baseline was last asked for from.
    baselines: BTreeMap<PathBuf, Option<BaselineFile>>,
}

/// What one scan leaves for the next.
#[derive(Default)]
struct Memory {
    watcher: Option<notify::RecommendedWatcher>,
    /// What the user has been told about each project's settings.
    problems: BTreeMap<PathBuf, Vec<String>>,
    /// By the project's root.
    arrivals: BTreeMap<PathBuf, Arrivals>,
    /// The files of each project's searches, with their dates.
    tunings: BTreeMap<PathBuf, Vec<(SystemTime, PathBuf)>>,
    /// The watcher may miss a change, so the next scan must not wait for it.
    must_poll: bool,
}

#[derive(Clone, PartialEq)]
struct BaselineFile {
    path: PathBuf,
    modified: Option<SystemTime>,
}

/// Which of a project's captures a scan reads, and whether it shows their warnings.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// The project was unknown. Its captures are old news, so their warnings are not shown.
    First,
    /// A setting that affects figures has changed. All captures are read again, without warnings.
    Reload,
    /// Only new captures are read, and their warnings are shown.
    Update,
}

impl Loader {
    pub(crate) fn new(state: Arc<State>, editor: Arc<Editor>) -> Loader {
        Loader {
            state,
            editor,
            wake: OnceLock::new(),
            memory: Mutex::default(),
            reads: Mutex::default(),
            turns: Turns::start(),
            remembered: Remembered::default(),
        }
    }

    /// Starts the thread, which scans at once.
    pub(crate) fn start(self: &Arc<Self>) {
        let (wake, wakes) = mpsc::channel();
        let _ = self.wake.set(wake.clone());
        let notice = move |event: notify::Result<notify::Event>| {
            if event.map_or(true, |event| {
                !event.kind.is_access() && event.paths.iter().any(|path| matters(path))
            }) {
                let _ = wake.send(());
            }
        };
        lock(&self.memory).watcher = notify::recommended_watcher(notice)
            .inspect_err(|error| tracing::warn!("cannot watch files, so polling instead: {error}"))
            .ok();
        let loader = self.clone();
        std::thread::spawn(move || {
            loop {
                wakes.try_iter().for_each(drop);
                // A panic prints its own message, and the next change starts another scan.
                let _ = catch_unwind(AssertUnwindSafe(|| loader.scan()));
                let must_poll = lock(&loader.memory).must_poll;
                let _ = if must_poll { wakes.recv_timeout(POLL).ok() } else { wakes.recv().ok() };
            }
        });
    }

    /// Asks for a scan, without waiting for it.
    pub(crate) fn wake(&self) {
        if let Some(wake) = self.wake.get() {
            let _ = wake.send(());
        }
    }

    /// Adds a capture that a run has just made, unless a scan has loaded it first.
    pub(crate) fn add_capture(&self, profile: Profile, root: &Path) {
        let mut reads = lock(&self.reads);
        reads.wanted.remove(&profile.path);
        if !self.state.snapshot().catalog().paths_in(root).contains(&profile.path) {
            self.add_with_warnings(Loaded::new(profile, root, None));
        }
        self.wake();
    }

    /// Adds a profile that the user has named.
    pub(crate) fn add_opened(&self, profile: Profile, root: &Path) {
        let mut reads = lock(&self.reads);
        reads.wanted.remove(&profile.path);
        self.add(Loaded::new(profile, root, Some(jiff::Timestamp::now())));
        self.wake();
    }

    /// Reads a profile again in the background, because a source that it lacks may have appeared.
    pub(crate) fn reload(self: &Arc<Self>, old: &Loaded) {
        let settings = self.state.snapshot().configuration().read_settings(&old.root).settings;
        self.read_again(&mut lock(&self.reads), old, &Arc::new(settings));
    }

    /// Reads the captures again for which a search has just left a result. This blocks.
    pub(crate) fn renew_tunings(&self, root: &Path, settings: &Settings) {
        let snapshot = self.state.snapshot();
        let stored = snapshot.catalog().profiles_in(root).filter(|old| old.running.is_none());
        for old in stored.filter(|old| old.has_other_tunings()) {
            match read(&old.profile.path, root, settings) {
                Ok(profile) => {
                    self.add(Loaded::new(profile, root, old.is_opened.then_some(old.rank)))
                }
                Err(error) => tracing::info!("a capture is not read again: {error}"),
            }
        }
        self.wake();
    }

    /// Stores what the user has chosen. This blocks.
    pub(crate) fn remember(&self) {
        self.remembered.save(&self.state);
    }

    fn scan(self: &Arc<Self>) {
        let mut memory = lock(&self.memory);
        memory.must_poll = false;
        let roots = roots(&self.state.snapshot());
        for root in roots {
            self.scan_project(&mut memory, &root);
        }
        self.remember();
    }

    fn scan_project(self: &Arc<Self>, memory: &mut Memory, root: &Path) {
        let _span = tracing::debug_span!("scan", root = %root.display()).entered();
        // The watch is set before anything is read, so that no change falls between the two.
        memory.watch(root);
        let settings = self.read_settings(memory, root);
        let before = self.state.edit_configuration(|all| all.set_project(root, settings.clone()));
        let pass = match &before {
            None => Pass::First,
            Some(before) if affects_figures(before, &settings) => Pass::Reload,
            Some(_) => Pass::Update,
        };
        if pass == Pass::First
            && let Some(note) = note_on_room(root, &settings)
        {
            self.editor.tell(MessageType::INFO, note);
        }
        let settings = Arc::new(settings);
        let remembered = self.remembered.restore(&self.state, root);
        let arrivals = memory.arrivals.entry(root.to_owned()).or_default();
        let grown = arrivals.look(&Store::of(root).captures_folder());
        memory.must_poll |= !arrivals.are_settled();
        let mut reads = lock(&self.reads);
        reads.broken.retain(|folder| !grown.contains(folder));
        if pass == Pass::Reload {
            reads.broken.clear();
            let snapshot = self.state.snapshot();
            let opened = snapshot.catalog().profiles_in(root).filter(|loaded| loaded.is_opened);
            opened.for_each(|old| self.read_again(&mut reads, old, &settings));
        }
        let tunings = kept::files(root);
        if memory.tunings.insert(root.to_owned(), tunings.clone()) != Some(tunings) {
            let snapshot = self.state.snapshot();
            let tuned = snapshot.catalog().profiles_in(root).filter(|old| old.has_other_tunings());
            tuned.for_each(|old| self.read_again(&mut reads, old, &settings));
        }
        // Settings can change before the profiles of last time are in, which must then start over.
        let known = self.state.snapshot().catalog().paths_in(root);
        let waiting = match pass {
            Pass::Reload => self.state.snapshot().catalog().choices_in(root).opened,
            _ => remembered,
        };
        for opened in waiting.into_iter().filter(|opened| !known.contains(&opened.path)) {
            self.reopen(&mut reads, opened, root, &settings);
        }
        self.load_baseline(&mut reads, root, &settings);
        self.load_failed_runs(root);

        let folders = Store::of(root).list();
        self.state.edit_catalog(|catalog| {
            catalog.retain(|loaded| {
                let is_stored = !loaded.is_opened && loaded.running.is_none();
                loaded.root != root || !is_stored || folders.contains(&loaded.profile.path)
            });
        });
        let is_gone = |path: &PathBuf| !folders.contains(path) && !path.exists();
        if before.as_deref() != Some(&*settings) || known.iter().any(is_gone) {
            self.editor.mark_changed();
        }
        let opened = self.state.snapshot().catalog().choices_in(root).opened;
        for folder in folders {
            let is_new = grown.contains(&folder)
                || (!known.contains(&folder) && !reads.wanted.contains_key(&folder));
            let is_opened = opened.iter().any(|opened| opened.path == folder);
            if (pass != Pass::Reload && !is_new) || is_opened || reads.broken.contains(&folder) {
                continue;
            }
            let (rank, project) = (Rank::Capture(Capture::created_at(&folder)), root.to_owned());
            self.read_later(
                &mut reads,
                rank,
                folder.clone(),
                root,
                &settings,
                move |loader, reads, result| match result {
                    // The capture was pruned while it was being read, so the result may be partial.
                    _ if !folder.exists() => {}
                    Ok(profile) if pass == Pass::Update => {
                        loader.add_with_warnings(Loaded::new(profile, &project, None))
                    }
                    Ok(profile) => loader.add(Loaded::new(profile, &project, None)),
                    Err(error) => {
                        loader.editor.tell(MessageType::WARNING, error);
                        reads.broken.insert(folder);
                    }
                },
            );
        }
    }

    /// Reads a profile when its turn comes, and calls `then`, unless it is no longer wanted so.
    fn read_later(
        self: &Arc<Self>,
        reads: &mut Reads,
        rank: Rank,
        path: PathBuf,
        root: &Path,
        settings: &Arc<Settings>,
        then: impl FnOnce(&Loader, &mut Reads, Result<Profile, ReadError>) + Send + 'static,
    ) {
        reads.wanted.insert(path.clone(), settings.clone());
        let (loader, root, settings) = (self.clone(), root.to_owned(), settings.clone());
        self.turns.add(rank, move || {
            let is_wanted = |reads: &Reads| {
                reads.wanted.get(&path).is_some_and(|it| Arc::ptr_eq(it, &settings))
            };
            if !is_wanted(&lock(&loader.reads)) {
                return;
            }
            let kept = loader.state.snapshot().catalog().kept_sources(&path);
            let result = reading::read_again(&path, &root, &settings, &kept);
            let mut reads = lock(&loader.reads);
            if is_wanted(&reads) {
                reads.wanted.remove(&path);
                then(&loader, &mut reads, result);
            }
        });
    }

    /// Reads a project's settings, and tells the user of each problem once.
    fn read_settings(&self, memory: &mut Memory, root: &Path) -> Settings {
        let Reading { settings, problems } =
            self.state.snapshot().configuration().read_settings(root);
        memory.must_poll |= settings.poll;
        let problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
        for problem in &problems {
            if !memory.problems.values().any(|told| told.contains(problem)) {
                self.editor.tell(MessageType::WARNING, problem);
            }
        }
        memory.problems.insert(root.to_owned(), problems);
        settings
    }

    /// Only the warnings that the profile did not have before are shown.
    fn read_again(self: &Arc<Self>, reads: &mut Reads, old: &Loaded, settings: &Arc<Settings>) {
        // It is on no disk, and its run will soon replace it.
        if old.running.is_some() {
            return;
        }
        let (project, opened) = (old.root.clone(), old.is_opened.then_some(old.rank));
        let (path, told) = (old.profile.path.clone(), old.profile.report.warnings.clone());
        self.read_later(reads, Rank::Named, path, &old.root, settings, move |loader, _, result| {
            match result {
                Ok(profile) => {
                    let new = profile.report.warnings.iter().filter(|it| !told.contains(it));
                    new.for_each(|warning| loader.editor.tell(MessageType::WARNING, warning));
                    loader.add(Loaded::new(profile, &project, opened));
                }
                Err(error) => loader.editor.tell(MessageType::WARNING, error),
            }
        });
    }

    /// Opens a profile of last time. One that is gone or damaged by now is forgotten.
    fn reopen(
        self: &Arc<Self>,
        reads: &mut Reads,
        opened: Opened,
        root: &Path,
        settings: &Arc<Settings>,
    ) {
        let project = root.to_owned();
        self.read_later(
            reads,
            Rank::Named,
            opened.path.clone(),
            root,
            settings,
            move |loader, _, result| match result {
                Ok(profile) => loader.add(Loaded::new(profile, &project, Some(opened.time))),
                Err(error) => {
                    tracing::warn!("a profile that was open is not opened again: {error}");
                    loader.state.edit_catalog(|catalog| catalog.forget_opened(&opened.path));
                    loader.wake();
                }
            },
        );
    }

    /// Reads the project's baseline, if the setting or the file has changed since the last scan.
    fn load_baseline(self: &Arc<Self>, reads: &mut Reads, root: &Path, settings: &Arc<Settings>) {
        let file = settings.baseline.as_ref().map(|name| {
            let path = Store::of(root).find(name).unwrap_or(root.join(name));
            BaselineFile { modified: modified(&path), path }
        });
        if reads.baselines.insert(root.to_owned(), file.clone()).flatten() == file {
            return;
        }
        let (loader, root, settings) = (self.clone(), root.to_owned(), settings.clone());
        self.turns.add(Rank::Named, move || {
            let result = file.as_ref().map(|file| read(&file.path, &root, &settings)).transpose();
            let reads = lock(&loader.reads);
            if reads.baselines.get(&root) != Some(&file) {
                return;
            }
            let profile = result.unwrap_or_else(|error| {
                loader
                    .editor
                    .tell(MessageType::WARNING, format!("the baseline is not used: {error}"));
                None
            });
            let baseline = profile.map(|profile| Loaded::new(profile, &root, None));
            loader.state.edit_catalog(|catalog| catalog.set_baseline(&root, baseline));
            loader.wake();
            loader.editor.mark_changed();
        });
    }

    /// Reads which of the project's runs have failed.
    pub(crate) fn load_failed_runs(&self, root: &Path) {
        let runs = Store::of(root).failed_runs();
        let snapshot = self.state.snapshot();
        let known = snapshot.catalog().failed_runs().filter(|failed| failed.root == root);
        if !known.map(|failed| &failed.run).eq(&runs) {
            self.state.edit_catalog(|catalog| catalog.set_failed_runs(root, runs));
            self.editor.mark_changed();
        }
    }

    fn add_with_warnings(&self, loaded: Loaded) {
        for warning in &loaded.profile.report.warnings {
            self.editor.tell(MessageType::WARNING, warning);
        }
        self.add(loaded);
    }

    fn add(&self, loaded: Loaded) {
        self.state.edit_catalog(|catalog| catalog.insert(loaded));
        self.editor.mark_changed();
    }
}

impl Memory {
    /// Watches the project's root, its `.cyclelens`, its captures and its cache, as far as they exist.
    fn watch(&mut self, root: &Path) {
        let captures = Store::of(root).captures_folder();
        // The outermost comes first. A folder that is made just after it was found missing is then
        // reported by its parent.
        let folders = Vec::from_iter(captures.ancestors().take(3));
        let cache = Store::of(root).cache_folder();
        for folder in
            folders.into_iter().rev().chain(cache.as_deref()).filter(|folder| folder.is_dir())
        {
            let Some(watcher) = &mut self.watcher else {
                self.must_poll = true;
                return;
            };
            if let Err(error) = watcher.watch(folder, RecursiveMode::NonRecursive) {
                tracing::debug!("cannot watch {}, so polling instead: {error}", folder.display());
                self.must_poll = true;
            }
        }
    }
}
