//! What one run tells of a candidate.

use cyclelens_model::format::bytes;
use cyclelens_model::tuning::{Cause, Figures, Rejection};
use cyclelens_model::{Code, KernelReport, Severity};
use serde::{Deserialize, Serialize};

use crate::tiling::Tiling;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub figures: Option<Figures>,
    /// There is none if the program failed before it launched the kernel.
    pub tiling: Option<Tiling>,
    /// What is wrong with it, whatever the original does.
    pub flaw: Option<Rejection>,
}

impl Outcome {
    pub fn of(kernel: &KernelReport, tiling: Option<Tiling>) -> Outcome {
        Outcome { figures: Figures::of(kernel), tiling, flaw: flaw(kernel) }
    }

    /// For a run that has not launched the kernel. `why` may lack its full stop.
    pub fn refused(why: &str) -> Outcome {
        Outcome { flaw: Some(rejection(Cause::Refused, why)), ..Outcome::default() }
    }

    /// Tells why it cannot take the place of `original`, if it cannot.
    pub fn rejection(&self, original: &Outcome) -> Option<Rejection> {
        match (&self.tiling, &original.tiling) {
            (Some(own), Some(original)) => own.fault(original).or(self.flaw.clone()),
            _ => self.flaw.clone().or_else(|| {
                Some(rejection(Cause::UnknownWork, "What it reads and writes cannot be told"))
            }),
        }
    }
}

fn flaw(kernel: &KernelReport) -> Option<Rejection> {
    let is_error = |it: &&cyclelens_model::Finding| {
        it.code == Code::CompileError && it.severity == Severity::Error
    };
    if let Some(error) = kernel.findings.iter().find(is_error) {
        return Some(match error.message.split_once("does not fit in VMEM") {
            Some((_, rest)) => {
                let sizes = rest.split(". ").next().unwrap_or(rest);
                rejection(Cause::Vmem, &format!("It does not fit in VMEM{sizes}"))
            }
            None => rejection(Cause::Refused, &error.message),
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
