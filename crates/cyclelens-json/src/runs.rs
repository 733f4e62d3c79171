//! What was recorded of a kernel's runs: devices, scopes, counters and the units' occupancy.

use std::collections::BTreeMap;

use cyclelens_machine::{Cycles, Microseconds};
use cyclelens_model as model;
use serde::{Deserialize, Serialize};
use serde_json::Number;

#[derive(Serialize, Deserialize)]
pub(crate) struct DeviceTime {
    device: String,
    launches: u64,
    time_us: Microseconds,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Scope {
    name: String,
    runs: Option<f64>,
    time_us: Option<Microseconds>,
    cycles: Option<u64>,
    counters: Option<Counters>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Counters {
    whole_capture: bool,
    utilization: Utilization,
    hbm: Option<f64>,
    stalls: BTreeMap<String, f64>,
    values: BTreeMap<String, f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Utilization {
    mxu: Option<f64>,
    mxu_useful: Option<f64>,
    valu: Option<f64>,
    eup: Option<f64>,
    xlu: Option<f64>,
    load: Option<f64>,
    store: Option<f64>,
    scalar: Option<f64>,
}

/// What a later trace needs to find an op again, and to compare it by step.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TracedOp {
    program: String,
    scope: String,
    category: Option<String>,
    kind: model::OpKind,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    beside: bool,
    time_before_steps: f64,
    launches_before_steps: f64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Steps {
    marked: Option<u64>,
    programs: Vec<ProgramRuns>,
}

#[derive(Serialize, Deserialize)]
struct ProgramRuns {
    name: String,
    runs: u64,
    time_us: Microseconds,
    eager: bool,
}

/// Writes the launches as a whole number wherever they are one.
pub(crate) fn launches(runs: &model::Runs) -> Option<Number> {
    match runs.mean_launches().filter(|mean| mean.fract() != 0.0) {
        Some(mean) => Number::from_f64(mean),
        None => runs.launches.map(Number::from),
    }
}

/// A sum of launches on the mean device can miss a whole number by its rounding.
pub(crate) fn whole_if_possible(count: f64) -> Option<Number> {
    let is_whole = (count - count.round()).abs() < 1e-6;
    if is_whole { Some(Number::from(count.round() as u64)) } else { Number::from_f64(count) }
}

impl TracedOp {
    pub(crate) fn of(op: &model::TracedOp) -> TracedOp {
        TracedOp {
            program: op.program.clone(),
            scope: op.scope.clone(),
            category: op.category.clone(),
            kind: op.kind,
            beside: op.is_beside,
            time_before_steps: op.time_before_steps,
            launches_before_steps: op.launches_before_steps,
        }
    }

    pub(crate) fn into_model(self, launches: f64) -> model::TracedOp {
        model::TracedOp {
            program: self.program,
            scope: self.scope,
            category: self.category,
            kind: self.kind,
            is_beside: self.beside,
            launches,
            time_before_steps: self.time_before_steps,
            launches_before_steps: self.launches_before_steps,
        }
    }
}

impl Steps {
    pub(crate) fn of(steps: &model::Steps) -> Steps {
        let program = |model::ProgramRuns { name, runs, time, is_eager }| ProgramRuns {
            name,
            runs,
            time_us: time,
            eager: is_eager,
        };
        Steps {
            marked: steps.marked,
            programs: steps.programs.iter().cloned().map(program).collect(),
        }
    }

    pub(crate) fn into_model(self) -> model::Steps {
        let program = |ProgramRuns { name, runs, time_us, eager }| model::ProgramRuns {
            name,
            runs,
            time: time_us,
            is_eager: eager,
        };
        model::Steps {
            marked: self.marked,
            programs: self.programs.into_iter().map(program).collect(),
        }
    }
}

impl DeviceTime {
    pub(crate) fn of(on: &model::DeviceTime) -> DeviceTime {
        DeviceTime { device: on.device.clone(), launches: on.launches, time_us: on.time }
    }

    pub(crate) fn into_model(self) -> model::DeviceTime {
        model::DeviceTime { device: self.device, launches: self.launches, time: self.time_us }
    }
}

impl Scope {
    pub(crate) fn of(scope: &model::Scope) -> Scope {
        Scope {
            name: scope.name.clone(),
            runs: scope.runs,
            time_us: scope.time,
            cycles: scope.cycles.map(|cycles| cycles.0 as u64),
            counters: scope.counters.as_ref().map(Counters::of),
        }
    }

    pub(crate) fn into_model(self) -> model::Scope {
        model::Scope {
            name: self.name,
            runs: self.runs,
            time: self.time_us,
            cycles: self.cycles.map(|cycles| Cycles(cycles as f64)),
            counters: self.counters.map(Counters::into_model),
        }
    }
}

impl Counters {
    pub(crate) fn of(counters: &model::Counters) -> Counters {
        let model::Counters { whole_capture, utilization, hbm, stalls, values } = counters.clone();
        Counters { whole_capture, utilization: Utilization::of(&utilization), hbm, stalls, values }
    }

    pub(crate) fn into_model(self) -> model::Counters {
        let Counters { whole_capture, utilization, hbm, stalls, values } = self;
        model::Counters {
            whole_capture,
            utilization: utilization.into_model(),
            hbm,
            stalls,
            values,
        }
    }
}

impl Utilization {
    pub(crate) fn of(utilization: &model::Utilization) -> Utilization {
        let model::Utilization { mxu, mxu_useful, valu, eup, xlu, load, store, scalar } =
            *utilization;
        Utilization { mxu, mxu_useful, valu, eup, xlu, load, store, scalar }
    }

    pub(crate) fn into_model(self) -> model::Utilization {
        let Utilization { mxu, mxu_useful, valu, eup, xlu, load, store, scalar } = self;
        model::Utilization { mxu, mxu_useful, valu, eup, xlu, load, store, scalar }
    }
}
