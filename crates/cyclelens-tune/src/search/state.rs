//! What a search has tried, and what that has shown of each value.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::tuning::{Candidate, Cause, Effect, Rejection};

use super::axis::Axis;
use super::moves::{Point, combinations, differing};
use crate::outcome::Outcome;
use crate::values::Written;

pub struct Search {
    pub(super) axes: Vec<Axis>,
    /// Candidates within this share of the fastest are a tie.
    pub(super) tie: f64,
    pub(super) tried: BTreeMap<Point, Tried>,
    /// The points that are being tried, each with the one that it was reached from.
    pub(super) running: BTreeMap<Point, Point>,
    /// The combinations of `--vary`, if it was given.
    pub(super) given: Vec<Point>,
}

pub(super) struct Tried {
    pub(super) outcome: Outcome,
    pub(super) rejected: Option<Rejection>,
    pub(super) parent: Point,
}

impl Search {
    pub fn new(axes: Vec<Axis>, original: Outcome, tie: f64) -> Search {
        let start = Point::from_iter(axes.iter().map(|axis| axis.original));
        let rejected = original.flaw.clone();
        let first = Tried { outcome: original, rejected, parent: start.clone() };
        let given = combinations(&axes);
        Search { axes, tie, tried: [(start, first)].into(), running: BTreeMap::new(), given }
    }

    /// Takes what came of a running point. With no outcome, it can be tried again.
    pub fn finish(&mut self, point: Point, outcome: Option<Outcome>) {
        let (Some(parent), Some(outcome)) = (self.running.remove(&point), outcome) else { return };
        let rejected = outcome.rejection(&self.tried[&self.original()].outcome);
        let cause = rejected.as_ref().map(|it| it.cause);
        let changed = Vec::from_iter(differing(&point, &parent));
        let tilings = outcome.tiling.as_ref().zip(self.tried[&parent].outcome.tiling.as_ref());
        if let Some((own, parents)) = tilings {
            let effects =
                if cause == Some(Cause::OtherProblem) { Vec::new() } else { own.effects(parents) };
            for &index in &changed {
                let axis = &mut self.axes[index];
                // What a value does that moves with another is plain only if one thing changes.
                let is_plain = axis.effects.is_empty() && effects.len() == 1;
                if changed.len() == 1 || !axis.is_tunable() || is_plain {
                    axis.effects.extend(&effects);
                    axis.strikes = axis.strikes.saturating_add(effects.is_empty().into());
                }
            }
        }
        if let ([index], Some(Cause::LessWork | Cause::UnknownWork)) = (&changed[..], cause)
            && self.is_accepted(&parent)
        {
            self.axes[*index].misfits[point[*index]] += 1;
        }
        let rejected = rejected.or_else(|| ruled_out(&self.axes, &point));
        self.tried.insert(point, Tried { outcome, rejected, parent });
    }

    /// Takes what came of a point that the search has not chosen itself.
    pub fn add(&mut self, point: Point, outcome: Option<Outcome>) {
        self.running.insert(point.clone(), self.original());
        self.finish(point, outcome);
    }

    /// Rejects a point for what a later check has found.
    pub fn reject(&mut self, point: &Point, rejection: Rejection) {
        if let Some(tried) = self.tried.get_mut(point) {
            tried.rejected = Some(rejection);
        }
    }

    /// `alone` changes one value, and fails a check. Rejects every point that changes it as far.
    pub fn rule_out(&mut self, alone: &Point, cause: Cause) {
        for index in Vec::from_iter(differing(alone, &self.original())) {
            let axis = &mut self.axes[index];
            let beyond = (0..axis.options.len()).filter(|&it| axis.leads_to(alone[index], it));
            axis.ruled_out.extend(Vec::from_iter(beyond.map(|it| (it, (alone[index], cause)))));
        }
        for (point, tried) in &mut self.tried {
            tried.rejected = tried.rejected.take().or_else(|| ruled_out(&self.axes, point));
        }
    }

    pub fn outcome(&self, point: &Point) -> Option<&Outcome> {
        Some(&self.tried.get(point)?.outcome)
    }

    pub fn original(&self) -> Point {
        self.axes.iter().map(|axis| axis.original).collect()
    }

    /// For each value that `point` changes, lists points that change it alone and no further, from the
    /// smallest change. They have only sizes that some accepted candidate has.
    pub fn single_changes(&self, point: &Point) -> Vec<Vec<Point>> {
        let (original, accepted) = (self.original(), self.accepted());
        let alone = |index: usize| {
            let axis = &self.axes[index];
            let sound = BTreeSet::from_iter(accepted.iter().map(|(it, _)| it[index]));
            let mut options =
                Vec::from_iter(sound.into_iter().filter(|&it| axis.leads_to(it, point[index])));
            options.sort_by_key(|it| it.abs_diff(axis.original));
            options
                .into_iter()
                .map(|it| [&original[..index], &[it], &original[index + 1..]].concat())
                .collect()
        };
        differing(point, &original).map(alone).collect()
    }

    pub fn is_accepted(&self, point: &Point) -> bool {
        self.time(point).is_some()
    }

    /// Lists the values that `point` replaces, each with its new text.
    pub fn edits(&self, point: &Point) -> Vec<(&Written, &str)> {
        let changed =
            self.axes.iter().zip(point).filter(|(axis, option)| **option != axis.original);
        changed.map(|(axis, &option)| (&axis.written, axis.options[option].as_str())).collect()
    }

    /// Lists the values that are known to tile the work, or that the user has named.
    pub fn tunables(&self) -> impl Iterator<Item = (&Written, Vec<Effect>)> {
        let tunable = self.axes.iter().filter(|axis| axis.is_tunable());
        tunable.map(|axis| (&axis.written, axis.effects.iter().copied().collect()))
    }

    /// Lists the points that change nothing but [`Search::tunables`].
    pub fn candidates(&self) -> impl Iterator<Item = (&Point, Candidate)> {
        self.tried.iter().filter(|(point, _)| self.is_candidate(point)).map(|(point, tried)| {
            let tunable = self.axes.iter().zip(point).filter(|(axis, _)| axis.is_tunable());
            let values = tunable.map(|(axis, &option)| axis.options[option].clone()).collect();
            (
                point,
                Candidate {
                    values,
                    figures: tried.outcome.figures,
                    rejected: tried.rejected.clone(),
                },
            )
        })
    }

    pub(super) fn is_candidate(&self, point: &Point) -> bool {
        self.axes.iter().zip(point).all(|(axis, &it)| axis.is_tunable() || it == axis.original)
    }

    pub(super) fn is_open(&self, point: &Point) -> bool {
        !self.tried.contains_key(point)
            && !self.running.contains_key(point)
            && ruled_out(&self.axes, point).is_none()
    }

    /// Returns the time of a point that is an accepted candidate.
    pub(super) fn time(&self, point: &Point) -> Option<f64> {
        let tried =
            self.tried.get(point).filter(|it| it.rejected.is_none() && self.is_candidate(point))?;
        Some(tried.outcome.figures?.time_us)
    }

    /// Lists the accepted candidates with their times, the fastest first.
    pub(super) fn accepted(&self) -> Vec<(&Point, f64)> {
        let mut all = Vec::from_iter(self.tried.keys().filter_map(|it| Some((it, self.time(it)?))));
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all
    }

    pub(super) fn cause(&self, point: &Point) -> Option<Cause> {
        Some(self.tried.get(point)?.rejected.as_ref()?.cause)
    }
}

fn ruled_out(axes: &[Axis], point: &Point) -> Option<Rejection> {
    axes.iter().zip(point).find_map(|(axis, option)| {
        let &(wrong, cause) = axis.ruled_out.get(option)?;
        let harm = if cause == Cause::OtherResults {
            "gives other results"
        } else {
            "harms another launch"
        };
        let (name, wrong) = (&axis.written.name, &axis.options[wrong]);
        let message =
            format!("`{name}` = {wrong} alone {harm}, and this changes it at least as far.");
        Some(Rejection { cause, message })
    })
}
