//! Between the protocol's positions and URIs, and our lines and paths.

use cyclelens_ide as ide;
use cyclelens_model::{Place, Severity};
use cyclelens_source::Text;
use cyclelens_workspace::canonical;
use tower_lsp_server::ls_types::{
    Diagnostic, DiagnosticRelatedInformation, DiagnosticSeverity, InlayHint, InlayHintLabel,
    Location, NumberOrString, Position, Range, Uri,
};

use crate::state::State;

/// What the protocol's columns count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Encoding {
    Utf8,
    #[default]
    Utf16,
}

impl Encoding {
    pub(crate) fn width(self, character: char) -> u32 {
        match self {
            Encoding::Utf8 => character.len_utf8() as u32,
            Encoding::Utf16 => character.len_utf16() as u32,
        }
    }

    fn length(self, text: &str) -> u32 {
        text.chars().map(|character| self.width(character)).sum()
    }
}

/// None for anything but a file.
pub(crate) fn path(uri: &Uri) -> Option<String> {
    let path = uri.to_file_path().filter(|_| uri.scheme().as_str().eq_ignore_ascii_case("file"))?;
    Some(canonical(&path).to_string_lossy().into_owned())
}

/// Our number of a position's line.
pub(crate) fn line(position: Position) -> u32 {
    position.line.saturating_add(1)
}

/// A line without its indentation.
pub(crate) fn line_range(text: Option<&Text>, line: u32, encoding: Encoding) -> Range {
    let source = text.and_then(|text| text.line(line)).unwrap_or_default();
    let at = |before: &str| Position::new(line.saturating_sub(1), encoding.length(before));
    Range::new(at(&source[..source.len() - source.trim_start().len()]), at(source))
}

/// Of a line and a byte column.
pub(crate) fn position(text: &Text, (line, column): (u32, u32), encoding: Encoding) -> Position {
    let before = text.line(line).and_then(|source| source.get(..column as usize));
    Position::new(line.saturating_sub(1), encoding.length(before.unwrap_or_default()))
}

pub(crate) fn location(state: &State, place: &Place) -> Option<Location> {
    let version = state.documents.current(&place.file);
    let range = line_range(
        version.as_ref().map(|version| &version.text),
        place.line,
        state.abilities().encoding,
    );
    Some(Location::new(state.documents.uri(&place.file)?, range))
}

pub(crate) fn hint(hint: ide::Hint, text: &Text, encoding: Encoding) -> InlayHint {
    InlayHint {
        position: line_range(Some(text), hint.line, encoding).end,
        label: InlayHintLabel::String(hint.label),
        kind: None,
        text_edits: None,
        tooltip: None,
        padding_left: Some(true),
        padding_right: None,
        data: None,
    }
}

pub(crate) fn diagnostic(state: &State, diagnostic: ide::Diagnostic, text: &Text) -> Diagnostic {
    let related = diagnostic.related.into_iter().filter_map(|related| {
        Some(DiagnosticRelatedInformation {
            location: location(state, &related.place)?,
            message: related.message,
        })
    });
    Diagnostic {
        range: line_range(Some(text), diagnostic.line, state.abilities().encoding),
        severity: Some(match diagnostic.severity {
            Severity::Error => DiagnosticSeverity::ERROR,
            Severity::Warning => DiagnosticSeverity::WARNING,
            Severity::Information => DiagnosticSeverity::INFORMATION,
        }),
        code: Some(NumberOrString::String(diagnostic.code.name().to_owned())),
        source: Some("cyclelens".to_owned()),
        message: diagnostic.message,
        related_information: Some(related.collect()).filter(|related: &Vec<_>| !related.is_empty()),
        ..Diagnostic::default()
    }
}
