//! What a search has found, and the table of a program's own sweep.

use std::path::{Path, PathBuf};

use cyclelens_model::tuning::{Ending, Tuning};
use cyclelens_model::{KernelReport, words};
use cyclelens_workspace::Profile;

use super::writer::Writer;
use crate::render::{BOLD, DIM, printable};

/// `changed` has the files in which the best candidate's edit was made.
pub(crate) fn tuning(
    tuning: &Tuning,
    changed: Option<&[PathBuf]>,
    directory: &Path,
    is_full: bool,
) -> String {
    let profile = &Profile::default();
    let mut out = Writer { profile, directory, floor: 0.0, is_full, text: String::new() };
    let heading = printable(&words::tuning::heading(tuning));
    out.line(&format!("{BOLD}{}{BOLD:#}  {heading}", printable(&tuning.name)));
    let table = words::tuning::table(tuning, is_full);
    out.columns(&table);
    out.gap();
    out.line(&format!("{BOLD}{}.{BOLD:#}", printable(&words::tuning::outcome(tuning))));
    words::tuning::notes(tuning).iter().for_each(|note| out.wrapped("", note));
    if let Some(fit) = tuning.smallest_fit.filter(|&fit| Some(fit) != tuning.best) {
        let edit = words::tuning::edit(tuning, &tuning.candidates[fit]);
        out.wrapped(
            "",
            &format!("The smallest change that fits is {edit}. Its results were not checked."),
        );
    }
    let rejections = words::tuning::rejections(tuning, is_full);
    if !rejections.is_empty() {
        out.gap();
        rejections.iter().for_each(|sentence| out.wrapped("rejected: ", sentence));
    }
    let mut last = Vec::new();
    match changed {
        Some(files) => {
            let files = Vec::from_iter(files.iter().map(|it| out.path(&it.to_string_lossy())));
            last.push(format!("The edit is made in {}.", files.join(" and ")));
        }
        None if tuning.ending == Ending::Cancelled => last.push("No edit is made.".to_owned()),
        None => last.extend(tuning.proposal().map(|_| "Add --apply to make the edit.".to_owned())),
    }
    if table.row_count() < tuning.candidates.len() {
        last.push("Add --full for every candidate.".to_owned());
    }
    if !last.is_empty() {
        out.line(&format!("\n{}", last.join(" ")));
    }
    out.text
}

impl Writer<'_> {
    pub(super) fn sweep(&mut self, set: &[&KernelReport]) {
        let identity = &set[0].identity;
        self.gap();
        self.line(&format!(
            "{BOLD}{}{BOLD:#}  {} configurations for {}, the fastest first",
            printable(&identity.name),
            set.len(),
            printable(identity.target.as_deref().unwrap_or_default())
        ));
        self.columns(&words::Configurations::of_sweep(set));
        self.wrapped("", "A faster one may do less of the work. `cyclelens tune` checks that.");
    }

    pub(super) fn columns(&mut self, table: &words::Configurations) {
        for (index, row) in table.rows().iter().map(|row| printable(row)).enumerate() {
            self.line(&if index == 0 { format!("{DIM}{row}{DIM:#}") } else { row });
        }
    }
}
