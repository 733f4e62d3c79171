//! What listings and timelines remember between requests.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cyclelens_model::Place;
use cyclelens_workspace::Profile;

use crate::configuration::Configuration;
use crate::entry::{Entry, Loaded};
use crate::reading::{ReadError, read};
use crate::snapshot::Snapshot;
use crate::sync::lock;

/// Go-to-definition works in the newest written listing, and in this many before it.
const REMEMBERED: usize = 16;

#[derive(Default)]
pub(crate) struct Views {
    /// The profile that was last read with its instructions.
    profile: Mutex<Option<Arc<Profile>>>,
    /// Newest first.
    written: Mutex<VecDeque<WrittenListing>>,
}

struct WrittenListing {
    path: PathBuf,
    entry: Entry,
    /// For each of the listing's lines, the line of the entry's report that it comes from.
    sources: Vec<Option<Place>>,
}

impl Views {
    /// The loaded profile with the instructions that the catalog leaves out. This may block.
    pub(crate) fn with_instructions(
        &self,
        loaded: &Loaded,
        configuration: &Configuration,
    ) -> Result<Arc<Profile>, ReadError> {
        if let Some(profile) = &loaded.with_instructions {
            return Ok(profile.clone());
        }
        let wanted = &loaded.profile;
        if let Some(last) = &*lock(&self.profile)
            && last.path == wanted.path
            && last.report.created == wanted.report.created
            && last.texts.keys().eq(wanted.texts.keys())
        {
            return Ok(last.clone());
        }
        let settings = configuration.read_settings(&loaded.root).settings;
        let profile = Arc::new(read(&wanted.path, &loaded.root, &settings)?);
        *lock(&self.profile) = Some(profile.clone());
        Ok(profile)
    }

    /// Remembers where the lines of a listing that was written to `path` come from.
    pub(crate) fn remember(&self, path: PathBuf, entry: Entry, sources: Vec<Option<Place>>) {
        let mut written = lock(&self.written);
        written.truncate(REMEMBERED);
        written.push_front(WrittenListing { path, entry, sources });
    }

    /// Where a line of a written listing comes from, in the text as it is now.
    pub(crate) fn source_of(&self, snapshot: &Snapshot, path: &str, line: u32) -> Option<Place> {
        let written = lock(&self.written);
        let listing = written.iter().find(|listing| listing.path == Path::new(path))?;
        let source = listing.sources.get((line as usize).checked_sub(1)?)?.as_ref()?;
        snapshot.carry_over(&listing.entry).moved(source)
    }
}
