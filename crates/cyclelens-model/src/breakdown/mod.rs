//! A trace's ops, added up by kernel, by category and by scope, and what to fix first.
//!
//! Every figure is for the whole trace, on one device or the mean of those that worked.

mod efficiency;
pub mod words;

use cyclelens_machine::Microseconds;

pub use self::efficiency::Efficiency;
use crate::{Code, Place};

/// Each list of groups has the most time first, and adds up to `time`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breakdown {
    /// That of all the ops.
    pub time: Microseconds,
    /// A kernel that each layer calls is one group.
    pub kernels: Vec<Group>,
    /// Like `kernels`, but those whose names differ only in their sizes are one group.
    pub families: Vec<Group>,
    /// It is empty if no op has a category.
    pub categories: Vec<Group>,
    /// It is empty if no op has a scope.
    pub scopes: Vec<Group>,
    /// The families on other cores, such as a TPU's SparseCores. They are in none of the above.
    pub beside: Vec<Group>,
    /// The most time at stake first. Each is a finding of the overview too.
    pub fixes: Vec<Fix>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: String,
    /// That of its ops, if they share one.
    pub category: Option<String>,
    /// Its ops, as indices into the report's kernels, the costliest first.
    pub ops: Vec<usize>,
    /// How many differently named kernels those are.
    pub kernels: usize,
    pub launches: f64,
    pub time: Microseconds,
    /// The lines that call its ops, the costliest first.
    pub places: Vec<Place>,
    /// The innermost scope or function that all its ops are in, or else their program.
    pub scope: Option<String>,
    pub efficiency: Efficiency,
}

/// A family of kernels that is worth working on.
#[derive(Clone, Debug, PartialEq)]
pub struct Fix {
    /// The family's name, which `--kernel` takes.
    pub name: String,
    pub code: Code,
    pub place: Option<Place>,
    /// The most that could be saved. Where nothing is known of its work, that is all its time.
    pub at_stake: Microseconds,
    /// What it takes and how good that is, in a sentence.
    pub problem: String,
    pub advice: String,
}

impl Group {
    /// A shell expands the `*` in a family's name, so what stands before it will do.
    pub fn is_called(&self, name: &str) -> bool {
        let stem = self.name.split_once('*').map(|(stem, _)| stem);
        self.name == name
            || stem.is_some_and(|it| {
                !name.is_empty() && [it, it.trim_end_matches(['_', '-'])].contains(&name)
            })
    }
}

impl Fix {
    pub fn message(&self) -> String {
        format!("{} {}", self.problem, self.advice)
    }
}
