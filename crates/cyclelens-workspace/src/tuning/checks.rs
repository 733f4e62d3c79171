//! Checks what a prediction of one launch cannot tell of the best candidate.

use std::time::Instant;

use cyclelens_capture::{Engine, Observer, Trial};
use cyclelens_model::Identity;
use cyclelens_model::tuning::{Cause, Check, Rejection};
use cyclelens_tune::{Outcome, results};

use super::subject::Subject;
use super::trials::{Ran, Trials, is_cancelled, refusal};
use crate::LoadError;

pub(super) struct Checker<'a> {
    pub(super) trials: &'a Trials<'a>,
    pub(super) subject: &'a Subject,
    pub(super) user: &'a dyn Observer,
    pub(super) deadline: Instant,
}

/// What the whole program has shown of an edit.
pub(super) struct Elsewhere {
    pub(super) check: Check,
    /// Of each kernel that it changes, the first launch that it changes.
    pub(super) changed: Vec<Changed>,
    /// One of the two runs gave nothing to compare.
    pub(super) is_cut_short: bool,
}

#[derive(PartialEq)]
pub(super) struct Changed {
    pub(super) id: String,
    pub(super) name: String,
    /// How many launches of the same kernel come before it.
    pub(super) namesakes: usize,
}

impl Checker<'_> {
    /// Runs a launch in the interpreter, with and without the edit, on the same random inputs.
    pub(super) fn results(&self, trial: &Trial, launch: &Changed) -> Result<Check, Rejection> {
        let (kernel, earlier_variants) = (launch.id.as_str(), launch.namesakes);
        self.user.progress("checking the results in the interpreter");
        let trials = self.trials;
        let interpret = |trial: &Trial, observer: &dyn Observer| {
            let trial = Trial { keeps_results: true, earlier_variants, ..trial.clone() };
            let ran = trials.run(trial, Some(kernel), Engine::Predict, observer)?;
            Ok(ran.launches_of(kernel).first().and_then(|launch| ran.read(launch, results::FILE)))
        };
        let original = |observer: &dyn Observer| interpret(&Trial::default(), observer);
        let candidate = |observer: &dyn Observer| interpret(trial, observer);
        match self.trials.at_once([&original, &candidate], Some(self.deadline), self.user) {
            [Ok(Some(original)), Ok(Some(candidate))] => results::compare(&original, &candidate),
            [Err(error), _] | [_, Err(error)] => Ok(Check::NotMade(self.why_not(&error))),
            _ => Ok(Check::NotMade("the interpreter gave none".to_owned())),
        }
    }

    /// Runs the whole program, since its other kernels and shapes may use the same values.
    pub(super) fn other_launches(&self, trial: &Trial) -> Result<Elsewhere, Rejection> {
        self.user.progress("checking the rest of the program");
        let unknown = |error: &LoadError| Elsewhere {
            check: Check::NotMade(self.why_not(error)),
            changed: Vec::new(),
            is_cut_short: true,
        };
        let first = &self.subject.first;
        let is_whole = first.draft.capture.manifest.kernel.is_none();
        let whole = |trial: &Trial, observer: &dyn Observer| {
            self.trials.run(trial.clone(), None, Engine::Predict, observer).map(Some)
        };
        let original =
            |it: &dyn Observer| if is_whole { Ok(None) } else { whole(&Trial::default(), it) };
        let candidate = |observer: &dyn Observer| whole(trial, observer);
        // A training loop never ends, and must leave time for the interpreter.
        let halfway = self.deadline - self.deadline.saturating_duration_since(Instant::now()) / 2;
        match self.trials.at_once([&original, &candidate], Some(halfway), self.user) {
            [Ok(original), Ok(candidate)] => {
                compare(original.as_ref().unwrap_or(first), candidate.as_ref().unwrap_or(first))
            }
            [Err(error), _] => Ok(unknown(&error)),
            [_, Err(error)] => match refusal(error) {
                Ok(outcome) => {
                    Err(other_launch(outcome.flaw.map(|it| it.message).unwrap_or_default()))
                }
                Err(error) => Ok(unknown(&error)),
            },
        }
    }

    /// A compile takes as long as it takes, since its figures decide.
    pub(super) fn estimate(&self, trial: &Trial, engine: Engine) -> Result<Outcome, LoadError> {
        let estimate = |observer: &dyn Observer| {
            self.subject.estimate(self.trials, trial.clone(), engine, observer)
        };
        let deadline = (engine == Engine::Predict).then_some(self.deadline);
        let [outcome] = self.trials.at_once([&estimate], deadline, self.user);
        outcome
    }

    fn why_not(&self, error: &LoadError) -> String {
        match is_cancelled(error) {
            true if self.user.is_cancelled() => "the search was cancelled".to_owned(),
            true => "the time ran out".to_owned(),
            false => format!("the run failed: {}", error.to_string().trim_end_matches('.')),
        }
    }
}

fn compare(original: &Ran, candidate: &Ran) -> Result<Elsewhere, Rejection> {
    let (before, after) = (original.launches(), candidate.launches());
    let has_failed = |ran: &Ran| ran.draft.capture.manifest.has_failed;
    if has_failed(candidate) && !has_failed(original) {
        return Err(other_launch("The program no longer runs to its end.".to_owned()));
    }
    let launches = |ran: &Ran| {
        let all = ran.launches().into_iter();
        Vec::from_iter(all.map(|it| (it.report.identity.id.clone(), it.report.runs.launches)))
    };
    if launches(original) != launches(candidate) {
        return Err(other_launch(
            "The program launches other kernels, or another number of them.".to_owned(),
        ));
    }
    let (mut change, mut changed, mut are_all_timed) = (0.0, Vec::new(), true);
    for (index, (old, new)) in before.iter().zip(&after).enumerate() {
        let (was, is) = (original.outcome(old), candidate.outcome(new));
        let is_new = |it: &Rejection| was.flaw.as_ref().is_none_or(|old| old.cause != it.cause);
        if let Some(rejection) = is.rejection(&was).filter(is_new) {
            let identity = &old.report.identity;
            return Err(other_launch(format!(
                "It also changes `{}` {}. {}",
                identity.name,
                identity.variant.plain(),
                rejection.message
            )));
        }
        let Identity { id, name, .. } = old.report.identity.clone();
        if old.record.code != new.record.code && changed.iter().all(|it: &Changed| it.id != id) {
            let namesakes = before[..index].iter().filter(|it| it.report.identity.id == id).count();
            changed.push(Changed { id, name, namesakes });
        }
        are_all_timed &= was.flaw.is_none_or(|it| it.cause == Cause::Uncertain);
        change += new.report.weight() - old.report.weight();
    }
    // An original that does not compile has no time to gain on.
    if change > 0.0 && before.len() > 1 && are_all_timed {
        return Err(other_launch(
            "The program's other launches lose more than this one gains.".to_owned(),
        ));
    }
    let check = match (has_failed(original), before.len()) {
        (true, _) => Check::NotMade("the program fails before its end. If it tests the results of a kernel, which are stand-ins, add `--compute`".to_owned()),
        (false, 1) => Check::NotNeeded,
        (false, _) => Check::Passed,
    };
    Ok(Elsewhere { check, changed, is_cut_short: false })
}

fn other_launch(message: String) -> Rejection {
    Rejection { cause: Cause::OtherLaunch, message }
}
