//! The one object that every command takes. `docs/reference.md` says which fields each one reads.

use cyclelens_model::ListingKind;
use serde::Deserialize;
use serde_json::Value;
use tower_lsp_server::ls_types::Uri;

use super::anchor::Anchor;
use super::error::CommandError;
use crate::documents::Part;
use crate::entry::Entry;
use crate::snapshot::Snapshot;

/// A field of type `Value` overrides a setting. It is parsed later, in the way that the setting is,
/// so that both accept the same spellings and give the same errors.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Arguments {
    pub(super) uri: Option<Uri>,
    /// Counts from 1.
    pub(super) line: Option<u32>,
    pub(super) target: Option<String>,
    pub(super) kernel: Option<String>,
    pub(super) script: Option<Uri>,
    pub(super) python: Option<String>,
    pub(super) setup: bool,
    pub(super) capture: Option<String>,
    pub(super) variant: Option<String>,
    pub(super) profile: Option<Uri>,
    pub(super) unit: Option<Value>,
    pub(super) engine: Option<Value>,
    pub(super) compute: Option<bool>,
    pub(super) programs: Option<bool>,
    pub(super) devices: Option<u32>,
    /// Each is `NAME=A,B,C`.
    pub(super) vary: Vec<String>,
    pub(super) budget: Option<Value>,
    pub(super) connect: Option<String>,
    pub(super) duration: Option<Value>,
    pub(super) continuous: bool,
    pub(super) profiler: Option<Value>,
    pub(super) regions: Option<bool>,
    pub(super) lanes: Option<bool>,
    pub(super) counters: Option<Vec<String>>,
    pub(super) sampling: Option<Value>,
    pub(super) device: Option<String>,
    pub(super) kind: Option<ListingKind>,
    pub(super) anchor: Option<Anchor>,
    pub(super) source: Option<Uri>,
    pub(super) recorded: Option<String>,
    /// The part of its file that `uri` named.
    #[serde(skip)]
    pub(super) part: Option<Part>,
}

impl Arguments {
    /// If `uri` is a cell, makes it and `line` those of the cell's notebook.
    pub(super) fn resolve_cell(&mut self, snapshot: &Snapshot) {
        let Some(part) = self.uri.as_ref().map(|uri| snapshot.documents().part(uri)) else {
            return;
        };
        self.line = self.line.map(|line| part.in_file(line));
        self.uri = Some(part.file.clone());
        self.part = Some(part);
    }

    /// The path of the file that `uri` names.
    pub(super) fn path(&self, snapshot: &Snapshot) -> Result<String, CommandError> {
        file_path(snapshot, self.uri.as_ref().ok_or(CommandError::MissingField("uri"))?)
    }

    /// Whether `kernel` is the entry's id or name. Without `kernel`, every entry matches.
    pub(super) fn matches_kernel(&self, entry: &Entry) -> bool {
        let kernel = entry.kernel();
        self.kernel
            .as_ref()
            .is_none_or(|name| *name == kernel.identity.id || *name == kernel.identity.name)
    }
}

pub(super) fn file_path(snapshot: &Snapshot, uri: &Uri) -> Result<String, CommandError> {
    snapshot.path_of(uri).ok_or_else(|| CommandError::NotAFile(uri.clone()))
}
