//! A capture that is still being written.

use std::fs;
use std::path::PathBuf;

use cyclelens_text::file_name;

use super::capture::{Capture, MANIFEST};
use super::folder::{Store, TIME, UNREAD};
use crate::error::io;
use crate::{Error, Manifest, Scratch};

/// A capture that no reader sees until it is published. Dropping it removes it.
pub struct Draft {
    pub capture: Capture,
    store: Store,
    folder: Scratch,
}

impl Draft {
    pub(crate) fn new(store: &Store, manifest: Manifest) -> Result<Draft, Error> {
        let folder = store.scratch()?;
        // An empty folder would not be removed if this process were killed.
        fs::create_dir(folder.path().join("sources")).map_err(io("write in", folder.path()))?;
        let capture = Capture { folder: folder.path().to_owned(), manifest };
        Ok(Draft { capture, store: store.clone(), folder })
    }

    /// Keeps a copy of a source file, under the path by which the data names it.
    pub fn keep_source(&mut self, path: &str, text: Option<&[u8]>) -> Result<(), Error> {
        let sources = &mut self.capture.manifest.sources;
        let name = format!("sources/{}-{}", sources.values().flatten().count(), file_name(path));
        if let Some(text) = text {
            let stored = self.folder.path().join(&name);
            fs::write(&stored, text).map_err(io("write", &stored))?;
        }
        sources.insert(path.to_owned(), text.map(|_| name));
        Ok(())
    }

    /// Moves the draft into the store.
    pub fn publish(self) -> Result<Capture, Error> {
        let folder = self.store.captures_folder().join(self.name());
        self.move_to(folder)
    }

    /// Keeps a recording that cannot be read apart from the captures, and returns its folder.
    pub fn set_aside(self) -> Result<PathBuf, Error> {
        let folder = self.store.own_folder(UNREAD)?.join(self.name());
        Ok(self.move_to(folder)?.folder)
    }

    fn name(&self) -> String {
        let manifest = &self.capture.manifest;
        let plain = |text: &str| -> String {
            text.chars().take(40).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
        };
        let program = plain(file_name(manifest.command.program.name()).trim_end_matches(".py"));
        format!("{}-{program}-{}", manifest.created.strftime(TIME), plain(&manifest.target))
    }

    fn move_to(self, folder: PathBuf) -> Result<Capture, Error> {
        let path = self.folder.path().join(MANIFEST);
        let json = serde_json::to_vec_pretty(&self.capture.manifest).map_err(std::io::Error::from);
        json.and_then(|json| fs::write(&path, json)).map_err(io("write", &path))?;
        fs::rename(self.folder.path(), &folder).map_err(io("create", &folder))?;
        Ok(Capture { folder, ..self.capture })
    }
}
