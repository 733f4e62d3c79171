//! Attributed figures. Serialized, this is the JSON report: fields may be added, never removed.
//!
//! A figure that is unknown is `None`, and `null` in JSON. It is never zero.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Basis, Bound, Code, Detail, LoopKind, Quantity, Severity, StallReason, Unit};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    /// When the data was recorded, in RFC 3339.
    #[serde(default)]
    pub created: Option<String>,
    /// The versions of the tools that made the data.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// What the user should know about the data as a whole.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Most total time first.
    pub kernels: Vec<KernelReport>,
    /// A trace's ops together, on the lines that call them.
    #[serde(default)]
    pub overview: Option<KernelReport>,
    /// The devices that a trace has ops of.
    #[serde(default)]
    pub devices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelReport {
    pub id: String,
    pub variant: String,
    pub name: String,
    pub target: Option<String>,
    pub basis: Basis,
    pub quantity: Quantity,
    pub detail: Detail,
    pub gpu: bool,
    pub method: Option<String>,
    pub facts: Vec<String>,
    pub launches: Option<u64>,
    pub devices: Vec<DeviceTime>,
    pub counters: Option<Counters>,
    pub scopes: Vec<Scope>,
    pub cores: u32,
    pub cycles: Option<u64>,
    pub time_us: Option<f64>,
    pub lower_bound: bool,
    pub stall_cycles: Option<u64>,
    pub stalls: BTreeMap<StallReason, u64>,
    pub unattributed_cycles: Option<u64>,
    /// Its instructions that spill or fill a register.
    pub spills: Option<u64>,
    pub utilization: Utilization,
    pub dma_busy: Option<f64>,
    pub verdict: Option<Verdict>,
    pub vmem: Option<Vmem>,
    pub assumptions: Vec<String>,
    pub validation: Option<String>,
    pub definition: Option<Place>,
    /// The call that launches the kernel, then its callers.
    pub launch: Vec<Place>,
    /// In order of file and line.
    pub lines: Vec<LineReport>,
    pub loops: Vec<LoopReport>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    /// Counts from 1.
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceTime {
    pub device: String,
    pub launches: u64,
    /// Of one launch.
    pub time_us: f64,
}

/// What limits a TPU kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub bound: Bound,
    /// The part of the time that its busiest resource needs. No reordering makes it faster than that.
    pub of_limit: f64,
    pub message: String,
}

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vmem {
    pub used: u64,
    /// What the compiler lets the kernel have.
    pub limit: u64,
    /// What the core has.
    pub capacity: u64,
}

/// What the hardware counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// They span the whole capture, idle time included.
    pub whole_capture: bool,
    pub utilization: Utilization,
    /// The share of peak HBM bandwidth.
    pub hbm: Option<f64>,
    /// The share of the cycles in which each stall counter counted.
    pub stalls: BTreeMap<String, f64>,
    /// Each counter's total, by name.
    pub values: BTreeMap<String, f64>,
}

/// A named stretch of a kernel that was timed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub name: String,
    /// In one launch.
    pub runs: Option<f64>,
    pub time_us: Option<f64>,
    pub cycles: Option<u64>,
    pub counters: Option<Counters>,
}

/// Occupancy of each unit, from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Utilization {
    pub mxu: Option<f64>,
    /// The matmuls' FLOPs over the MXU's peak. Below `mxu` when they do not fill the array.
    pub mxu_useful: Option<f64>,
    pub valu: Option<f64>,
    pub eup: Option<f64>,
    pub xlu: Option<f64>,
    pub load: Option<f64>,
    pub store: Option<f64>,
    pub scalar: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LineReport {
    #[serde(flatten)]
    pub place: Place,
    /// Its own, as the innermost frame, with the stalls that it causes.
    pub cycles: Option<u64>,
    pub share: Option<f64>,
    pub time_us: Option<f64>,
    pub instructions: u64,
    pub spills: u64,
    /// How often its instructions, or its ops, ran in all.
    pub executions: u64,
    /// Its instructions for the MXU or the tensor cores.
    pub matrix_instructions: u64,
    /// How many of its accesses to a GPU's global memory move each number of bytes a thread.
    pub access_bytes: BTreeMap<u32, u64>,
    /// The most that are live at any of its instructions.
    pub registers: Option<u32>,
    /// In an overview, its costliest ops.
    pub ops: Vec<String>,
    /// Its text, where that is known. It lets a saved report follow edits.
    pub source: Option<String>,
    /// With everything that it calls.
    pub inclusive_cycles: Option<u64>,
    pub stall_cycles: Option<u64>,
    pub stalls: BTreeMap<StallReason, u64>,
    /// A profiler's raw total on this line.
    pub recorded: Option<f64>,
    /// The innermost compiled loop that it runs in.
    pub in_loop: Option<Place>,
    /// Its inclusive cycles in one iteration of that loop, or else in one step of the grid.
    pub cycles_per_iteration: Option<f64>,
    /// Its own working cycles, by the unit that did the work.
    pub units: BTreeMap<Unit, u64>,
    /// The inclusive cycles of each expression that starts on the line, most first.
    pub expressions: Vec<Expression>,
    /// The other lines that wait for this one, most first.
    pub waiters: Vec<Wait>,
    /// The other lines that this one waits for, most first. Their cycles are counted there.
    pub waits_for: Vec<Wait>,
}

/// Columns count UTF-8 bytes from 0, and the end is exclusive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expression {
    pub column: u32,
    pub end_line: u32,
    pub end_column: u32,
    pub cycles: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    #[serde(flatten)]
    pub place: Place,
    pub reason: StallReason,
    pub cycles: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoopReport {
    #[serde(flatten)]
    pub place: Place,
    pub kind: LoopKind,
    /// In all, in one launch. None if unrolled.
    pub iterations: Option<u64>,
    /// On the core that runs the iteration.
    pub cycles_per_iteration: Option<f64>,
    pub cycles: Option<u64>,
    pub time_us: Option<f64>,
    pub stall_cycles: Option<u64>,
    pub utilization: Utilization,
    /// Its utilization is worked out from the kernel's, not counted for the loop.
    pub derived: bool,
    pub counters: Option<Counters>,
    pub stalls: BTreeMap<StallReason, u64>,
    /// What limits it, in words.
    pub bound: Option<String>,
    /// The `def` of the function that is its body, where that is another line.
    pub body_line: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    /// None where the data names no line.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub message: String,
    #[serde(default)]
    pub related: Vec<Related>,
    /// For a `dma-wait` that more buffers would shorten: how many to give the `BlockSpec` here.
    #[serde(default)]
    pub buffers: Option<u32>,
    /// Where that `BlockSpec` starts, in UTF-8 bytes from 0.
    #[serde(default)]
    pub column: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Related {
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
}

impl Report {
    /// The kernels that have lines of their own, then the overview: what is shown on source.
    pub fn annotated(&self) -> impl Iterator<Item = &KernelReport> {
        self.kernels.iter().filter(|kernel| kernel.is_annotated()).chain(&self.overview)
    }
}

impl KernelReport {
    /// What kernels are ranked by: the time of all launches, or their cycles where that is unknown.
    pub fn weight(&self) -> f64 {
        let each = self.time_us.or(self.cycles.map(|cycles| cycles as f64));
        each.unwrap_or(0.0) * self.launches.unwrap_or(1).max(1) as f64
    }

    /// Whether `name` is its name, its id, or the end of its id.
    pub fn is_called(&self, name: &str) -> bool {
        let before = self.id.strip_suffix(name);
        self.name == name
            || before.is_some_and(|before| before.is_empty() || before.ends_with([':', '/', '.']))
    }

    /// False for an op, whose time the overview shows on the line that calls it.
    pub fn is_annotated(&self) -> bool {
        self.detail != Detail::Op || self.definition.is_some()
    }

    pub fn failed_to_compile(&self) -> bool {
        self.findings.iter().any(|finding| finding.code == Code::CompileError)
    }

    /// The part of the kernel that `cycles` are.
    pub fn share_of(&self, cycles: u64) -> f64 {
        self.cycles.filter(|&all| all > 0).map_or(0.0, |all| cycles as f64 / all as f64)
    }

    /// The time that `cycles` of this kernel take.
    pub fn time_of(&self, cycles: u64) -> Option<f64> {
        self.time_us.map(|time| time * self.share_of(cycles))
    }

    pub fn line(&self, file: &str, line: u32) -> Option<&LineReport> {
        let order = |entry: &LineReport| (&*entry.place.file, entry.place.line).cmp(&(file, line));
        self.lines.binary_search_by(order).ok().map(|index| &self.lines[index])
    }

    /// Replaces each path for which `rename` has another.
    pub fn rename_files(&mut self, rename: impl Fn(&str) -> Option<String>) {
        let mut files: Vec<&mut String> = Vec::new();
        files.extend(
            self.definition.iter_mut().chain(&mut self.launch).map(|place| &mut place.file),
        );
        files.extend(self.loops.iter_mut().map(|entry| &mut entry.place.file));
        for line in &mut self.lines {
            files.push(&mut line.place.file);
            files.extend(line.in_loop.as_mut().map(|place| &mut place.file));
            files.extend(
                line.waiters.iter_mut().chain(&mut line.waits_for).map(|wait| &mut wait.place.file),
            );
        }
        for finding in &mut self.findings {
            files.extend(&mut finding.file);
            files.extend(finding.related.iter_mut().map(|related| &mut related.place.file));
        }
        for file in files {
            *file = rename(file).unwrap_or_else(|| std::mem::take(file));
        }
        self.lines.sort_by(|a, b| a.place.cmp(&b.place));
    }

    /// Every place that the report names, but for its findings'.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        let lines = self.lines.iter().map(|line| &line.place);
        let loops = self.loops.iter().map(|entry| &entry.place);
        self.definition.iter().chain(&self.launch).chain(lines).chain(loops)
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

    /// The units whose occupancy is known.
    pub fn known(&self) -> impl Iterator<Item = (Unit, f64)> {
        Unit::ALL.into_iter().filter_map(|unit| Some((unit, self.of(unit)?)))
    }

    pub fn busiest(&self) -> Option<(Unit, f64)> {
        self.known().max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

impl Finding {
    pub fn place(&self) -> Option<Place> {
        Some(Place { file: self.file.clone()?, line: self.line? })
    }
}
