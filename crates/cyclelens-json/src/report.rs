//! A whole report, and its version.

use std::collections::BTreeMap;

use cyclelens_model as model;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::breakdown::Breakdown;
use crate::kernel::Kernel;
use crate::migration::migrate;
use crate::program::Program;
use crate::runs::Steps;
use crate::timeline::Timeline;

pub const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    schema: u32,
    #[serde(default)]
    created: Option<String>,
    #[serde(default)]
    versions: BTreeMap<String, String>,
    #[serde(default)]
    warnings: Vec<String>,
    ended_early: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    summary: Option<Summary>,
    kernels: Vec<Kernel>,
    #[serde(default)]
    programs: Vec<Program>,
    #[serde(default)]
    overview: Option<Kernel>,
    #[serde(default)]
    devices: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    step_counts: Option<Steps>,
}

/// What only a trace has.
#[derive(Serialize, Deserialize)]
struct Summary {
    #[serde(flatten)]
    timeline: Option<Timeline>,
    /// It is worked out again from the kernels when a report is read.
    #[serde(flatten, skip_deserializing)]
    breakdown: Option<Breakdown>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("it has no `schema`")]
    NotAReport,
    #[error("it has schema {0}. Upgrade cyclelens")]
    NewerSchema(u64),
    #[error("{0}. Write it again with `cyclelens report --format json`")]
    Damaged(#[from] serde_json::Error),
}

impl Report {
    pub fn of(report: &model::Report) -> Report {
        Report {
            schema: SCHEMA,
            created: report.created.clone(),
            versions: report.versions.clone(),
            warnings: report.warnings.clone(),
            ended_early: report.has_ended_early,
            cancelled: report.is_partial,
            summary: (report.breakdown.is_some() || report.timeline.is_some()).then(|| Summary {
                timeline: report.timeline.as_ref().map(Timeline::of),
                breakdown: report.breakdown.as_ref().map(Breakdown::of),
            }),
            kernels: report.kernels.iter().map(Kernel::of).collect(),
            programs: report.programs.iter().filter_map(Program::of).collect(),
            overview: report.overview.as_ref().map(Kernel::of),
            devices: report.devices.clone(),
            step_counts: report.steps.as_ref().map(Steps::of),
        }
    }

    /// Reads a report that this release, or an earlier one, has written.
    pub fn read(mut json: Value) -> Result<model::Report, ReadError> {
        let schema = json["schema"].as_u64().ok_or(ReadError::NotAReport)?;
        if schema > SCHEMA.into() {
            return Err(ReadError::NewerSchema(schema));
        }
        migrate(&mut json);
        let report: Report = serde_json::from_value(json)?;
        Ok(model::Report {
            created: report.created,
            versions: report.versions,
            has_ended_early: report.ended_early,
            is_partial: report.cancelled,
            warnings: report.warnings,
            kernels: report.kernels.into_iter().map(Kernel::into_model).collect(),
            programs: report.programs.into_iter().map(Program::into_model).collect(),
            overview: report.overview.map(Kernel::into_model),
            devices: report.devices,
            steps: report.step_counts.map(Steps::into_model),
            timeline: report.summary.and_then(|it| it.timeline).map(Timeline::into_model),
            breakdown: None,
        })
    }
}
