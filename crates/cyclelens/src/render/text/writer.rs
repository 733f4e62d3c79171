//! The text of a report while it is written, and how lines are added to it.

use std::collections::BTreeSet;
use std::path::Path;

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

    /// Keeps only the folders that tell the file from the kernel's other files of the same name.
    pub(super) fn short_place(&self, kernel: &KernelReport, place: &Place) -> String {
        let file = relative(&place.file, self.directory);
        let others = kernel.places().filter(|other| other.file != place.file);
        let others = BTreeSet::from_iter(others.map(|other| Path::new(&other.file)));
        let mut endings = file.rmatch_indices('/').map(|(slash, _)| &file[slash + 1..]);
        let ending = endings.find(|ending| !others.iter().any(|other| other.ends_with(ending)));
        let text = self.profile.texts.get(&place.file).map(AsRef::as_ref);
        printable(&place_label(ending.unwrap_or(file), text, place.line))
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
