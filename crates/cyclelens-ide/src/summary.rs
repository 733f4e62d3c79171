//! A profile as a short document, which needs no source to be shown on.

use cyclelens_model::format::{counted, file_name, time};
use cyclelens_model::{KernelReport, Place, Report, words};
use cyclelens_source::{Texts, place_label};

use crate::shown::is_overview;
use crate::trace_summary;

/// The document has a section for this many kernels.
const MOST_KERNELS: usize = 20;
const WIDTH: usize = 100;

/// `` `flash` takes 53,580 cycles · 30.6 µs (estimated for v6e). `` It is about the costliest kernel,
/// or else about a whole trace.
pub fn headline(report: &Report) -> String {
    let has_lines = report.kernels.first().is_some_and(KernelReport::is_annotated);
    if let Some(sentence) = trace_summary::headline(report).filter(|_| !has_lines) {
        return sentence;
    }
    let Some(first) = report.annotated().chain(report.all()).next() else {
        return "The profile has no kernels.".to_owned();
    };
    let total =
        words::total(first).map_or("has no figures".to_owned(), |total| format!("takes {total}"));
    let others = match report.all().count() as u64 - 1 {
        0 => String::new(),
        count => format!(" The profile has {}.", counted(count, "other entry", "other entries")),
    };
    format!("`{}` {total} ({}).{others}", first.identity.name, words::provenance(first, None))
}

/// Writes plain text, with `notes` at its top.
pub fn summary(title: &str, notes: &[String], report: &Report, texts: &Texts) -> String {
    let mut lines = vec![title.to_owned()];
    notes.iter().for_each(|note| lines.extend([String::new(), note.clone()]));
    // A trace's tables have its ops.
    let ops = report.all().filter(|kernel| !kernel.is_annotated() && report.breakdown.is_none());
    let mut kernels = Vec::from_iter(report.annotated().chain(ops));
    kernels.sort_by_key(|kernel| !is_overview(kernel));
    for kernel in kernels.iter().take(MOST_KERNELS) {
        lines.push(String::new());
        lines.extend(section(kernel, report, texts));
    }
    if kernels.len() > MOST_KERNELS {
        lines.push("`cyclelens report --format json` lists the remaining kernels.".to_owned());
    }
    lines.iter().map(|line| wrapped(line)).collect()
}

/// Breaks a line of a document into rows, each with its line end.
pub(crate) fn wrapped(line: &str) -> String {
    let options = textwrap::Options::new(WIDTH).subsequent_indent("    ").break_words(false);
    textwrap::fill(line.replace(char::is_control, " ").trim_end(), options) + "\n"
}

fn section(kernel: &KernelReport, report: &Report, texts: &Texts) -> Vec<String> {
    let name = |place: &Place| {
        place_label(file_name(&place.file), texts.get(&place.file).map(AsRef::as_ref), place.line)
    };
    let total = words::total(kernel).or(kernel.time.map(time));
    let mut lines = vec![
        format!("{}  {}", kernel.identity.name, kernel.identity.variant),
        format!(
            "  {} ({})",
            total.as_deref().unwrap_or("no figures"),
            words::provenance(kernel, None)
        ),
    ];
    lines.extend(kernel.verdict.iter().map(|verdict| format!("  {}", verdict.message)));
    lines.extend(words::on_chip(kernel).iter().map(|fact| format!("  {}", words::labelled(fact))));
    if is_overview(kernel) {
        lines.extend(trace_summary::timeline(report, &name));
        lines.push(String::new());
    }
    for finding in kernel.findings_by_urgency() {
        let place = finding.place.as_ref().map_or(String::new(), |it| format!(" at {}", name(it)));
        lines.push(format!("  [{}]{place}: {}", finding.code.name(), finding.message));
    }
    if is_overview(kernel) {
        let named = |place: &Place| match report.function_at(place) {
            Some(function) => format!("{} in {function}", name(place)),
            None => name(place),
        };
        lines.extend(trace_summary::groups(report, &named));
        lines.push(String::new());
    }
    let hottest = words::Hottest::of(kernel);
    if !hottest.lines.is_empty() {
        lines.push(format!("  Hottest lines, in {}:", words::quantity(kernel)));
        for line in &hottest.lines {
            lines.push(format!(
                "  {:>9} {:>5}  {}  {}",
                line.cost,
                line.share,
                name(line.place),
                line.source
            ));
        }
        lines.extend(hottest.rest.map(|rest| format!("  {rest}")));
    }
    lines.extend(
        words::caveats(kernel).iter().map(|caveat| format!("  {}", words::labelled(caveat))),
    );
    lines
}
