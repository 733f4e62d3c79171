//! How often a kernel ran, on which devices, and what the hardware counted meanwhile.

use std::collections::BTreeMap;

use cyclelens_machine::{Cycles, Microseconds};

use crate::{OpKind, Unit, short_name};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Runs {
    /// The launches on each device. [`Runs::mean_launches`] is exact where the devices differ.
    pub launches: Option<u64>,
    /// A trace lists each device that ran the kernel.
    pub devices: Vec<DeviceTime>,
    pub counters: Option<Counters>,
    pub scopes: Vec<Scope>,
    /// An op of a trace has this.
    pub traced: Option<TracedOp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TracedOp {
    /// The name of its jitted program. It is empty where the trace does not say.
    pub program: String,
    /// JAX's name for it, as in `jit(step)/layer/dot_general`. It may be empty too.
    pub scope: String,
    /// The kind of op, in the profiler's words, such as `loop fusion`.
    pub category: Option<String>,
    pub kind: OpKind,
    /// It ran on another kind of core, beside the overview's ops, so its time is not added to theirs.
    pub is_beside: bool,
    /// On the mean device. An op that one of four devices ran once has a quarter of a launch.
    pub launches: f64,
    /// The shares of its time and of its launches that came before the first marked step.
    pub time_before_steps: f64,
    pub launches_before_steps: f64,
}

/// What a trace says of its steps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Steps {
    /// How many the program has marked.
    pub marked: Option<u64>,
    pub programs: Vec<ProgramRuns>,
}

/// All the runs of one jitted function in a trace, on the mean device. Several may share a name.
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramRuns {
    pub name: String,
    pub runs: u64,
    pub time: Microseconds,
    /// It is one of JAX's own functions, called outside any `jit`.
    pub is_eager: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeviceTime {
    pub device: String,
    pub launches: u64,
    /// The time of one launch.
    pub time: Microseconds,
}

/// What the hardware counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    /// The counters span the whole capture, idle time included.
    pub whole_capture: bool,
    pub utilization: Utilization,
    /// The share of peak HBM bandwidth.
    pub hbm: Option<f64>,
    /// The share of the cycles in which each stall counter counted.
    pub stalls: BTreeMap<String, f64>,
    /// Each counter's total, by name.
    pub values: BTreeMap<String, f64>,
}

/// A named stretch of a kernel that was timed. Its figures are for one launch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub name: String,
    pub runs: Option<f64>,
    pub time: Option<Microseconds>,
    pub cycles: Option<Cycles>,
    pub counters: Option<Counters>,
}

/// The occupancy of each unit, from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Utilization {
    pub mxu: Option<f64>,
    /// The matmuls' FLOPs over the MXU's peak. This is below `mxu` when they do not fill the array.
    pub mxu_useful: Option<f64>,
    pub valu: Option<f64>,
    pub eup: Option<f64>,
    pub xlu: Option<f64>,
    pub load: Option<f64>,
    pub store: Option<f64>,
    pub scalar: Option<f64>,
}

impl Runs {
    /// Returns the GPU kernel of this name, long or short, among those that a traced op launches.
    pub fn gpu_kernel(&self, name: &str) -> Option<&Scope> {
        let is_it = |kernel: &&Scope| kernel.name == name || short_name(&kernel.name) == name;
        self.scopes.iter().filter(|_| self.traced.is_some()).find(is_it)
    }

    /// Returns the launches on the mean device.
    pub fn mean_launches(&self) -> Option<f64> {
        self.traced.as_ref().map(|op| op.launches).or(self.launches.map(|count| count as f64))
    }
}

impl Utilization {
    pub fn of(&self, unit: Unit) -> Option<f64> {
        match unit {
            Unit::Mxu => self.mxu,
            Unit::Valu => self.valu,
            Unit::Eup => self.eup,
            Unit::Xlu => self.xlu,
            Unit::Load => self.load,
            Unit::Store => self.store,
            Unit::Scalar => self.scalar,
        }
    }

    /// Lists the units whose occupancy is known.
    pub fn known(&self) -> impl Iterator<Item = (Unit, f64)> {
        Unit::ALL.into_iter().filter_map(|unit| Some((unit, self.of(unit)?)))
    }

    pub fn busiest(&self) -> Option<(Unit, f64)> {
        self.known().max_by(|a, b| a.1.total_cmp(&b.1))
    }
}
