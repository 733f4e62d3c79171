//! One capture: a folder with a manifest, the tools' raw files, and the sources as they were.

use std::fs;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;

use super::migration::migrate;
use crate::error::io;
use crate::{Error, FORMAT, Manifest};

/// The name of the store's folder in a workspace.
pub(super) const STORE: &str = ".cyclelens";
/// The store's folder for results that can be worked out again.
pub(super) const CACHE: &str = "cache";
pub(super) const MANIFEST: &str = "manifest.json";
/// A capture that holds a file of this name is never pruned.
pub(super) const PIN: &str = "pinned";
/// This file holds the name that the user gave the capture.
pub(super) const NAME: &str = "name";

#[derive(Clone, Debug)]
pub struct Capture {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Capture {
    pub fn is_pinned_at(folder: &Path) -> bool {
        folder.join(PIN).exists()
    }

    pub fn name_at(folder: &Path) -> Option<String> {
        let path = folder.join(NAME);
        if path.is_symlink() {
            return None;
        }
        Some(fs::read_to_string(path).ok()?.trim().to_owned())
    }

    /// Returns when a capture was made. For a damaged one, that is when its manifest was written.
    pub fn created_at(folder: &Path) -> Timestamp {
        #[derive(serde::Deserialize)]
        struct Dated {
            created: Timestamp,
        }
        let path = folder.join(MANIFEST);
        let bytes = fs::read(&path).unwrap_or_default();
        let stated = serde_json::from_str::<Dated>(&cyclelens_text::decode(&bytes)).ok();
        let written = || Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
        stated.map(|it| it.created).or_else(written).unwrap_or_default()
    }

    /// Returns the folder of a profiler's own files.
    pub fn profile_folder(&self) -> PathBuf {
        self.folder.join("profile")
    }

    pub fn is_at(folder: &Path) -> bool {
        folder.join(MANIFEST).is_file()
    }

    pub fn open(folder: &Path) -> Result<Capture, Error> {
        #[derive(serde::Deserialize)]
        struct Version {
            format: u32,
        }
        let path = folder.join(MANIFEST);
        let bytes = fs::read(&path).map_err(io("read", &path))?;
        let text = &cyclelens_text::decode(&bytes);
        let damaged = |error| Error::DamagedManifest { path: folder.to_owned(), error };
        let Version { format } = serde_json::from_str(text).map_err(damaged)?;
        if format > FORMAT {
            return Err(Error::NewerFormat { path: folder.to_owned(), format });
        }
        let mut manifest = serde_json::from_str(text).map_err(damaged)?;
        migrate(&mut manifest, |number| {
            let path = kernel_folder_in(folder, number).join("mlir.txt");
            let bytes = path.is_file().then(|| fs::read(path))?.ok()?;
            Some(cyclelens_text::decode(&bytes).into_owned())
        });
        let manifest = serde_json::from_value(manifest).map_err(damaged)?;
        Ok(Capture { folder: folder.to_owned(), manifest })
    }

    /// Returns the workspace whose store holds the capture. A capture that was copied out has none.
    pub fn workspace(&self) -> Option<&Path> {
        let store = self.folder.parent()?.parent()?;
        if store.ends_with(STORE) { store.parent() } else { None }
    }

    pub fn kernel_folder(&self, number: usize) -> PathBuf {
        kernel_folder_in(&self.folder, number)
    }

    pub fn program_folder(&self, number: usize) -> PathBuf {
        self.folder.join("programs").join(number.to_string())
    }

    /// Returns where the results of long replays are kept, if the capture or draft is in a store.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        let store = self.folder.ancestors().skip(1).take(2).find(|it| it.ends_with(STORE))?;
        Some(store.join(CACHE)).filter(|cache| !store.is_symlink() && !cache.is_symlink())
    }

    /// Returns the copy of a source file, unless the manifest points outside the capture.
    pub fn source(&self, path: &str) -> Option<PathBuf> {
        let stored = Path::new(self.manifest.sources.get(path)?.as_ref()?);
        if !stored.components().all(|part| matches!(part, Component::Normal(_))) {
            return None;
        }
        let stored = self.folder.join(stored).canonicalize().ok()?;
        stored.starts_with(self.folder.canonicalize().ok()?).then_some(stored)
    }
}

fn kernel_folder_in(capture: &Path, number: usize) -> PathBuf {
    capture.join("kernels").join(number.to_string())
}
