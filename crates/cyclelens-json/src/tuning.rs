//! What `cyclelens tune` has found.

use cyclelens_model::tuning::{self as model, Cause, Ending};
use cyclelens_model::{Basis, Certainty, words};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::report::SCHEMA;
use crate::variant::typed;

#[derive(Serialize)]
pub struct Tuning {
    schema: u32,
    kernel: String,
    target: String,
    original: Candidate,
    best: Option<Candidate>,
    smallest_fit: Option<Candidate>,
    /// The edit with its gain, or why there is none.
    summary: String,
    applied: bool,
    tie: f64,
    checks: Checks,
    notes: Vec<String>,
    ending: &'static str,
    values: Vec<Tunable>,
    candidates: Vec<Candidate>,
}

#[derive(Serialize)]
struct Candidate {
    parameters: Map<String, Value>,
    cycles: Option<u64>,
    time_us: Option<f64>,
    range_us: Option<[f64; 2]>,
    basis: Option<Basis>,
    certainty: Option<Certainty>,
    vmem_bytes: Option<u64>,
    speedup: Option<f64>,
    tied: bool,
    rejected: Option<String>,
    rejected_as: Option<&'static str>,
}

/// Each is true if the best candidate passed it, false if it was not made, and null if it is not needed.
#[derive(Serialize)]
struct Checks {
    results: Option<bool>,
    other_launches: Option<bool>,
    compiled: Option<bool>,
}

#[derive(Serialize)]
struct Tunable {
    name: String,
    file: String,
    lines: Vec<u32>,
}

impl Tuning {
    pub fn of(tuning: &model::Tuning, is_applied: bool) -> Tuning {
        let candidate = |index: usize| Candidate::of(tuning, &tuning.candidates[index]);
        let passed = |check: &model::Check| {
            (*check != model::Check::NotNeeded).then_some(*check == model::Check::Passed)
        };
        let tunable = |it: &model::Tunable| Tunable {
            name: it.name.clone(),
            file: it.file.clone(),
            lines: it.places.iter().map(|place| place.start.0).collect(),
        };
        Tuning {
            schema: SCHEMA,
            kernel: tuning.kernel.clone(),
            target: tuning.target.clone(),
            original: candidate(tuning.original),
            best: tuning.best.map(candidate),
            smallest_fit: tuning.smallest_fit.map(candidate),
            summary: words::tuning::outcome(tuning),
            applied: is_applied,
            tie: tuning.tie,
            checks: Checks {
                results: passed(&tuning.results),
                other_launches: passed(&tuning.other_launches),
                compiled: passed(&tuning.compile),
            },
            notes: words::tuning::notes(tuning),
            ending: match tuning.ending {
                Ending::Exhausted => "exhausted",
                Ending::OutOfTime => "out-of-time",
                Ending::Cancelled => "cancelled",
            },
            values: tuning.tunables.iter().map(tunable).collect(),
            candidates: (0..tuning.candidates.len()).map(candidate).collect(),
        }
    }
}

impl Candidate {
    fn of(tuning: &model::Tuning, candidate: &model::Candidate) -> Candidate {
        let names = tuning.tunables.iter().map(|tunable| tunable.name.clone());
        let figures = candidate.figures;
        Candidate {
            parameters: names.zip(candidate.values.iter().map(|value| typed(value))).collect(),
            cycles: figures.map(|it| it.cycles),
            time_us: figures.map(|it| it.time_us),
            range_us: figures
                .and_then(|it| Some(<[f64; 2]>::from(it.range?).map(|by| by * it.time_us))),
            basis: figures.map(|it| it.basis),
            certainty: figures.map(|it| it.certainty),
            vmem_bytes: figures.and_then(|it| it.vmem_bytes),
            speedup: tuning.speed_up(candidate),
            tied: tuning.is_tied(candidate),
            rejected: candidate.rejected.as_ref().map(|it| it.message.clone()),
            rejected_as: candidate.cause().map(|cause| match cause {
                Cause::OtherProblem => "other-problem",
                Cause::LessWork => "less-work",
                Cause::UnknownWork => "unknown-work",
                Cause::Refused => "refused",
                Cause::Uncertain => "uncertain",
                Cause::Vmem => "vmem",
                Cause::OtherResults => "other-results",
                Cause::OtherLaunch => "other-launch",
            }),
        }
    }
}
