//! How sure a figure is, and the mark that says so. The spellings are part of the JSON contract.

use serde::{Deserialize, Serialize};

use crate::Basis;

/// The surest comes first. A figure is as sure as the worst of its assumptions leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    Measured,
    /// Every branch, trip count and transfer is known.
    Modelled,
    /// Something is left out that can only add.
    LowerBound,
    /// An unknown could move it either way.
    Guessed,
}

impl Certainty {
    /// What stands before a short figure.
    pub fn mark(self) -> &'static str {
        match self {
            Certainty::Measured | Certainty::Modelled => "",
            Certainty::LowerBound => "≥",
            Certainty::Guessed => "~",
        }
    }

    /// What stands before cycles or a time. Even a modelled prediction is approximate.
    pub fn mark_on(self, basis: Basis) -> &'static str {
        match (self, basis) {
            (Certainty::Modelled, Basis::Predicted) => "~",
            _ => self.mark(),
        }
    }

    /// What such a figure is, in running text.
    pub fn noun(self) -> &'static str {
        match self {
            Certainty::Measured => "a measurement",
            Certainty::Modelled => "modelled",
            Certainty::LowerBound => "a lower bound",
            Certainty::Guessed => "a guess",
        }
    }
}
