//! A kernel's source, with the figures of each line.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anstyle::{AnsiColor, Style};
use cyclelens_model::{Basis, Cost, KernelReport, LineReport, Place, breakdown, format, words};
use cyclelens_source::{line_label, line_phrase};

use super::writer::Writer;
use crate::render::{BOLD, DIM, printable};

pub(super) const BAR: usize = 8;
/// Lines without figures between two that have some are shown, up to this many.
const CONTEXT: u32 = 3;

/// Returns the colour of a line whose own cost is this share of its kernel.
pub(super) fn heat(share: f64) -> Style {
    if share >= 0.15 { AnsiColor::Red } else { AnsiColor::Yellow }.on_default()
}

impl Writer<'_> {
    pub(super) fn sources(&mut self, kernel: &KernelReport) {
        let notable = |cost: Cost| kernel.share_of(cost) >= self.floor;
        let lines = kernel
            .lines
            .iter()
            .filter(|line| notable(line.inclusive) || !code(kernel, line).is_empty())
            .map(|line| &line.place);
        let loops =
            kernel.loops.iter().filter(|entry| notable(entry.cost)).map(|entry| &entry.place);
        let fused = kernel.lines.iter().filter(|line| {
            let into = line.fused_into.as_ref().and_then(|it| kernel.line(&it.file, it.line));
            into.is_some_and(|into| notable(into.own))
        });
        let lines = lines.chain(fused.map(|line| &line.place));
        let definition = if kernel.total.is_some() { kernel.definition.as_ref() } else { None };
        let mut files: BTreeMap<&str, BTreeSet<u32>> = BTreeMap::new();
        for place in lines.chain(loops).chain(definition) {
            files.entry(&place.file).or_default().insert(place.line);
        }
        // A file with neither text nor cost of its own only calls the others.
        let has_cost = |file: &str| !kernel.cost_in(file).is_zero();
        files.retain(|file, _| self.profile.texts.contains_key(*file) || has_cost(file));
        let mut files = Vec::from_iter(files);
        files.sort_by_key(|(file, _)| Reverse(kernel.cost_in(file)));
        for (file, lines) in files {
            self.line(&format!("\n{BOLD}{}{BOLD:#}", self.path(file)));
            let headings = [words::quantity(kernel), "share", "stalled", "spills", "with calls"];
            let headings = cells(kernel, headings, &" ".repeat(BAR));
            self.line(&format!("{DIM}{headings} {:>5}{DIM:#}", "line"));
            let mut previous: Option<u32> = None;
            for line in lines {
                match previous {
                    Some(previous) if line - previous <= CONTEXT + 1 => {
                        (previous + 1..line).for_each(|n| self.source_line(kernel, file, n))
                    }
                    Some(_) => self.line(&format!("{DIM}{}     ⋮{DIM:#}", no_figures(kernel))),
                    None => {}
                }
                self.source_line(kernel, file, line);
                previous = Some(line);
            }
        }
    }

    fn source_line(&mut self, kernel: &KernelReport, file: &str, line: u32) {
        let entry = kernel.line(file, line);
        let figures = entry.map_or_else(|| no_figures(kernel), |entry| figures(kernel, entry));
        let text = self.profile.texts.get(file).map(AsRef::as_ref);
        let number = line_label(file, text, line);
        let source = text.and_then(|text| text.line(line)).map(Cow::Borrowed);
        let source = printable(&source.or(entry.map(words::source_or_name)).unwrap_or_default());
        let name = |into: &Place| match into.file == file {
            true => line_phrase(file, text, into.line),
            false => self.place(into),
        };
        let notes = |entry: &LineReport| {
            let rate = entry.efficiency.as_deref().and_then(breakdown::words::cell);
            let notes = code(kernel, entry).into_iter().chain(words::fusion(kernel, entry, name));
            Vec::from_iter(notes.chain(rate))
        };
        let notes = entry.map(notes).filter(|notes| !notes.is_empty());
        let notes =
            notes.map_or(String::new(), |notes| format!("  {DIM}[{}]{DIM:#}", notes.join(", ")));
        self.line(format!("{figures} {DIM}{number:>5}{DIM:#}  {source}{notes}").trim_end());
        let indent =
            source.chars().take_while(|c| *c == ' ').count() + no_figures(kernel).len() + 8;
        for entry in
            kernel.loops.iter().filter(|entry| entry.place.file == file && entry.place.line == line)
        {
            let (style, summary) =
                (AnsiColor::Cyan.on_default(), words::loop_summary(kernel, entry));
            self.line(&format!("{:indent$}{style}↳ {summary}{style:#}", ""));
        }
    }
}

/// What a line calls is counted again on the callee's lines, so it has a column of its own.
fn figures(kernel: &KernelReport, line: &LineReport) -> String {
    let unless_zero = |is_zero: bool, text: String| if is_zero { String::new() } else { text };
    let share = kernel.share_of(line.own);
    let texts = [
        unless_zero(line.own.is_zero(), words::bare(kernel, line.own)),
        unless_zero(line.own.is_zero(), words::share(kernel, line.own)),
        words::own_stalls(kernel, line),
        unless_zero(line.spills == 0, format::exact(line.spills)),
        unless_zero(line.inclusive == line.own, words::bare(kernel, line.inclusive)),
    ];
    let (bar, heat) = (format::bar(share, BAR), heat(share));
    cells(kernel, texts.each_ref().map(String::as_str), &format!("{heat}{bar:BAR$}{heat:#}"))
}

/// The blank that stands where a line has no figures.
fn no_figures(kernel: &KernelReport) -> String {
    cells(kernel, [""; 5], &" ".repeat(BAR))
}

/// Lays out one row. A column in which no line of the kernel has a figure is left out.
fn cells(
    kernel: &KernelReport,
    [own, share, stalled, spills, total]: [&str; 5],
    bar: &str,
) -> String {
    let any = |has: fn(&LineReport) -> bool| kernel.lines.iter().any(has);
    let optional = [
        (words::has_stalls(kernel), 7, stalled),
        // A GPU compile names a line's spills after its text.
        (kernel.origin.basis != Basis::Static && any(|line| line.spills > 0), 6, spills),
        (any(|line| line.inclusive != line.own), 10, total),
    ];
    let optional = optional.iter().filter(|(is_shown, ..)| *is_shown);
    let optional = String::from_iter(optional.map(|(_, width, text)| format!(" {text:>width$}")));
    format!("{own:>8} {share:>5} {bar}{optional}")
}

/// What a line of a GPU compile asks for, and what it became besides its count of instructions.
fn code(kernel: &KernelReport, line: &LineReport) -> Vec<String> {
    if kernel.origin.basis == Basis::Static {
        [words::line_requests(line), words::code(line)].concat()
    } else {
        Vec::new()
    }
}
