//! Decides which candidate is tried next.

use cyclelens_model::tuning::{Cause, Effect};

use super::moves::{Point, around, differing};
use super::state::{Search, Tried};

/// The search goes on from this many of the fastest candidates.
const PARENTS: usize = 3;
/// A move is put off by this factor where the same option has been rejected before.
const DOUBT: f64 = 1.5;

impl Search {
    /// Returns a point to try, and takes it to be running. With none, a running one may still lead on.
    pub fn start_next(&mut self) -> Option<Point> {
        let (point, parent) = match self.given.is_empty() {
            true => self.probe().or_else(|| self.shrink()).or_else(|| self.most_promising())?,
            false => self.nearest_given()?,
        };
        self.running.insert(point.clone(), parent);
        Some(point)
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
