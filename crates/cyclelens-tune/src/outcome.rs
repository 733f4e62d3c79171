//! What one run tells of a candidate.

use cyclelens_model::format::bytes;
use cyclelens_model::tuning::{Cause, Figures, Rejection};
use cyclelens_model::{Code, KernelReport};
use serde::{Deserialize, Serialize};

use crate::tiling::Tiling;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub figures: Option<Figures>,
    /// There is none if the program failed before it launched the kernel.
    pub tiling: Option<Tiling>,
    /// The buffers of each operand of its `emit_pipeline`s.
    pub pipelined: Vec<u64>,
    /// What is wrong with it, whatever the original does.
    pub flaw: Option<Rejection>,
}

impl Outcome {
    pub fn of(kernel: &KernelReport, tiling: Option<Tiling>, pipelined: Vec<u64>) -> Outcome {
        Outcome { figures: Figures::of(kernel), tiling, pipelined, flaw: flaw(kernel) }
    }

    /// For a run that has not launched the kernel. `why` may lack its full stop.
    pub fn refused(why: &str) -> Outcome {
        Outcome { flaw: Some(rejection(Cause::Refused, why)), ..Outcome::default() }
    }

    /// Tells why it cannot take the place of `original`, if it cannot.
    pub fn rejection(&self, original: &Outcome) -> Option<Rejection> {
        match (&self.tiling, &original.tiling) {
            (Some(own), Some(theirs)) => {
                // `emit_pipeline` is right with any number. A kernel's own copies may run ahead by a fixed one.
                let may_race = lost(&theirs.slots(), &own.slots())
                    > lost(&original.pipelined, &self.pipelined);
                let race = "The kernel has fewer buffers for its own copies, so one may be overwritten while it is in use";
                let race = may_race.then(|| rejection(Cause::UnknownWork, race));
                own.fault(theirs).or(race).or(self.flaw.clone())
            }
            _ => self.flaw.clone().or_else(|| {
                Some(rejection(Cause::UnknownWork, "What it reads and writes cannot be told"))
            }),
        }
    }
}

fn lost(before: &[u64], after: &[u64]) -> u64 {
    before.iter().zip(after).map(|(before, after)| before.saturating_sub(*after)).sum()
}

fn flaw(kernel: &KernelReport) -> Option<Rejection> {
    if let Some(error) = kernel.findings.iter().find(|it| it.code == Code::CompileError) {
        return Some(match error.is_vmem_overflow() {
            // Its advice is not for a candidate.
            true => rejection(Cause::Vmem, error.message.split(". ").next().unwrap_or_default()),
            false => rejection(Cause::Refused, &error.message),
        });
    }
    let Some(figures) = Figures::of(kernel) else {
        return Some(rejection(Cause::Uncertain, "It has no figure"));
    };
    if let Some(tpu) = kernel.hardware.tpu()
        && let Some(vmem) = tpu.vmem.filter(|vmem| vmem.used.plus(tpu.spilled) > vmem.limit)
    {
        let [used, spilled, limit] = [vmem.used, tpu.spilled, vmem.limit].map(bytes);
        let message = format!(
            "It may not fit in VMEM: its buffers need {used} and its spills about {spilled}, and it \
             may use {limit}"
        );
        return Some(rejection(Cause::Vmem, &message));
    }
    kernel.origin.is_uncertain().then(|| {
        let doubt = kernel.origin.doubts().next().map(ToString::to_string).unwrap_or_default();
        rejection(Cause::Uncertain, &format!("Its figure is {}. {doubt}", figures.certainty.noun()))
    })
}

fn rejection(cause: Cause, why: &str) -> Rejection {
    Rejection { cause, message: format!("{}.", why.trim_end().trim_end_matches('.')) }
}
