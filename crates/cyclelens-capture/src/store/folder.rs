//! Lists, names and removes the captures in a workspace's `.cyclelens` folder.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use super::capture::{CACHE, Capture, NAME, PIN, STORE};
use crate::error::io;
use crate::{Error, Scratch};

/// Where `torch.compile` writes the kernels that it generates, so that the user can open them.
pub(crate) const GENERATED: &str = ".cyclelens/generated";
pub(super) const UNREAD: &str = "unread";
const DRAFT: &str = "draft-locked-";
/// How a moment is written in the name of a folder.
pub(super) const TIME: &str = "%Y%m%d-%H%M%S-%6f";

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn of(workspace: &Path) -> Store {
        Store { folder: workspace.join(STORE) }
    }

    pub fn captures_folder(&self) -> PathBuf {
        self.folder.join("captures")
    }

    /// Returns the folders of the captures, newest first, whatever the folders are called.
    pub fn list(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.captures_folder()).into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> = entries
            .map(|entry| entry.path())
            .filter(|path| !path.is_symlink() && Capture::is_at(path))
            .collect();
        folders.sort_by_cached_key(|folder| Reverse((Capture::created_at(folder), folder.clone())));
        folders
    }

    /// Writes a listing for an editor to open, read-only, and returns its path.
    pub fn write_view(&self, name: &str, text: &str) -> Result<PathBuf, Error> {
        let (draft, views) = (self.scratch()?, self.own_folder("views")?);
        let (written, path) = (draft.path().join(name), views.join(name));
        let write = || {
            fs::write(&written, text)?;
            let mut permissions = fs::metadata(&written)?.permissions();
            permissions.set_readonly(true);
            fs::set_permissions(&written, permissions)?;

            fs::rename(&written, &path)
        };
        write().map_err(io("write", &path)).map(|()| path)
    }

    /// Returns the path of a file that lies directly in the store.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Reads such a file. One that is missing or damaged counts as empty.
    pub(super) fn read_json<T: serde::de::DeserializeOwned + Default>(&self, name: &str) -> T {
        serde_json::from_slice(&fs::read(self.file(name)).unwrap_or_default()).unwrap_or_default()
    }

    /// Replaces such a file with one rename.
    pub fn write_json(&self, name: &str, value: &impl serde::Serialize) -> Result<(), Error> {
        let json = serde_json::to_string_pretty(value).map_err(std::io::Error::from);
        self.mark(&self.folder, name, Some(&json.map_err(io("write", &self.file(name)))?))
    }

    /// Returns the folder of what can be worked out again, unless a link may lead out of the store.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        Some(self.file(CACHE)).filter(|cache| !self.folder.is_symlink() && !cache.is_symlink())
    }

    /// Replaces a file of that folder with one rename.
    pub fn write_cached(&self, name: &str, value: &impl serde::Serialize) -> Result<(), Error> {
        let (cache, json) = (self.own_folder(CACHE)?, serde_json::to_string(value));
        let json = json.map_err(std::io::Error::from).map_err(io("write", &cache.join(name)))?;
        self.mark(&cache, name, Some(&json))
    }

    /// Finds a capture by its folder's name, by the name that it was given, or by its position,
    /// where `@0` is the newest.
    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let place = name.strip_prefix('@').and_then(|place| place.parse().ok());
        let is_it = |(index, folder): &(usize, PathBuf)| {
            Some(*index) == place
                || folder.file_name().is_some_and(|own| own == name)
                || Capture::name_at(folder).as_deref() == Some(name)
        };
        self.list().into_iter().enumerate().find(is_it).map(|(_, folder)| folder)
    }

    /// Names a capture. Any other capture that had this name loses it.
    pub fn set_name(&self, capture: &Path, name: &str) -> Result<(), Error> {
        self.mark(capture, NAME, Some(name))?;
        let others = self.list().into_iter().filter(|other| other != capture);
        others
            .filter(|other| Capture::name_at(other).as_deref() == Some(name))
            .try_for_each(|other| self.mark(&other, NAME, None))
    }

    pub fn set_pinned(&self, capture: &Path, is_pinned: bool) -> Result<(), Error> {
        self.mark(capture, PIN, is_pinned.then_some(""))
    }

    /// Replaces or removes a small file, and never writes through a link.
    pub(super) fn mark(&self, folder: &Path, file: &str, text: Option<&str>) -> Result<(), Error> {
        let (scratch, path) = (self.scratch()?, folder.join(file));
        let written = scratch.path().join(file);
        let result = match text {
            Some(text) => fs::write(&written, text).and_then(|()| fs::rename(&written, &path)),
            None if fs::symlink_metadata(&path).is_ok() => fs::remove_file(&path),
            None => Ok(()),
        };
        result.map_err(io("write", &path))
    }

    /// Creates the folder that [`GENERATED`] names.
    pub(crate) fn generated_folder(&self) -> Result<PathBuf, Error> {
        self.own_folder("generated")
    }

    /// Moves the files that a program wrote on a runner to a new folder, and returns that.
    pub(crate) fn keep_written(&self, files: &Path) -> Result<PathBuf, Error> {
        let name = jiff::Timestamp::now().strftime(TIME).to_string();
        let folder = self.own_folder("written")?.join(name);
        fs::rename(files, &folder).map_err(io("create", &folder)).map(|()| folder)
    }

    /// Returns where the recordings that have not been read are kept.
    pub(super) fn unread_folder(&self) -> PathBuf {
        self.folder.join(UNREAD)
    }

    /// Creates a folder of the store. A symbolic link in its place is refused, because it could lead
    /// out of the workspace.
    pub(super) fn own_folder(&self, name: &str) -> Result<PathBuf, Error> {
        let folder = self.folder.join(name);
        if let Some(link) = [&self.folder, &folder].into_iter().find(|path| path.is_symlink()) {
            let refusal = std::io::Error::other("it is a symbolic link. Remove the link");
            return Err(io("write in", link)(refusal));
        }
        fs::create_dir_all(&folder).map_err(io("create", &folder)).map(|()| folder)
    }

    /// Creates a temporary folder from which a rename can reach any part of the store.
    pub(crate) fn scratch(&self) -> Result<Scratch, Error> {
        self.own_folder("captures")?;
        let ignore = self.folder.join(".gitignore");
        if fs::symlink_metadata(&ignore).is_err() {
            fs::write(&ignore, "*\n").map_err(io("write", &ignore))?;
        }
        Scratch::within(&self.folder, DRAFT)
    }

    /// Removes a capture with one rename, so that no reader sees half of it.
    pub fn remove(&self, capture: &Path) -> Result<(), Error> {
        let bin = self.scratch()?;
        fs::rename(capture, bin.path().join("capture")).map_err(io("remove", capture))
    }
}
