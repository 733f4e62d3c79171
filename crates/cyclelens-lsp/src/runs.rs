//! Estimates that the editor starts: what to run, its progress, and cancelling it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cyclelens_capture::{
    Command, Error, Observer, Program, Request, estimate, find_interpreter, set_up,
};
use cyclelens_model::format::{counted, file_name};
use cyclelens_tpu::Chip;
use cyclelens_workspace::{canonical, portable};
use tokio::sync::mpsc::{self, UnboundedSender};
use tower_lsp_server::ls_types::{MessageActionItem, MessageType, ProgressToken};

use crate::catalog::Entry;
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

/// A program, and the workspace that it runs in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Invocation {
    pub(crate) root: PathBuf,
    pub(crate) command: Command,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) invocation: Invocation,
    pub(crate) chip: &'static Chip,
    pub(crate) kernel: Option<String>,
    /// Overrides the setting.
    pub(crate) python: Option<String>,
    pub(crate) must_set_up: bool,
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

impl Invocation {
    /// Runs the file itself.
    pub(crate) fn of_script(state: &State, path: &str) -> Invocation {
        let root = state.root_for(path);
        let program = Program::Script(portable(Path::new(path), &root));
        Invocation {
            root,
            command: Command { program, args: Vec::new(), directory: ".".to_owned() },
        }
    }

    /// What launches the kernels of `path`: the program that the settings name, the one last used
    /// for `function` or for the file, or else the file itself.
    pub(crate) fn for_file(state: &State, path: &str, function: Option<&str>) -> Invocation {
        let catalog = lock(&state.catalog);
        let named = catalog.projects.iter().rev().find_map(|(root, settings)| {
            let (_, words) = settings
                .scripts
                .iter()
                .find(|(file, _)| canonical(&root.join(file)) == Path::new(path))?;
            let (program, args) = match &words[..] {
                [flag, module, args @ ..] if flag == "-m" => {
                    (Program::Module(module.clone()), args)
                }
                [script, args @ ..] => (Program::Script(portable(&root.join(script), root)), args),
                [] => return None,
            };
            Some(Invocation {
                root: root.clone(),
                command: Command { program, args: args.to_vec(), directory: ".".to_owned() },
            })
        });
        let is_here = |entry: &Entry| {
            entry
                .kernel()
                .definition
                .iter()
                .chain(&entry.kernel().launch)
                .any(|place| place.file == path)
        };
        let here: Vec<Entry> =
            catalog.entries().filter(|entry| !entry.loaded.is_opened && is_here(entry)).collect();
        let same = here.iter().filter(|entry| {
            function.is_some_and(|name| entry.kernel().id.ends_with(&format!("::{name}")))
        });
        let last = same.chain(&here).filter_map(Invocation::of_entry).find(Invocation::exists);
        drop(catalog);
        named.or(last).unwrap_or_else(|| Invocation::of_script(state, path))
    }

    pub(crate) fn of_entry(entry: &Entry) -> Option<Invocation> {
        Some(Invocation {
            root: entry.loaded.root.clone(),
            command: entry.loaded.manifest()?.command.clone(),
        })
    }

    /// The script's path, if it is one.
    pub(crate) fn script(&self) -> Option<PathBuf> {
        let Program::Script(script) = &self.command.program else { return None };
        Some(self.root.join(script))
    }

    /// As the user would type it after `python`, with the script's name alone.
    pub(crate) fn label(&self) -> String {
        let program = match &self.command.program {
            Program::Script(path) => file_name(path).to_owned(),
            Program::Module(name) => format!("-m {name}"),
        };
        [&[program], &self.command.args[..]].concat().join(" ")
    }

    fn exists(&self) -> bool {
        self.script().is_none_or(|script| script.is_file())
    }
}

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
            Ok(Ok(()) | Err(Error::Cancelled)) => {}
            Ok(Err(error @ Error::MissingPackage { .. })) => offer_set_up(&state, &run.job, &error),
            Ok(Err(error @ Error::NoKernel)) => {
                let cure = "If another program launches this file's kernels, name it in the `scripts` setting, or estimate that one first";
                state.tell(
                    MessageType::ERROR,
                    &format!("{}: {error}. {cure}", run.job.invocation.label()),
                );
            }
            Ok(Err(error)) => state.tell(MessageType::ERROR, &error.to_string()),
            Err(_) => state.tell(
                MessageType::ERROR,
                "a bug in cyclelens stopped the estimate. Please report it",
            ),
        }
        lock(&state.runs.active).retain(|other| !Arc::ptr_eq(other, &run));
        state.changed.notify_one();
    });
}

fn execute(state: &State, job: &Job, observer: &Relay) -> Result<(), Error> {
    let Invocation { root, command } = job.invocation.clone();
    let (settings, _) = state.read_settings(&root);
    let near = job.invocation.script().unwrap_or_else(|| root.clone());
    let python = match job.must_set_up {
        true => set_up(None, observer)?,
        false => find_interpreter(
            job.python.as_deref().or(settings.python.as_deref()),
            settings.editor_python.as_deref(),
            &near,
            &root,
        )?,
    };
    // A project that is known announces its new captures' warnings.
    lock(&state.catalog).projects.entry(root.clone()).or_insert_with(|| settings.clone());
    let request = Request {
        root,
        command,
        kernel: job.kernel.clone(),
        chip: job.chip,
        python,
        keep: settings.keep,
    };
    let capture = estimate(&request, observer)?;
    observer.progress("replaying the schedule");
    loader::scan(state);
    let failed: Vec<&str> = capture
        .manifest
        .kernels
        .iter()
        .filter(|k| k.error.is_some())
        .map(|k| k.name.as_str())
        .collect();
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
    if !state.abilities().message_actions {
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
            let title =
                format!("Estimating {} for {}", run.job.invocation.label(), run.job.chip.name);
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
    let job = |invocation, chip, kernel| Job {
        invocation,
        chip,
        kernel,
        python: None,
        must_set_up: false,
    };
    let jobs = state.with_file(path, |file, entries| {
        let syntax = file.text.syntax();
        if entries.is_empty() && syntax.is_script && !syntax.launches.is_empty() {
            return vec![job(
                Invocation::for_file(state, path, None),
                settings.target.chip(),
                None,
            )];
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
            let again = job(
                invocation,
                Chip::named(&manifest.target).unwrap_or(settings.target.chip()),
                manifest.kernel.clone(),
            );
            if !jobs.contains(&again) {
                jobs.push(again);
            }
        }
        jobs
    });
    jobs.into_iter().flatten().for_each(|job| start(state, job));
}
