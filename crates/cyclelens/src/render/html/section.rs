//! One kernel's section of the page.

use std::path::Path;

use cyclelens_model::{Colours, Finding, Kernel, KernelReport, Scope, format, words};
use cyclelens_source::Texts;

use super::chart::Chart;
use super::source::{SourceFile, files_by_cost};
use super::text::{Link, Message, Note, Paths, colour_class};
use super::trace::Trace;

/// A table with more rows than this starts folded.
const MOST_OPEN_ROWS: usize = 30;

pub(super) struct Section {
    /// The first configuration of a Triton kernel is preceded by the table of them all.
    pub(super) configurations: Option<words::Configurations>,
    /// Its address within the page.
    pub(super) id: String,
    pub(super) name: String,
    pub(super) variant: String,
    pub(super) total: Option<String>,
    pub(super) provenance: String,
    /// The verdict, or what stands in for one on a GPU and in a program.
    pub(super) verdicts: Vec<Message>,
    /// The sum of a trace's ops has this.
    pub(super) trace: Option<Trace>,
    /// The heading of the columns of costs.
    pub(super) quantity: &'static str,
    pub(super) hottest: Vec<HotRow>,
    pub(super) rest: Option<String>,
    /// The most urgent first.
    pub(super) findings: Vec<ListedFinding>,
    pub(super) step_without_findings: Option<&'static str>,
    pub(super) facts: Vec<Message>,
    pub(super) files: Vec<SourceFile>,
    pub(super) charts: Vec<Chart>,
    pub(super) tables: Vec<Table>,
    pub(super) caveats: Vec<Message>,
}

pub(super) struct HotRow {
    pub(super) cost: String,
    pub(super) share: String,
    pub(super) colour: String,
    pub(super) place: Link,
    pub(super) source: String,
}

pub(super) struct ListedFinding {
    pub(super) note: Note,
    pub(super) place: Option<Link>,
}

/// A program's ops, or a kernel's scopes or hardware counters.
pub(super) struct Table {
    pub(super) title: &'static str,
    pub(super) rows: Vec<TableRow>,
}

pub(super) struct TableRow {
    pub(super) figure: String,
    pub(super) name: String,
}

impl Section {
    /// Names the lines of the section that has this `number`.
    pub(super) fn paths<'a>(
        number: usize,
        report: &'a KernelReport,
        texts: &'a Texts,
        root: &'a Path,
    ) -> Paths<'a> {
        let (files, colours) = (files_by_cost(report), Colours::of(report));
        Paths { texts, root, id: format!("k{number}"), files, colours }
    }

    /// `kernel` holds the instructions behind `report`, if the profile has them.
    pub(super) fn new(
        number: usize,
        report: &KernelReport,
        kernel: Option<&Kernel>,
        texts: &Texts,
        root: &Path,
    ) -> Section {
        let paths = &Section::paths(number, report, texts, root);
        let listed = |finding: &Finding| ListedFinding {
            note: Note::new(finding),
            place: finding.place.as_ref().map(|place| paths.link(place)),
        };
        let words::Hottest { lines, rest } = words::Hottest::of(report);
        let hottest = lines.into_iter().map(|line| HotRow {
            colour: colour_class(paths.colours.number(line.place)),
            place: paths.link(line.place),
            source: line.source.to_string(),
            cost: line.cost,
            share: line.share,
        });
        let caveats = words::caveats(report);
        Section {
            configurations: None,
            id: paths.id.clone(),
            name: report.identity.name.clone(),
            variant: report.identity.variant.to_string(),
            total: words::total(report),
            provenance: words::provenance(report, None),
            verdicts: verdicts(report),
            trace: None,
            quantity: words::quantity(report),
            hottest: hottest.collect(),
            rest,
            findings: report.findings_by_urgency().into_iter().map(listed).collect(),
            step_without_findings: words::step_without_findings(report),
            facts: facts(report),
            files: SourceFile::all(report, kernel, paths),
            charts: kernel.map(|kernel| Chart::all(report, kernel, paths)).unwrap_or_default(),
            tables: tables(report, paths),
            caveats: caveats.iter().map(|caveat| Message::new(&words::labelled(caveat))).collect(),
        }
    }
}

impl Table {
    pub(super) fn is_open(&self) -> bool {
        self.rows.len() <= MOST_OPEN_ROWS
    }
}

fn verdicts(report: &KernelReport) -> Vec<Message> {
    let verdict = report.verdict.as_ref().map(|verdict| verdict.message.clone());
    let missing = words::missing_verdict(report).map(|text| format!("Verdict: {text}"));
    let on_chip = Vec::from_iter(words::on_chip(report).iter().map(words::labelled));
    let facts = report.origin.facts.iter().map(ToString::to_string);
    let all = verdict.into_iter().chain(missing).chain(on_chip).chain(words::program_facts(report));
    all.chain(words::spread(report)).chain(facts).map(|text| Message::new(&text)).collect()
}

fn facts(report: &KernelReport) -> Vec<Message> {
    let labelled = |label: &str, text: Option<String>| text.map(|text| format!("{label}: {text}"));
    let on_no_line = report.unattributed.filter(|cost| !cost.is_zero());
    let figures = [
        labelled("Busy", words::utilization(report)),
        labelled("Stalled", words::kernel_stalls(report)),
        labelled("Spills", words::spills(report)),
        labelled("On no line", on_no_line.map(|cost| words::share(report, cost))),
        labelled("Hardware counters", report.runs.counters.as_ref().and_then(words::counters)),
        labelled("VMEM", words::vmem(report)),
        labelled("Work", words::work(report)),
    ];
    let all = figures.into_iter().flatten().chain(words::operands(report));
    all.map(|fact| Message::new(&fact)).collect()
}

fn tables(report: &KernelReport, paths: &Paths) -> Vec<Table> {
    let values = report.runs.counters.iter().flat_map(|counters| &counters.values);
    let counters = values.map(|(name, value)| TableRow {
        figure: format::exact(value.round() as u64),
        name: name.clone(),
    });
    let ops = report.program.iter().flat_map(|program| &program.ops).map(|op| TableRow {
        figure: report
            .time_of(op.cost)
            .map_or(String::new(), |it| words::mark(report).to_owned() + &format::time(it)),
        name: format!(
            "{} ({}) {}",
            op.name,
            op.kind,
            op.stack.first().map_or(String::new(), |place| paths.name(place))
        ),
    });
    let scopes = report.runs.scopes.iter().filter_map(|scope| scope_row(report, scope));
    let tables = [
        Table { title: "Ops", rows: ops.collect() },
        Table { title: "Scopes", rows: scopes.collect() },
        Table { title: "Counters", rows: counters.collect() },
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}

/// A scope whose length is unknown gets no row.
fn scope_row(report: &KernelReport, scope: &Scope) -> Option<TableRow> {
    let cycles = scope.cycles.map(|cycles| format::count(cycles.0) + " cy");
    let figure = scope.time.map(format::time).or(cycles)?;
    let name = words::scope_name(report, scope);
    let name = match scope.counters.as_ref().and_then(words::counters) {
        Some(counted) => format!("{name}: {counted}"),
        None => name.to_owned(),
    };
    Some(TableRow { figure, name })
}
