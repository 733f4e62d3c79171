//! Searches and checks in turn, until a winner has passed or none is left.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cyclelens_capture::{Engine, Trial};
use cyclelens_machine::Machine;
use cyclelens_model::format::counted;
use cyclelens_model::tuning::{Candidate, Cause, Check, Ending, Rejection, Tunable, Tuning};
use cyclelens_model::words;
use cyclelens_tune::{Outcome, Point, Search, rank};

use super::checks::{Changed, Checker, Elsewhere};
use super::searching::Searcher;
use super::subject::Subject;
use super::trials::is_cancelled;
use crate::LoadError;

/// The compiler chooses among this many of the best candidates, of which it may try the second number.
const COMPILED: usize = 3;
const MOST_COMPILES: usize = 9;
/// How often the best so far is shown, unless it changes.
const BETWEEN_UPDATES: Duration = Duration::from_secs(2);

pub(super) struct Steps<'a> {
    pub(super) search: Search,
    pub(super) searcher: Searcher<'a>,
    pub(super) checker: Checker<'a>,
    pub(super) for_checks: Duration,
    /// Why nothing is compiled, if that is so.
    pub(super) not_compiled: Option<&'static str>,
    pub(super) compiled: BTreeMap<Point, Outcome>,
}

impl Steps<'_> {
    /// A winner that fails a check is rejected, and the search goes on without it.
    pub(super) fn run(&mut self) -> Result<Tuning, LoadError> {
        let (user, subject) = (self.checker.user, self.checker.subject);
        let mut shown: Option<(Instant, String)> = None;
        let mut show = |search: &Search| {
            let tuning = tuning(subject, search, &BTreeMap::new());
            let best = tuning
                .proposal()
                .map(|best| format!("; best so far {}", words::tuning::title(&tuning, best)));
            let best = best.unwrap_or_default();
            if shown
                .as_ref()
                .is_none_or(|(at, last)| *last != best || at.elapsed() > BETWEEN_UPDATES)
            {
                let tried = counted(tuning.candidates.len() as u64, "candidate", "candidates");
                user.progress(&format!("{tried}{best}"));
                shown = Some((Instant::now(), best));
            }
        };
        let mut failed = Vec::new();
        let mut latest = None;
        loop {
            let ending = self.searcher.run(&mut self.search, user, &mut show)?;
            self.compile_the_best()?;
            let latest = *latest.get_or_insert(self.searcher.deadline.max(Instant::now()));
            self.checker.deadline = latest.min(Instant::now()) + self.for_checks;
            let mut tuning = tuning(subject, &self.search, &self.compiled);
            let is_compiled = |best: &Candidate| self.compiled.contains_key(&self.point_of(best));
            if self.not_compiled.is_none()
                && !user.is_cancelled()
                && !tuning.proposal().is_none_or(is_compiled)
            {
                (tuning.best, tuning.smallest_fit) = (None, None);
            }
            if let Some(point) = tuning.proposal().map(|best| self.point_of(best))
                && let Err(rejection) = self.check(&point, &mut tuning, &failed)
            {
                failed.push(rejection.cause);
                self.search.reject(&point, rejection);
                continue;
            }
            tuning.ending = if user.is_cancelled() { Ending::Cancelled } else { ending };
            return Ok(tuning);
        }
    }

    /// A check that an earlier winner has `failed` must be passed, and not only left out.
    fn check(
        &mut self,
        point: &Point,
        tuning: &mut Tuning,
        failed: &[Cause],
    ) -> Result<(), Rejection> {
        let subject = self.checker.subject;
        let trial = subject.trial(&self.search.edits(point));
        let insist = |check, cause| match check {
            Check::NotMade(reason) if failed.contains(&cause) => Err(Rejection {
                cause,
                message: format!(
                    "An earlier winner failed a check, which this one has not had, because {reason}."
                ),
            }),
            check => Ok(check),
        };
        // This comes first, since a launch that does less work has other results too.
        let elsewhere = self.checker.other_launches(&trial);
        let Elsewhere { check, changed, is_cut_short } = elsewhere.inspect_err(|_| {
            self.blame(point, Cause::OtherLaunch, &|checker, trial| {
                checker.other_launches(trial).is_err()
            })
        })?;
        tuning.other_launches =
            if is_cut_short { insist(check, Cause::OtherLaunch)? } else { check };
        let mut results = |launch: &Changed| {
            self.checker.results(&trial, launch).inspect_err(|_| {
                self.blame(point, Cause::OtherResults, &|checker, trial| {
                    checker.results(trial, launch).is_err()
                })
            })
        };
        let own = Changed {
            id: tuning.kernel.clone(),
            name: tuning.name.clone(),
            namesakes: subject.namesakes,
        };
        tuning.results = insist(results(&own)?, Cause::OtherResults)?;
        // A smaller launch of the same kernel may still show a fault, where its own is too large.
        let is_left =
            |it: &&Changed| **it != own && (it.id != own.id || tuning.results != Check::Passed);
        for launch in changed.iter().filter(is_left) {
            let name = &launch.name;
            let named = |it: Rejection| Rejection {
                message: format!("It also changes `{name}`. {}", it.message),
                ..it
            };
            if let Check::NotMade(reason) = results(launch).map_err(named)? {
                tuning.remarks.push(format!(
                    "It also changes `{name}`, whose results were not checked, because {reason}."
                ));
            }
        }
        tuning.compile = match self.not_compiled {
            _ if self.compiled.contains_key(point) => Check::Passed,
            reason => Check::NotMade(reason.unwrap_or("the search was cancelled").to_owned()),
        };
        let tilings = self
            .search
            .outcome(point)
            .and_then(|it| it.tiling.as_ref().zip(subject.original.tiling.as_ref()));
        if let Some(reason) = tilings.and_then(|(own, original)| own.unchecked(original)) {
            tuning
                .remarks
                .push(format!("Not all that it reads and writes was compared, because {reason}."));
        }
        Ok(())
    }

    /// Finds the values of `point` that `fail` a check by themselves, and from which size on. A value may
    /// be right up to a limit.
    fn blame(&mut self, point: &Point, cause: Cause, fail: &dyn Fn(&Checker, &Trial) -> bool) {
        for changes in self.search.single_changes(point) {
            let mut fails = |alone: &Point| {
                let trial = self.checker.subject.trial(&self.search.edits(alone));
                if self.search.outcome(alone).is_none() {
                    self.search
                        .add(alone.clone(), self.checker.estimate(&trial, Engine::Predict).ok());
                }
                alone == point || (self.search.is_accepted(alone) && fail(&self.checker, &trial))
            };
            let Some((last, smaller)) = changes.split_last() else { continue };
            if fails(last) {
                let first = smaller.partition_point(|alone| !fails(alone));
                self.search.rule_out(&changes[first], cause);
            }
        }
    }

    /// Compiles the predictions' choice, and the fastest others.
    fn compile_the_best(&mut self) -> Result<(), LoadError> {
        if self.not_compiled.is_some() {
            return Ok(());
        }
        let predicted = tuning(self.checker.subject, &self.search, &BTreeMap::new());
        let original = self.compiled.get(&self.search.original());
        let is_sound = original.is_some_and(|it| it.flaw.is_none());
        if is_sound && predicted.proposal().is_none() {
            return Ok(());
        }
        let worthwhile = if is_sound { predicted.original } else { predicted.candidates.len() };
        let chosen = [predicted.best, predicted.smallest_fit].into_iter().flatten();
        let order = chosen.chain(0..worthwhile).map(|index| &predicted.candidates[index]);
        let mut good = Vec::new();
        for point in
            Vec::from_iter(order.filter(|it| it.rejected.is_none()).map(|it| self.point_of(it)))
        {
            if !self.compiled.contains_key(&point) && self.compiled.len() <= MOST_COMPILES {
                self.compile(point.clone())?;
            }
            if self.compiled.get(&point).is_some_and(|it| it.flaw.is_none())
                && !good.contains(&point)
            {
                good.push(point);
            }
            if good.len() == COMPILED {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn compile(&mut self, point: Point) -> Result<(), LoadError> {
        let edits = self.search.edits(&point);
        let names =
            Vec::from_iter(edits.iter().map(|(written, new)| format!("{}={new}", written.name)));
        let name = if edits.is_empty() { "the original".to_owned() } else { names.join(" ") };
        self.checker.user.progress(&format!("compiling {name}"));
        match self.checker.estimate(&self.checker.subject.trial(&edits), Engine::Compile) {
            Ok(outcome) => drop(self.compiled.insert(point, outcome)),
            Err(error) if is_cancelled(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn point_of(&self, candidate: &Candidate) -> Point {
        let found = self.search.candidates().find(|(_, it)| it.values == candidate.values);
        found.expect("every candidate comes from the search").0.clone()
    }
}

/// Ranks what the search has so far. Where a candidate was compiled, that has the last word on its time.
fn tuning(subject: &Subject, search: &Search, compiled: &BTreeMap<Point, Outcome>) -> Tuning {
    let identity = &subject.report().identity;
    let (points, mut candidates): (Vec<_>, Vec<_>) = search.candidates().unzip();
    for (point, candidate) in points.iter().zip(&mut candidates) {
        if let Some(outcome) = compiled.get(*point) {
            let is_the_predictions =
                |it: &Rejection| matches!(it.cause, Cause::Vmem | Cause::Uncertain);
            let rejected = candidate.rejected.take().filter(|it| !is_the_predictions(it));
            (candidate.figures, candidate.rejected) =
                (outcome.figures, rejected.or(outcome.flaw.clone()));
        }
    }
    let tunables = search.tunables().map(|(written, effects)| Tunable {
        name: written.name.clone(),
        effects,
        file: subject.first.path(&written.file),
        places: written.places.clone(),
    });
    let mut tuning = Tuning {
        kernel: identity.id.clone(),
        name: identity.name.clone(),
        target: identity.target.clone().unwrap_or_default(),
        tunables: tunables.collect(),
        candidates,
        original: points.iter().position(|point| **point == search.original()).unwrap_or(0),
        tie: Machine::ratio_error(),
        digests: subject.digests.clone(),
        remarks: subject.remark().into_iter().collect(),
        ..Tuning::default()
    };
    rank(&mut tuning);
    tuning
}
