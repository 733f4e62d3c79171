//! The profiles that are loaded, and which of each kernel's is shown.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use cyclelens_capture::Manifest;
use cyclelens_model::{Finding, KernelChange, KernelReport, closeness};
use cyclelens_source::Dependencies;
use cyclelens_workspace::{Profile, Settings};

#[derive(Default)]
pub(crate) struct Catalog {
    /// The settings of each project, by its root.
    pub(crate) projects: BTreeMap<PathBuf, Settings>,
    /// Newest first.
    profiles: Vec<Arc<Loaded>>,
    choices: BTreeMap<Key, Choice>,
    /// What each project's `baseline` setting names, by its root.
    pub(crate) baselines: BTreeMap<PathBuf, Arc<Loaded>>,
    /// The profile and the variant that the user has set beside a kernel.
    pinned: BTreeMap<Key, (PathBuf, String)>,
}

pub(crate) struct Loaded {
    /// Without its instructions, which are read again when someone asks for them.
    pub(crate) profile: Profile,
    pub(crate) root: PathBuf,
    /// The user opened it by name. It is not one of a store's.
    pub(crate) is_opened: bool,
    /// When it was made, or opened.
    pub(crate) rank: jiff::Timestamp,
    dependencies: Vec<Dependencies>,
    /// The latest comparison of each kernel.
    changes: Mutex<BTreeMap<usize, Comparison>>,
}

/// One kernel of one profile.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) loaded: Arc<Loaded>,
    pub(crate) index: usize,
}

/// The other profile, its kernel's index, and the change since.
type Comparison = (Weak<Loaded>, usize, Option<Arc<KernelChange>>);

/// A project's root and a kernel's id.
type Key = (PathBuf, String);

struct Choice {
    /// The kernel's newest profile when the choice was made. A newer one ends the choice.
    newest: PathBuf,
    /// A profile and a variant. None to show nothing.
    chosen: Option<(PathBuf, String)>,
}

impl Loaded {
    pub(crate) fn new(
        mut profile: Profile,
        root: &Path,
        opened: Option<jiff::Timestamp>,
    ) -> Loaded {
        profile.kernels = Vec::new();
        // From here on the overview is one more kernel, and stands for the ops that have no lines.
        let report = &mut profile.report;
        report.kernels.retain(KernelReport::is_annotated);
        report.kernels.extend(report.overview.take());
        let dependencies = |kernel: &KernelReport| {
            let findings: Vec<_> = kernel.findings.iter().filter_map(Finding::place).collect();
            let lines =
                kernel.places().chain(&findings).map(|place| (place.file.as_str(), place.line));
            Dependencies::of(&profile.texts, lines)
        };
        let created = profile.capture.as_ref().map(|capture| capture.manifest.created);
        Loaded {
            dependencies: profile.report.kernels.iter().map(dependencies).collect(),
            root: root.to_owned(),
            changes: Mutex::default(),
            is_opened: opened.is_some(),
            rank: opened.or(created).unwrap_or_default(),
            profile,
        }
    }

    pub(crate) fn manifest(&self) -> Option<&Manifest> {
        self.profile.capture.as_ref().map(|capture| &capture.manifest)
    }
}

impl Entry {
    pub(crate) fn kernel(&self) -> &KernelReport {
        &self.loaded.profile.report.kernels[self.index]
    }

    pub(crate) fn dependencies(&self) -> &Dependencies {
        &self.loaded.dependencies[self.index]
    }

    pub(crate) fn profile_path(&self) -> &Path {
        &self.loaded.profile.path
    }

    pub(crate) fn is(&self, other: &Entry) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded) && self.index == other.index
    }

    /// Whether the kernel has lines in `path`, or depends on something there.
    pub(crate) fn touches(&self, path: &str) -> bool {
        self.dependencies().files().any(|file| file == path)
    }

    pub(crate) fn change_since(&self, before: &Entry) -> Option<Arc<KernelChange>> {
        let mut changes = crate::state::lock(&self.loaded.changes);
        let is_known = |(loaded, index, _): &&Comparison| {
            loaded.as_ptr() == Arc::as_ptr(&before.loaded) && *index == before.index
        };
        if let Some((.., change)) = changes.get(&self.index).filter(is_known) {
            return change.clone();
        }
        let change = self
            .loaded
            .profile
            .change_of(Some(self.kernel()), &before.loaded.profile, Some(before.kernel()))
            .map(Arc::new);
        changes.insert(self.index, (Arc::downgrade(&before.loaded), before.index, change.clone()));
        change
    }

    fn key(&self) -> Key {
        (self.loaded.root.clone(), self.kernel().id.clone())
    }
}

impl Catalog {
    /// Takes the place of an earlier load of the same path.
    pub(crate) fn insert(&mut self, loaded: Loaded) {
        self.retain(|other| other.profile.path != loaded.profile.path);
        let position = self.profiles.partition_point(|other| other.rank > loaded.rank);
        self.profiles.insert(position, Arc::new(loaded));
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Loaded) -> bool) {
        self.profiles.retain(|loaded| keep(loaded));
    }

    /// The settings of the innermost project around `path`.
    pub(crate) fn settings_for(&self, path: &Path) -> Option<&Settings> {
        self.projects.iter().rfind(|(root, _)| path.starts_with(root)).map(|(_, settings)| settings)
    }

    /// Every kernel of every profile, newest first, and within a profile the costliest first.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.profiles.iter().flat_map(entries_of)
    }

    /// What `entry` is compared with: the capture that the user chose, the project's baseline, or else
    /// the previous capture for the same target and basis.
    pub(crate) fn baseline_of(&self, entry: &Entry) -> Option<Entry> {
        let (kernel, root) = (entry.kernel(), &entry.loaded.root);
        let is_same = |other: &Entry| {
            other.kernel().id == kernel.id
                && other.loaded.root == *root
                && other.kernel().cycles.is_some()
        };
        let closest = |loaded: &Arc<Loaded>, is_like: &dyn Fn(&KernelReport) -> bool| {
            let same = entries_of(loaded).filter(|other| is_same(other) && is_like(other.kernel()));
            same.min_by_key(|other| std::cmp::Reverse(closeness(other.kernel(), kernel)))
        };
        let pinned = self.pinned.get(&entry.key()).and_then(|(path, variant)| {
            self.entries()
                .filter(is_same)
                .find(|other| other.profile_path() == path && other.kernel().variant == *variant)
        });
        let configured = || closest(self.baselines.get(root)?, &|_| true);
        let mut older =
            self.profiles.iter().skip_while(|loaded| !Arc::ptr_eq(loaded, &entry.loaded)).skip(1);
        let previous = || {
            older.find_map(|loaded| {
                closest(loaded, &|other| {
                    (&other.target, other.basis) == (&kernel.target, kernel.basis)
                })
            })
        };
        pinned.or_else(configured).or_else(previous).filter(|other| !other.is(entry))
    }

    /// Sets `entry` beside every capture of its kernel, or with `is_pinned` false, no longer any.
    pub(crate) fn pin(&mut self, entry: &Entry, is_pinned: bool) {
        match is_pinned {
            true => self.pinned.insert(
                entry.key(),
                (entry.profile_path().to_owned(), entry.kernel().variant.clone()),
            ),
            false => self.pinned.remove(&entry.key()),
        };
    }

    pub(crate) fn has_pin(&self, entry: &Entry) -> bool {
        self.pinned.contains_key(&entry.key())
    }

    /// The profiles that the user opened in `root`, and when.
    pub(crate) fn opened_in(&self, root: &Path) -> Vec<(PathBuf, jiff::Timestamp)> {
        let opened = self.profiles.iter().filter(|loaded| loaded.is_opened && loaded.root == root);
        opened.map(|loaded| (loaded.profile.path.clone(), loaded.rank)).collect()
    }

    /// The captures and shapes of `entry`'s kernel that have figures.
    pub(crate) fn alternatives(&self, entry: &Entry) -> Vec<Entry> {
        let key = entry.key();
        self.entries()
            .filter(|other| other.kernel().cycles.is_some() && other.key() == key)
            .collect()
    }

    /// For each kernel, one set of figures, and the compile errors of its newest profile.
    pub(crate) fn shown(&self) -> Vec<Entry> {
        let mut groups: BTreeMap<Key, Vec<Entry>> = BTreeMap::new();
        self.entries().for_each(|entry| groups.entry(entry.key()).or_default().push(entry));
        let mut shown = Vec::new();
        for (key, entries) in &groups {
            let newest = &entries[0];
            let choice = self.choices.get(key);
            let chosen = choice.and_then(|choice| choice.chosen.as_ref());
            let holds = choice.is_some_and(|choice| choice.newest == newest.profile_path());
            if (holds && chosen.is_none()) || (!holds && self.is_superseded(newest)) {
                continue;
            }
            let compiled = || entries.iter().filter(|entry| entry.kernel().cycles.is_some());
            // The chosen shape outlives the chosen capture.
            let wanted = chosen.and_then(|(path, variant)| {
                let path = if holds { path } else { compiled().next()?.profile_path() };
                compiled().find(|entry| {
                    entry.profile_path() == path && entry.kernel().variant == *variant
                })
            });
            shown.extend(wanted.or_else(|| compiled().next()).cloned());
            let failed = |entry: &&Entry| {
                entry.kernel().failed_to_compile() && Arc::ptr_eq(&entry.loaded, &newest.loaded)
            };
            shown.extend(entries.iter().filter(failed).cloned());
        }
        shown.sort_by_key(|entry| (std::cmp::Reverse(entry.loaded.rank), entry.index));
        shown
    }

    /// Shows `entry` for its kernel, or with `is_shown` false, nothing.
    pub(crate) fn choose(&mut self, entry: &Entry, is_shown: bool) {
        let key = entry.key();
        let newest =
            self.entries().find(|other| other.key() == key).unwrap_or_else(|| entry.clone());
        let chosen =
            is_shown.then(|| (entry.profile_path().to_owned(), entry.kernel().variant.clone()));
        self.choices.insert(key, Choice { newest: newest.profile_path().to_owned(), chosen });
    }

    /// The same program has since run to its end without this kernel, which was renamed or removed.
    fn is_superseded(&self, entry: &Entry) -> bool {
        let Some(own) = entry.loaded.manifest() else { return false };
        let mut newer = self.profiles.iter().take_while(|other| !Arc::ptr_eq(other, &entry.loaded));
        newer.any(|other| {
            other.root == entry.loaded.root
                && other.manifest().is_some_and(|m| {
                    m.is_complete
                        && m.command == own.command
                        && m.recording.is_some() == own.recording.is_some()
                })
        })
    }

    /// The paths of the profiles that are loaded from `root`'s store.
    pub(crate) fn stored_in(&self, root: &Path) -> BTreeSet<PathBuf> {
        let stored = self.profiles.iter().filter(|loaded| loaded.root == root);
        stored.map(|loaded| loaded.profile.path.clone()).collect()
    }
}

fn entries_of(loaded: &Arc<Loaded>) -> impl Iterator<Item = Entry> {
    (0..loaded.profile.report.kernels.len()).map(|index| Entry { loaded: loaded.clone(), index })
}
