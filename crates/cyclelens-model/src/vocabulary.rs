//! The fixed sets of names that reports use. Their spellings are part of the JSON contract.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// How a figure was obtained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The real compiler's schedule, replayed.
    #[default]
    Estimated,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Basis::Estimated => "estimated",
        }
    }
}

/// A kind of execution unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Mxu,
    Valu,
    Eup,
    Xlu,
    Load,
    Store,
    Scalar,
}

impl Unit {
    pub const ALL: [Unit; 7] =
        [Unit::Mxu, Unit::Valu, Unit::Eup, Unit::Xlu, Unit::Load, Unit::Store, Unit::Scalar];

    pub fn label(self) -> &'static str {
        match self {
            Unit::Mxu => "MXU",
            Unit::Valu => "VALU",
            Unit::Eup => "EUP",
            Unit::Xlu => "XLU",
            Unit::Load => "loads",
            Unit::Store => "stores",
            Unit::Scalar => "scalar",
        }
    }

    /// Whether the unit does a kernel's arithmetic, rather than feeding or steering it.
    pub fn computes(self) -> bool {
        matches!(self, Unit::Mxu | Unit::Valu | Unit::Eup | Unit::Xlu)
    }
}

/// One number for each [`Unit`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PerUnit(pub [f64; Unit::ALL.len()]);

impl PerUnit {
    pub fn add(&mut self, other: &PerUnit) {
        for unit in Unit::ALL {
            self[unit] += other[unit];
        }
    }
}

impl Index<Unit> for PerUnit {
    type Output = f64;

    fn index(&self, unit: Unit) -> &f64 {
        &self.0[unit as usize]
    }
}

impl IndexMut<Unit> for PerUnit {
    fn index_mut(&mut self, unit: Unit) -> &mut f64 {
        &mut self.0[unit as usize]
    }
}

/// Why no unit worked in a cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StallReason {
    MxuResult,
    XluResult,
    EupResult,
    DmaWait,
    /// The wait for the first blocks, which nothing can overlap.
    DmaFill,
    /// The wait for the last blocks to be written.
    DmaDrain,
    BranchDelay,
    /// The latency of an ordinary instruction, such as a load or a scalar comparison.
    Dependency,
    /// A bundle whose instructions were all turned off by their predicates.
    PredicatedOff,
}

impl StallReason {
    pub fn label(self) -> &'static str {
        match self {
            StallReason::MxuResult => "MXU result",
            StallReason::XluResult => "XLU result",
            StallReason::EupResult => "EUP result",
            StallReason::DmaWait => "DMA wait",
            StallReason::DmaFill => "first DMA in",
            StallReason::DmaDrain => "last DMA out",
            StallReason::BranchDelay => "branch delay",
            StallReason::Dependency => "instruction latency",
            StallReason::PredicatedOff => "predicated off",
        }
    }

    /// Whether this is a wait for the result of a long-latency unit.
    pub fn awaits_result(self) -> bool {
        matches!(self, StallReason::MxuResult | StallReason::XluResult | StallReason::EupResult)
    }

    pub fn awaits_transfer(self) -> bool {
        matches!(self, StallReason::DmaWait | StallReason::DmaFill | StallReason::DmaDrain)
    }
}

/// The stable code of a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    Stall,
    DmaWait,
    Spill,
    MxuIdle,
    CompileError,
}

impl Code {
    pub fn name(self) -> &'static str {
        match self {
            Code::Stall => "stall",
            Code::DmaWait => "dma-wait",
            Code::Spill => "spill",
            Code::MxuIdle => "mxu-idle",
            Code::CompileError => "compile-error",
        }
    }
}

/// Ordered from the most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Error,
    Warning,
    Information,
}

/// How a loop is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoopKind {
    Grid,
    #[default]
    Loop,
    /// It left no loop in the compiled code.
    Unrolled,
}

/// What a cost is shown in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Cycles,
    Time,
    Share,
    PerIteration,
}

impl Measure {
    pub const ALL: [Measure; 4] =
        [Measure::Cycles, Measure::Time, Measure::Share, Measure::PerIteration];

    pub fn name(self) -> &'static str {
        match self {
            Measure::Cycles => "cycles",
            Measure::Time => "time",
            Measure::Share => "share",
            Measure::PerIteration => "per-iteration",
        }
    }

    /// The one after it, round and round.
    pub fn next(self) -> Measure {
        Measure::ALL[(self as usize + 1) % Measure::ALL.len()]
    }
}
