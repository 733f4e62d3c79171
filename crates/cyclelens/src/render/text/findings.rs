//! Findings, and what a figure rests on.

use anstyle::AnsiColor;
use cyclelens_model::{Finding, KernelReport, Severity, words};

use super::writer::Writer;
use crate::render::{BOLD, printable};

const MOST_LATER_FIXES: usize = 3;

impl Writer<'_> {
    /// Writes the most urgent finding as the next step. A short report only names the others, unless
    /// they are errors, or the first to have a search's best edit.
    pub(super) fn findings(&mut self, kernel: &KernelReport) {
        let next = format!("{BOLD}next:{BOLD:#} ");
        let findings = kernel.findings_by_urgency();
        let Some((first, others)) = findings.split_first() else {
            if let Some(step) = words::step_without_findings(kernel) {
                self.line(&format!("\n{next}{step}"));
            }
            return;
        };
        if self.is_overview(kernel) && !self.is_full {
            self.finding(&next, &Finding { related: Vec::new(), ..(*first).clone() });
            return self.later_fixes(kernel, others);
        }
        self.finding(if first.severity == Severity::Error { "" } else { &next }, first);
        let has_edit = |it: &&Finding| {
            kernel
                .tuning
                .as_ref()
                .is_some_and(|tuning| tuning.proposal().is_some_and(|best| it.names(tuning, best)))
        };
        let with_edit = findings.iter().copied().find(has_edit);
        for &finding in others {
            if self.is_full || finding.severity == Severity::Error || with_edit == Some(finding) {
                self.finding("", finding);
            } else {
                self.line(&format!("also: {}", self.heading(finding)));
            }
        }
    }

    /// Gives each of a trace's next few findings one line, with the start of its message.
    fn later_fixes(&mut self, overview: &KernelReport, findings: &[&Finding]) {
        for finding in findings.iter().take(MOST_LATER_FIXES) {
            let problem = finding.message.split_inclusive(". ").next().unwrap_or_default();
            let place =
                finding.place.as_ref().map(|it| format!(" {}", self.short_place(overview, it)));
            let heading = level(finding) + &place.unwrap_or_default();
            self.line(&format!("also: {heading}: {}", printable(problem.trim_end())));
        }
    }

    pub(super) fn finding(&mut self, lead: &str, finding: &Finding) {
        self.line(&format!("\n{lead}{}", self.heading(finding)));
        self.wrapped("  ", &finding.message);
        for related in &finding.related {
            let place = self.place(&related.place);
            self.line(&format!("  {place}: {}", printable(&related.message)));
        }
    }

    pub(super) fn caveats(&mut self, caveats: &[(&str, String)]) {
        if !caveats.is_empty() {
            self.line("");
        }
        for (label, text) in caveats {
            self.wrapped(&format!("{:<10}", format!("{label}:")), text);
        }
    }

    /// `warning[stall] attention.py:18`.
    fn heading(&self, finding: &Finding) -> String {
        let place = finding.place.as_ref().map(|it| format!(" {}", self.place(it)));
        level(finding) + &place.unwrap_or_default()
    }
}

/// `warning[stall]`.
fn level(finding: &Finding) -> String {
    let (level, color) = match finding.severity {
        Severity::Error => ("error", AnsiColor::Red),
        Severity::Warning => ("warning", AnsiColor::Yellow),
        Severity::Information => ("note", AnsiColor::Cyan),
    };
    let style = color.on_default().bold();
    format!("{style}{level}[{}]{style:#}", finding.code.name())
}
