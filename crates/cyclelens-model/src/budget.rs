//! Limits on a kernel's figures. A figure that is unknown keeps no limit.

use serde::Serialize;

use crate::format::{exact, percent, time};
use crate::{Code, Finding, KernelReport, Quantity, Severity};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Budget {
    /// A kernel's id or name. Without it, every kernel.
    pub kernel: Option<String>,
    pub target: Option<String>,
    /// A part of the variant, such as a shape.
    pub variant: Option<String>,
    pub max_cycles: Option<u64>,
    pub max_time_us: Option<f64>,
    pub min_mxu: Option<f64>,
    pub max_spills: Option<u64>,
}

impl Budget {
    pub fn has_limit(&self) -> bool {
        self.max_cycles.is_some()
            || self.max_time_us.is_some()
            || self.min_mxu.is_some()
            || self.max_spills.is_some()
    }

    pub fn applies_to(&self, kernel: &KernelReport) -> bool {
        self.kernel.as_ref().is_none_or(|name| kernel.is_called(name))
            && self.target.as_ref().is_none_or(|target| {
                kernel.target.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(target))
            })
            && self.variant.as_ref().is_none_or(|part| kernel.variant.contains(part))
    }

    /// Each limit that `kernel` does not keep, as a finding on its `def`.
    pub fn broken_by(&self, kernel: &KernelReport) -> Vec<Finding> {
        let mut messages = Vec::new();
        let mut limit = |what: &str,
                         figure: Option<f64>,
                         limit: Option<f64>,
                         is_most: bool,
                         write: &dyn Fn(f64) -> String| {
            let Some(limit) = limit else { return };
            let bound = format!(
                "its budget is at {} {}",
                if is_most { "most" } else { "least" },
                write(limit)
            );
            // A lower bound can break a limit, but cannot keep one.
            match figure {
                Some(figure) if figure != limit && (figure > limit) == is_most => {
                    messages.push(format!(
                        "`{}`'s {what} is {}, and {bound}.",
                        kernel.name,
                        write(figure)
                    ));
                }
                Some(_) if !kernel.lower_bound => {}
                _ => messages.push(format!(
                    "`{}`'s {what} is unknown in this profile, and {bound}.",
                    kernel.name
                )),
            }
        };
        let whole = |count: f64| exact(count as u64);
        let cycles = kernel.cycles.filter(|_| kernel.quantity == Quantity::Cycles);
        limit(
            "cycle count",
            cycles.map(|n| n as f64),
            self.max_cycles.map(|n| n as f64),
            true,
            &whole,
        );
        limit("time", kernel.time_us, self.max_time_us, true, &time);
        limit("MXU use", kernel.utilization.mxu, self.min_mxu, false, &|share| {
            if share < 0.005 { percent(share) } else { format!("{:.1}%", share * 100.0) }
        });
        limit(
            "spill count",
            kernel.spills.map(|n| n as f64),
            self.max_spills.map(|n| n as f64),
            true,
            &whole,
        );
        messages.into_iter().map(|message| kernel.budget_finding(message)).collect()
    }
}

impl KernelReport {
    pub fn budget_finding(&self, message: String) -> Finding {
        let (file, line) = self
            .definition
            .as_ref()
            .or(self.launch.first())
            .map(|place| (place.file.clone(), place.line))
            .unzip();
        Finding {
            code: Code::Budget,
            severity: Severity::Error,
            file,
            line,
            message,
            ..Finding::default()
        }
    }
}
