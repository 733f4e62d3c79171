//! What one instruction needs of the chip.

use cyclelens_machine::Machine;
use cyclelens_model::{PerUnit, Unit};

use crate::code::{Kind, Operation};

/// A place in a cycle that only a few instructions can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    Valu,
    Load,
    Store,
    Pop,
    Scalar,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Task {
    pub(super) kind: Kind,
    /// Its index in the code.
    pub(super) instruction: u32,
    /// The tasks whose results it needs. Any that are missing are [`NONE`], and come last.
    pub(super) inputs: [u32; 3],
    /// The task before it in its unit's queue.
    pub(super) previous: u32,
    /// The cycles from that task's start to its own.
    pub(super) gap: u16,
    /// The cycles from when its inputs are ready to its own start.
    pub(super) delay: u16,
    /// The cycles from its start until its result is ready.
    pub(super) latency: u16,
    /// The cycles for which it keeps its unit busy.
    pub(super) hold: u16,
    pub(super) slot: Option<Slot>,
    pub(super) unit: Option<Unit>,
    /// Its result takes a vector register.
    pub(super) has_vreg: bool,
}

pub(super) const NONE: u32 = u32::MAX;

impl Task {
    pub(super) fn inputs(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        self.inputs.into_iter().take_while(|&input| input != NONE).map(|input| input as usize)
    }

    pub(super) fn previous(&self) -> Option<usize> {
        (self.previous != NONE).then_some(self.previous as usize)
    }
}

/// Returns how many slots each unit has.
pub(crate) fn capacity(machine: &Machine) -> PerUnit {
    let slots = machine.core.slots.value;
    PerUnit(Unit::ALL.map(|unit| match unit {
        Unit::Mxu => machine.signature.mxus.into(),
        Unit::Xlu => machine.signature.xlus.into(),
        Unit::Eup => 1.0,
        Unit::Valu => slots.valu.into(),
        Unit::Load => slots.load.into(),
        Unit::Store => slots.store.into(),
        Unit::Scalar => slots.scalar.into(),
    }))
}

/// Returns a task with no inputs yet.
pub(super) fn needs(operation: Operation, machine: &Machine) -> Task {
    let (latency, interval) = (&machine.core.latency, &machine.core.interval);
    let scalar = |hold, latency| (Some(Unit::Scalar), Some(Slot::Scalar), hold, latency);
    let xlu = |hold, latency| (Some(Unit::Xlu), None, hold, latency);
    let (unit, slot, hold, latency) = match operation.kind {
        Kind::Constant | Kind::Incoming | Kind::Outgoing | Kind::Join => (None, None, 0, 0),
        Kind::Valu | Kind::Mask if operation.kind == Kind::Mask || operation.name == "select" => {
            (Some(Unit::Valu), Some(Slot::Valu), 1, latency.select.value)
        }
        Kind::Valu | Kind::Mask => (Some(Unit::Valu), Some(Slot::Valu), 1, latency.valu.value),
        Kind::Load => (Some(Unit::Load), Some(Slot::Load), 1, 1),
        Kind::Store => {
            let reload = machine.store_to_load.as_ref().map_or(1, |cycles| cycles.value as u32);
            (Some(Unit::Store), Some(Slot::Store), 1, reload)
        }
        Kind::Eup => (Some(Unit::Eup), Some(Slot::Valu), interval.eup.value, latency.eup.value),
        Kind::LaneReduce => xlu(interval.lane_reduce.value, latency.lane_reduce.value),
        Kind::LanePermute => xlu(interval.lane_permute.value, latency.lane_permute.value),
        Kind::TransposeIn => xlu(interval.transpose.value, interval.transpose.value),
        Kind::TransposeOut => xlu(0, 0),
        // The first matmul may start in the last cycle of the push.
        Kind::Weights { cycles, .. } => {
            (Some(Unit::Mxu), None, cycles.into(), u32::from(cycles).saturating_sub(1))
        }
        Kind::Matmul { cycles, .. } => (Some(Unit::Mxu), None, cycles.into(), latency.mxu.value),
        Kind::Pop => (None, Some(Slot::Pop), 1, 1),
        Kind::Scalar | Kind::Signal | Kind::DmaStart | Kind::Branch { .. } => scalar(1, 1),
        Kind::Predicate => scalar(1, 2),
        Kind::Wait => scalar(2, 2),
        Kind::ScalarLoad => scalar(1, latency.scalar_load.value),
        Kind::ToScalar => scalar(1, latency.to_scalar.value),
    };
    Task {
        kind: operation.kind,
        instruction: 0,
        inputs: [NONE; 3],
        previous: NONE,
        gap: 0,
        delay: if operation.kind == Kind::Pop { operation.immediate as u16 } else { 0 },
        latency: latency as u16,
        hold: hold as u16,
        slot,
        unit,
        has_vreg: matches!(operation.kind, Kind::Incoming | Kind::Valu | Kind::Load | Kind::Pop),
    }
}
