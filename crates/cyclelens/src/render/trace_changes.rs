//! A comparison of two traces: the total, then the ops that gained or lost most time.

use std::fmt::Write;
use std::path::Path;

use cyclelens_ide::markdown::{code, escape, message};
use cyclelens_machine::Microseconds;
use cyclelens_model::{KernelChange, OpChange, TraceChange, format};

use super::{BOLD, DIM, changes, printable, relative};

const MOST_OPS: usize = 15;
const LONGEST_NAME: usize = 60;
/// An op is listed if its change is this share of the total.
const NOTABLE: f64 = 0.002;

pub(crate) fn text(trace: &TraceChange, folder: &Path) -> String {
    let total = &trace.total.change;
    let mut text = format!(
        "{BOLD}{}{BOLD:#} {}\n{}\n\n",
        printable(&total.name),
        printable(&headline(trace)),
        printable(&steps(trace))
    );
    let (rows, rest) = ops(trace, folder);
    for [before, after, difference, name, place] in rows.iter().map(printable_cells) {
        let place = if place.is_empty() { place } else { format!("  {DIM}{place}{DIM:#}") };
        let _ =
            writeln!(text, "{difference:>12} {DIM}{before:>10} → {after:<10}{DIM:#} {name}{place}");
    }
    text.extend(rest.map(|rest| rest + "\n"));
    let lines = changes::rows(total, folder);
    if !lines.is_empty() {
        let _ = writeln!(text, "\n{BOLD}By line{BOLD:#}");
    }
    for [before, after, difference, place, source] in lines.iter().map(printable_cells) {
        let row =
            format!("{difference:>12} {DIM}{before:>10} → {after:<10}{DIM:#} {place}  {source}");
        let _ = writeln!(text, "{}", row.trim_end());
    }
    let kernels = kernels(trace);
    if !kernels.is_empty() {
        let _ = write!(text, "\n{BOLD}One launch of each kernel{BOLD:#}\n\n");
    }
    text + &changes::text(&kernels, folder)
}

pub(crate) fn markdown(trace: &TraceChange, warnings: &[String], root: &Path) -> String {
    let total = &trace.total.change;
    let mut text = changes::markdown(&[], warnings, root);
    let _ = writeln!(
        text,
        "## {} {}\n\n{}\n",
        code(&total.name),
        escape(&headline(trace)),
        message(&steps(trace))
    );
    // A table splits its rows at a bar even inside a code span.
    let quoted =
        |text: &str| if text.is_empty() { String::new() } else { code(text).replace('|', "\\|") };
    let table = |columns: &str, rows: Vec<[String; 5]>| {
        let row = |[before, after, difference, first, second]: &[String; 5]| {
            let (first, second) = (quoted(first), quoted(second));
            format!("| {difference} | {before} | {after} | {first} | {second} |\n")
        };
        let head = format!("| change | before | after | {columns} |\n|--:|--:|--:|---|---|\n");
        (!rows.is_empty()).then(|| head + &String::from_iter(rows.iter().map(row)) + "\n")
    };
    let (rows, rest) = ops(trace, root);
    text.extend(table("op | where", rows));
    text.extend(rest.map(|rest| rest + "\n\n"));
    text.extend(table("line | source", changes::rows(total, root)));
    let kernels = kernels(trace);
    if !kernels.is_empty() {
        text += "## One launch of each kernel\n\n";
    }
    text + &changes::markdown(&kernels, &[], root)
}

/// `per step: 100 µs → 80.0 µs ▼20% (v6e measured)`.
pub(super) fn headline(trace: &TraceChange) -> String {
    let per = if trace.pace.is_by_step() { "per step" } else { "in the whole trace" };
    format!("{per}: {}", changes::headline(&trace.total.change))
}

/// Says what a step is, and what is no part of one.
pub(super) fn steps(trace: &TraceChange) -> String {
    let pace = &trace.pace;
    let Some([before, after]) = pace.steps else {
        return "The traces have no steps in common, so their lengths count too.".to_owned();
    };
    let counts = format!("{} before, and {} after", format::exact(before), format::exact(after));
    let mut text = match &pace.programs {
        None => format!("The program marks its steps: {counts}."),
        Some([old, new]) => {
            let name =
                if old == new { format!("`{new}`") } else { format!("`{old}`, now `{new}`") };
            match pace.is_by_step() {
                true => format!("A step is one run of {name}: {counts}."),
                false => format!("Each trace has one run of {name}."),
            }
        }
    };
    if trace.outside_steps != [0.0; 2] {
        let [before, after] = trace.outside_steps.map(time);
        let _ = write!(text, " Outside the steps, and not in that total: {before} → {after}.");
    }
    text
}

/// Lists the notable ops, each as before, after, difference, name and place, and sums up the others.
pub(super) fn ops(trace: &TraceChange, folder: &Path) -> (Vec<[String; 5]>, Option<String>) {
    let (before, after) = trace.total.change.values().unwrap_or_default();
    let mut listed = 0..MOST_OPS;
    let (notable, others): (Vec<&OpChange>, Vec<&OpChange>) = trace.ops.iter().partition(|op| {
        op.difference().abs() > NOTABLE * before.max(after) && listed.next().is_some()
    });
    let row = |op: &OpChange| {
        let [before, after] = [(0, "new"), (1, "removed")].map(|(side, absent)| {
            if op.ops[side].is_empty() { absent.to_owned() } else { time(op.times[side]) }
        });
        let place = op.compared.place();
        let mut notes = Vec::from_iter(
            place.map(|place| format!("{}:{}", relative(&place.file, folder), place.line)),
        );
        let is_twin = |other: &&OpChange| {
            (&other.compared.change.name, other.compared.place())
                == (&op.compared.change.name, place)
        };
        if notable.iter().copied().filter(is_twin).count() > 1 {
            notes.extend(op.compared.scope().map(str::to_owned));
        }
        let [old, new] = op.launches.map(format::significant);
        if old != new && op.ops.iter().all(|side| !side.is_empty()) {
            notes.push(format!("{old} → {new} launches"));
        }
        notes.extend(op.is_outside_steps.then(|| "outside the steps".to_owned()));
        let name = op.compared.change.name.replace('\n', " ").chars().take(LONGEST_NAME).collect();
        [before, after, signed(op.difference()), name, notes.join(" · ")]
    };
    let others = Vec::from_iter(others.into_iter().filter(|op| !op.is_outside_steps));
    let count = others.iter().map(|op| op.ops[0].len().max(op.ops[1].len()) as u64).sum();
    let rest = (count > 0).then(|| {
        let ops = if notable.is_empty() { ("op", "ops") } else { ("other op", "other ops") };
        let ops = format::counted(count, ops.0, ops.1);
        // Dividing by the steps leaves differences of far less than a picosecond.
        match others.iter().all(|op| op.difference().abs() < 1e-7) {
            true => format!("{ops} did not change."),
            false => {
                let together = signed(others.iter().map(|op| op.difference()).sum());
                format!("{ops} changed by {together} together. `--format json` lists them.")
            }
        }
    });
    (notable.iter().copied().map(row).collect(), rest)
}

/// Lists the changes of the kernels that have lines or hints of their own.
pub(super) fn kernels(trace: &TraceChange) -> Vec<KernelChange> {
    let by_launch = trace.ops.iter().filter(|op| op.per == "launch");
    by_launch.map(|op| op.compared.change.clone()).collect()
}

fn time(microseconds: f64) -> String {
    format::time(Microseconds(microseconds))
}

fn signed(microseconds: f64) -> String {
    format!("{}{}", if microseconds < 0.0 { '−' } else { '+' }, time(microseconds.abs()))
}

fn printable_cells(row: &[String; 5]) -> [String; 5] {
    row.each_ref().map(|cell| printable(cell))
}
