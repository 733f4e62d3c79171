//! Estimates and captures that the editor starts: their progress, and cancelling them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cyclelens_capture::{Error, Observer, Target};
use cyclelens_model::format::counted;
use cyclelens_workspace::{Job, LoadError, Work};
use tokio::sync::mpsc::{self, UnboundedSender};
use tower_lsp_server::ls_types::{MessageActionItem, MessageType, ProgressToken};

use crate::invocation::Invocation;
use crate::loader;
use crate::state::{State, lock};

/// How long the client gets to answer before a run goes on without a progress bar.
const PATIENCE: Duration = Duration::from_secs(2);
const INSTALL: &str = "Install a private copy (1.5 GB)";

#[derive(Default)]
pub(crate) struct Runs {
    active: Mutex<Vec<Arc<Run>>>,
    started: AtomicU64,
}

struct Run {
    job: Job,
    token: ProgressToken,
    is_cancelled: AtomicBool,
}

enum Update {
    Progress(String),
    Output(String),
}

struct Relay(Arc<Run>, UnboundedSender<Update>);

impl Runs {
    /// With no token, cancels them all.
    pub(crate) fn cancel(&self, token: Option<&ProgressToken>) {
        for run in
            lock(&self.active).iter().filter(|run| token.is_none_or(|token| run.token == *token))
        {
            run.is_cancelled.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        !lock(&self.active).is_empty()
    }

    /// Cancels them all, and gives them a moment to clean up.
    pub(crate) async fn stop_all(&self) {
        self.cancel(None);
        let ended = async {
            while self.is_busy() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(PATIENCE, ended).await;
    }
}

/// Starts `job` in the background. It takes the place of the same job, if that is still running.
pub(crate) fn start(state: &Arc<State>, job: Job) {
    let number = state.runs.started.fetch_add(1, Ordering::Relaxed);
    let token = ProgressToken::String(format!("cyclelens/{number}"));
    let run = Arc::new(Run { job, token, is_cancelled: AtomicBool::new(false) });
    let mut active = lock(&state.runs.active);
    for same in active.iter().filter(|other| other.job == run.job) {
        same.is_cancelled.store(true, Ordering::Relaxed);
    }
    active.push(run.clone());
    state.changed.notify_one();

    let (updates, receiver) = mpsc::unbounded_channel();
    state.runtime.spawn(relay(state.clone(), run.clone(), receiver));
    let state = state.clone();
    std::thread::spawn(move || {
        let relay = Relay(run.clone(), updates);
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            execute(&state, &run.job, &relay)
        }));
        match result {
            Ok(Ok(()) | Err(LoadError::Capture(Error::Cancelled))) => {}
            Ok(Err(LoadError::Capture(error @ Error::MissingPackage { .. }))) => {
                offer_set_up(&state, &run.job, &error)
            }
            Ok(Err(LoadError::Capture(error @ Error::NoKernel))) => {
                let cure = "If another program launches this file's kernels, name it in the `scripts` setting, or estimate that one first";
                state.tell(
                    MessageType::ERROR,
                    &format!("{}: {error}. {cure}", run.job.command.label()),
                );
            }
            Ok(Err(error)) => state.tell(MessageType::ERROR, &error.to_string()),
            Err(_) => state
                .tell(MessageType::ERROR, "a bug in cyclelens stopped the run. Please report it"),
        }
        lock(&state.runs.active).retain(|other| !Arc::ptr_eq(other, &run));
        state.changed.notify_one();
    });
}

fn execute(state: &State, job: &Job, observer: &Relay) -> Result<(), LoadError> {
    let (settings, _) = state.read_settings(&job.root);
    // A project that is known announces its new captures' warnings.
    lock(&state.catalog).projects.entry(job.root.clone()).or_insert_with(|| settings.clone());
    let mut failed: Vec<String> = Vec::new();
    job.run(&settings, observer, &mut |profile| {
        failed.extend(
            profile
                .report
                .kernels
                .iter()
                .filter(|kernel| kernel.failed_to_compile())
                .map(|kernel| kernel.name.clone()),
        );
        loader::take(state, profile, &job.root);
    })?;
    if !failed.is_empty() {
        let kernels = counted(failed.len() as u64, "kernel", "kernels");
        state.tell(
            MessageType::WARNING,
            &format!(
                "{kernels} did not compile: {}. The reason is on the line that failed",
                failed.join(", ")
            ),
        );
    }
    Ok(())
}

/// Nothing is installed unless the user says so.
fn offer_set_up(state: &Arc<State>, job: &Job, error: &Error) {
    let (state, job, message) = (state.clone(), job.clone(), format!("cyclelens: {error}"));
    if !state.abilities().message_actions || !state.read_settings(&job.root).0.runner.0.is_empty() {
        return state.tell(MessageType::ERROR, &error.to_string());
    }
    state.runtime.clone().spawn(async move {
        let action =
            MessageActionItem { title: INSTALL.to_owned(), properties: Default::default() };
        let answer = state
            .client
            .show_message_request(MessageType::ERROR, message, Some(vec![action]))
            .await;
        if answer.ok().flatten().is_some_and(|chosen| chosen.title == INSTALL) {
            start(&state, Job { must_set_up: true, ..job });
        }
    });
}

/// Passes a run's progress and output on to the client, in order.
async fn relay(state: Arc<State>, run: Arc<Run>, mut updates: mpsc::UnboundedReceiver<Update>) {
    let client = &state.client;
    let mut bar = None;
    if state.abilities().progress {
        let created =
            tokio::time::timeout(PATIENCE, client.create_work_done_progress(run.token.clone()));
        if matches!(created.await, Ok(Ok(()))) {
            let verb = if matches!(run.job.work, Work::Estimate { .. }) {
                "Estimating"
            } else {
                "Capturing"
            };
            let title = format!("{verb} {}", run.job.command.label());
            bar =
                Some(client.progress(run.token.clone(), title).with_cancel_button().begin().await);
        }
    }
    while let Some(update) = updates.recv().await {
        match (update, &bar) {
            (Update::Progress(message), Some(bar)) => {
                bar.report_with_message(message, Some(true)).await
            }
            (Update::Progress(line) | Update::Output(line), _) => {
                client.log_message(MessageType::LOG, line).await
            }
        }
    }
    if let Some(bar) = bar {
        bar.finish().await;
    }
}

impl Observer for Relay {
    fn progress(&self, message: &str) {
        let _ = self.1.send(Update::Progress(message.to_owned()));
    }

    fn output(&self, line: &str) {
        let _ = self.1.send(Update::Output(line.to_owned()));
    }

    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }
}

/// Runs again whatever made the figures that saving `path` has put out of date.
pub(crate) fn after_save(state: &Arc<State>, path: &str) {
    let settings = state.settings_for(path);
    if !settings.estimate_on_save {
        return;
    }
    let work = |target| Work::Estimate { target, must_compute: settings.must_compute };
    let jobs = state.with_file(path, |file, entries| {
        let syntax = file.text.syntax();
        if entries.is_empty() && syntax.is_script && !syntax.launches.is_empty() {
            return vec![Invocation::for_file(state, path, None).job(work(None), None)];
        }
        let mut jobs = Vec::new();
        for (_, entry) in file
            .kernels
            .iter()
            .zip(entries)
            .filter(|(shown, entry)| shown.is_out_of_date && !entry.loaded.is_opened)
        {
            let Some((invocation, manifest)) =
                Invocation::of_entry(entry).zip(entry.loaded.manifest())
            else {
                continue;
            };
            // A real device is dear, so only estimates run unasked.
            if manifest.recording.is_some() {
                continue;
            }
            let target = entry.kernel().target.as_deref().and_then(|name| Target::named(name).ok());
            let again = invocation.job(work(target), manifest.kernel.clone());
            if !jobs.contains(&again) {
                jobs.push(again);
            }
        }
        jobs
    });
    jobs.into_iter().flatten().for_each(|job| start(state, job));
}
