//! Tells a change of one output from what rounding in another order explains.
//!
//! Two results agree if they share half of their digits: the tolerance is the square root of the
//! epsilon of the narrowest type that the kernel rounds to. That is 8.8% for `bfloat16`, and 0.035%
//! for `float32`. A whole row must agree four times better, since rounding seldom does its worst.
//!
//! A value that is small only because its terms cancel keeps those terms' errors. So a difference
//! counts in proportion to the value's size plus the size that is usual around it.

use std::collections::HashMap;

use super::file::Output;

const LANES: usize = 128;

/// A larger value that repeats is a mark, such as a mask's `-1e30`, and says nothing of the usual size.
const LEAST_MARK: f64 = 1e9;

/// A shorter row has too few values for their errors to average out.
const LEAST_ROW: usize = 8;

pub(super) enum Difference {
    None,
    /// So many integers differ, which the rounding of the floats before them may explain.
    Doubtful(usize),
    /// It says what is wrong, as the rest of a sentence about the output.
    Real(String),
}

pub(super) fn between(original: &Output, candidate: &Output, epsilon: f64) -> Difference {
    let written = original.values.iter().filter(|it| !it.is_nan()).count();
    let part = |count: usize| percent(count as f64 / written as f64);
    let pairs = original.values.iter().zip(&candidate.values);
    let lost = pairs.filter(|(old, new)| !old.is_nan() && !new.is_finite() && old != new).count();
    if lost > 0 {
        return Difference::Real(format!(
            "is unwritten or not finite in {} of its values",
            part(lost)
        ));
    }
    let row = original.row.get();
    let rows = original.values.chunks(row).zip(candidate.values.chunks(row));
    if !original.is_float {
        let differs = |(old, new): &(&f64, &f64)| !old.is_nan() && old != new;
        let counts =
            Vec::from_iter(rows.map(|(old, new)| old.iter().zip(new).filter(differs).count()));
        let count: usize = counts.iter().sum();
        let has_wrong_row = row >= LEAST_ROW && counts.iter().any(|count| 2 * count > row);
        return match count {
            0 => Difference::None,
            _ if !has_wrong_row && count as f64 <= epsilon.sqrt() * written as f64 => {
                Difference::Doubtful(count)
            }
            _ => Difference::Real(format!("differs in {} of its values", part(count))),
        };
    }
    let (tolerance, overall) = (epsilon.sqrt(), usual_size(&original.values));
    let (mut wrong, mut largest) = (0, 0.0_f64);
    for (old, new) in rows.filter(|(old, new)| old != new) {
        let usual = usual_size(old).max(overall);
        let errors = old.iter().zip(new).filter(|(old, _)| !old.is_nan());
        let errors = Vec::from_iter(errors.map(|(old, new)| error(*old, *new, usual)));
        let mean_square = errors.iter().map(|it| it * it).sum::<f64>() / errors.len() as f64;
        let is_row_wrong = errors.len() >= LEAST_ROW && mean_square.sqrt() > tolerance / 4.0;
        let limit = if is_row_wrong { tolerance / 4.0 } else { tolerance };
        for error in errors.into_iter().filter(|error| *error > limit) {
            wrong += 1;
            largest = largest.max(error);
        }
    }
    if wrong == 0 {
        return Difference::None;
    }
    let values = if original.group > 1 { "sums of neighbouring values" } else { "values" };
    let (size, part) = (percent(largest), part(wrong));
    let size =
        if largest > 1.0 { "more than their size".to_owned() } else { format!("up to {size}") };
    Difference::Real(format!("differs in {part} of its {values}, by {size}"))
}

/// Returns the output with NaN for each vreg's row that also stands elsewhere in it.
///
/// A kernel that skips some rows of a block, such as those of no group, leaves there what an earlier
/// block had in the same buffer. Random inputs give no such repeats by chance.
pub(super) fn without_repeats(output: &Output) -> Output {
    let length = (LANES / output.group.max(1)).max(1);
    let key = |part: &[f64]| Vec::from_iter(part.iter().map(|it| it.to_bits()));
    let mut counts = HashMap::<_, usize>::new();
    output.values.chunks(length).for_each(|part| *counts.entry(key(part)).or_default() += 1);
    let mut fresh = output.clone();
    for part in fresh.values.chunks_mut(length) {
        let is_random = part.iter().all(|it| it.is_normal())
            && (length == 1 || part.iter().any(|it| *it != part[0]));
        if is_random && counts[&key(part)] > 1 {
            part.fill(f64::NAN);
        }
    }
    fresh
}

fn error(old: f64, new: f64, usual: f64) -> f64 {
    match (old == new, old.is_finite()) {
        (true, _) => 0.0,
        (false, true) => (old - new).abs() / (old.abs() + usual),
        (false, false) => f64::INFINITY,
    }
}

/// For normally distributed values, this is about their standard deviation. It is taken from the
/// lower quartile, so that large values cannot hide a change of the small ones.
fn usual_size(values: &[f64]) -> f64 {
    let runs = values.chunk_by(|a, b| a == b);
    let unmarked = runs.filter(|run| run.len() == 1 || run[0].abs() < LEAST_MARK).flatten();
    let mut sizes = Vec::from_iter(unmarked.map(|it| it.abs()).filter(|it| it.is_normal()));
    if sizes.is_empty() {
        return 0.0;
    }
    let (quartile, median) = (sizes.len() / 4, sizes.len() / 2);
    let quartile = *sizes.select_nth_unstable_by(quartile, f64::total_cmp).1;
    // Values that lie close together are no larger for that.
    (3.0 * quartile).min(1.5 * *sizes.select_nth_unstable_by(median, f64::total_cmp).1)
}

/// Writes a share with two digits at most, and never as 0%.
fn percent(share: f64) -> String {
    let percent = 100.0 * share;
    let decimals = (1.0 - percent.log10().floor()).clamp(0.0, 8.0) as usize;
    format!("{percent:.decimals$}%")
}
