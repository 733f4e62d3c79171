//! Puts the FLOPs and the bytes of a Triton kernel's ops on its lines and loops.

use crate::sources::Line;
use crate::{Kernel, KernelReport, Requested, Span, is_triton_library};

/// Code of Triton's own library counts on the line that calls it, where that is known.
pub(crate) fn own_line(kernel: &Kernel, frames: &[Span]) -> Option<Line> {
    let is_own = |span: &&Span| !is_triton_library(kernel.sources.path(span.file));
    frames.iter().find(is_own).or(frames.first()).map(Span::first_line)
}

/// Gives the lines and the loops of `report` what they ask for.
pub(crate) fn add_work(report: &mut KernelReport, kernel: &Kernel) {
    let analysis = &kernel.analysis;
    let index_in = |report: &KernelReport, stack: &[Span]| {
        let place = kernel.sources.place(own_line(kernel, stack)?);
        report.lines.binary_search_by(|line| line.place.cmp(&place)).ok()
    };
    for op in &analysis.ops {
        if let Some(index) = index_in(report, &op.stack) {
            report.lines[index].requested.get_or_insert_default().add(op.work);
        }
    }
    for (stack, elements) in &analysis.elementwise {
        if let Some(index) = index_in(report, stack) {
            let sum = &mut report.lines[index].elementwise_ops;
            *sum = sum.saturating_add(*elements);
        }
    }
    for entry in &mut report.loops {
        let is_it = |span: &Span| kernel.sources.place(span.first_line()) == entry.place;
        let instances = analysis.loops.iter().filter(|(span, _)| is_it(span));
        let Some(iterations) =
            instances.map(|(_, count)| *count).reduce(|a, b| Some(a?.saturating_add(b?)))
        else {
            continue;
        };
        let mut requested = Requested::default();
        analysis
            .ops
            .iter()
            .filter(|op| op.loops.iter().any(is_it))
            .for_each(|op| requested.add(op.work));
        (entry.iterations, entry.requested) = (iterations, Some(requested));
    }
}
