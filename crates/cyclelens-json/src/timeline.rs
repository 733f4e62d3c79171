//! The part of a trace's summary that says when its devices worked.

use cyclelens_machine::{Bytes, Microseconds};
use cyclelens_model::Place;
use cyclelens_model::timeline::{self as model, Cause};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Timeline {
    span_us: Microseconds,
    joint_span_us: Option<Microseconds>,
    idle_us: Microseconds,
    #[serde(default)]
    idle_in_programs_us: Microseconds,
    #[serde(default)]
    only_copying_us: Microseconds,
    #[serde(default)]
    gaps: Vec<Gap>,
    #[serde(default)]
    idle_causes: Vec<IdleCause>,
    steps: Option<Steps>,
    #[serde(default)]
    compiles: Compiles,
    collectives: Option<Collectives>,
    peak_memory: Option<PeakMemory>,
    #[serde(default)]
    devices: Vec<Device>,
}

#[derive(Serialize, Deserialize)]
struct Gap {
    start_us: Microseconds,
    time_us: Microseconds,
    host: Option<HostActivity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_us: Option<Microseconds>,
}

#[derive(Serialize, Deserialize)]
struct IdleCause {
    time_us: Microseconds,
    host: HostActivity,
}

#[derive(Serialize, Deserialize)]
struct HostActivity {
    cause: Cause,
    name: String,
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Steps {
    count: u64,
    median_us: Microseconds,
    slowest_us: Microseconds,
    #[serde(default)]
    slowest_step: i64,
    program: Option<String>,
}

/// The count and the time are null where the trace does not record the host.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Compiles {
    count: Option<usize>,
    time_us: Option<Microseconds>,
    each: Vec<Compile>,
}

#[derive(Serialize, Deserialize)]
struct Compile {
    name: Option<String>,
    time_us: Microseconds,
    tracing_us: Option<Microseconds>,
    file: Option<String>,
    line: Option<u32>,
    step: Option<i64>,
    recompile: bool,
}

#[derive(Serialize, Deserialize)]
struct Collectives {
    time_us: Microseconds,
    exposed_us: Microseconds,
}

#[derive(Serialize, Deserialize)]
struct PeakMemory {
    bytes: u64,
    capacity_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Device {
    device: String,
    runs: u64,
    span_us: Microseconds,
    idle_us: Microseconds,
    computing_us: Microseconds,
    exposed_us: Microseconds,
}

impl Timeline {
    pub(crate) fn of(timeline: &model::Timeline) -> Timeline {
        let gap = |gap: &model::Gap| Gap {
            start_us: gap.start,
            time_us: gap.time,
            host: gap.host.as_ref().map(HostActivity::of),
            host_us: gap.host_time,
        };
        let cause = |cause: &model::IdleCause| IdleCause {
            time_us: cause.time,
            host: HostActivity::of(&cause.host),
        };
        Timeline {
            span_us: timeline.span,
            joint_span_us: timeline.joint_span,
            idle_us: timeline.idle,
            idle_in_programs_us: timeline.idle_in_programs,
            only_copying_us: timeline.only_copying,
            gaps: timeline.gaps.iter().map(gap).collect(),
            idle_causes: timeline.causes.iter().map(cause).collect(),
            steps: timeline.steps.clone().map(|steps| Steps {
                count: steps.count,
                median_us: steps.median,
                slowest_us: steps.slowest,
                slowest_step: steps.slowest_step,
                program: steps.program,
            }),
            compiles: Compiles {
                count: timeline.compiles.as_ref().map(Vec::len),
                time_us: timeline.compile_time(),
                each: timeline.compiles.iter().flatten().map(Compile::of).collect(),
            },
            collectives: (timeline.collectives)
                .map(|it| Collectives { time_us: it.time, exposed_us: it.exposed }),
            peak_memory: timeline.peak_memory.map(|peak| PeakMemory {
                bytes: peak.used.0,
                capacity_bytes: peak.capacity.map(|capacity| capacity.0),
            }),
            devices: timeline.devices.iter().map(Device::of).collect(),
        }
    }

    pub(crate) fn into_model(self) -> model::Timeline {
        let gap = |Gap { start_us, time_us, host, host_us }| model::Gap {
            start: start_us,
            time: time_us,
            host: host.map(HostActivity::into_model),
            host_time: host_us,
        };
        let cause = |IdleCause { time_us, host }| model::IdleCause {
            host: host.into_model(),
            time: time_us,
        };
        let Compiles { count, each, .. } = self.compiles;
        model::Timeline {
            span: self.span_us,
            joint_span: self.joint_span_us,
            idle: self.idle_us,
            idle_in_programs: self.idle_in_programs_us,
            only_copying: self.only_copying_us,
            gaps: self.gaps.into_iter().map(gap).collect(),
            causes: self.idle_causes.into_iter().map(cause).collect(),
            steps: self.steps.map(|steps| model::StepTimes {
                count: steps.count,
                median: steps.median_us,
                slowest: steps.slowest_us,
                slowest_step: steps.slowest_step,
                program: steps.program,
            }),
            compiles: count.map(|_| each.into_iter().map(Compile::into_model).collect()),
            collectives: (self.collectives)
                .map(|it| model::Collectives { time: it.time_us, exposed: it.exposed_us }),
            peak_memory: self.peak_memory.map(|peak| model::PeakMemory {
                used: Bytes(peak.bytes),
                capacity: peak.capacity_bytes.map(Bytes),
            }),
            devices: self.devices.into_iter().map(Device::into_model).collect(),
        }
    }
}

impl HostActivity {
    fn of(host: &model::HostActivity) -> HostActivity {
        let model::HostActivity { cause, name, function, place, .. } = host.clone();
        let (file, line) = split(place);
        HostActivity { cause, name, function, file, line }
    }

    fn into_model(self) -> model::HostActivity {
        let HostActivity { cause, name, function, file, line } = self;
        model::HostActivity { cause, name, function, place: join(file, line), stack: Vec::new() }
    }
}

impl Compile {
    fn of(compile: &model::Compile) -> Compile {
        let (file, line) = split(compile.place.clone());
        Compile {
            name: Some(compile.name.clone()).filter(|name| !name.is_empty()),
            time_us: compile.time,
            tracing_us: compile.tracing,
            file,
            line,
            step: compile.step,
            recompile: compile.is_recompile,
        }
    }

    fn into_model(self) -> model::Compile {
        model::Compile {
            name: self.name.unwrap_or_default(),
            time: self.time_us,
            tracing: self.tracing_us,
            place: join(self.file, self.line),
            step: self.step,
            is_recompile: self.recompile,
            stack: Vec::new(),
        }
    }
}

impl Device {
    fn of(device: &model::DeviceFigures) -> Device {
        Device {
            device: device.name.clone(),
            runs: device.runs,
            span_us: device.span,
            idle_us: device.idle,
            computing_us: device.computing,
            exposed_us: device.exposed,
        }
    }

    fn into_model(self) -> model::DeviceFigures {
        model::DeviceFigures {
            name: self.device,
            runs: self.runs,
            span: self.span_us,
            idle: self.idle_us,
            computing: self.computing_us,
            exposed: self.exposed_us,
        }
    }
}

fn split(place: Option<Place>) -> (Option<String>, Option<u32>) {
    place.map(|place| (place.file, place.line)).unzip()
}

fn join(file: Option<String>, line: Option<u32>) -> Option<Place> {
    file.zip(line).map(|(file, line)| Place { file, line })
}
