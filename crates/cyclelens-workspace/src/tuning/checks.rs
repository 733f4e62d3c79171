//! Checks what a prediction of one launch cannot tell of the best candidate.

use std::time::Instant;

use cyclelens_capture::{Engine, Observer, Trial};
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

impl Checker<'_> {
    /// Runs the original and the candidate in the interpreter, on the same random inputs.
    pub(super) fn results(&self, trial: &Trial) -> Result<Check, Rejection> {
        let Some(kernel) = self.subject.stop_at.as_deref() else {
            return Ok(Check::NotMade(
                "only a kernel's first launch can be interpreted".to_owned(),
            ));
        };
        self.user.progress("checking the results in the interpreter");
        let (trials, subject) = (self.trials, self.subject);
        let interpret = |trial: &Trial, observer: &dyn Observer| {
            let trial = Trial { keeps_results: true, ..trial.clone() };
            let ran = trials.run(trial, Some(kernel), Engine::Predict, observer)?;
            Ok(subject.launch_in(&ran).and_then(|launch| ran.results(&launch)))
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
    pub(super) fn other_launches(&self, trial: &Trial) -> Result<Check, Rejection> {
        self.user.progress("checking the rest of the program");
        let first = &self.subject.first;
        let is_whole = first.draft.capture.manifest.kernel.is_none();
        let whole = |trial: &Trial, observer: &dyn Observer| {
            self.trials.run(trial.clone(), None, Engine::Predict, observer).map(Some)
        };
        let original =
            |it: &dyn Observer| if is_whole { Ok(None) } else { whole(&Trial::default(), it) };
        let candidate = |observer: &dyn Observer| whole(trial, observer);
        match self.trials.at_once([&original, &candidate], Some(self.deadline), self.user) {
            [Ok(original), Ok(candidate)] => {
                compare(original.as_ref().unwrap_or(first), candidate.as_ref().unwrap_or(first))
            }
            [Err(error), _] => Ok(Check::NotMade(self.why_not(&error))),
            [_, Err(error)] => match refusal(error) {
                Ok(outcome) => {
                    Err(other_launch(outcome.flaw.map(|it| it.message).unwrap_or_default()))
                }
                Err(error) => Ok(Check::NotMade(self.why_not(&error))),
            },
        }
    }

    /// A compile takes as long as it takes, since its figures decide.
    pub(super) fn compile(&self, trial: &Trial) -> Result<Outcome, LoadError> {
        let compile = |observer: &dyn Observer| {
            self.subject.estimate(self.trials, trial.clone(), Engine::Compile, observer)
        };
        let [outcome] = self.trials.at_once([&compile], None, self.user);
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

fn compare(original: &Ran, candidate: &Ran) -> Result<Check, Rejection> {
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
    let mut change = 0.0;
    for (old, new) in before.iter().zip(&after) {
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
        change += new.report.weight() - old.report.weight();
    }
    // An original that does not compile has no time to gain on.
    if change > 0.0
        && before.len() > 1
        && before
            .iter()
            .all(|it| original.outcome(it).flaw.is_none_or(|it| it.cause == Cause::Uncertain))
    {
        return Err(other_launch(
            "The program's other launches lose more than this one gains.".to_owned(),
        ));
    }
    Ok(match (has_failed(original), before.len()) {
        (true, _) => Check::NotMade("the program fails before its end".to_owned()),
        (false, 1) => Check::NotNeeded,
        (false, _) => Check::Passed,
    })
}

fn other_launch(message: String) -> Rejection {
    Rejection { cause: Cause::OtherLaunch, message }
}
