//! The command that shows the ranked table of a kernel's last search.

use cyclelens_ide::kernel_at;
use serde::Serialize;
use tower_lsp_server::ls_types::Uri;

use super::arguments::Arguments;
use super::error::CommandError;
use crate::searches::show_candidates;
use crate::services::Services;

#[derive(Serialize)]
pub(super) struct CandidatesReply {
    /// The file that the table was written to.
    uri: Uri,
}

/// Without `kernel`, it takes the kernel on `line`, or else one of the file `uri`, or else any.
pub(super) fn show(
    services: &Services,
    arguments: Arguments,
) -> Result<CandidatesReply, CommandError> {
    let snapshot = services.state.snapshot();
    let path = arguments.path(&snapshot).ok();
    let on_line = path.as_ref().zip(arguments.line).and_then(|(path, line)| {
        snapshot.with_file(path, |file, _| kernel_at(file, line)?.function)?
    });
    let mut entries = snapshot.catalog().shown();
    entries.retain(|entry| arguments.matches_kernel(entry));
    entries.sort_by_key(|entry| {
        let is_on_line = on_line.as_ref().is_some_and(|it| entry.kernel().identity.is_called(it));
        (!is_on_line, !path.as_ref().is_some_and(|path| entry.touches(path)))
    });
    let tuned = entries.iter().find_map(|it| Some((it, snapshot.carry_over(it).tuning()?)));
    let (entry, tuning) = tuned.ok_or(CommandError::NotTuned)?;
    let uri = show_candidates(&services.editor, &entry.loaded.root, tuning)?;
    Ok(CandidatesReply { uri: uri.ok_or(CommandError::RelativeListingPath)? })
}
