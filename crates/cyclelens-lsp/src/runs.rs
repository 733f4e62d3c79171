//! Estimates, searches and captures that the editor starts: their progress, and cancelling them.
//!
//! Each run has a thread that does the work, and a task that passes its progress to the client.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use cyclelens_capture::{Observer, WarmWorkers};
use cyclelens_ide::headline;
use cyclelens_model::Report;
use cyclelens_model::format::counted;
use cyclelens_workspace::tuning::Tune;
use cyclelens_workspace::{Job, LoadError, Profile, Settings, Work};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tower_lsp_server::ls_types::{MessageType, ProgressToken};

use crate::editor::Editor;
use crate::entry::Loaded;
use crate::loader::Loader;
use crate::searches::Searcher;
use crate::snapshot::Snapshot;
use crate::state::State;
use crate::superseding::{is_estimate, is_of_same_program, repeats};
use crate::sync::lock;
use crate::{explain, on_save};

/// How long the client gets to create a progress bar, and how long runs get to clean up at exit.
const PATIENCE: Duration = Duration::from_secs(2);

/// Neovim waits for a key after a message that does not fit on one line, so the log has the rest.
const SHORT_ADVICE: &str = "A compile would be closer. It needs libtpu.";

pub(crate) struct Runs {
    state: Arc<State>,
    editor: Arc<Editor>,
    loader: Arc<Loader>,
    active: Mutex<Vec<Arc<Run>>>,
    /// How many runs have been started, which gives each a progress token of its own.
    started: AtomicU64,
    /// The user is told only once that a compile would be closer.
    advised_on_engine: Once,
    workers: Arc<WarmWorkers>,
}

struct Run {
    job: Job,
    /// The search that is run in place of `job`, which is that search's estimate.
    search: Option<Tune>,
    number: u64,
    /// The numbers of the runs that it has superseded. What those had shown stays until this one has
    /// reached the same kernels or has ended, so that no hints vanish meanwhile.
    superseded: BTreeSet<u64>,
    token: ProgressToken,
    is_cancelled: AtomicBool,
    /// It was cancelled for a newer run, or by the server's end, and keeps nothing.
    is_abandoned: AtomicBool,
    has_figures: AtomicBool,
    /// The files that were saved while it went on. Only its end tells whether it has read them.
    saved: Mutex<BTreeSet<String>>,
}

enum Update {
    Progress(String),
    Output(String),
    Note(String),
}

/// Hands updates from a run's thread to its task. Dropping it ends the progress bar.
struct Reporter {
    run: Arc<Run>,
    updates: UnboundedSender<Update>,
    workers: Arc<WarmWorkers>,
}

impl Runs {
    pub(crate) fn new(state: Arc<State>, editor: Arc<Editor>, loader: Arc<Loader>) -> Runs {
        Runs {
            state,
            editor,
            loader,
            active: Mutex::default(),
            started: AtomicU64::new(0),
            advised_on_engine: Once::new(),
            workers: Arc::default(),
        }
    }

    /// Starts `job` in the background. It supersedes the runs that it repeats.
    pub(crate) fn start(self: &Arc<Self>, job: Job) {
        self.start_run(job, None, 0);
    }

    /// Starts a search likewise. It cancels only a search of the same kernel, and no estimate cancels it.
    pub(crate) fn start_search(self: &Arc<Self>, search: Tune) {
        self.start_run(search.job.clone(), Some(search), 0);
    }

    /// The runs whose numbers are below `saved_at` began before the save that calls for this one.
    fn start_run(self: &Arc<Self>, job: Job, search: Option<Tune>, saved_at: u64) {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let token = ProgressToken::String(format!("cyclelens/{number}"));
        let supersedes = |old: &&Arc<Run>| match (&search, &old.search) {
            (None, None) if old.number < saved_at && is_of_same_program(&job, &old.job) => true,
            (None, None) => repeats(&job, &old.job),
            (Some(_), Some(_)) => job == old.job,
            _ => false,
        };
        let mut active = lock(&self.active);
        let mut superseded = BTreeSet::new();
        for old in active.iter().filter(supersedes) {
            old.abandon();
            superseded.extend(old.superseded.iter().chain([&old.number]));
        }
        let (is_cancelled, is_abandoned, has_figures, saved) = Default::default();
        let run = Arc::new(Run {
            job,
            search,
            number,
            superseded,
            token,
            is_cancelled,
            is_abandoned,
            has_figures,
            saved,
        });
        active.push(run.clone());
        drop(active);
        self.editor.mark_changed();

        let (updates, receiver) = mpsc::unbounded_channel();
        self.editor.spawn(relay(self.editor.clone(), run.clone(), receiver));
        let runs = self.clone();
        std::thread::spawn(move || {
            let _span = tracing::info_span!("run", number).entered();
            tracing::info!("{}", run.title());
            let reporter = Reporter { run: run.clone(), updates, workers: runs.workers.clone() };
            let result = catch_unwind(AssertUnwindSafe(|| runs.execute(&run.job, &reporter)));
            if !reporter.is_abandoned() {
                runs.remove_partial(&run, None);
            }
            runs.loader.load_failed_runs(&run.job.root);
            match result {
                Ok(Ok(())) => runs.catch_up_with_saves(&run),
                Ok(Err(error)) if reporter.is_abandoned() => tracing::info!("superseded: {error}"),
                Ok(Err(error)) => runs.explain(&run, &error),
                Err(_) => runs.editor.tell(
                    MessageType::ERROR,
                    "a bug in cyclelens stopped the run. Please report it",
                ),
            }
            lock(&runs.active).retain(|other| !Arc::ptr_eq(other, &run));
            runs.editor.mark_awaited();
        });
    }

    /// Starts the estimates that a save of `path` calls for. They supersede all estimates of their
    /// programs, for whichever chip, since those are of an earlier text.
    pub(crate) fn start_after_save(self: &Arc<Self>, snapshot: &Snapshot, path: &str) {
        lock(&self.active).iter().for_each(|run| _ = lock(&run.saved).insert(path.to_owned()));
        let jobs = on_save::jobs(snapshot, path, self.without_figures());
        let saved_at = self.started.load(Ordering::Relaxed);
        jobs.into_iter().for_each(|job| self.start_run(job, None, saved_at));
    }

    /// Repeats an estimate that turns out to have read a file before that was saved.
    fn catch_up_with_saves(self: &Arc<Self>, run: &Run) {
        let saved = lock(&run.saved).clone();
        let snapshot = self.state.snapshot();
        let mut jobs = saved.iter().flat_map(|path| on_save::jobs(&snapshot, path, Vec::new()));
        let is_wanted = run.search.is_none() && !run.is_cancelled.load(Ordering::Relaxed);
        if is_wanted && jobs.any(|job| is_of_same_program(&run.job, &job)) {
            self.start(Job { must_set_up: false, ..run.job.clone() });
        }
    }

    /// Lists the estimates that go on, and have shown nothing yet.
    fn without_figures(&self) -> Vec<Job> {
        let is_waiting = |run: &&Arc<Run>| {
            let flags = [&run.is_cancelled, &run.has_figures];
            run.search.is_none() && !flags.iter().any(|flag| flag.load(Ordering::Relaxed))
        };
        let active = lock(&self.active);
        let jobs = active.iter().filter(is_waiting).map(|run| &run.job);
        jobs.filter(|job| is_estimate(job) && !job.must_set_up).cloned().collect()
    }

    /// Cancels the run whose progress bar has this token.
    pub(crate) fn cancel(&self, token: &ProgressToken) {
        lock(&self.active).iter().filter(|run| run.token == *token).for_each(|run| run.cancel());
    }

    pub(crate) fn cancel_all(&self) {
        lock(&self.active).iter().for_each(|run| run.cancel());
    }

    pub(crate) fn abandon_all(&self) {
        lock(&self.active).iter().for_each(|run| run.abandon());
    }

    pub(crate) fn is_busy(&self) -> bool {
        !lock(&self.active).is_empty()
    }

    /// Cancels all runs, gives them a moment to clean up, and ends the warm workers.
    pub(crate) async fn stop_all(&self) {
        self.abandon_all();
        let ended = async {
            while self.is_busy() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(PATIENCE, ended).await;
        self.workers.end();
    }

    /// Shows the kernels that `run` has finished so far, in place of those that it showed before.
    fn show_partial(&self, run: &Run, profile: Profile) {
        let loaded = Loaded::of_running(profile, &run.job.root, run.number);
        // Under the catalog's lock, this cannot come after a newer run has shown its own.
        self.state.edit_catalog(|catalog| {
            if !run.is_abandoned.load(Ordering::Relaxed) {
                catalog.insert_partial(loaded, &run.superseded);
            }
        });
        run.has_figures.store(true, Ordering::Relaxed);
        self.editor.mark_changed();
    }

    fn remove_partial(&self, run: &Run, stored: Option<&Path>) {
        self.state.edit_catalog(|catalog| {
            run.superseded.iter().for_each(|&old| catalog.end_run(old, None));
            catalog.end_run(run.number, stored);
        });
        self.editor.mark_changed();
    }

    fn execute(&self, job: &Job, reporter: &Reporter) -> Result<(), LoadError> {
        let settings = self.settings_of(job);
        // The loader hides the warnings of the captures that it finds in an unknown project. Making
        // the project known now shows this run's warnings, even if a scan finds its capture first.
        self.state.edit_configuration(|all| all.add_project_if_new(&job.root, &settings));
        if let Some(search) = &reporter.run.search {
            let Runs { state, editor, loader, .. } = self;
            return Searcher { state, editor, loader, settings: &settings, observer: reporter }
                .run(search);
        }
        let (mut failed, mut failed_programs) = (Vec::new(), Vec::new());
        let mut answer = None;
        let show = &|profile| self.show_partial(&reporter.run, profile);
        job.run_with_preview(&settings, reporter, show, &mut |profile| {
            // A compile replaces its preview, and each snapshot the one before.
            (failed, failed_programs) = (Vec::new(), Vec::new());
            let advice = profile.capture.as_ref().and_then(|it| it.manifest.advice_on_engine());
            if let Some(advice) = advice.filter(|_| !job.must_set_up) {
                self.advised_on_engine.call_once(|| {
                    reporter.note(SHORT_ADVICE);
                    reporter.output(advice);
                });
            }
            let Report { kernels, programs, .. } = &profile.report;
            for (names, all) in [(&mut failed, kernels), (&mut failed_programs, programs)] {
                let own = all.iter().filter(|kernel| kernel.failed_to_compile());
                names.extend(own.map(|kernel| kernel.identity.name.clone()));
            }
            answer = profile.is_trace().then(|| headline(&profile.report));
            let stored = profile.path.clone();
            self.loader.add_capture(profile, &job.root);
            self.remove_partial(&reporter.run, Some(&stored));
            reporter.run.has_figures.store(true, Ordering::Relaxed);
        })?;
        answer.iter().for_each(|sentence| reporter.note(sentence));
        if !failed.is_empty() {
            let message = format!(
                "{} did not compile: {}. The reason is on the line that failed",
                counted(failed.len() as u64, "kernel", "kernels"),
                failed.join(", ")
            );
            self.editor.tell(MessageType::WARNING, message);
        } else if !failed_programs.is_empty() {
            let message = format!(
                "{} cannot run on this chip. The reason is in the diagnostics",
                failed_programs.join(", ")
            );
            self.editor.tell(MessageType::WARNING, message);
        }
        Ok(())
    }

    fn explain(self: &Arc<Self>, Run { job, search, .. }: &Run, error: &LoadError) {
        let (runs, again) = (self.clone(), Job { must_set_up: true, ..job.clone() });
        let search = search.clone().map(|search| Tune { job: again.clone(), ..search });
        // A set-up installs on this machine, which does not help a runner.
        let set_up = self
            .settings_of(job)
            .runner
            .0
            .is_empty()
            .then_some(move || runs.start_run(again, search, 0));
        explain::failure(&self.editor, &self.state.snapshot(), job, error, set_up);
    }

    fn settings_of(&self, job: &Job) -> Settings {
        self.state.snapshot().configuration().read_settings(&job.root).settings
    }
}

impl Run {
    fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        self.cancel();
    }

    fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    fn title(&self) -> String {
        let verb = match self.job.work {
            Work::Estimate { .. } if self.search.is_some() => "Tuning",
            Work::Estimate { .. } => "Estimating",
            Work::Record { .. } => "Capturing",
        };
        format!("{verb} {}", self.job.command.label())
    }
}

impl Observer for Reporter {
    fn progress(&self, message: &str) {
        tracing::debug!("{message}");
        let _ = self.updates.send(Update::Progress(message.to_owned()));
    }

    fn output(&self, line: &str) {
        let _ = self.updates.send(Update::Output(line.to_owned()));
    }

    fn note(&self, message: &str) {
        let _ = self.updates.send(Update::Note(message.to_owned()));
    }

    fn is_cancelled(&self) -> bool {
        self.run.is_cancelled.load(Ordering::Relaxed)
    }

    fn is_abandoned(&self) -> bool {
        self.run.is_abandoned.load(Ordering::Relaxed)
    }

    fn workers(&self) -> Option<&WarmWorkers> {
        Some(&self.workers)
    }
}

/// Passes a run's progress and output on to the client, in order.
async fn relay(editor: Arc<Editor>, run: Arc<Run>, mut updates: UnboundedReceiver<Update>) {
    let client = editor.client();
    let mut bar = None;
    if editor.abilities().progress {
        let created =
            tokio::time::timeout(PATIENCE, client.create_work_done_progress(run.token.clone()));
        if matches!(created.await, Ok(Ok(()))) {
            let progress = client.progress(run.token.clone(), run.title()).with_cancel_button();
            bar = Some(progress.begin().await);
        }
    }
    while let Some(update) = updates.recv().await {
        match (update, &bar) {
            (Update::Progress(message), Some(bar)) => {
                bar.report_with_message(message, Some(true)).await
            }
            (Update::Note(message), _) => editor.tell(MessageType::INFO, message),
            (Update::Progress(line) | Update::Output(line), _) => {
                client.log_message(MessageType::LOG, line).await
            }
        }
    }
    if let Some(bar) = bar {
        bar.finish().await;
    }
}
