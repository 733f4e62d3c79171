//! The phrases that the terminal and the editor share.

use std::collections::BTreeMap;

use crate::format::{self, counted, exact, percent};
use crate::{
    Basis, Counters, Detail, KernelReport, LineReport, LoopKind, LoopReport, Quantity, StallReason,
    Unit, Utilization, Vmem,
};

/// `estimated for v6e · 2 launches · 3 min ago`. `age` is in seconds.
pub fn provenance(kernel: &KernelReport, age: Option<i64>) -> String {
    let target = kernel.target.as_deref().unwrap_or("an unknown target");
    let is_recorded = matches!(kernel.basis, Basis::Measured | Basis::Sampled);
    let mut parts = vec![format!(
        "{} {} {target}",
        kernel.basis.name(),
        if is_recorded { "on" } else { "for" }
    )];
    parts.extend((kernel.cores > 1).then(|| format!("{} cores", kernel.cores)));
    parts.extend(kernel.launches.filter(|&n| n > 1).map(|n| counted(n, "launch", "launches")));
    parts.extend(age.map(format::age));
    parts.join(" · ")
}

/// `51,234 cycles · 29.3 µs`, with `at least` before a lower bound.
pub fn amount(kernel: &KernelReport, cycles: u64) -> String {
    let bound = if kernel.lower_bound { "at least " } else { "" };
    let counted = nouns(kernel).map(|(_, one, many)| counted(cycles, one, many));
    let parts: Vec<String> =
        counted.into_iter().chain(kernel.time_of(cycles).map(format::time)).collect();
    format!("{bound}{}", parts.join(" · "))
}

/// `51k cycles`, for running text.
pub fn rounded(kernel: &KernelReport, cycles: f64) -> String {
    bare(kernel, cycles) + &nouns(kernel).map_or(String::new(), |(.., many)| format!(" {many}"))
}

/// `51k cy`, with `≥` before a lower bound.
pub fn short(kernel: &KernelReport, cycles: f64) -> String {
    let bound = if kernel.lower_bound { "≥" } else { "" };
    let unit = nouns(kernel).map_or(String::new(), |(short, ..)| format!(" {short}"));
    format!("{bound}{}{unit}", bare(kernel, cycles))
}

/// `51k`, where the quantity is named nearby. A time keeps its unit.
pub fn bare(kernel: &KernelReport, cycles: f64) -> String {
    if nouns(kernel).is_some() { format::count(cycles) } else { format::time(cycles / 1e6) }
}

/// The heading of a column of figures.
pub fn quantity(kernel: &KernelReport) -> &'static str {
    nouns(kernel).map_or("time", |(short, _, many)| if many.len() > 7 { short } else { many })
}

/// The short form, the singular and the plural. None for a time.
fn nouns(kernel: &KernelReport) -> Option<(&'static str, &'static str, &'static str)> {
    match kernel.quantity {
        Quantity::Cycles => Some(("cy", "cycle", "cycles")),
        Quantity::Samples => Some(("smp", "sample", "samples")),
        Quantity::Instructions => Some(("instr", "instruction", "instructions")),
        Quantity::Picoseconds => None,
    }
}

/// What a line's share is a share of.
pub fn whole(kernel: &KernelReport) -> &'static str {
    match (kernel.detail, kernel.quantity) {
        (Detail::Program, _) => "the trace's ops",
        (_, Quantity::Instructions) => "the kernel's code",
        _ => "the kernel",
    }
}

/// `mean of 4 devices: 71.2 µs (TPU:1) to 79.0 µs (TPU:3)`.
pub fn spread(kernel: &KernelReport) -> Option<String> {
    let mut devices: Vec<_> = kernel.devices.iter().collect();
    devices.sort_by(|a, b| a.time_us.total_cmp(&b.time_us));
    let [least, .., most] = devices[..] else { return None };
    let [least, most] =
        [least, most].map(|on| format!("{} ({})", format::time(on.time_us), on.device));
    Some(format!("mean of {} devices: {least} to {most}", devices.len()))
}

/// `MXU 33% (17% useful), VALU 41%`, without the units that do nothing.
pub fn utilization(utilization: &Utilization, is_gpu: bool) -> Option<String> {
    let part = |(unit, busy): (Unit, f64)| {
        let useful = utilization
            .mxu_useful
            .filter(|&useful| unit == Unit::Mxu && percent(useful) != percent(busy));
        let useful =
            useful.map_or(String::new(), |useful| format!(" ({} useful)", percent(useful)));
        format!("{} {}{useful}", unit.label(is_gpu), percent(busy))
    };
    list(utilization.known().filter(|&(_, busy)| busy > 0.0).map(part))
}

/// `2.1 MiB of the 32 MiB that it may use; the core has 128 MiB`.
pub fn vmem(vmem: &Vmem) -> String {
    let [used, limit, capacity] = [vmem.used, vmem.limit, vmem.capacity].map(format::bytes);
    format!("{used} of the {limit} that it may use; the core has {capacity}")
}

/// `MXU 31%, HBM 62%, SYNC_WAIT 40%`.
pub fn counters(counters: &Counters) -> Option<String> {
    let units = counters.utilization.known().map(|(unit, busy)| (unit.label(false), busy));
    let stalls = counters.stalls.iter().map(|(name, &share)| (name.as_str(), share));
    let shares = units.chain(counters.hbm.map(|share| ("HBM", share))).chain(stalls);
    let text = list(shares.map(|(name, share)| format!("{name} {}", percent(share))))?;
    Some(if counters.whole_capture {
        text + " (over the whole capture, idle time included)"
    } else {
        text
    })
}

/// What a GPU line compiles to, besides its count: `16 tensor ops`, `8 × 16 B`, `4 spills`.
pub fn code(line: &LineReport) -> Vec<String> {
    let some = |count: u64, one, many| (count > 0).then(|| counted(count, one, many));
    let widths = line.access_bytes.iter().rev().map(|(bytes, count)| format!("{count}×{bytes} B"));
    let spills = some(line.spills, "spill", "spills");
    spills.into_iter().chain(some(line.matrix_instructions, "mma", "mma")).chain(widths).collect()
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
pub fn loop_summary(kernel: &KernelReport, entry: &LoopReport) -> String {
    let summed = || {
        let kind = if entry.kind == LoopKind::Unrolled { "unrolled" } else { "loop" };
        format!("{kind}: {}", amount(kernel, entry.cycles.unwrap_or(0)))
    };
    let main = main_unit(kernel, entry).map_or(String::new(), |unit| format!(" · {unit}"));
    iterations(entry).unwrap_or_else(summed) + &main
}

/// `MXU 33%`, or the busiest unit where the MXU does nothing. A derived figure has a `~`.
pub fn main_unit(kernel: &KernelReport, entry: &LoopReport) -> Option<String> {
    let mxu = entry.utilization.mxu.filter(|&busy| busy > 0.0).map(|busy| (Unit::Mxu, busy));
    let (unit, busy) = mxu.or(entry.utilization.busiest()).filter(|&(_, busy)| busy > 0.0)?;
    Some(format!(
        "{} {}{}",
        unit.label(kernel.gpu),
        if entry.derived { "~" } else { "" },
        percent(busy)
    ))
}

fn list(parts: impl Iterator<Item = String>) -> Option<String> {
    Some(parts.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
}
