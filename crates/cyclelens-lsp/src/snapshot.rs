//! The server's state at one moment, which is what a request reads.
//!
//! A profile's figures belong to the source as it was when the profile was made. The snapshot
//! carries them over to the text that the user has now.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use cyclelens_ide::{File, Hot, OutOfDate, Shown, hottest};
use cyclelens_model::Place;
use cyclelens_workspace::{Difference, Watched, age};
use tower_lsp_server::ls_types::Uri;

use crate::catalog::Catalog;
use crate::comparisons::Comparisons;
use crate::configuration::Configuration;
use crate::documents::{DocumentId, Documents};
use crate::entry::{Entry, Failed, Loaded};
use crate::failures::{self, Attempt};
use crate::versions::{SavedFiles, Stamp, Version};

pub(crate) struct Snapshot {
    documents: Arc<Documents>,
    catalog: Arc<Catalog>,
    configuration: Arc<Configuration>,
    caches: Arc<Caches>,
    /// The files that this snapshot has read from disk. Each is read once, so that one answer
    /// never mixes the lines of two versions.
    read_from_disk: RefCell<BTreeMap<String, Option<Arc<Version>>>>,
    /// What has changed in each profile's program, by the profile's address. Its kernels share this.
    source_changes: RefCell<BTreeMap<usize, Option<OutOfDate>>>,
}

/// Results that all snapshots share. Emptying a cache would change no answer.
#[derive(Default)]
pub(crate) struct Caches {
    saved_files: SavedFiles,
    comparisons: Comparisons,
}

impl Snapshot {
    pub(crate) fn new(
        documents: Arc<Documents>,
        catalog: Arc<Catalog>,
        configuration: Arc<Configuration>,
        caches: Arc<Caches>,
    ) -> Snapshot {
        let (read_from_disk, source_changes) = Default::default();
        Snapshot { documents, catalog, configuration, caches, read_from_disk, source_changes }
    }

    pub(crate) fn documents(&self) -> &Documents {
        &self.documents
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(crate) fn configuration(&self) -> &Configuration {
        &self.configuration
    }

    /// The name that profiles have for a document. It is None if the document is not a file.
    pub(crate) fn path_of(&self, uri: &Uri) -> Option<String> {
        self.documents.id(uri).path().map(str::to_owned)
    }

    /// The editor's text if the file is open, and otherwise the disk's.
    pub(crate) fn current(&self, path: &str) -> Option<Arc<Version>> {
        self.documents.version(&DocumentId::File(path.to_owned())).or_else(|| self.saved(path))
    }

    /// The disk's text, even if the file is open.
    pub(crate) fn saved(&self, path: &str) -> Option<Arc<Version>> {
        let mut known = self.read_from_disk.borrow_mut();
        known.entry(path.to_owned()).or_insert_with(|| self.caches.saved_files.read(path)).clone()
    }

    /// The present text of one line.
    pub(crate) fn line_at(&self, place: &Place) -> Option<String> {
        self.current(&place.file)?.text.line(place.line).map(str::to_owned)
    }

    /// Calls `look` with the file as it is now, and with the entry behind each of its kernels.
    /// Returns None if the file is neither open nor readable.
    pub(crate) fn with_file<T>(
        &self,
        path: &str,
        look: impl FnOnce(&File, &[Entry]) -> T,
    ) -> Option<T> {
        let version = self.current(path)?;
        let shown = self.catalog.shown();
        // A program that only imports the file gives way to one whose kernel has lines in it.
        let gives_way = |entry: &Entry| {
            let has_lines =
                |it: &Entry| it.is_same_kernel(entry) && it.has_figures() && it.has_lines_in(path);
            entry.has_figures() && !entry.has_lines_in(path) && shown.iter().any(has_lines)
        };
        let entries = self.catalog.foremost(|entry| {
            entry.touches(path) && !gives_way(entry) && !self.is_undone(entry, &shown)
        });
        let kernels = entries.iter().map(|entry| self.carry_over(entry)).collect();
        Some(look(&File { path, text: &version.text, kernels }, &entries))
    }

    /// Relates an entry to its baseline, and to its files as they are now.
    pub(crate) fn carry_over<'a>(&self, entry: &'a Entry) -> Shown<'a> {
        let profile = &entry.loaded.profile;
        let change = self.compared_with(entry).and_then(|baseline| {
            let change = self.caches.comparisons.change(entry, &baseline)?;
            Some((change, age(&baseline.loaded.profile.report)))
        });
        let map = |path: &'a String| {
            Some((path.as_str(), self.current(path)?.map_from(profile.texts.get(path)?)))
        };
        let text = |path: &'a String| Some((path.as_str(), self.current(path)?.text.clone()));
        Shown {
            kernel: entry.kernel(),
            configurations: entry.configurations(),
            age: age(&profile.report),
            out_of_date: self.out_of_date(entry),
            maps: entry.files().iter().filter_map(map).collect(),
            texts: entry.files().iter().filter_map(text).collect(),
            texts_then: &profile.texts,
            change,
        }
    }

    /// Why the entry's figures may no longer hold. It is None while they do.
    pub(crate) fn out_of_date(&self, entry: &Entry) -> Option<OutOfDate> {
        let change = self.source_change(&entry.loaded);
        let counts = |attempt: Attempt| match attempt {
            _ if change.is_some() => true,
            Attempt::Capture(loaded) => self.source_change(loaded).is_none(),
            Attempt::Run(failed) => !self.has_changed_since(failed),
        };
        failures::since(&self.catalog, entry, &counts).or(change)
    }

    /// The kernels that are shown in any file, each with its hottest lines. Those of `current` come first.
    pub(crate) fn hottest(&self, current: Option<&str>) -> Vec<Hot> {
        let entries = self.catalog.foremost(|_| true);
        let Some(newest) = entries.first() else { return Vec::new() };
        let options = self
            .configuration
            .hint_options(current.unwrap_or(&newest.loaded.root.to_string_lossy()));
        let kernels: Vec<Shown> = entries.iter().map(|entry| self.carry_over(entry)).collect();
        hottest(&kernels, options, current)
    }

    /// Whether any file that the run read has changed in a way that can matter.
    pub(crate) fn has_changed_since(&self, failed: &Failed) -> bool {
        failed.texts.iter().any(|(path, old)| {
            let matters = |text: &_| failed.dependencies().changed_in(path, text);
            self.current(path).is_none_or(|now| now.has_changed(old, matters))
        })
    }

    /// Finds a file of the program that is gone, or that has changed in a way that can matter.
    pub(crate) fn source_change(&self, loaded: &Loaded) -> Option<OutOfDate> {
        let mut known = self.source_changes.borrow_mut();
        let slot = known.entry(std::ptr::from_ref(loaded).addr());
        slot.or_insert_with(|| self.find_source_change(loaded)).clone()
    }

    /// Whether `entry` is a failed compile, and the text is again one that has compiled, or was
    /// changed before another program compiled the kernel.
    fn is_undone(&self, entry: &Entry, shown: &[Entry]) -> bool {
        let holds = |other: &Entry| {
            other.has_figures()
                && other.is_same_kernel(entry)
                && (other.loaded.rank > entry.loaded.rank
                    || self.source_change(&other.loaded).is_none())
        };
        entry.kernel().failed_to_compile()
            && self.source_change(&entry.loaded).is_some()
            && shown.iter().any(holds)
    }

    fn find_source_change(&self, loaded: &Loaded) -> Option<OutOfDate> {
        let profile = &loaded.profile;
        if let Some(path) = profile.changed_files.first() {
            return Some(OutOfDate::Changed(path.clone()));
        }
        if let Some(difference) = profile.watched.iter().find_map(Watched::difference) {
            return Some(match difference {
                Difference::Changed(path) => OutOfDate::Changed(path),
                Difference::Removed(path) => OutOfDate::Removed(path),
                Difference::Created(path) => OutOfDate::Created(path),
            });
        }
        profile.texts.iter().find_map(|(path, old)| {
            let stamp = Stamp::of(path);
            if stamp.is_none() && profile.expected_files.contains(path) {
                return Some(OutOfDate::Removed(path.clone()));
            }
            // If something else has written the file since its last edit, the editor is behind.
            let is_disk_newer = stamp.and_then(|it| it.changed) > self.documents.last_edit(path);
            let on_disk = if is_disk_newer { self.saved(path) } else { None };
            let has_changed = |version: Arc<Version>| {
                version.has_changed(old, |text| loaded.dependencies().changed_in(path, text))
            };
            let mut versions = self.current(path).into_iter().chain(on_disk);
            versions.any(has_changed).then(|| OutOfDate::Changed(path.clone()))
        })
    }

    /// The setting `hints.compare` can turn comparison off, but not for a kernel with a pin.
    pub(crate) fn compared_with(&self, entry: &Entry) -> Option<Entry> {
        let settings = self.configuration.projects().get(&entry.loaded.root);
        if settings.is_none_or(|settings| settings.must_compare) || self.catalog.has_pin(entry) {
            self.catalog.baseline_of(entry)
        } else {
            None
        }
    }
}
