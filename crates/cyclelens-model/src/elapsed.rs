//! When things happen in a replayed kernel. Only pictures need this. Times are in cycles.

use std::ops::Range;

use crate::{Span, Unit};

/// The time of the slowest core. Its bundles and its waits add up to the replay's total.
#[derive(Clone, Debug, Default)]
pub struct Elapsed {
    /// For each bundle, the time of all of its runs. A prediction has no real bundles: each of its
    /// entries is a slice of a schedule, of any length.
    pub bundles: Vec<f64>,
    /// The time that the chip adds to the schedule, by the index of the instruction that waits.
    pub waits: Vec<(usize, f64)>,
    pub pipeline: Option<Pipeline>,
    /// Where instructions hold their units, in the order of the bundles. Only a prediction has
    /// this, since each of its instructions stands for many that are spread over the schedule.
    pub holds: Vec<Hold>,
}

/// The part of an instruction's busy time that falls into one slice of the schedule.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    /// An index into the kernel's instructions.
    pub instruction: usize,
    pub unit: Unit,
    pub bundle: u32,
    /// In all runs, as in [`crate::Instruction::busy`].
    pub busy: f64,
}

/// The transfers of a launch, from its start. A long launch is followed only for its first steps.
#[derive(Clone, Debug, Default)]
pub struct Pipeline {
    /// How long it was followed for.
    pub cycles: f64,
    pub is_whole: bool,
    /// When each step begins.
    pub steps: Vec<f64>,
    /// The steps that this core takes in the whole launch.
    pub step_count: u64,
    /// The steps are the grid's. Otherwise they are the iterations of a loop that starts transfers.
    pub is_grid: bool,
    pub streams: Vec<Stream>,
    /// When the core waits for a transfer, with the index of the instruction that waits.
    pub waits: Vec<(Range<f64>, usize)>,
}

/// One operand's transfers in one direction.
#[derive(Clone, Debug)]
pub struct Stream {
    pub operand: String,
    pub is_write: bool,
    /// Its `BlockSpec`, or the line that waits for it.
    pub span: Option<Span>,
    /// From when each transfer is started until it ends.
    pub under_way: Vec<Range<f64>>,
    /// The parts of that time in which its data moves.
    pub moving: Vec<Range<f64>>,
}
