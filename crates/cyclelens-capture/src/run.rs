//! Runs a program under the driver, and leaves the draft of a capture.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cyclelens_text::file_name;

use crate::attempt::Attempt;
use crate::conclusion::conclude;
use crate::driver::event::Event;
use crate::driver::local;
use crate::driver::request::{DriverRequest, DriverTask};
use crate::driver::tpu::most_devices;
use crate::ignored::Ignored;
use crate::outcome::Outcome;
use crate::process::Ended;
use crate::remote::agent;
use crate::remote::upload::Files;
use crate::sources::{Sources, still_to_follow};
use crate::stopping::Stopping;
use crate::{
    Capture, Draft, Engine, Error, Host, Manifest, Observer, Programs, Request, Store, Task,
    private_interpreter, setup,
};

pub fn run(request: &Request, observer: &dyn Observer) -> Result<Draft, Error> {
    let started = jiff::Timestamp::now();
    check_devices(&request.task)?;
    check_engine(&request.task)?;
    check_writable(request)?;
    setup::remove_unfinished();
    let store = Store::of(&request.root);
    let mut driver_request = DriverRequest::new(request)?;
    if let (DriverTask::Estimate(estimate), Host::Here(_)) =
        (&mut driver_request.task, &request.host)
        && estimate.engine != Engine::Predict
    {
        estimate.compiled = compiled(&store);
    }
    store.generated_folder()?;
    let mut sources = Sources::read_before(request, observer)?;
    driver_request.notebook = sources.notebook(request)?;
    let mut draft = Draft::new(&store, Manifest::new(request.command.clone()))?;
    let output = &draft.capture.folder;
    let mut last = drive(request, driver_request, &mut sources.files, output, observer)?;
    let (named, read) = to_copy(&mut last.outcome, request);
    let mut followed = std::mem::take(&mut last.outcome.followed);
    let is_temporary = |path: &Path| path.is_absolute() && !path.exists();
    let is_generated =
        |path: &&String| last.outcome.held_back.contains(*path) || is_temporary(Path::new(path));
    followed.generated.extend(read.keys().filter(is_generated).cloned());
    let attempt = Attempt::new(request, started, &mut last.outcome, &read);
    let manifest = &mut draft.capture.manifest;
    let concluded = conclude(last.outcome, request, &last.python, &last.ended, manifest);
    attempt.note(&store, concluded.as_ref().map(|()| &*manifest));
    concluded?;
    sources.keep(named, read, &followed.generated, request, &mut draft)?;
    draft.capture.manifest.followed = still_to_follow(followed, request, &draft.capture.manifest);
    Ok(draft)
}

/// Returns the files that the capture keeps, and the texts that Python read of them.
///
/// A module that git ignores may hold a secret. Unless a kernel or the exception has lines in it,
/// it is followed by its digest and not copied.
fn to_copy(
    outcome: &mut Outcome,
    request: &Request,
) -> (BTreeSet<String>, BTreeMap<String, Option<Vec<u8>>>) {
    let mut named = outcome.files();
    let mut read = std::mem::take(&mut outcome.texts);
    let raised = outcome.raised.iter().flat_map(|raised| &raised.stack);
    let shown = BTreeSet::from_iter(named.iter().chain(raised.map(|frame| &frame.file)).cloned());
    let mut ignored = Ignored::new(&request.root);
    let mut may_copy = |path: &String| {
        let is_script = path == request.command.program.name();
        is_script || shown.contains(path) || !ignored.has(&request.root.join(path))
    };
    named.extend(std::mem::take(&mut outcome.modules).into_iter().filter(&mut may_copy));
    read.retain(|path, _| may_copy(path));
    (named, read)
}

fn check_devices(task: &Task) -> Result<(), Error> {
    if let Task::Estimate { targets, options } = task
        && let (Some(tpu), Some(devices)) = (&targets.tpu, options.devices)
        && let most = most_devices(tpu, options.needed_engine())
        && !(1..=most).contains(&devices)
    {
        return Err(Error::Devices { devices, target: tpu.name().to_owned(), most });
    }
    Ok(())
}

fn check_engine(task: &Task) -> Result<(), Error> {
    let Task::Estimate { targets, options } = task else { return Ok(()) };
    let is_for_programs = options.programs != Programs::None;
    match targets.datasheet() {
        Some(sheet) if is_for_programs || options.engine == Engine::Compile => {
            Err(Error::NoCompiler { target: sheet.name.clone(), is_for_programs })
        }
        _ if options.engine == Engine::Predict && is_for_programs => Err(Error::PredictedPrograms),
        _ => Ok(()),
    }
}

fn check_writable(request: &Request) -> Result<(), Error> {
    let file = request.writable.iter().find(|folder| request.root.join(folder).is_file());
    file.map_or(Ok(()), |name| Err(Error::WritableFile(name.clone())))
}

/// How the last attempt ended, with what all attempts in its interpreter reported.
struct LastAttempt {
    outcome: Outcome,
    python: PathBuf,
    ended: Ended,
}

/// Runs the driver. It runs again after a kernel has crashed the compiler, and in the private
/// environment if an interpreter that the user did not name lacks JAX.
fn drive(
    request: &Request,
    mut driver_request: DriverRequest,
    files: &mut Files,
    output: &Path,
    observer: &dyn Observer,
) -> Result<LastAttempt, Error> {
    let program = file_name(request.command.program.name());
    let _span = match request.task {
        Task::Estimate { .. } => tracing::info_span!("compile", program).entered(),
        Task::Record(_) => tracing::info_span!("record", program).entered(),
    };
    let (mut python, mut may_switch) = match &request.host {
        Host::Here(interpreter) => (interpreter.path.clone(), !interpreter.is_explicit),
        Host::There(runner) => (PathBuf::from(&runner.python), false),
    };
    let mut outcome = Outcome::default();
    let observer = &Stopping::new(observer, matches!(request.task, Task::Record(_)));
    loop {
        outcome.forget_workers();
        driver_request.attempt = outcome.crashes;
        if let DriverTask::Estimate(estimate) = &mut driver_request.task {
            estimate.done_kernels.clone_from(&outcome.done_kernels);
            estimate.done_programs.clone_from(&outcome.done_programs);
        }
        observer.progress(&format!("running {program}"));
        let hear = &mut |event| {
            if matches!(event, Event::Stopping) {
                observer.note_answer();
            }
            outcome.hear(event, request.task.tpu_name(), observer);
        };
        let ended = match &request.host {
            Host::Here(_) => {
                local::run(&python, &driver_request, &request.root, output, observer, hear)?
            }
            Host::There(runner) => {
                agent::run(runner, &driver_request, files, &request.root, output, observer, hear)?
            }
        };
        outcome.is_interrupted = observer.has_asked();
        if may_switch
            && !outcome.has_read_input
            && outcome.lacks_jax()
            && let Some(private) = private_interpreter()
        {
            let lacking = python.display();
            observer.output(&format!(
                "{lacking} lacks JAX or libtpu; using the environment from --setup"
            ));
            python = private.path;
            may_switch = false;
            outcome = Outcome::default();
        } else if !outcome.note_crash(&ended) {
            return Ok(LastAttempt { outcome, python, ended });
        }
    }
}

/// Returns the newest folder of each kernel and program that the store has compiled, by its key.
fn compiled(store: &Store) -> BTreeMap<String, String> {
    let mut folders = BTreeMap::new();
    for capture in store.list().iter().rev().filter_map(|folder| Capture::open(folder).ok()) {
        for kernel in &capture.manifest.kernels {
            if let Some(key) = &kernel.key {
                let folder = capture.kernel_folder(kernel.number);
                folders.insert(key.clone(), folder.to_string_lossy().into_owned());
            }
        }
        for program in &capture.manifest.programs {
            if let Some(key) = &program.key {
                let folder = capture.program_folder(program.number);
                folders.insert(key.clone(), folder.to_string_lossy().into_owned());
            }
        }
    }
    folders
}
