//! The commands that show the code behind a line.

use cyclelens_capture::Store;
use cyclelens_ide::{CodeView, code_view};
use cyclelens_model::ListingKind;
use serde::Serialize;
use tower_lsp_server::ls_types::{Location, MessageType, Position, Range, Uri};

use super::anchor::Anchor;
use super::arguments::Arguments;
use super::error::CommandError;
use super::selection::{Instructions, Selection};
use crate::services::Services;
use crate::snapshot::Snapshot;
use crate::views::Views;

#[derive(Serialize)]
pub(super) struct ShowCodeReply {
    /// The file that the listing was written to.
    uri: Uri,
}

#[derive(Serialize)]
pub(super) struct CodeReply {
    #[serde(flatten)]
    view: CodeView,
    anchor: Anchor,
}

/// Returns the listing, for a plugin to show. With an `anchor`, it is None if nothing has changed.
pub(super) fn code(
    services: &Services,
    arguments: Arguments,
) -> Result<Option<CodeReply>, CommandError> {
    let snapshot = services.state.snapshot();
    let selection = Selection::of(&snapshot, &arguments)?;
    let Some(anchor) = selection.new_anchor(&snapshot, &arguments) else { return Ok(None) };
    Ok(Some(CodeReply {
        view: view(&snapshot, &services.views, &selection, arguments.kind)?,
        anchor,
    }))
}

/// Writes the listing to a read-only file, and asks the editor to show it.
pub(super) fn show_code(
    services: &Services,
    arguments: Arguments,
) -> Result<ShowCodeReply, CommandError> {
    let Services { state, editor, views, .. } = services;
    let snapshot = state.snapshot();
    let selection = Selection::of(&snapshot, &arguments)?;
    let view = view(&snapshot, views, &selection, arguments.kind)?;
    let path = Store::of(&selection.entry.loaded.root).write_view(&view.name, &view.text)?;
    let uri = Uri::from_file_path(&path).ok_or(CommandError::RelativeListingPath)?;
    views.remember(path.clone(), selection.entry, view.origins);
    let start = Position::new(view.marked.first().map_or(0, |line| line - 1), 0);
    if !editor.reveal(Location::new(uri.clone(), Range::new(start, start))) {
        editor.tell(MessageType::INFO, format!("the listing is in {}", path.display()));
    }
    Ok(ShowCodeReply { uri })
}

/// Without a `kind`, this is the kernel's machine code, or a prediction's MLIR.
fn view(
    snapshot: &Snapshot,
    views: &Views,
    selection: &Selection,
    kind: Option<ListingKind>,
) -> Result<CodeView, CommandError> {
    let available = ListingKind::of(selection.entry.kernel());
    let machine_code = *available.first().ok_or(CommandError::NoCode)?;
    let kind = kind.unwrap_or(machine_code);
    if !available.contains(&kind) {
        let is_predicted = selection.entry.kernel().origin.has_predicted_code();
        return Err(match kind {
            ListingKind::Llo | ListingKind::Hlo if is_predicted => CommandError::NeedsCompile(kind),
            _ => CommandError::NoSuchListing { available },
        });
    }
    let Instructions { profile, index } = selection.instructions(snapshot, views)?;
    let listing = profile.listing(index, kind).map_err(CommandError::ListingAbsent)?;
    Ok(code_view(&snapshot.carry_over(&selection.entry), kind, &listing, &selection.origin))
}
