//! What is said of a kernel as a whole: the answer, and the details behind it.

use cyclelens_model::{Detail, KernelReport, Scope, format, words};

use super::source::{BAR, heat};
use super::writer::Writer;
use crate::render::{BOLD, DIM, printable};

const MOST_SCOPES: usize = 15;
/// A line's text is cut to this many characters among the hottest lines.
const LONGEST_SOURCE: usize = 60;

impl Writer<'_> {
    /// Writes the total, the verdict, the hottest lines and the next step.
    pub(super) fn answer(&mut self, kernel: &KernelReport) {
        let age = cyclelens_workspace::age(&self.profile.report);
        self.line(&format!(
            "{BOLD}{}{BOLD:#}  {}",
            printable(&kernel.identity.name),
            printable(&kernel.identity.variant.to_string())
        ));
        self.line(&printable(&words::provenance(kernel, age)));
        if let Some(total) = words::total(kernel) {
            self.line(&format!("{BOLD}{total}{BOLD:#}"));
            self.verdict(kernel);
            if self.is_overview(kernel) {
                self.timeline();
                self.groups();
            }
            self.hottest(kernel);
        }
        self.findings(kernel);
    }

    pub(super) fn details(&mut self, kernel: &KernelReport) {
        if kernel.total.is_none() {
            return;
        }
        let scope = |scope: &Scope| {
            let cycles = scope.cycles.map(|cycles| format::count(cycles.0) + " cycles");
            Some(format!(
                "{} {}",
                words::scope_name(kernel, scope),
                scope.time.map(format::time).or(cycles)?
            ))
        };
        let scopes = Vec::from_iter(kernel.runs.scopes.iter().filter_map(scope).take(MOST_SCOPES));
        let on_no_line = kernel.unattributed.filter(|rest| !rest.is_zero()).map(|rest| {
            let is_trace = kernel.origin.detail == Detail::Program;
            let why = if is_trace { ", in ops with no source" } else { "" };
            let share = words::share(kernel, rest);
            format!("{} ({share}){why}", words::rounded(kernel, kernel.amount(rest)))
        });
        let details = [
            ("counted", kernel.runs.counters.as_ref().and_then(words::counters)),
            ("scopes", (!scopes.is_empty()).then(|| scopes.join(", "))),
            ("work", words::work(kernel)),
            ("VMEM", words::vmem(kernel)),
            ("busy", words::utilization(kernel)),
            ("stalled", words::kernel_stalls(kernel)),
            ("on no line", on_no_line),
        ];
        if details.iter().any(|(_, text)| text.is_some()) {
            self.line("");
        }
        for (label, text) in details {
            text.iter().for_each(|text| self.labelled(label, text));
            if label == "work" {
                words::operands(kernel).iter().for_each(|it| self.wrapped(&" ".repeat(9), it));
            }
        }
    }

    fn verdict(&mut self, kernel: &KernelReport) {
        let facts = kernel.origin.facts.iter().map(ToString::to_string);
        let all = words::spread(kernel).into_iter().chain(words::program_facts(kernel));
        all.chain(facts).for_each(|fact| self.wrapped("", &fact));
        if let Some(verdict) = &kernel.verdict {
            self.labelled("verdict", &verdict.message);
        }
        if let Some(missing) = words::missing_verdict(kernel) {
            self.labelled("verdict", &(missing + " See what is assumed, below."));
        }
        let spills = words::spills(kernel).map(|text| ("spills", text));
        for (label, text) in words::on_chip(kernel).into_iter().chain(spills) {
            self.labelled(label, &text);
        }
    }

    fn hottest(&mut self, kernel: &KernelReport) {
        let hottest = words::Hottest::of(kernel);
        if hottest.lines.is_empty() {
            return;
        }
        let optional = |stalled: &str, spills: &str| {
            let cells = [(hottest.has_stalls(), stalled), (hottest.has_spills(), spills)];
            String::from_iter(cells.iter().filter(|it| it.0).map(|it| format!(" {:>7}", it.1)))
        };
        self.line(&format!(
            "\n{DIM}{:>8} {:>5} {:BAR$}{}  hottest lines, without what they call{DIM:#}",
            words::quantity(kernel),
            "share",
            "",
            optional("stalled", "spills")
        ));
        let places =
            Vec::from_iter(hottest.lines.iter().map(|line| self.short_place(kernel, line.place)));
        let width = places.iter().map(|place| place.chars().count()).max().unwrap_or(0);
        for (line, place) in hottest.lines.iter().zip(places) {
            let (bar, heat) = (format::bar(line.fraction, BAR), heat(line.fraction));
            let mut source = printable(&line.source);
            if source.chars().count() > LONGEST_SOURCE {
                source = source.chars().take(LONGEST_SOURCE - 1).chain(['…']).collect();
            }
            let figures = format!("{:>8} {:>5} {heat}{bar:BAR$}{heat:#}", line.cost, line.share);
            let optional = optional(&line.stalled, &line.spills);
            self.line(
                format!("{figures}{optional}  {DIM}{place:width$}{DIM:#}  {source}").trim_end(),
            );
        }
        if let Some(rest) = &hottest.rest {
            self.line(&format!("{DIM}{rest}{DIM:#}"));
        }
    }
}
