//! Chooses the next candidate from what the earlier ones have shown.
//!
//! Take `BLOCK = 256` and `ROWS = 4096`, both suspected of tiling the work. Each is first doubled
//! alone. `BLOCK = 512` changes a block's shape and nothing of the problem, so `BLOCK` is tunable.
//! `ROWS = 8192` changes an operand, and so does `ROWS = 2048`, so `ROWS` is left alone and neither run
//! is a candidate. The search then goes on from the fastest few candidates, and tries first the moves
//! that have gained elsewhere. It is exhausted once all moves around those few have been tried.

mod axis;
mod moves;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::tuning::{Candidate, Cause, Effect, Rejection};

pub use self::axis::Axis;
pub use self::moves::Point;
use self::moves::{around, combinations, differing};
use crate::outcome::Outcome;
use crate::values::Written;

/// The search goes on from this many of the fastest candidates.
const PARENTS: usize = 3;
/// A move is put off by this factor where the same option has been rejected before.
const DOUBT: f64 = 1.5;

pub struct Search {
    axes: Vec<Axis>,
    /// Candidates within this share of the fastest are a tie.
    tie: f64,
    tried: BTreeMap<Point, Tried>,
    /// The points that are being tried, each with the one that it was reached from.
    running: BTreeMap<Point, Point>,
    /// The combinations of `--vary`, if it was given.
    given: Vec<Point>,
}

struct Tried {
    outcome: Outcome,
    rejected: Option<Rejection>,
    parent: Point,
}

impl Search {
    pub fn new(axes: Vec<Axis>, original: Outcome, tie: f64) -> Search {
        let start = Point::from_iter(axes.iter().map(|axis| axis.original));
        let rejected = original.flaw.clone();
        let first = Tried { outcome: original, rejected, parent: start.clone() };
        let given = combinations(&axes);
        Search { axes, tie, tried: [(start, first)].into(), running: BTreeMap::new(), given }
    }

    /// Returns a point to try, and takes it to be running. With none, a running one may still lead on.
    pub fn start_next(&mut self) -> Option<Point> {
        let (point, parent) = match self.given.is_empty() {
            true => self.probe().or_else(|| self.shrink()).or_else(|| self.most_promising())?,
            false => self.nearest_given()?,
        };
        self.running.insert(point.clone(), parent);
        Some(point)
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

    fn is_candidate(&self, point: &Point) -> bool {
        self.axes.iter().zip(point).all(|(axis, &it)| axis.is_tunable() || it == axis.original)
    }

    fn is_open(&self, point: &Point) -> bool {
        !self.tried.contains_key(point)
            && !self.running.contains_key(point)
            && ruled_out(&self.axes, point).is_none()
    }

    /// Returns the time of a point that is an accepted candidate.
    fn time(&self, point: &Point) -> Option<f64> {
        let tried =
            self.tried.get(point).filter(|it| it.rejected.is_none() && self.is_candidate(point))?;
        Some(tried.outcome.figures?.time_us)
    }

    /// Lists the accepted candidates with their times, the fastest first.
    fn accepted(&self) -> Vec<(&Point, f64)> {
        let mut all = Vec::from_iter(self.tried.keys().filter_map(|it| Some((it, self.time(it)?))));
        all.sort_by(|a, b| a.1.total_cmp(&b.1));
        all
    }

    fn cause(&self, point: &Point) -> Option<Cause> {
        Some(self.tried.get(point)?.rejected.as_ref()?.cause)
    }

    /// Changes one suspect alone. Each gets one such run early, between the runs that search.
    fn probe(&self) -> Option<(Point, Point)> {
        let original = self.original();
        let all = || self.tried.keys().chain(self.running.keys());
        let moved = |axis: usize| all().any(|point| point[axis] != original[axis]);
        let index =
            (0..self.axes.len()).find(|&axis| !moved(axis) && self.axes[axis].options.len() > 1)?;
        // A long list of suspects must not use up the time. The likeliest come first in it.
        let (fruitless, searched): (Vec<_>, Vec<_>) =
            self.tried.keys().partition(|it| !self.is_candidate(it));
        if fruitless.len() > searched.len() && self.most_promising().is_some() {
            return None;
        }
        let first = if self.cause(&original) == Some(Cause::Vmem) { -1.0 } else { 1.0 };
        let axis = &self.axes[index];
        let mut point = original.clone();
        point[index] = axis.step(axis.original, first).or(axis.step(axis.original, -first))?;
        Some((point, original))
    }

    /// If the original overflows VMEM, this halves one value at a time, until no smaller change than
    /// one that fits is left.
    fn shrink(&self) -> Option<(Point, Point)> {
        let original = self.original();
        self.cause(&original).filter(|&cause| cause == Cause::Vmem)?;
        let size = |point: &Point| -> f64 {
            self.axes
                .iter()
                .zip(point)
                .map(|(axis, &it)| axis.doublings(axis.original, it).abs())
                .sum()
        };
        let least =
            self.accepted().iter().map(|(point, _)| size(point)).fold(f64::INFINITY, f64::min);
        let too_large = self
            .tried
            .keys()
            .filter(|it| self.cause(it) == Some(Cause::Vmem) && self.is_candidate(it));
        let smaller = too_large.flat_map(|parent| {
            let tunable =
                self.axes.iter().enumerate().filter(|(_, it)| it.is_tunable() && it.may_move());
            tunable.filter_map(move |(index, axis)| {
                let mut point = parent.clone();
                point[index] = axis.step(parent[index], -1.0)?;
                Some((point, parent.clone()))
            })
        });
        let smaller = smaller.filter(|(point, _)| self.is_open(point) && size(point) <= least);
        smaller.min_by(|a, b| size(&a.0).total_cmp(&size(&b.0)))
    }

    fn most_promising(&self) -> Option<(Point, Point)> {
        let (accepted, original) = (self.accepted(), self.original());
        let mut parents = Vec::from_iter(accepted.iter().copied().take(PARENTS));
        // The tie goes to the least VMEM, so the search also goes on from there.
        let tied =
            accepted.iter().take_while(|(_, time)| *time <= accepted[0].1 * (1.0 + self.tie));
        parents.extend(
            tied.min_by_key(|(point, _)| {
                self.tried[*point].outcome.figures.map(|it| it.vmem_bytes)
            }),
        );
        if parents.is_empty() {
            parents.push((&original, 1.0));
        }
        let moves = parents.into_iter().flat_map(|(parent, time)| {
            let new = around(&self.axes, parent).into_iter();
            let new = new.filter(|it| self.is_open(&it.to) && !self.must_overflow(&it.to));
            new.map(move |it| (time * self.expected(parent, &it.to, it.promise), it.to, parent))
        });
        moves.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, point, parent)| (point, parent.clone()))
    }

    /// Whether a candidate with none of its values larger has overflowed VMEM.
    fn must_overflow(&self, point: &Point) -> bool {
        let original = self.original();
        self.tried.keys().filter(|it| self.cause(it) == Some(Cause::Vmem)).any(|other| {
            // Only a block or a buffer that grows is sure to need more room.
            let grows = |axis: usize| {
                let effects = &self.axes[axis].effects;
                point[axis] > other[axis]
                    && !effects.is_empty()
                    && !effects.contains(&Effect::Unrolling)
            };
            (other == &original || self.is_candidate(other)) && differing(point, other).all(grows)
        })
    }

    /// Returns the factor that a move is expected to change the time by. The same change of one value
    /// elsewhere tells more than the move's own `promise`.
    fn expected(&self, from: &Point, to: &Point, promise: f64) -> f64 {
        let changed = Vec::from_iter(differing(from, to));
        let is_doubted = |axis: usize| {
            let mut alike =
                self.tried.iter().filter(|(point, _)| point[axis] == to[axis]).peekable();
            let is_bad =
                |tried: &Tried| tried.rejected.as_ref().is_some_and(|it| it.cause != Cause::Vmem);
            alike.peek().is_some() && alike.all(|(_, tried)| is_bad(tried))
        };
        let is_idle = |axis: usize| !self.axes[axis].is_tunable() && self.axes[axis].strikes > 0;
        let doubts = changed.iter().filter(|&&axis| is_doubted(axis) || is_idle(axis)).count();
        let seen = self.tried.iter().filter_map(|(point, tried)| {
            let is_same = differing(point, &tried.parent).eq(changed.iter().copied());
            let goes = |a: &Point, b: &Point| {
                changed.iter().all(|&it| a[it] == from[it] && b[it] == to[it])
            };
            let ratio = self.time(point).filter(|_| is_same)? / self.time(&tried.parent)?;
            (goes(&tried.parent, point).then_some(ratio))
                .or(goes(point, &tried.parent).then_some(1.0 / ratio))
        });
        // It counts for half, since the other values were different then.
        let factor = seen.reduce(f64::min).map_or(promise, |ratio| (ratio * promise).sqrt());
        factor * DOUBT.powi(doubts as i32)
    }

    /// Of the user's combinations, it takes one of those that differ least from the fastest so far.
    fn nearest_given(&self) -> Option<(Point, Point)> {
        let parent = self.accepted().first().map_or(self.original(), |(point, _)| (*point).clone());
        let new = self.given.iter().filter(|point| self.is_open(point));
        Some((new.min_by_key(|point| differing(point, &parent).count())?.clone(), parent))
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
