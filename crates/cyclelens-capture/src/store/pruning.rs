//! Decides which captures the store lets go.
//!
//! Only an estimate is ever removed, since it can be made again, and only once newer ones of its program
//! cover all of its kernels and nothing is compared with it. A recording cost time on a chip, so it
//! stays until the user removes it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cyclelens_machine::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use walkdir::WalkDir;

use super::capture::{CACHE, Capture};
use super::folder::Store;
use crate::{Error, Frame, Manifest};

/// The editors' choices. Its field `in_use` has the folder names of the captures that they name.
pub const EDITOR_FILE: &str = "editor.json";
/// The folder names of the captures that were last given as a baseline, the latest first.
const BASELINES_FILE: &str = "baselines.json";
const MOST_BASELINES: usize = 10;
/// The cache keeps its newest files, up to this many bytes.
const CACHE_BYTES: u64 = 256 << 20;
/// A recording of this age is old, however few captures have come after it.
const OLD: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Old recordings are pointed out once they take this much room together.
const MUCH_ROOM: Bytes = Bytes(1 << 30);

/// A kernel or a jitted function, as one program runs it on one target.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    program: String,
    file: String,
    function: String,
    name: String,
    target: String,
}

impl Store {
    /// Removes the estimates beyond the newest `keep` that have figures. One with nothing but
    /// compile errors does not count, and goes as soon as its program has been estimated again.
    ///
    /// The captures in `needed` stay, as do the pinned ones, the baselines, and the newest of each
    /// program, kernel and target. A partial capture never takes the place of a whole one.
    pub fn prune(&self, keep: usize, needed: &[PathBuf]) {
        let in_use = self.in_use();
        let (mut counted, mut newer_commands) = (0, Vec::new());
        let (mut tried, mut compiled) = (BTreeSet::new(), BTreeSet::new());
        let mut in_partial = BTreeSet::new();
        for Capture { folder, manifest } in self.captures() {
            if manifest.recording.is_some() {
                continue;
            }
            let mut is_newest = false;
            for (subject, has_figures) in subjects(&manifest) {
                if manifest.is_partial {
                    let newer = if has_figures { &compiled } else { &tried };
                    is_newest |=
                        !newer.contains(&subject) && in_partial.insert((subject, has_figures));
                    continue;
                }
                is_newest |= has_figures && compiled.insert(subject.clone());
                is_newest |= tried.insert(subject);
            }
            let is_pinned = Capture::is_pinned_at(&folder);
            counted += usize::from(manifest.has_figures() && !is_pinned);
            let is_surplus = counted > keep.max(1)
                || (!manifest.has_figures() && newer_commands.contains(&manifest.command));
            let is_used = needed.contains(&folder) || in_use.contains(&folder_name(&folder));
            if is_surplus && !is_pinned && !is_newest && !is_used {
                // If this fails, the next pruning tries again.
                let _ = self.remove(&folder);
            }
            newer_commands.push(manifest.command);
        }
        self.prune_cache();
    }

    /// Keeps a capture that was given as a baseline from being pruned, until many others have been.
    /// Any other profile needs no such care.
    pub fn note_baseline(&self, profile: &Path) -> Result<(), Error> {
        let Some(name) = self.name_within(profile) else { return Ok(()) };
        let mut names: Vec<String> = self.read_json(BASELINES_FILE);
        names.retain(|other| *other != name);
        names.insert(0, name);
        names.truncate(MOST_BASELINES);
        self.write_json(BASELINES_FILE, &names)
    }

    /// Returns the name of a capture's folder, if that is in this store.
    pub fn name_within(&self, profile: &Path) -> Option<String> {
        (profile.parent()? == self.captures_folder()).then(|| folder_name(profile))
    }

    /// Returns the old recordings with their sizes, largest first, if together they take much room.
    /// One is old after a week, or after `keep` newer captures. Pinned ones are left out.
    pub fn bulky_recordings(&self, keep: usize) -> Vec<(PathBuf, Bytes)> {
        let is_old = |(index, capture): &(usize, Capture)| {
            *index >= keep.max(1) || Timestamp::now().duration_since(capture.manifest.created) > OLD
        };
        let old = self.captures().enumerate().filter(is_old).map(|(_, capture)| capture);
        let recordings = old.filter(|it| it.manifest.recording.is_some()).map(|it| it.folder);
        let unread = fs::read_dir(self.unread_folder()).into_iter().flatten().flatten();
        let mut sized: Vec<(PathBuf, Bytes)> = recordings
            .chain(unread.map(|entry| entry.path()))
            .filter(|folder| !Capture::is_pinned_at(folder))
            .map(|folder| (folder.clone(), size_of(&folder)))
            .collect();
        sized.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
        let total = sized.iter().fold(Bytes(0), |total, (_, size)| total.plus(*size));
        if total >= MUCH_ROOM { sized } else { Vec::new() }
    }

    /// Opens the captures that can be read, newest first.
    fn captures(&self) -> impl Iterator<Item = Capture> {
        self.list().into_iter().filter_map(|folder| Capture::open(&folder).ok())
    }

    /// Returns the folder names of the captures that an editor or `check` compares with.
    fn in_use(&self) -> BTreeSet<String> {
        #[derive(Default, Deserialize)]
        struct Editor {
            in_use: BTreeSet<String>,
        }
        let mut names = self.read_json::<Editor>(EDITOR_FILE).in_use;
        names.extend(self.read_json::<Vec<String>>(BASELINES_FILE));
        names
    }

    fn prune_cache(&self) {
        let folder = self.file(CACHE);
        if folder.is_symlink() {
            return;
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
        files.sort_by_key(|(data, _)| std::cmp::Reverse(data.modified().ok()));
        let mut kept = 0;
        for (data, path) in files {
            // However short a file is, it takes a block of the disk.
            kept += data.len().max(4096);
            if kept > CACHE_BYTES {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Lists what an estimate has compiled or failed to compile, and whether each has figures.
fn subjects(manifest: &Manifest) -> Vec<(Subject, bool)> {
    let subject = |definition: &Frame, name: &String, gpu: Option<&String>| Subject {
        program: manifest.command.program_name(),
        file: definition.file.clone(),
        function: definition.function.clone(),
        name: name.clone(),
        target: gpu.unwrap_or(&manifest.target).clone(),
    };
    let kernels = (manifest.kernels.iter())
        .map(|it| (subject(&it.definition, &it.name, it.gpu.as_ref()), it.error.is_none()));
    let programs = (manifest.programs.iter())
        .map(|it| (subject(&it.definition, &it.name, None), it.error.is_none()));
    kernels.chain(programs).collect()
}

fn folder_name(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn size_of(folder: &Path) -> Bytes {
    let entries = WalkDir::new(folder).follow_root_links(false).into_iter().flatten();
    let files = entries.filter_map(|entry| entry.metadata().ok()).filter(|data| data.is_file());
    files.fold(Bytes(0), |total, data| total.plus(Bytes(data.len())))
}

#[cfg(test)]
mod tests;
