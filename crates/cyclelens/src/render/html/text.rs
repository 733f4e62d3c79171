//! The pieces of text that several parts of the page show.

use std::path::Path;

use cyclelens_model::{Colours, Finding, Place, Severity};
use cyclelens_source::Texts;

use crate::render::place_name;

/// A sentence of ours, split at the backticks that quote names.
pub(super) struct Message {
    pub(super) parts: Vec<Part>,
}

pub(super) struct Part {
    pub(super) text: String,
    pub(super) is_name: bool,
}

/// A finding, without its place.
pub(super) struct Note {
    /// The CSS class that gives the note its colour.
    pub(super) severity: &'static str,
    pub(super) code: &'static str,
    pub(super) message: Message,
}

impl Message {
    pub(super) fn new(text: &str) -> Message {
        let parts = text.split('`').enumerate();
        let parts = parts.map(|(index, text)| Part { text: text.into(), is_name: index % 2 == 1 });
        Message { parts: parts.collect() }
    }
}

impl Note {
    pub(super) fn new(finding: &Finding) -> Note {
        let severity = match finding.severity {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Information => "information",
        };
        Note { severity, code: finding.code.name(), message: Message::new(&finding.message) }
    }
}

#[derive(Clone)]
pub(super) struct Link {
    pub(super) text: String,
    pub(super) anchor: String,
}

/// Names the lines of one section, and gives each its colour and its address within the page.
pub(super) struct Paths<'a> {
    pub(super) texts: &'a Texts,
    pub(super) root: &'a Path,
    /// The section's own address.
    pub(super) id: String,
    pub(super) files: Vec<&'a str>,
    pub(super) colours: Colours<'a>,
}

impl Paths<'_> {
    pub(super) fn name(&self, place: &Place) -> String {
        place_name(place, self.texts, self.root)
    }

    pub(super) fn link(&self, place: &Place) -> Link {
        Link { text: self.name(place), anchor: self.anchor(place) }
    }

    /// A file that the section does not show leads to the section itself.
    pub(super) fn anchor(&self, place: &Place) -> String {
        match self.files.iter().position(|file| *file == place.file) {
            Some(file) => format!("{}-{file}-{}", self.id, place.line),
            None => self.id.clone(),
        }
    }
}

/// Returns the CSS class of a line's colour.
pub(super) fn colour_class(colour: Option<usize>) -> String {
    colour.map_or("other".to_owned(), |number| format!("c{number}"))
}
