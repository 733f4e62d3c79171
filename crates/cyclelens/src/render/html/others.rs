//! The table of the kernels and ops that have no section of their own.

use std::path::Path;

use cyclelens_model::{KernelReport, format, words};
use cyclelens_source::Texts;

use crate::render::place_name;

const LONGEST_NAME: usize = 80;

pub(super) struct Others {
    /// How many there are, including those that have no row.
    pub(super) count: usize,
    pub(super) rows: Vec<Other>,
}

/// A figure that is unknown is an empty string.
pub(super) struct Other {
    pub(super) each: String,
    pub(super) launches: String,
    pub(super) name: String,
    pub(super) called_at: String,
}

impl Others {
    pub(super) fn new(
        kernels: &[&KernelReport],
        most_rows: usize,
        texts: &Texts,
        root: &Path,
    ) -> Others {
        let rows = kernels.iter().take(most_rows).map(|kernel| Other::new(kernel, texts, root));
        Others { count: kernels.len(), rows: rows.collect() }
    }
}

impl Other {
    fn new(kernel: &KernelReport, texts: &Texts, root: &Path) -> Other {
        let total = kernel.total.map(|total| words::short(kernel, total));
        let time = kernel.time.map(|time| words::mark(kernel).to_owned() + &format::time(time));
        let call = kernel.launch.first();
        Other {
            each: time.or(total).unwrap_or_default(),
            launches: kernel.runs.mean_launches().map(format::significant).unwrap_or_default(),
            name: kernel.identity.name.chars().take(LONGEST_NAME).collect(),
            called_at: call.map(|place| place_name(place, texts, root)).unwrap_or_default(),
        }
    }
}
