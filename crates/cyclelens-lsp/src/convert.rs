//! Converts between the protocol's types and ours.
//!
//! Our lines count from 1 and our columns are bytes. The protocol's lines count from 0, and its
//! columns are in the encoding that the client chose.

use std::collections::HashMap;

use cyclelens_ide as ide;
use cyclelens_model::{Place, Severity};
use cyclelens_source::Text;
use cyclelens_text::notebook::is_notebook;
use tower_lsp_server::ls_types::{
    CodeAction, CodeActionKind, Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity,
    InlayHint, InlayHintLabel, InlayHintTooltip, Location, NumberOrString, Position, Range,
    TextEdit, Uri, WorkspaceEdit,
};

use crate::documents::Part;
use crate::encoding::Encoding;
use crate::snapshot::Snapshot;

/// Our number of a position's line.
pub(crate) fn line(position: Position) -> u32 {
    position.line.saturating_add(1)
}

pub(crate) fn location(snapshot: &Snapshot, place: &Place, encoding: Encoding) -> Option<Location> {
    let version = snapshot.current(&place.file);
    let range = line_range(version.as_ref().map(|version| &*version.text), place.line, encoding);
    let file = snapshot.documents().uri(&place.file)?;
    let mut parts = snapshot.documents().parts_of(&file).into_iter();
    let in_part =
        parts.find_map(|part| Some(Location::new(part.uri.clone(), part.own_range(range)?)));
    Some(in_part.unwrap_or(Location::new(file, range)))
}

/// There is none for a line that the part does not show.
pub(crate) fn hint(
    hint: ide::Hint,
    part: &Part,
    text: &Text,
    encoding: Encoding,
) -> Option<InlayHint> {
    Some(InlayHint {
        position: part.own_position(line_range(Some(text), hint.line, encoding).end)?,
        label: InlayHintLabel::String(hint.label),
        kind: None,
        text_edits: None,
        tooltip: Some(InlayHintTooltip::String(hint.tooltip)),
        padding_left: Some(true),
        padding_right: None,
        data: None,
    })
}

pub(crate) fn diagnostic(
    snapshot: &Snapshot,
    diagnostic: ide::Diagnostic,
    text: &Text,
    encoding: Encoding,
) -> Diagnostic {
    let related: Vec<_> = diagnostic
        .related
        .into_iter()
        .filter_map(|related| {
            let location = location(snapshot, &related.place, encoding)?;
            Some(DiagnosticRelatedInformation { location, message: related.message })
        })
        .collect();
    Diagnostic {
        range: line_range(Some(text), diagnostic.line, encoding),
        severity: Some(match diagnostic.severity {
            Severity::Error => DiagnosticSeverity::ERROR,
            Severity::Warning => DiagnosticSeverity::WARNING,
            Severity::Information => DiagnosticSeverity::INFORMATION,
        }),
        code: Some(NumberOrString::String(diagnostic.code.to_owned())),
        source: Some("cyclelens".to_owned()),
        message: diagnostic.message,
        related_information: if related.is_empty() { None } else { Some(related) },
        ..Diagnostic::default()
    }
}

/// The first of a line's fixes `is_preferred`.
pub(crate) fn quick_fix(
    snapshot: &Snapshot,
    fix: ide::Fix,
    is_preferred: bool,
    encoding: Encoding,
) -> Option<CodeAction> {
    Some(CodeAction {
        title: fix.title,
        kind: Some(CodeActionKind::QUICKFIX),
        edit: Some(edit(snapshot, fix.replacements, encoding)?),
        is_preferred: Some(is_preferred),
        ..CodeAction::default()
    })
}

/// There is none if any replacement cannot be made, as in a notebook that is not open.
pub(crate) fn edit(
    snapshot: &Snapshot,
    replacements: Vec<ide::Replacement>,
    encoding: Encoding,
) -> Option<WorkspaceEdit> {
    let mut changes: HashMap<Uri, Vec<TextEdit>> = HashMap::new();
    for ide::Replacement { file, replaced, text } in replacements {
        let (version, uri) = (snapshot.current(&file)?, snapshot.documents().uri(&file)?);
        let [start, end] = [replaced.start, replaced.end]
            .map(|(line, byte_column)| position(&version.text, line, byte_column, encoding));
        let mut parts = snapshot.documents().parts_of(&uri).into_iter();
        let (range, part) =
            parts.find_map(|it| Some((it.own_range(Range::new(start, end))?, it)))?;
        if is_notebook(&file) && part.uri == part.file {
            return None;
        }
        changes.entry(part.uri).or_default().push(TextEdit::new(range, text));
    }
    Some(WorkspaceEdit::new(changes))
}

/// The range of a line without its indentation. It is empty if the line's text is unknown.
fn line_range(text: Option<&Text>, line: u32, encoding: Encoding) -> Range {
    let source = text.and_then(|text| text.line(line)).unwrap_or_default();
    let at = |before: &str| Position::new(line.saturating_sub(1), encoding.length(before));
    Range::new(at(&source[..source.len() - source.trim_start().len()]), at(source))
}

fn position(text: &Text, line: u32, byte_column: u32, encoding: Encoding) -> Position {
    let before = text.line(line).and_then(|source| source.get(..byte_column as usize));
    Position::new(line.saturating_sub(1), encoding.length(before.unwrap_or_default()))
}
