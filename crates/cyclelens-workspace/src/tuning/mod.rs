//! Tunes a kernel: runs the edits that `cyclelens-tune` chooses, and keeps what it finds.

pub mod kept;

use std::time::Duration;

use cyclelens_capture::Observer;
use cyclelens_model::tuning::Tuning;

use crate::{Job, LoadError, Settings};

pub const USUAL_BUDGET: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Tune {
    /// The estimate whose kernel is tuned.
    pub job: Job,
    /// Without any, the values are found in the source.
    pub vary: Vec<Vary>,
    pub budget: Duration,
}

/// `NAME=A,B,C`
#[derive(Clone, Debug, PartialEq)]
pub struct Vary {
    pub name: String,
    /// Each is Python source.
    pub values: Vec<String>,
}

impl Tune {
    /// A cancelled search returns what it has found so far.
    pub fn run(&self, _settings: &Settings, _observer: &dyn Observer) -> Result<Tuning, LoadError> {
        unimplemented!()
    }
}
