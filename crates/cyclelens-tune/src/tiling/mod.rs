//! How a launch divides its work, and how much of each operand it reads and writes.

use cyclelens_model::tuning::{Effect, Rejection};
use serde::{Deserialize, Serialize};

/// A trial leaves this file in each kernel's folder.
pub const FILE: &str = "tiling.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tiling {}

impl Tiling {
    /// Lists what differs from `other` in how the work is divided.
    pub fn effects(&self, _other: &Tiling) -> Vec<Effect> {
        unimplemented!()
    }

    /// Tells why this launch cannot take the place of `original`, if it cannot.
    pub fn fault(&self, _original: &Tiling) -> Option<Rejection> {
        unimplemented!()
    }

    /// Lists the lengths of the operands' axes, which good block sizes divide.
    pub fn lengths(&self) -> Vec<u64> {
        unimplemented!()
    }
}
