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

    /// Lists how many slots each scratch buffer has, between which its copies take turns.
    pub(crate) fn slots(&self) -> Vec<u64> {
        self.0.buffers.iter().skip(self.0.operands.len()).map(|it| it.unwrap_or(1)).collect()
    }

    /// Lists the lengths of the operands' axes, which good block sizes divide.
    pub fn lengths(&self) -> Vec<u64> {
        let lengths = self.0.data().flat_map(|operand| operand.data_shape()).copied();
        BTreeSet::from_iter(lengths).into_iter().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Assembles a launch with one input of 1,024 rows. `tests/test_tiling.py` has real ones.
    fn launch(block: u64, work: Value) -> Tiling {
        let input = json!({ "name": "x_ref", "dtype": "float32", "shape": [1024, 1] });
        let launch = json!({ "operands": [input], "blocks": [[block, 1]], "work": work });
        serde_json::from_value(launch).unwrap()
    }

    fn reading(elements: u64, is_exact: bool) -> Tiling {
        let input = json!({
            "read": { "elements": elements, "is_exact": is_exact },
            "written": { "elements": 0, "is_exact": true },
            "unused": [0, 0],
            "partial": [],
        });
        let computed = json!({ "flops": 0, "skips": false, "ops": {}, "repeated": {} });
        let work = json!({
            "operands": [input], "outside": [], "sweeps": [], "lines": [], "computed": computed
        });
        launch(256, work)
    }

    #[test]
    fn a_candidate_may_not_be_less_well_known_than_the_original() {
        let cause = |candidate: &Tiling, original| candidate.fault(original).map(|it| it.cause);
        let (exact, bounded) = (reading(1024, true), reading(1024, false));
        assert_eq!(cause(&bounded, &exact), Some(Cause::UnknownWork));
        assert_eq!(cause(&exact, &bounded), None);
        assert_eq!(exact.unchecked(&exact), None);
        assert!(bounded.unchecked(&bounded).unwrap().contains("`x_ref`"));
    }

    #[test]
    fn an_original_that_is_not_known_gives_way_only_to_one_that_reads_everything() {
        let original = launch(128, Value::Null);
        let cause = |candidate: &Tiling| candidate.fault(&original).map(|it| it.cause);
        assert_eq!(cause(&original), None);
        assert_eq!(cause(&reading(1024, true)), None);
        assert_eq!(cause(&reading(768, true)), Some(Cause::UnknownWork));
        assert_eq!(cause(&launch(256, Value::Null)), Some(Cause::UnknownWork));
    }
}
