//! The units of a TensorCore, as a prediction schedules instructions on them. Times are in cycles.

use serde::{Deserialize, Serialize};

use crate::Parameter;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Core {
    /// The vector registers that hold a kernel's values.
    pub vregs: Parameter<u32>,
    pub slots: Parameter<Slots>,
    pub latency: Latencies,
    pub interval: Intervals,
    /// A matmul with fewer weight tiles than there are MXUs is split among them by its rows, into
    /// parts of at least this many.
    pub least_split_rows: Parameter<usize>,
    /// A smaller one is split where that evens out the MXUs' work, into parts of at least this many.
    pub least_shared_rows: Parameter<usize>,
    pub overhead: Overheads,
}

/// How many instructions of each kind can start in one cycle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slots {
    pub valu: u8,
    pub load: u8,
    pub store: u8,
    /// A pop takes a result out of an MXU, an XLU or the EUP.
    pub pop: u8,
    pub scalar: u8,
}

/// The time from an instruction's start until its result can be used or popped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Latencies {
    pub valu: Parameter<u32>,
    /// That of a comparison too.
    pub select: Parameter<u32>,
    pub eup: Parameter<u32>,
    pub lane_reduce: Parameter<u32>,
    pub lane_permute: Parameter<u32>,
    /// From the last vreg that enters the transposer to the first that leaves it.
    pub transpose: Parameter<u32>,
    pub mxu: Parameter<u32>,
    pub scalar_load: Parameter<u32>,
    /// From a vreg to a scalar register.
    pub to_scalar: Parameter<u32>,
}

/// The time for which one vreg holds a unit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Intervals {
    pub eup: Parameter<u32>,
    pub lane_reduce: Parameter<u32>,
    pub lane_permute: Parameter<u32>,
    pub transpose: Parameter<u32>,
    /// A push of 16 rows of weights into an MXU. One that transposes them takes twice as long.
    pub weights: Parameter<u32>,
}

/// What the compiler adds, and no op of a module stands for: scalar code, and lost overlap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overheads {
    /// The compiler's own pipeline takes this in each step of a grid.
    pub step: Parameter<f64>,
    /// It takes this more for each axis of the grid that has several steps.
    pub axis: Parameter<f64>,
    /// It takes this more for each operand that it copies block by block.
    pub window: Parameter<f64>,
    /// It takes this more for each op of those operands' index maps.
    pub index_op: Parameter<f64>,
    /// Working out and checking the addresses of a transfer that the kernel starts.
    pub dma_start: Parameter<f64>,
    /// What a condition takes beyond its branch and that branch's delay slots.
    pub condition: Parameter<f64>,
    /// In a block with matmuls, up to this much of the VALUs' work overlaps with nothing.
    pub unhidden: Parameter<f64>,
    /// What each spill takes beyond its own store, where stores are the limit.
    pub spill: Parameter<f64>,
}
