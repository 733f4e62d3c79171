//! What a place is called where the text of its line is not known.

use crate::{LineReport, Place, Report};

impl Report {
    /// Returns the function that a place is in, or else its scope, where the profile tells.
    pub fn function_at(&self, place: &Place) -> Option<&str> {
        self.lines_at(place).find_map(|line| line.function.as_deref())
    }

    /// The overview comes first, since it has the lines of all of a trace's ops.
    fn lines_at<'a>(&'a self, place: &Place) -> impl Iterator<Item = &'a LineReport> {
        let kernels = self.overview.iter().chain(&self.kernels);
        kernels.filter_map(|kernel| kernel.line(&place.file, place.line))
    }
}

impl LineReport {
    /// Returns the name that stands in for its text, unless that is known.
    pub fn name_without_source(&self) -> Option<&str> {
        self.function.as_deref().filter(|_| self.source.is_none())
    }
}
