//! What one launch of a kernel computes and moves, however long that takes.

use std::iter::Sum;
use std::ops::AddAssign;

use cyclelens_machine::Bytes;
use serde::{Deserialize, Serialize};

use crate::Certainty;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    /// Those of its matmuls, as they are written.
    pub flops: Option<f64>,
    /// On a GPU, these are the distinct bytes: each counts once, however often it is asked for.
    pub hbm: Option<HbmTraffic>,
    /// What a GPU kernel's loads and stores ask for. Its caches serve what is not distinct.
    pub requested: Option<HbmTraffic>,
    /// The inputs, then the outputs.
    pub operands: Vec<OperandTraffic>,
    /// Only a compile of a Triton kernel has this.
    pub executed: Option<Executed>,
}

/// What a launch does, whatever the caches save. Two compiles of a kernel are compared by it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Executed {
    /// Those of its matmuls.
    pub flops: f64,
    /// What its loads and stores ask for.
    pub requested_bytes: Bytes,
    /// Its other arithmetic, where an op counts once for each element.
    pub elementwise_ops: u64,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HbmTraffic {
    pub read: Bytes,
    pub written: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OperandTraffic {
    pub name: String,
    pub size: Bytes,
    /// Its size in whole tiles, which is what moves.
    pub padded_size: Bytes,
    /// On a GPU, this is what is requested.
    pub moved: HbmTraffic,
}

impl HbmTraffic {
    pub fn total(self) -> Bytes {
        self.read.plus(self.written)
    }
}

impl AddAssign for HbmTraffic {
    fn add_assign(&mut self, other: HbmTraffic) {
        self.read = self.read.plus(other.read);
        self.written = self.written.plus(other.written);
    }
}

impl Sum for HbmTraffic {
    fn sum<I: Iterator<Item = HbmTraffic>>(parts: I) -> HbmTraffic {
        let mut sum = HbmTraffic::default();
        parts.for_each(|part| sum += part);
        sum
    }
}
