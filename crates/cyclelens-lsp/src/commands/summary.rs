//! The command that shows a profile as a document, which for a trace says where the time goes.

use std::path::Path;

use cyclelens_capture::Store;
use cyclelens_ide::{is_overview, summary};
use serde::Serialize;
use tower_lsp_server::ls_types::{Location, MessageType, Range, Uri};

use super::arguments::Arguments;
use super::error::CommandError;
use crate::services::Services;

#[derive(Serialize)]
pub(super) struct SummaryReply {
    /// The file that the summary was written to.
    uri: Uri,
}

/// Shows the profile that has figures in the file `uri`, or else the newest. A trace comes first.
pub(super) fn show(
    services: &Services,
    arguments: Arguments,
) -> Result<SummaryReply, CommandError> {
    let Services { state, editor, .. } = services;
    let snapshot = state.snapshot();
    let path = arguments.path(&snapshot).ok();
    let shown = snapshot.catalog().shown().into_iter();
    let entry = shown.min_by_key(|entry| {
        let is_here = path.as_ref().is_some_and(|path| entry.loaded.has_run(path));
        (!is_here, !entry.loaded.profile.is_trace())
    });
    let entry = entry.ok_or(CommandError::NoProfile)?;
    let profile = &entry.loaded.profile;
    let notice = snapshot.carry_over(&entry).out_of_date_notice();
    let notes = Vec::from_iter(notice.into_iter().chain(profile.report.warnings.iter().cloned()));
    // The server keeps a trace's overview as its last kernel.
    let mut report = profile.report.clone();
    report.overview = report.kernels.pop_if(|kernel| is_overview(kernel));
    let text = summary(&profile.path.to_string_lossy(), &notes, &report, &profile.texts);
    let location = write(&entry.loaded.root, &profile.path, &text)?;
    if !editor.reveal(location.clone()) {
        editor.tell(MessageType::INFO, format!("the summary is in {}", location.uri.as_str()));
    }
    Ok(SummaryReply { uri: location.uri })
}

/// Writes the summary of the profile at `profile` to a read-only file, and returns its start.
pub(super) fn write(root: &Path, profile: &Path, text: &str) -> Result<Location, CommandError> {
    let name = profile.file_name().unwrap_or_default().to_string_lossy();
    let name = format!("{}.txt", String::from_iter(name.chars().take(60)));
    let path = Store::of(root).write_view(&name, text)?;
    let uri = Uri::from_file_path(path).ok_or(CommandError::RelativeListingPath)?;
    Ok(Location::new(uri, Range::default()))
}
