//! Takes in the files that a captured program wrote on the other machine, and says where they are.
//!
//! They get a new folder in the store, so they replace none of the user's files. The agent removes
//! its own copies only after it has heard that all of them are here.

use std::collections::BTreeSet;
use std::path::PathBuf;

use cyclelens_text::counted;

use crate::{Error, Scratch, Store};

pub(super) struct Written<'a> {
    store: &'a Store,
    /// The folder in which the program runs on the other machine, while files may be left there.
    there: Option<String>,
    /// Why some of the files cannot be sent.
    pub(super) why_left: Option<String>,
    arriving: Option<Scratch>,
    names: BTreeSet<String>,
    here: Option<PathBuf>,
}

impl<'a> Written<'a> {
    pub(super) fn new(store: &'a Store) -> Written<'a> {
        let names = BTreeSet::new();
        Written { store, there: None, why_left: None, arriving: None, names, here: None }
    }

    pub(super) fn note_start(&mut self, folder: String) {
        self.there = Some(folder);
    }

    pub(super) fn folder_there(&self) -> Option<&str> {
        self.there.as_deref()
    }

    /// Returns where the pieces of a file are to be gathered.
    pub(super) fn place(&mut self, name: &str) -> Result<PathBuf, Error> {
        let folder = match &self.arriving {
            Some(folder) => folder,
            None => self.arriving.insert(self.store.scratch()?),
        };
        self.names.insert(name.to_owned());
        Ok(folder.path().join(name))
    }

    /// Gives the files their lasting folder, once all have arrived.
    pub(super) fn keep(&mut self) -> Result<(), Error> {
        self.here =
            self.arriving.take().map(|it| self.store.keep_written(it.path())).transpose()?;
        self.there.take_if(|_| self.why_left.is_none());
        Ok(())
    }

    /// Says where the files are, as things stand.
    pub(super) fn whereabouts(&self) -> Option<String> {
        let here = self.here.as_ref().map(|folder| {
            let count = counted(self.names.len() as u64, "file", "files");
            format!(
                "Fetched {count} that the program wrote on the runner, to {}.",
                folder.display()
            )
        });
        let there = self.there.as_ref().map(|folder| {
            let why = match &self.why_left {
                Some(why) => format!("Not all that the program wrote can be fetched: {why}."),
                None => "The run's files have not been fetched.".to_owned(),
            };
            format!(
                "{why} Whatever it wrote stays on the runner, in {folder}. That is a temporary \
                 folder, so move what you need."
            )
        });
        here.into_iter().chain(there).reduce(|first, second| format!("{first} {second}"))
    }
}
