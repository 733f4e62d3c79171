//! Orders a search's candidates, and chooses among them.

use cyclelens_model::Basis;
use cyclelens_model::tuning::{Candidate, Cause, Tuning};

/// Sorts the candidates, and sets `original`, `best` and `smallest_fit`. Compiled figures come before
/// predicted ones, since the two are never compared.
pub fn rank(tuning: &mut Tuning) {
    let original = tuning.candidates[tuning.original].values.clone();
    let class = |it: &Candidate| {
        let is_predicted = it.figures.is_none_or(|figures| figures.basis == Basis::Predicted);
        (it.rejected.is_some(), it.figures.is_none(), is_predicted)
    };
    tuning.candidates.sort_by(|a, b| class(a).cmp(&class(b)).then(time(a).total_cmp(&time(b))));
    tuning.original = tuning.candidates.iter().position(|it| it.values == original).unwrap_or(0);
    tuning.best = best(tuning);
    tuning.smallest_fit = smallest_fit(tuning);
}

/// Of those that are tied with the fastest, it takes the one that needs least VMEM. An edit has to
/// be clearly faster than the original, which otherwise stays.
fn best(tuning: &Tuning) -> Option<usize> {
    let original = &tuning.candidates[tuning.original];
    if tuning.is_tied(original) {
        return Some(tuning.original);
    }
    let gains = |it: &Candidate| {
        original.rejected.is_some() || tuning.speed_up(it).is_some_and(|it| it > 1.0 + tuning.tie)
    };
    let tied =
        tuning.candidates.iter().enumerate().filter(|(_, it)| tuning.is_tied(it) && gains(it));
    let vmem = |it: &Candidate| it.figures.and_then(|it| it.vmem_bytes).unwrap_or(u64::MAX);
    let best = tied.min_by_key(|(_, it)| (vmem(it), tuning.changes(it).count()));
    best.map(|(index, _)| index).or(original.rejected.is_none().then_some(tuning.original))
}

/// Of equally small changes, it takes the fastest.
fn smallest_fit(tuning: &Tuning) -> Option<usize> {
    tuning.candidates[tuning.original].cause().filter(|&cause| cause == Cause::Vmem)?;
    let basis = tuning.candidates[0].figures?.basis;
    let fits =
        |it: &Candidate| it.rejected.is_none() && it.figures.is_some_and(|it| it.basis == basis);
    let size = |it: &Candidate| -> f64 {
        tuning.changes(it).map(|(_, old, new)| doublings(old, new)).sum()
    };
    let fitting = tuning.candidates.iter().enumerate().filter(|(_, it)| fits(it));
    fitting.min_by(|a, b| size(a.1).total_cmp(&size(b.1))).map(|(index, _)| index)
}

/// A change to or from something that is no plain number counts as one doubling.
fn doublings(old: &str, new: &str) -> f64 {
    let number = |text: &str| text.parse::<u64>().ok().filter(|&it| it > 0);
    number(old).zip(number(new)).map_or(1.0, |(old, new)| (new as f64 / old as f64).log2().abs())
}

fn time(candidate: &Candidate) -> f64 {
    candidate.figures.map_or(f64::INFINITY, |figures| figures.time_us)
}
