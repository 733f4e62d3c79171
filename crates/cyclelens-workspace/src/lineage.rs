//! Which program a profile is of.

use std::collections::BTreeMap;

use crate::Profile;

impl Profile {
    /// Returns the name of the program that was run for it. Only a capture has one.
    pub fn program(&self) -> Option<String> {
        Some(self.capture.as_ref()?.manifest.command.program_name())
    }

    /// Returns the file that most of a trace's time is called from. Of a trace that someone else
    /// has recorded, that is the nearest thing to a program.
    pub fn main_file(&self) -> Option<&str> {
        let mut files = BTreeMap::<&str, f64>::new();
        for op in self.report.kernels.iter().filter(|_| self.is_trace()) {
            if let Some(outermost) = op.launch.last() {
                *files.entry(&outermost.file).or_default() += op.weight();
            }
        }
        files.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(file, _)| file)
    }

    /// Returns a warning if both are recordings, and of different programs. Their totals then have
    /// nothing to do with each other.
    pub(crate) fn other_program_than(&self, before: &Profile) -> Option<String> {
        let (then, now) = before.program().zip(self.program())?;
        (then != now && self.is_trace() && before.is_trace()).then(|| {
            format!("These are captures of different programs: `{then}`, and then `{now}`.")
        })
    }
}
