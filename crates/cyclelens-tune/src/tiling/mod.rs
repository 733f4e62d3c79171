//! How a launch divides its work, and how much of each operand it reads and writes.
//!
//! The driver's `pallas/analysis/tiling` describes each launch, and this module compares two such
//! descriptions. A block size can make a kernel faster by making it wrong: with 2,048 rows,
//! `grid = (2048 // 768,)` leaves out the last 512.

mod description;
mod division;
mod problem;
mod work;

use std::collections::BTreeSet;

use cyclelens_model::tuning::{Cause, Effect, Rejection};
use serde::{Deserialize, Serialize};

use self::description::Description;

/// A trial leaves this file in each kernel's folder.
pub const FILE: &str = "tiling.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tiling(Description);

impl Tiling {
    /// Lists what differs from `other` in how the work is divided.
    pub fn effects(&self, other: &Tiling) -> Vec<Effect> {
        division::effects(&self.0, &other.0)
    }

    /// Tells why this launch cannot take the place of `original`, if it cannot.
    pub fn fault(&self, original: &Tiling) -> Option<Rejection> {
        let effects = self.effects(original);
        match problem::difference(&self.0, &original.0, &effects) {
            Some(message) => Some(Rejection { cause: Cause::OtherProblem, message }),
            None => work::fault(&self.0, &original.0, &effects),
        }
    }

    /// Tells what `fault` could not compare in full, as a clause that can follow "because".
    pub fn unchecked(&self, original: &Tiling) -> Option<String> {
        work::unchecked(&self.0, &original.0)
    }

    /// Lists the lengths of the operands' axes, which good block sizes divide.
    pub fn lengths(&self) -> Vec<u64> {
        let lengths = self.0.data().flat_map(|operand| operand.data_shape()).copied();
        BTreeSet::from_iter(lengths).into_iter().collect()
    }
}
