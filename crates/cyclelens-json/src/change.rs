//! What `diff` and `check` write.

use cyclelens_model::{
    self as model, Basis, Certainty, KernelChange, KernelReport, Speed, Yardstick,
};
use serde::Serialize;

use crate::SCHEMA;
use crate::finding::{Finding, Place};

#[derive(Serialize)]
pub struct Diff {
    schema: u32,
    warnings: Vec<String>,
    kernels: Vec<Change>,
}

#[derive(Serialize)]
pub struct Check {
    schema: u32,
    passed: bool,
    failures: Vec<Failure>,
    warnings: Vec<String>,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Failure {
    #[serde(flatten)]
    finding: Finding,
    /// The id of the kernel that fails.
    kernel: Option<String>,
}

#[derive(Serialize)]
struct Change {
    id: String,
    name: String,
    before: Option<Side>,
    after: Option<Side>,
    unit: Option<Yardstick>,
    change: Option<f64>,
    verdict: Speed,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    work: Vec<WorkChange>,
    unlike: Option<String>,
    lines: Vec<LineChange>,
    findings_added: Vec<Finding>,
    findings_removed: Vec<Finding>,
}

#[derive(Serialize)]
struct Side {
    variant: String,
    target: Option<String>,
    basis: Basis,
    certainty: Option<Certainty>,
    value: Option<f64>,
}

#[derive(Serialize)]
struct WorkChange {
    unit: Yardstick,
    before: f64,
    after: f64,
    change: Option<f64>,
}

#[derive(Serialize)]
struct LineChange {
    #[serde(flatten)]
    place: Place,
    source: Option<String>,
    before: Option<f64>,
    after: Option<f64>,
    inclusive_before: Option<f64>,
    inclusive_after: Option<f64>,
}

impl Diff {
    pub fn of(changes: &[KernelChange], warnings: &[String]) -> Diff {
        Diff {
            schema: SCHEMA,
            warnings: warnings.to_vec(),
            kernels: changes.iter().map(Change::of).collect(),
        }
    }
}

impl Check {
    /// Each failure is a finding, with its kernel if it has one.
    pub fn of<'a>(
        failures: impl Iterator<Item = (&'a model::Finding, Option<&'a KernelReport>)>,
        warnings: &[String],
        changes: &[KernelChange],
    ) -> Check {
        let failures: Vec<Failure> = failures
            .map(|(finding, kernel)| Failure {
                finding: Finding::of(finding),
                kernel: kernel.map(|kernel| kernel.identity.id.clone()),
            })
            .collect();
        Check {
            schema: SCHEMA,
            passed: failures.is_empty(),
            failures,
            warnings: warnings.to_vec(),
            changes: changes.iter().map(Change::of).collect(),
        }
    }
}

impl Change {
    fn of(change: &KernelChange) -> Change {
        let side = |side: &model::Side| Side {
            variant: side.variant.to_string(),
            target: side.target.clone(),
            basis: side.basis,
            certainty: side.certainty,
            value: side.value,
        };
        let line = |line: &model::LineChange| LineChange {
            place: Place::of(&line.place),
            source: line.source.clone(),
            before: line.before,
            after: line.after,
            inclusive_before: line.inclusive_before,
            inclusive_after: line.inclusive_after,
        };
        let work = |measure: &model::WorkChange| WorkChange {
            unit: measure.unit,
            before: measure.before,
            after: measure.after,
            change: measure.share().filter(|_| !change.has_other_size()),
        };
        Change {
            id: change.id.clone(),
            name: change.name.clone(),
            before: change.before.as_ref().map(side),
            after: change.after.as_ref().map(side),
            unit: change.unit,
            change: change.change,
            verdict: change.speed(),
            work: change.work.iter().map(work).collect(),
            unlike: change.unlike.as_ref().map(ToString::to_string),
            lines: change.lines.iter().map(line).collect(),
            findings_added: change.findings_added.iter().map(Finding::of).collect(),
            findings_removed: change.findings_removed.iter().map(Finding::of).collect(),
        }
    }
}
