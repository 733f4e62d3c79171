//! The phrases that the terminal and the editor share.

use std::collections::BTreeMap;

use crate::format::{self, counted, exact, percent};
use crate::{KernelReport, LoopKind, LoopReport, StallReason, Utilization};

/// `estimated for v6e · 2 launches · 3 min ago`. `age` is in seconds.
pub fn provenance(kernel: &KernelReport, age: Option<i64>) -> String {
    let target = kernel.target.as_deref().unwrap_or("an unknown target");
    let mut parts = vec![format!("{} for {target}", kernel.basis.name())];
    parts.extend((kernel.cores > 1).then(|| format!("{} cores", kernel.cores)));
    parts.extend(kernel.launches.filter(|&n| n > 1).map(|n| counted(n, "launch", "launches")));
    parts.extend(age.map(format::age));
    parts.join(" · ")
}

/// `51,234 cycles · 29.3 µs`, with `at least` before a lower bound.
pub fn amount(kernel: &KernelReport, cycles: u64) -> String {
    let bound = if kernel.lower_bound { "at least " } else { "" };
    let time =
        kernel.time_of(cycles).map_or(String::new(), |time| format!(" · {}", format::time(time)));
    format!("{bound}{}{time}", counted(cycles, "cycle", "cycles"))
}

/// `MXU 33% (17% useful), VALU 41%`, without the units that do nothing.
pub fn utilization(utilization: &Utilization) -> Option<String> {
    let part = |(unit, busy): (crate::Unit, f64)| {
        let useful = utilization
            .mxu_useful
            .filter(|&useful| unit == crate::Unit::Mxu && percent(useful) != percent(busy));
        let useful =
            useful.map_or(String::new(), |useful| format!(" ({} useful)", percent(useful)));
        format!("{} {}{useful}", unit.label(), percent(busy))
    };
    list(utilization.known().filter(|&(_, busy)| busy > 0.0).map(part))
}

/// `MXU result 12%, DMA wait 3%`, as shares of `cycles`, most first.
pub fn stalls(stalls: &BTreeMap<StallReason, u64>, cycles: Option<u64>) -> Option<String> {
    let all = cycles.filter(|&cycles| cycles > 0)? as f64;
    let mut stalls: Vec<_> =
        stalls.iter().map(|(reason, &stalled)| (reason, stalled as f64 / all)).collect();
    stalls.sort_by(|a, b| b.1.total_cmp(&a.1));
    let notable = stalls.into_iter().filter(|&(_, share)| share >= 0.005);
    list(notable.map(|(reason, share)| format!("{} {}", reason.label(), percent(share))))
}

/// `64 iterations of 776 cycles`, or None for an unrolled loop.
pub fn iterations(entry: &LoopReport) -> Option<String> {
    let count = entry.iterations?;
    let (one, many) = if entry.kind == LoopKind::Grid {
        ("grid step", "grid steps")
    } else {
        ("iteration", "iterations")
    };
    let each = entry.cycles_per_iteration.map(|each| each.round() as u64);
    Some(
        counted(count, one, many)
            + &each.map_or(String::new(), |each| format!(" of {} cycles", exact(each))),
    )
}

/// `64 iterations of 776 cycles · MXU 33%`.
pub fn loop_summary(entry: &LoopReport) -> String {
    let unrolled = || format!("unrolled: {} cycles", exact(entry.cycles.unwrap_or(0)));
    let main = main_unit(&entry.utilization).map_or(String::new(), |unit| format!(" · {unit}"));
    iterations(entry).unwrap_or_else(unrolled) + &main
}

/// `MXU 33%`, or the busiest unit where the MXU does nothing.
pub fn main_unit(utilization: &Utilization) -> Option<String> {
    let mxu = utilization.mxu.filter(|&busy| busy > 0.0).map(|busy| (crate::Unit::Mxu, busy));
    let (unit, busy) = mxu.or(utilization.busiest())?;
    Some(format!("{} {}", unit.label(), percent(busy)))
}

fn list(parts: impl Iterator<Item = String>) -> Option<String> {
    Some(parts.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}
