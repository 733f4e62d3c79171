//! What lets a listing or a picture follow its line through edits and new runs.
//!
//! A reply carries an anchor, and a plugin sends it back whenever something has changed. So the
//! server need not know which views are open.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use cyclelens_model::Place;
use serde::{Deserialize, Serialize};

use crate::entry::Entry;
use crate::snapshot::Snapshot;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Anchor {
    pub(super) kernel: String,
    capture: PathBuf,
    file: String,
    /// The line in that capture, and where it stood when the anchor was made.
    origin: u32,
    line: u32,
    /// A digest of all else that the view shows.
    digest: String,
}

impl Anchor {
    pub(super) fn new(snapshot: &Snapshot, entry: &Entry, origin: &Place) -> Anchor {
        let (shown, identity) = (snapshot.carry_over(entry), &entry.kernel().identity);
        let mut digest = DefaultHasher::new();
        (identity.variant.to_string(), entry.loaded.rank, shown.is_out_of_date()).hash(&mut digest);
        for place in entry.kernel().places() {
            let now = shown.moved(place);
            now.map(|now| (now.line, snapshot.line_at(&now))).hash(&mut digest);
        }
        Anchor {
            kernel: identity.id.clone(),
            capture: entry.profile_path().to_owned(),
            file: origin.file.clone(),
            origin: origin.line,
            line: shown.moved(origin).map_or(origin.line, |now| now.line),
            digest: format!("{:x}", digest.finish()),
        }
    }

    /// Within one capture a view keeps its line, so that it finds that again if a removal is undone.
    pub(super) fn following(self, earlier: Option<&Anchor>) -> Anchor {
        match earlier.filter(|it| (&it.capture, &it.kernel) == (&self.capture, &self.kernel)) {
            Some(earlier) => Anchor { file: earlier.file.clone(), origin: earlier.origin, ..self },
            None => self,
        }
    }

    /// Returns where its line is now. If that has been removed, the kernel's `def` stands in.
    pub(super) fn place(&self, snapshot: &Snapshot) -> Place {
        let at = |line| Place { file: self.file.clone(), line };
        let capture = snapshot.catalog().current_path(&self.capture);
        let is_own =
            |it: &Entry| it.profile_path() == capture && it.kernel().identity.id == self.kernel;
        let moved = snapshot.catalog().entries().find(is_own).and_then(|entry| {
            let shown = snapshot.carry_over(&entry);
            shown.moved(&at(self.origin)).or_else(|| shown.moved(shown.kernel.definition.as_ref()?))
        });
        moved.unwrap_or_else(|| at(self.line))
    }
}
