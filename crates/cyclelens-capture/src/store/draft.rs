//! A capture that is still being written.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use cyclelens_text::file_name;

use super::capture::{Capture, MANIFEST};
use super::folder::{Store, TIME, UNREAD};
use crate::error::io;
use crate::{Error, Manifest, Scratch};

/// A capture that no reader sees until it is published. Dropping it removes it, unless it has been
/// set aside.
pub struct Draft {
    pub capture: Capture,
    store: Store,
    _scratch: Scratch,
}

impl Draft {
    pub(crate) fn new(store: &Store, manifest: Manifest) -> Result<Draft, Error> {
        let folder = store.scratch()?;
        // An empty folder would not be removed if this process were killed.
        fs::create_dir(folder.path().join("sources")).map_err(io("write in", folder.path()))?;
        let capture = Capture { folder: folder.path().to_owned(), manifest };
        Ok(Draft { capture, store: store.clone(), _scratch: folder })
    }

    /// Keeps a copy of a source file, under the path by which the data names it.
    pub fn keep_source(&mut self, path: &str, text: Option<&[u8]>) -> Result<(), Error> {
        let sources = &mut self.capture.manifest.sources;
        let name = format!("sources/{}-{}", sources.values().flatten().count(), file_name(path));
        if let Some(text) = text {
            let stored = self.capture.folder.join(&name);
            fs::write(&stored, text).map_err(io("write", &stored))?;
        }
        sources.insert(path.to_owned(), text.map(|_| name));
        Ok(())
    }

    /// Removes the files of the kernels and programs that the manifest leaves out.
    pub(crate) fn remove_unlisted(&self) -> Result<(), Error> {
        let Capture { folder, manifest } = &self.capture;
        let kernels = manifest.kernels.iter().map(|it| self.capture.kernel_folder(it.number));
        let programs = manifest.programs.iter().map(|it| self.capture.program_folder(it.number));
        let listed = BTreeSet::from_iter(kernels.chain(programs));
        let parents = ["kernels", "programs"].map(|name| fs::read_dir(folder.join(name)));
        let all = parents.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
        all.filter(|path| !listed.contains(path))
            .try_for_each(|path| fs::remove_dir_all(&path).map_err(io("remove", &path)))
    }

    /// Moves the draft into the store.
    pub fn publish(mut self) -> Result<Capture, Error> {
        self.move_to(self.store.captures_folder().join(self.name()))?;
        Ok(self.capture)
    }

    /// Moves a recording among those that have not been read. It stays there until it is published
    /// or discarded, however this process ends.
    pub fn set_aside(&mut self) -> Result<(), Error> {
        self.move_to(self.store.own_folder(UNREAD)?.join(self.name()))
    }

    pub fn discard(self) -> Result<(), Error> {
        self.store.remove(&self.capture.folder)
    }

    fn name(&self) -> String {
        let manifest = &self.capture.manifest;
        let plain = |text: &str| -> String {
            text.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
        };
        let program = plain(file_name(manifest.command.program.name()).trim_end_matches(".py"));
        format!("{}-{program}-{}", manifest.created.strftime(TIME), plain(&manifest.target))
    }

    fn move_to(&mut self, folder: PathBuf) -> Result<(), Error> {
        let json =
            serde_json::to_string_pretty(&self.capture.manifest).map_err(std::io::Error::from);
        let json = json.map_err(io("write in", &self.capture.folder))?;
        self.store.mark(&self.capture.folder, MANIFEST, Some(&json))?;
        fs::rename(&self.capture.folder, &folder).map_err(io("create", &folder))?;
        self.capture.folder = folder;
        Ok(())
    }
}
