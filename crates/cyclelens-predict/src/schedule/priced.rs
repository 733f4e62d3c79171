//! What scheduling a block gives.

use cyclelens_machine::Bytes;
use cyclelens_model::{PerUnit, StallReason, Unit};

use crate::code::{Known, Multiplied};
use crate::graph::OpId;

/// What one run of a block takes, apart from waits for transfers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Priced {
    pub(crate) cycles: f64,
    /// Their work and their stalls add up to `cycles`. They are in the order of the schedule.
    pub(crate) costs: Vec<Cost>,
    /// The cycle in which each op that starts a transfer or signals a semaphore does so.
    pub(crate) issued: Vec<(OpId, f64)>,
    /// The cycles before its first vector instruction. A block that has none has no such figure.
    pub(crate) lead: Option<f64>,
    /// Its last cycles, in which the vector units work off their queue. The scalar unit is free
    /// then, and goes on with the next blocks.
    pub(crate) tail: f64,
    /// The length of its code, for the core's capacity.
    pub(crate) code_length: usize,
    /// The VMEM that its spills take.
    pub(crate) spilled: Bytes,
    /// It was too large to schedule, so `cycles` is only what its busiest unit needs.
    pub(crate) is_lower_bound: bool,
    /// What the units do in each of its cycles, for pictures.
    pub(crate) timeline: Vec<Stretch>,
}

/// What the instructions of one op on one unit cost in one run.
#[derive(Clone, Debug)]
pub(crate) struct Cost {
    pub(crate) op: OpId,
    pub(crate) unit: Unit,
    pub(crate) known: Known,
    pub(crate) instructions: u64,
    /// Those of its instructions that spill a value, or load one that was spilled.
    pub(crate) spills: u64,
    /// The cycle of its first instruction.
    pub(crate) start: f64,
    /// Its part of the cycles in which some unit worked.
    pub(crate) work: f64,
    pub(crate) stalls: Vec<Stall>,
    /// The cycles for which it occupied a slot of its unit, summed over the slots.
    pub(crate) busy: f64,
    /// The part of its work in which spills, and no compute unit, were the limit.
    pub(crate) spill_bound: f64,
    pub(crate) is_relayout: bool,
    /// Only a matmul's cost on the MXU has this.
    pub(crate) matmul: Option<Multiplied>,
}

/// Cycles in which no unit works.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stall {
    pub(crate) reason: StallReason,
    pub(crate) cycles: f64,
    /// The index, in the block's costs, of what is waited for.
    pub(crate) cause: Option<usize>,
}

/// A part of a block's cycles. A block has at most a few hundred.
#[derive(Clone, Debug)]
pub(crate) struct Stretch {
    pub(crate) cycles: f64,
    /// The slot-cycles of each unit in it.
    pub(crate) busy: PerUnit,
    /// The index, in the block's costs, of what has most of it.
    pub(crate) cost: usize,
}
