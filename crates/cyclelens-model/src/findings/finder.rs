//! What every kind of finding looks at, and the list that they add to.

use crate::sources::Line;
use crate::tally::{Tallies, Tally};
use crate::{
    Bound, Code, Finding, Kernel, KernelReport, Related, Severity, StallReason, Wait, words,
};

/// Each is a share of the kernel's total, from 0 to 1.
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

pub(super) struct Finder<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) report: &'a KernelReport,
    pub(super) tallies: &'a Tallies,
    pub(super) thresholds: &'a Thresholds,
    /// The kernel's exact total.
    pub(super) total: f64,
    pub(super) found: Vec<Finding>,
}

impl Finder<'_> {
    /// Words a part of the kernel: `14k cycles (27% of the kernel)`.
    pub(super) fn part(&self, cost: f64) -> String {
        let amount = words::rounded(self.report, self.report.quantity.of(cost));
        format!("{amount} ({} of the kernel)", self.percent(cost / self.total))
    }

    /// Words a ratio of the kernel's figures: `27%`, or `~27%` if they are approximate.
    pub(super) fn percent(&self, ratio: f64) -> String {
        words::ratio(self.report, ratio)
    }

    /// Returns the share of the time in which data moves, if the verdict is that HBM is the limit.
    pub(super) fn hbm_bound(&self) -> Option<f64> {
        let verdict = self.report.verdict.as_ref()?;
        (verdict.bound == Bound::Hbm).then_some(verdict.of_limit)
    }

    /// Lists the lines that wait longest for `line`, for a reason that counts.
    pub(super) fn waiters(&self, line: Line, counts: impl Fn(StallReason) -> bool) -> Vec<Related> {
        const LISTED: usize = 3;
        let entry = self.report.line(self.kernel.sources.path(line.file), line.line);
        let related = |wait: &Wait| Related {
            place: wait.place.clone(),
            message: format!(
                "waits here for {}",
                words::rounded(self.report, self.report.amount(wait.cost))
            ),
        };
        let waiters = entry.into_iter().flat_map(|entry| &entry.waiters);
        waiters.filter(|wait| counts(wait.reason)).take(LISTED).map(related).collect()
    }

    /// Returns the line with the greatest weight, if any has some.
    pub(super) fn heaviest(&self, weight: impl Fn(&Tally) -> f64) -> Option<Line> {
        let lines = self.tallies.by_line.iter().filter(|(_, tally)| weight(tally) > 0.0);
        lines.max_by(|a, b| weight(a.1).total_cmp(&weight(b.1))).map(|(&line, _)| line)
    }

    /// Adds a finding that is about `cost`, a part of the kernel's total.
    pub(super) fn add_costly(
        &mut self,
        code: Code,
        severity: Severity,
        line: Option<Line>,
        cost: f64,
        message: String,
    ) -> &mut Finding {
        let share = cost / self.total;
        let finding = self.add(code, severity, line, message);
        finding.at_stake = Some(share);
        finding
    }

    pub(super) fn add(
        &mut self,
        code: Code,
        severity: Severity,
        line: Option<Line>,
        message: String,
    ) -> &mut Finding {
        let place = line.map(|line| self.kernel.sources.place(line));
        let index = self.found.len();
        self.found.push(Finding { code, severity, place, message, ..Finding::default() });
        &mut self.found[index]
    }
}
