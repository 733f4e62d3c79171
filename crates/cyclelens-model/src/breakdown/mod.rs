//! A trace's ops, added up by kernel, by category and by scope.
//!
//! Every figure is for the whole trace, on one device or the mean of those that worked.

use cyclelens_machine::Microseconds;

use crate::{Place, Verdict};

/// Each list has the most time first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breakdown {
    /// A kernel that each layer calls is one group.
    pub kernels: Vec<Group>,
    /// Like `kernels`, but those whose names differ only in their sizes are one group.
    pub families: Vec<Group>,
    pub categories: Vec<Group>,
    pub scopes: Vec<Group>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: String,
    /// That of its ops, if they share one.
    pub category: Option<String>,
    /// Its ops, as indices into the report's kernels.
    pub ops: Vec<usize>,
    pub launches: f64,
    pub time: Microseconds,
    /// The lines that call its ops, the costliest first.
    pub places: Vec<Place>,
    pub rates: Rates,
    pub verdict: Option<Verdict>,
    /// The time that it would lose by running at the chip's limit.
    pub savable: Option<Microseconds>,
}

/// What was achieved in each second of measured time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub flops: Option<f64>,
    pub hbm_bytes: Option<f64>,
}
