//! Starts a search: runs the original, and shares out the budget.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cyclelens_capture::{Engine, Libtpu, Observer, Targets, Task, WarmWorkers};
use cyclelens_machine::Machine;
use cyclelens_model::tuning::{Ending, Tuning};
use cyclelens_tune::Search;

use super::cache::Cache;
use super::checks::Checker;
use super::kept;
use super::request::Tune;
use super::searching::Searcher;
use super::steps::Steps;
use super::subject::Subject;
use super::trials::{Shown, Trials};
use crate::{LoadError, Settings, TuneError, Work};

/// The checks of the winner get a quarter of the budget, or this long if that is more.
const LEAST_FOR_CHECKS: Duration = Duration::from_secs(15);
/// A candidate may run for as long as the checks may, or for this many times as long as the original.
const TIMES_THE_ORIGINAL: u32 = 5;

impl Tune {
    /// A cancelled search returns what it has found so far.
    pub fn run(&self, settings: &Settings, user: &dyn Observer) -> Result<Tuning, LoadError> {
        let started = Instant::now();
        // A budget of centuries is as good as none.
        let quarter = self.budget.min(Duration::from_secs(u32::MAX.into())) / 4;
        let (deadline, for_checks) = (started + quarter * 3, quarter.max(LEAST_FOR_CHECKS));
        let own_workers = WarmWorkers::default();
        let workers = user.workers().unwrap_or(&own_workers);
        let Work::Estimate { target, options } = &self.job.work else {
            return Err(TuneError::NoPallasKernel.into());
        };
        let [chip, _] = self.job.targets(target.as_ref(), settings);
        if chip.is_gpu() {
            return Err(TuneError::NoPallasKernel.into());
        } else if chip.datasheet().is_some() {
            return Err(TuneError::OnlyFloor(chip.name().to_owned()).into());
        }
        let task = Task::Estimate { targets: Targets::of([chip, chip]), options: *options };
        let trials =
            &Trials { request: self.job.request(task, settings, user)?, settings, workers };
        let first_started = Instant::now();
        let subject = &Subject::find(trials, &Shown { user, workers })?;
        subject
            .first
            .profile
            .report
            .warnings
            .iter()
            .for_each(|warning| user.output(&format!("warning: {warning}")));
        let patience = for_checks.max(first_started.elapsed() * TIMES_THE_ORIGINAL);
        let search = Search::new(
            subject.axes(&self.vary)?,
            subject.original.clone(),
            Machine::ratio_error(),
        );
        let has_libtpu = subject.first.draft.capture.manifest.libtpu == Some(Libtpu::Installed);
        let not_compiled = match options.engine {
            Engine::Predict => Some("the engine is `predict`"),
            Engine::Auto if !has_libtpu => Some("libtpu is not installed"),
            _ => None,
        };
        let searcher = Searcher {
            trials,
            subject,
            cache: Cache::open(subject, &self.job.root),
            deadline,
            patience,
        };
        let checker = Checker { trials, subject, user, deadline };
        let mut steps = Steps {
            search,
            searcher,
            checker,
            for_checks,
            not_compiled,
            compiled: BTreeMap::new(),
        };
        // The user should not wait for a whole search to hear that the compiler is missing.
        if not_compiled.is_none() {
            steps.compile(steps.search.original())?;
        }
        let tuning = steps.run()?;
        if tuning.tunables.is_empty() && tuning.ending == Ending::Exhausted {
            return Err(TuneError::NothingToVary(tuning.name).into());
        }
        kept::keep(&self.job, &subject.first.profile.texts, subject.report(), &tuning);
        Ok(tuning)
    }
}
