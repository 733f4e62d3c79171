//! Makes one report of several ops, and one step of a whole trace, so that they can be compared.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Microseconds;

use crate::{Cost, Detail, KernelReport, LineReport, Place, Quantity, Variant, unnumbered};

const PICOSECONDS_IN_MICROSECOND: f64 = 1e6;

/// An op, and how many of its launches count.
pub(super) type Part<'a> = (&'a KernelReport, f64);

pub(super) fn time_of(parts: &[Part]) -> f64 {
    parts.iter().map(|(op, launches)| op.time.map_or(0.0, |time| time.0) * launches).sum()
}

/// Returns the sum of the parts, under the costliest one's name. It counts cycles if all of them
/// have lines that do, and else time.
pub(super) fn sum(parts: &[Part]) -> Option<KernelReport> {
    let (main, _) = parts.iter().max_by(|&&a, &&b| time_of(&[a]).total_cmp(&time_of(&[b])))?;
    let has_cycles = |(op, _): &Part| op.origin.detail == Detail::Lines && op.cycles().is_some();
    let quantity =
        if parts.iter().all(has_cycles) { Quantity::Cycles } else { Quantity::Picoseconds };
    let (mut total, mut lines) = (0.0, BTreeMap::<&Place, (&LineReport, [f64; 2])>::new());
    for &(op, launches) in parts {
        let whole = match quantity {
            Quantity::Cycles => op.cycles().map_or(0.0, |cycles| cycles.0) * launches,
            _ => time_of(&[(op, launches)]) * PICOSECONDS_IN_MICROSECOND,
        };
        total += whole;
        for line in &op.lines {
            let (_, [own, inclusive]) = lines.entry(&line.place).or_insert((line, [0.0; 2]));
            *own += whole * op.share_of(line.own);
            *inclusive += whole * op.share_of(line.inclusive);
        }
    }
    let lines = lines.into_values().map(|(line, costs)| {
        let [own, inclusive] = costs.map(Cost::rounded);
        LineReport { own, inclusive, ..line.clone() }
    });
    let mut sum = KernelReport {
        quantity,
        total: Some(Cost::rounded(total)),
        time: Some(Microseconds(time_of(parts))),
        lines: lines.collect(),
        ..(*main).clone()
    };
    let identity = &mut sum.identity;
    identity.name = unnumbered(&main.identity.name).to_owned();
    identity.id = unnumbered(&main.identity.id).to_owned();
    identity.variant = Variant { distinction: String::new(), ..identity.variant.clone() };
    Some(sum)
}

/// Returns one of the `steps` of an overview. The parts that are `outside` belong to none of them.
pub(super) fn one_step(overview: &KernelReport, outside: &[Part], steps: f64) -> KernelReport {
    let mut lines: BTreeMap<&Place, [f64; 2]> = BTreeMap::new();
    for &(op, launches) in outside {
        let time = time_of(&[(op, launches)]);
        for place in BTreeSet::from_iter(&op.launch) {
            let [own, inclusive] = lines.entry(place).or_default();
            *own += if op.launch.first() == Some(place) { time } else { 0.0 };
            *inclusive += time;
        }
    }
    let in_step = |time: Option<Microseconds>, outside: f64| {
        Cost::rounded((time.map_or(0.0, |it| it.0) - outside) / steps * PICOSECONDS_IN_MICROSECOND)
    };
    let total = in_step(overview.time, time_of(outside));
    let mut step = KernelReport {
        quantity: Quantity::Picoseconds,
        total: Some(total),
        time: Some(Microseconds(total.0 as f64 / PICOSECONDS_IN_MICROSECOND)),
        ..overview.clone()
    };
    if steps > 1.0 {
        step.identity.variant = Variant::labelled(format!("mean of {steps} steps"));
    }
    for line in &mut step.lines {
        let [own, inclusive] = lines.get(&line.place).copied().unwrap_or_default();
        line.own = in_step(overview.time_of(line.own), own);
        line.inclusive = in_step(overview.time_of(line.inclusive), inclusive);
    }
    step
}
