//! Adds up a trace's ops. It reads only the report's kernels, so a saved report gives the same sums.

mod advice;
mod fixes;
mod names;
mod sums;

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Microseconds;

use crate::{Breakdown, Efficiency, KernelReport, Place, Report};

/// Gives a trace's report its breakdown, and the overview its lines' efficiency and the findings
/// on what to fix. It may be called again, once kernels have been dropped or files renamed.
pub fn add_breakdown(report: &mut Report) {
    let only_copying = report.timeline.as_ref().map(|timeline| timeline.only_copying);
    report.breakdown = breakdown(&report.kernels, report.overview.is_some(), only_copying);
    let (Some(breakdown), Some(overview)) = (&report.breakdown, &mut report.overview) else {
        return;
    };
    rate_lines(overview, &report.kernels);
    let whole = report.timeline.as_ref().map_or(breakdown.time, |timeline| timeline.span);
    fixes::add_findings(overview, &breakdown.fixes, whole);
}

/// `is_whole` says that no op of the trace has been dropped.
fn breakdown(
    kernels: &[KernelReport],
    is_whole: bool,
    only_copying: Option<Microseconds>,
) -> Option<Breakdown> {
    let traced = |is_beside: bool| {
        let is_wanted = |op: &KernelReport| {
            op.runs.traced.as_ref().is_some_and(|traced| traced.is_beside == is_beside)
        };
        Vec::from_iter((0..kernels.len()).filter(|&index| is_wanted(&kernels[index])))
    };
    let (ops, beside) = match (traced(false), traced(true)) {
        (ops, beside) if !ops.is_empty() => (ops, beside),
        (_, beside) if !beside.is_empty() => (beside, Vec::new()),
        _ => return None,
    };
    let time = Microseconds(ops.iter().map(|&index| kernels[index].weight()).sum());
    let families = sums::by_family(kernels, &ops);
    Some(Breakdown {
        time,
        kernels: sums::by_kernel(kernels, &ops),
        categories: sums::by_category(kernels, &ops),
        scopes: sums::by_scope(kernels, &ops),
        beside: sums::by_family(kernels, &beside),
        fixes: fixes::of(&families, kernels, time, is_whole, only_copying),
        families,
    })
}

/// A line is rated by all the ops whose calls pass through it.
fn rate_lines(overview: &mut KernelReport, kernels: &[KernelReport]) {
    let mut called = BTreeMap::<&Place, Vec<&KernelReport>>::new();
    for op in kernels.iter().filter(|op| op.runs.traced.as_ref().is_some_and(|it| !it.is_beside)) {
        for place in BTreeSet::from_iter(&op.launch) {
            called.entry(place).or_default().push(op);
        }
    }
    for line in &mut overview.lines {
        let efficiency = called.get(&line.place).map(|ops| Efficiency::of(ops));
        line.efficiency = efficiency.filter(Efficiency::is_known).map(Box::new);
    }
}
