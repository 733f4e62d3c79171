//! Findings: what a kernel loses, why, and what to try. A well-tuned kernel has no warnings.

mod gpu;
mod tpu;
mod transfers;

use crate::attribution::{Line, Tallies, Tally, line_of, place};
use crate::{Code, Detail, Finding, Kernel, KernelReport, Related, Severity, StallReason, words};

/// Each is a share of the kernel's cycles, from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub stall: f64,
    pub dma_wait: f64,
    pub spill: f64,
    pub mxu_idle: f64,
    pub gpu_stall: f64,
}

impl Thresholds {
    pub const DEFAULT: Thresholds =
        Thresholds { stall: 0.03, dma_wait: 0.10, spill: 0.10, mxu_idle: 0.40, gpu_stall: 0.15 };
}

pub(crate) fn find(
    kernel: &Kernel,
    report: &KernelReport,
    tallies: &Tallies,
    thresholds: &Thresholds,
) -> Vec<Finding> {
    let (whole, cycles) = (tallies.whole(), kernel.cycles.unwrap_or(0.0));
    let mut finder = Finder { kernel, report, tallies, whole, cycles, found: Vec::new() };
    if let Some(error) = &kernel.compile_error {
        let line = error.span.as_ref().map(line_of);
        finder.add(Code::CompileError, Severity::Error, line, error.message.clone());
    }
    if cycles > 0.0 && !kernel.is_lower_bound && kernel.detail != Detail::Program {
        match kernel.is_gpu {
            true => finder.on_gpu(thresholds),
            false => finder.on_tpu(thresholds),
        }
    }
    finder.found.sort_by_key(|finding| finding.severity);
    finder.found
}

struct Finder<'a> {
    kernel: &'a Kernel,
    report: &'a KernelReport,
    tallies: &'a Tallies,
    whole: Tally,
    cycles: f64,
    found: Vec<Finding>,
}

impl Finder<'_> {
    /// `14k cycles (27% of the kernel)`.
    fn part(&self, cycles: f64) -> String {
        let share = crate::format::percent(cycles / self.cycles);
        format!("{} ({share} of the kernel)", words::rounded(self.report, cycles))
    }

    /// The lines that wait for `line`.
    fn waiters(&self, line: Line, counts: impl Fn(StallReason) -> bool) -> Vec<Related> {
        let at = place(self.kernel, line);
        let waiters = self.report.line(&at.file, at.line).map(|entry| &entry.waiters[..]);
        (waiters.unwrap_or_default().iter())
            .filter(|wait| counts(wait.reason))
            .take(3)
            .map(|wait| Related {
                place: wait.place.clone(),
                message: format!(
                    "waits here for {}",
                    words::rounded(self.report, wait.cycles as f64)
                ),
            })
            .collect()
    }

    fn heaviest(&self, weight: impl Fn(&Tally) -> f64) -> Option<Line> {
        let lines = self.tallies.by_line.iter().filter(|(_, tally)| weight(tally) > 0.0);
        lines.max_by(|a, b| weight(a.1).total_cmp(&weight(b.1))).map(|(&line, _)| line)
    }

    fn add(
        &mut self,
        code: Code,
        severity: Severity,
        line: Option<Line>,
        message: String,
    ) -> &mut Finding {
        let (file, line) = line.map(|l| place(self.kernel, l)).map(|p| (p.file, p.line)).unzip();
        let index = self.found.len();
        self.found.push(Finding { code, severity, file, line, message, ..Finding::default() });
        &mut self.found[index]
    }
}
