//! What one launch of a kernel computes and moves, however long that takes.

use std::iter::Sum;
use std::ops::AddAssign;

use cyclelens_machine::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Bound, Certainty, Roofline};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    /// Those of its matmuls, as they are written. A trace counts an op's other arithmetic too.
    pub flops: Option<f64>,
    /// On a GPU, these are the distinct bytes: each counts once, however often it is asked for.
    pub hbm: Option<HbmTraffic>,
    /// It stands in for `hbm` where a profile does not tell the reads from the writes.
    pub hbm_both_ways: Option<Bytes>,
    /// What a traced op reads and writes in every memory, VMEM and the host's included.
    pub accessed: Option<Bytes>,
    /// It leaves the matrix unit idle, so that its bytes alone give it a verdict.
    pub is_without_matmuls: bool,
    /// What a GPU kernel's loads and stores ask for. Its caches serve what is not distinct.
    pub requested: Option<HbmTraffic>,
    /// The inputs, then the outputs.
    pub operands: Vec<OperandTraffic>,
    /// Only a compile of a Triton kernel has this.
    pub executed: Option<Executed>,
    /// What a measured kernel's `flops` and `hbm` are held against.
    pub peaks: Peaks,
    /// What a profiler measured. Each share here replaces the one that `peaks` would give.
    pub throughput: Shares,
    /// On a TPU of which only the peaks are known, this is all that there is for a total.
    pub floor: Option<Roofline>,
}

/// The most that a chip does in a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peaks {
    /// That of the MXU or the tensor cores, for the type of the kernel's operands.
    pub matrix_flops: Option<f64>,
    /// A kernel whose FLOPs are done by the other units has this instead.
    pub vector_flops: Option<f64>,
    pub hbm_bytes: Option<f64>,
}

/// The share of each resource's peak that a kernel reaches. Above 1, something is not understood.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shares {
    pub mxu: Option<f64>,
    pub vector: Option<f64>,
    pub hbm: Option<f64>,
    pub cache: Option<f64>,
}

impl Work {
    pub fn hbm_total(&self) -> Option<Bytes> {
        self.hbm.map(HbmTraffic::total).or(self.hbm_both_ways)
    }
}

impl Shares {
    pub fn known(&self) -> impl Iterator<Item = (Bound, f64)> + use<> {
        let Shares { mxu, vector, hbm, cache } = *self;
        [(Bound::Mxu, mxu), (Bound::Vector, vector), (Bound::Hbm, hbm), (Bound::Cache, cache)]
            .into_iter()
            .filter_map(|(bound, share)| Some((bound, share?)))
    }

    pub fn highest(&self) -> Option<(Bound, f64)> {
        self.known().max_by(|a, b| a.1.total_cmp(&b.1))
    }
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
