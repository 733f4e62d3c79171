//! When a trace's devices worked, and what kept them from it.
//!
//! Every figure is for one device, or the mean of those that worked.

use cyclelens_machine::{Bytes, Microseconds};

use crate::Place;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Timeline {
    /// From the first op's start to the last one's end.
    pub span: Microseconds,
    /// The part of the span in which no op ran.
    pub idle: Microseconds,
    /// The longest stretches of idle time, the longest first.
    pub gaps: Vec<Gap>,
    pub steps: Option<StepTimes>,
    /// It is unknown where the trace does not record the host.
    pub compiles: Option<Vec<Compile>>,
    /// A trace with no collective has none.
    pub collectives: Option<Collectives>,
    pub peak_memory: Option<PeakMemory>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gap {
    /// From the start of the span.
    pub start: Microseconds,
    pub time: Microseconds,
    /// What the host did for most of it, where the trace tells.
    pub host: Option<HostActivity>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostActivity {
    pub name: String,
    /// The user's code that it ran in.
    pub place: Option<Place>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepTimes {
    pub count: u64,
    pub median: Microseconds,
    pub slowest: Microseconds,
    /// The number that the program gave the slowest step, or else its place from 0.
    pub slowest_step: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Compile {
    /// The name of the function.
    pub name: String,
    pub time: Microseconds,
    /// The call that caused it.
    pub place: Option<Place>,
    /// The step that it fell in.
    pub step: Option<i64>,
    /// The function had been compiled before.
    pub is_recompile: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Collectives {
    /// The time in which any was under way.
    pub time: Microseconds,
    /// The part of that time in which the device computed nothing.
    pub exposed: Microseconds,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PeakMemory {
    pub used: Bytes,
    pub capacity: Option<Bytes>,
}
