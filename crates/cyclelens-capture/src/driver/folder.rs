//! The private folder in which the driver runs on this machine.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;

use super::event::{Event, EventLog};
use super::files;
use crate::error::io;
use crate::interpreter::cache_folder;
use crate::{Error, Scratch};

pub(crate) struct DriverFolder(Scratch);

/// The events of one run, as they are written.
pub(crate) struct Events {
    file: File,
    log: EventLog,
}

impl DriverFolder {
    pub(crate) fn new() -> Result<DriverFolder, Error> {
        files::unpack().map(DriverFolder)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.is_full()
    }

    pub(crate) fn write(&self, name: &str, content: &impl Serialize) -> Result<(), Error> {
        let path = self.file(name);
        serde_json::to_vec(content)
            .map_err(std::io::Error::from)
            .and_then(|json| fs::write(&path, json))
            .map_err(io("write", &path))
    }

    /// Leaves what the driver needs in order to begin a run.
    pub(crate) fn prepare(&self, request: &impl Serialize) -> Result<Events, Error> {
        self.write("request.json", request)?;
        let path = self.file("events.jsonl");
        let file = File::create(&path).and_then(|_| File::open(&path));
        Ok(Events { file: file.map_err(io("create", &path))?, log: EventLog::default() })
    }

    /// `main.py` says what each `mode` does.
    pub(crate) fn command(&self, python: &Path, mode: Option<&str>) -> Command {
        let mut command = Command::new(python);
        command.arg("-u").arg(self.file("start.py")).args(mode).current_dir(self.0.path());
        if let Some(cache) = cache_folder() {
            command.env("CYCLELENS_BYTECODE", cache.join("bytecode"));
        }
        command
    }

    /// Removes all that a run has left, so that another can use the folder.
    #[cfg(target_os = "linux")]
    pub(crate) fn clear(&self) -> std::io::Result<()> {
        for entry in fs::read_dir(self.0.path())? {
            let entry = entry?;
            match entry.file_type()?.is_dir() {
                _ if files::has(&entry.file_name()) => {}
                true => fs::remove_dir_all(entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
        Ok(())
    }
}

impl Events {
    /// Returns those that are new. If the read fails, the next call tries it again.
    pub(crate) fn read(&mut self) -> Vec<Event> {
        let mut piece = Vec::new();
        let _ = self.file.read_to_end(&mut piece);
        self.log.read(&piece)
    }
}
