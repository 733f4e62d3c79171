//! The text of a report while it is written, and how lines are added to it.

use std::path::Path;

use cyclelens_model::format::file_name;
use cyclelens_model::{KernelReport, Place};
use cyclelens_source::place_label;
use cyclelens_workspace::Profile;

use crate::render::{place_name, printable, relative};

const WIDTH: usize = 100;

pub(super) struct Writer<'a> {
    pub(super) profile: &'a Profile,
    pub(super) directory: &'a Path,
    pub(super) floor: f64,
    pub(super) is_full: bool,
    pub(super) text: String,
}

impl Writer<'_> {
    /// Whether `kernel` stands for all the ops of a trace.
    pub(super) fn is_overview(&self, kernel: &KernelReport) -> bool {
        self.profile.report.overview.as_ref().is_some_and(|it| std::ptr::eq(it, kernel))
    }

    pub(super) fn path(&self, file: &str) -> String {
        printable(relative(file, self.directory))
    }

    pub(super) fn place(&self, place: &Place) -> String {
        printable(&place_name(place, &self.profile.texts, self.directory))
    }

    /// Leaves out the folders, unless the kernel has lines in another file of the same name.
    pub(super) fn short_place(&self, kernel: &KernelReport, place: &Place) -> String {
        let name = file_name(&place.file);
        if kernel.places().any(|other| other.file != place.file && file_name(&other.file) == name) {
            return self.place(place);
        }
        printable(&place_label(
            name,
            self.profile.texts.get(&place.file).map(AsRef::as_ref),
            place.line,
        ))
    }

    /// Writes `text` after its label, in the column that all labelled text shares.
    pub(super) fn labelled(&mut self, label: &str, text: &str) {
        self.wrapped(&format!("{:<9}", format!("{label}: ")), text);
    }

    pub(super) fn wrapped(&mut self, lead: &str, text: &str) {
        let mut line = lead.to_owned();
        for word in printable(text).split_whitespace() {
            if line.len() > lead.len() && line.chars().count() + word.chars().count() > WIDTH {
                self.line(line.trim_end());
                line = " ".repeat(lead.len());
            }
            line = line + word + " ";
        }
        self.line(line.trim_end());
    }

    pub(super) fn gap(&mut self) {
        if !self.text.is_empty() {
            self.line("");
        }
    }

    pub(super) fn line(&mut self, line: &str) {
        self.text.push_str(line);
        self.text.push('\n');
    }
}
