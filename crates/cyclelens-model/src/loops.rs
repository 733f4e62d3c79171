//! Totals for the grid, for compiled loops, and for source loops that were unrolled.

use std::collections::BTreeMap;

use crate::attribution::{
    Line, Tallies, Tally, line_of, place, round, rounded, stall_cycles, utilization,
};
use crate::{
    Detail, FileId, Instruction, Kernel, KernelReport, Loop, LoopKind, LoopReport, Span,
    StallReason, Unit, Utilization, format,
};

/// A loop as it is written.
#[derive(Clone, Debug)]
pub struct SourceLoop {
    pub file: FileId,
    pub line: u32,
    /// The `def` of the function that is its body, where that is another line.
    pub body_line: Option<u32>,
    /// The text whose instructions belong to the loop.
    pub extent: Extent,
}

/// From a line and byte column up to, but not including, another.
pub type Extent = std::ops::Range<(u32, u32)>;

/// A unit that is busy in this share of the cycles leaves a schedule little to gain.
pub(crate) const SATURATED: f64 = 0.7;
/// Waits that take this share of the cycles are the first thing to fix.
const WAIT_BOUND: f64 = 0.25;

pub(crate) fn report(
    kernel: &Kernel,
    tallies: &Tallies,
    source_loops: &[SourceLoop],
) -> Vec<LoopReport> {
    let mut compiled: BTreeMap<Line, Vec<&Loop>> = BTreeMap::new();
    for entry in &kernel.loops {
        compiled.entry(line_of(&entry.span)).or_default().push(entry);
    }
    let mut reports = Vec::new();
    if let (Some(steps), Some(launch), Some(cycles)) =
        (kernel.grid_steps, kernel.launch.first(), kernel.cycles)
    {
        let grid = summarize(kernel, line_of(launch), &tallies.whole(), cycles);
        reports.push(LoopReport { kind: LoopKind::Grid, iterations: Some(steps), ..grid });
    }
    for (&line, copies) in &compiled {
        let written = source_loops.iter().find(|entry| (entry.file, entry.line) == line);
        let body_line = written.and_then(|entry| entry.body_line);
        reports.push(LoopReport { body_line, ..compiled_loop(kernel, line, copies) });
    }
    for entry in source_loops.iter().filter(|_| kernel.detail == Detail::Lines) {
        if !compiled.contains_key(&(entry.file, entry.line)) {
            reports.extend(unrolled_loop(kernel, tallies, entry));
        }
    }
    reports.sort_by(|a, b| a.place.cmp(&b.place));
    reports
}

/// Fills in the cycles per iteration of loops, and of lines in the innermost loop around them.
pub(crate) fn divide_by_iterations(kernel: &Kernel, report: &mut KernelReport) {
    let cores = f64::from(report.cores);
    let divide = |cycles: Option<u64>, iterations: Option<u64>| {
        Some(cycles? as f64 * cores / iterations.filter(|&count| count > 0)? as f64)
    };
    for entry in &mut report.loops {
        entry.cycles_per_iteration = divide(entry.cycles, entry.iterations);
    }
    // The scheduler moves a few instructions across a loop's ends, so the costliest one decides.
    let mut costliest: BTreeMap<Line, &Instruction> = BTreeMap::new();
    for instruction in &kernel.instructions {
        for span in kernel.frames(instruction) {
            let best = costliest.entry(line_of(span)).or_insert(instruction);
            if instruction.cycles > best.cycles {
                *best = instruction;
            }
        }
    }
    for (line, instruction) in costliest {
        let around =
            kernel.loops.iter().filter(|entry| entry.bundles.contains(&instruction.bundle));
        let innermost = around
            .min_by_key(|entry| entry.bundles.len())
            .map(|entry| place(kernel, line_of(&entry.span)));
        let entry = report
            .loops
            .iter()
            .find(|entry| entry.kind == LoopKind::Loop && Some(&entry.place) == innermost.as_ref());
        let iterations = entry.map_or(kernel.grid_steps, |entry| entry.iterations);
        let at = place(kernel, line);
        if let Ok(index) = report.lines.binary_search_by(|line| line.place.cmp(&at)) {
            report.lines[index].cycles_per_iteration =
                divide(report.lines[index].inclusive_cycles, iterations);
            report.lines[index].in_loop = innermost;
        }
    }
}

/// One source loop compiles to several when its function is called more than once.
fn compiled_loop(kernel: &Kernel, line: Line, copies: &[&Loop]) -> LoopReport {
    let encloses = |outer: &Loop, inner: &Loop| {
        let (outer, inner) = (&outer.bundles, &inner.bundles);
        outer != inner && outer.start <= inner.start && inner.end <= outer.end
    };
    let outermost: Vec<&Loop> = (copies.iter().copied())
        .filter(|inner| !copies.iter().any(|outer| encloses(outer, inner)))
        .collect();
    let mut tally = Tally::default();
    for entry in &outermost {
        let at = |bundle| kernel.instructions.partition_point(|i| i.bundle < bundle);
        for instruction in &kernel.instructions[at(entry.bundles.start)..at(entry.bundles.end)] {
            tally.add_work(instruction);
            for stall in &instruction.stalls {
                tally.add_stall(stall.reason, stall.cycles);
            }
        }
    }
    let cycles = outermost.iter().map(|entry| entry.cycles).sum();
    let stalled: f64 = outermost.iter().map(|entry| entry.stall_cycles).sum();
    LoopReport {
        iterations: Some(outermost.iter().map(|entry| entry.iterations).sum()),
        stall_cycles: stall_cycles(kernel, &tally).map(|_| round(stalled)),
        counters: outermost
            .first()
            .filter(|_| outermost.len() == 1)
            .and_then(|only| only.counters.clone()),
        ..summarize(kernel, line, &tally, cycles)
    }
}

fn unrolled_loop(kernel: &Kernel, tallies: &Tallies, entry: &SourceLoop) -> Option<LoopReport> {
    let inside =
        |span: &Span| span.file == entry.file && entry.extent.contains(&(span.line, span.column));
    // A Python loop around the whole kernel launches it; it is not one of the kernel's.
    if kernel.launch.iter().chain(&kernel.definition).any(inside) {
        return None;
    }
    let mut tally = Tally::default();
    for (&id, part) in &tallies.by_stack {
        if kernel.sources.stack(id).iter().any(inside) {
            tally.add(part);
        }
    }
    (tally.instructions > 0 || tally.cycles() > 0.0).then(|| LoopReport {
        kind: if kernel.knows_loops { LoopKind::Unrolled } else { LoopKind::Loop },
        body_line: entry.body_line,
        ..summarize(kernel, (entry.file, entry.line), &tally, tally.cycles())
    })
}

fn summarize(kernel: &Kernel, line: Line, tally: &Tally, cycles: f64) -> LoopReport {
    let utilization = utilization(kernel, tally, cycles);
    LoopReport {
        place: place(kernel, line),
        cycles: Some(round(cycles)),
        time_us: kernel.time_us(cycles),
        stall_cycles: stall_cycles(kernel, tally),
        stalls: rounded(&tally.stalls),
        derived: kernel.is_gpu && utilization.mxu.is_some(),
        bound: bound(&utilization, tally, cycles).filter(|_| !kernel.is_gpu),
        utilization,
        ..LoopReport::default()
    }
}

/// What limits a stretch of `cycles`, as a phrase that follows "bound by".
pub(crate) fn bound(utilization: &Utilization, tally: &Tally, cycles: f64) -> Option<String> {
    let (unit, busy) = utilization.busiest()?;
    let name = match unit {
        Unit::Load | Unit::Store => format!("vector {}", unit.label(false)),
        Unit::Scalar => "the scalar unit".to_owned(),
        _ => format!("the {}", unit.label(false)),
    };
    let transfers = tally.stalled(StallReason::awaits_transfer) / cycles;
    let results = tally.stalled(StallReason::awaits_result) / cycles;
    let unexplained = tally.stalled(|reason| reason == StallReason::Unexplained) / cycles;
    Some(if busy >= SATURATED {
        format!("{name} ({} busy)", format::percent(busy))
    } else if transfers >= WAIT_BOUND && transfers >= results {
        format!("transfers ({} spent waiting for DMAs)", format::percent(transfers))
    } else if unexplained >= WAIT_BOUND {
        format!(
            "something outside the schedule ({}), most likely transfers",
            format::percent(unexplained)
        )
    } else if results >= WAIT_BOUND {
        format!("latency ({} spent waiting for results)", format::percent(results))
    } else {
        format!("dependencies: no unit is full (at most {}, {name})", format::percent(busy))
    })
}
