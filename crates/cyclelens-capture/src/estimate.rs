//! Runs a program once, compiles the kernels that it launches, and stores a capture.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cyclelens_model::format::file_name;
use cyclelens_tpu::Chip;

use crate::driver::{self, Attempt, Event, Fatal};
use crate::error::io;
use crate::process::Ended;
use crate::{
    Backend, Capture, Command, Error, FORMAT, Failure, Interpreter, KernelRecord, Manifest,
    Observer, Program, Store, private_interpreter,
};

pub struct Request {
    /// The workspace, with symbolic links resolved.
    pub root: PathBuf,
    pub command: Command,
    /// Compile only the kernel of this name or id, and stop the program there.
    pub kernel: Option<String>,
    pub chip: &'static Chip,
    pub python: Interpreter,
    /// How many captures the store keeps.
    pub keep: usize,
}

/// The versions of JAX that the driver is tested with.
const TESTED: [&str; 2] = ["0.10.2", "0.12."];
/// After a crash of the compiler the program runs again, for the kernels that come later.
const MOST_CRASHES: usize = 4;

pub fn estimate(request: &Request, observer: &dyn Observer) -> Result<Capture, Error> {
    driver::check_platform()?;
    let mut program = request.command.program.clone();
    // The text that Python is about to read. The user may save again while it runs.
    let mut script = None;
    if let Program::Script(name) = &mut program {
        let path = request.root.join(&*name);
        script = Some((name.clone(), fs::read(&path).map_err(|_| Error::NoScript(path.clone()))?));
        *name = path.to_string_lossy().into_owned();
    }
    let store = Store::of(&request.root);
    let draft = store.draft()?;
    let output = draft.path().join("kernels");
    fs::create_dir(&output).map_err(io("create", &output))?;

    let started = SystemTime::now();
    let mut outcome = Outcome::default();
    let mut python = request.python.clone();
    let ended = loop {
        let attempt = Attempt {
            python: &python.path,
            program: &program,
            args: &request.command.args,
            directory: &request.root.join(&request.command.directory),
            root: &request.root,
            kernel: request.kernel.as_deref(),
            chip: request.chip,
            output: &output,
            skip: outcome.done,
        };
        observer.progress(&format!("running {}", file_name(program.name())));
        let ended = attempt.run(observer, |event| outcome.hear(event, request.chip, observer))?;
        let lacks_package = matches!(outcome.fatal, Some((Fatal::NoJax | Fatal::NoLibtpu, _)));
        if let Some(private) =
            private_interpreter().filter(|_| lacks_package && !python.is_explicit)
        {
            observer.output(&format!(
                "{} lacks JAX or libtpu; using the environment from --setup",
                python.path.display()
            ));
            (python, outcome) = (private, Outcome::default());
        } else if !outcome.note_crash(&ended) {
            break ended;
        }
    };
    let mut manifest = outcome.conclude(request, &python, &ended)?;
    keep_sources(&mut manifest, draft.path(), &request.root, script, started)?;
    let capture = store.publish(draft, manifest)?;
    store.prune(request.keep);
    Ok(capture)
}

/// What the driver has said, over all attempts.
#[derive(Default)]
struct Outcome {
    versions: BTreeMap<String, String>,
    kernels: BTreeMap<usize, KernelRecord>,
    /// The kernels with lower numbers are compiled, or have failed.
    done: usize,
    compiling: Option<usize>,
    is_loading: bool,
    crashes: usize,
    passed_over: BTreeSet<String>,
    raised: Option<Failure>,
    fatal: Option<(Fatal, String)>,
    /// The files that kernels' instructions name, and the workspace's modules that were imported.
    files: BTreeSet<String>,
    has_finished: bool,
}

impl Outcome {
    fn hear(&mut self, event: Event, chip: &Chip, observer: &dyn Observer) {
        match event {
            Event::Started { versions } => self.versions = versions,
            Event::Kernel(kernel) => drop(self.kernels.entry(kernel.number).or_insert(*kernel)),
            Event::PassedOver { name } => drop(self.passed_over.insert(name)),
            Event::Loading => {
                self.is_loading = true;
                observer.progress("loading the TPU compiler");
            }
            Event::Compiling { number } => {
                (self.is_loading, self.compiling) = (false, Some(number));
                observer.progress(&format!(
                    "compiling {} for {}",
                    self.kernel(number).name,
                    chip.name
                ));
            }
            Event::Compiled { number, matmuls, files } => {
                self.files.extend(files);
                self.finish(number).matmuls = matmuls;
                observer.progress("running the rest of the program");
            }
            Event::Failed { number, failure } => self.finish(number).error = Some(failure),
            Event::Launched { number, runs } => self.kernel(number).runs = Some(runs),
            Event::Raised(failure) => self.raised = Some(failure),
            Event::Fatal { reason, detail } => self.fatal = Some((reason, detail)),
            Event::Finished { modules } => {
                self.files.extend(modules);
                self.has_finished = true;
            }
        }
    }

    fn kernel(&mut self, number: usize) -> &mut KernelRecord {
        self.kernels.entry(number).or_default()
    }

    fn finish(&mut self, number: usize) -> &mut KernelRecord {
        (self.compiling, self.done) = (None, number + 1);
        self.kernel(number)
    }

    /// If a signal ended the process inside the compiler, blames that kernel, and returns whether
    /// to run the program again.
    fn note_crash(&mut self, ended: &Ended) -> bool {
        let Some(number) = self.compiling.take().filter(|_| ended.status.code().is_none()) else {
            return false;
        };
        let reason =
            ended.tail.iter().find(|line| line.contains("Check failed") || line.starts_with('F'));
        let reason = reason.map_or(String::new(), |line| format!(": {line}"));
        let message = format!("the compiler crashed ({}){reason}", ended.status);
        self.finish(number).error = Some(Failure { message, stack: Vec::new() });
        self.crashes += 1;
        self.crashes < MOST_CRASHES
    }

    fn conclude(
        mut self,
        request: &Request,
        python: &Interpreter,
        ended: &Ended,
    ) -> Result<Manifest, Error> {
        self.check_tools(request, python, ended)?;
        let (kernels, unsupported): (Vec<_>, Vec<_>) = std::mem::take(&mut self.kernels)
            .into_values()
            .partition(|kernel| kernel.backend == Backend::TensorCore);
        let kernels: Vec<_> =
            kernels.into_iter().filter(|kernel| kernel.number < self.done).collect();
        let mut warnings: Vec<String> = unsupported.iter().map(why_unsupported).collect();
        warnings.dedup();
        let raised = self.raised.as_ref().map(describe);
        if kernels.is_empty() {
            return Err(match (raised, &request.kernel) {
                _ if !warnings.is_empty() => Error::OnlyUnsupported(warnings),
                _ if !self.has_finished => Error::Died {
                    python: python.path.clone(),
                    status: ended.status.to_string(),
                    output: ended.tail.last().map_or(String::new(), |line| format!(": {line}")),
                },
                (Some(raised), _) if self.passed_over.is_empty() => Error::Raised(raised),
                (_, Some(wanted)) if !self.passed_over.is_empty() => Error::NoSuchKernel {
                    wanted: wanted.clone(),
                    launched: self.passed_over.into_iter().collect(),
                },
                _ => Error::NoKernel,
            });
        }
        if let Some(raised) = &raised {
            warnings.push(format!(
                "The program stopped early: {raised}. The kernels that it had launched are kept. \
                 Under cyclelens a kernel returns zeros, so checks of its results fail."
            ));
        } else if !self.has_finished {
            warnings.push(format!(
                "The program ended abruptly ({}). The kernels compiled by then are kept.",
                ended.status
            ));
        }
        if let Some(jax) =
            self.versions.get("jax").filter(|jax| !TESTED.iter().any(|t| jax.starts_with(t)))
        {
            warnings.push(format!("cyclelens is tested with jax 0.10.2 and 0.12.x, not {jax}: cycles may be on wrong lines."));
        }
        self.versions.insert("cyclelens".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        Ok(Manifest {
            format: FORMAT,
            created: jiff::Timestamp::now(),
            command: request.command.clone(),
            target: request.chip.name.to_owned(),
            kernel: request.kernel.clone(),
            versions: self.versions,
            is_complete: request.kernel.is_none() && raised.is_none() && self.has_finished,
            warnings,
            sources: self.files.into_iter().map(|path| (path, None)).collect(),
            kernels,
        })
    }

    fn check_tools(
        &self,
        request: &Request,
        python: &Interpreter,
        ended: &Ended,
    ) -> Result<(), Error> {
        let versions = self.versions.iter().map(|(name, version)| format!("{name} {version}"));
        let versions = versions.collect::<Vec<_>>().join(", ");
        let missing = |package| Error::MissingPackage { package, python: python.path.clone() };
        let target = request.chip.name;
        Err(match self.fatal.clone() {
            Some((Fatal::NoJax, _)) => missing("JAX"),
            Some((Fatal::NoLibtpu, _)) => missing("libtpu, the TPU compiler,"),
            Some((Fatal::CannotHook, detail)) => Error::CannotHook { versions, detail },
            Some((Fatal::NoTarget, detail)) => Error::NoTarget { target, versions, detail },
            // A flag that libtpu does not know ends the process.
            None if self.is_loading => Error::NoTarget {
                target,
                versions,
                detail: (ended
                    .tail
                    .iter()
                    .rfind(|line| line.starts_with("ERROR"))
                    .or(ended.tail.last()))
                .cloned()
                .unwrap_or_default(),
            },
            None => return Ok(()),
        })
    }
}

fn why_unsupported(kernel: &KernelRecord) -> String {
    let name = &kernel.name;
    match kernel.backend {
        Backend::Gpu => format!(
            "`{name}` is a Pallas kernel for a GPU, which cyclelens does not support yet. To estimate \
             it for a TPU, launch it without the GPU's `compiler_params`."
        ),
        _ => format!(
            "`{name}` runs on the SparseCore, which cyclelens does not support yet. Only TensorCore kernels are estimated."
        ),
    }
}

fn describe(failure: &Failure) -> String {
    let message = failure.message.lines().next().unwrap_or_default().trim_end_matches('.');
    match failure.stack.iter().find(|frame| !frame.file.contains("-packages/")) {
        Some(frame) => format!("{message} ({}:{})", file_name(&frame.file), frame.line),
        None => message.to_owned(),
    }
}

/// Copies every file that the capture names into it, unless it has changed since `started`.
fn keep_sources(
    manifest: &mut Manifest,
    draft: &Path,
    root: &Path,
    script: Option<(String, Vec<u8>)>,
    started: SystemTime,
) -> Result<(), Error> {
    let named =
        manifest.kernels.iter().flat_map(KernelRecord::frames).map(|frame| frame.file.clone());
    let paths: BTreeSet<String> = named.chain(manifest.sources.keys().cloned()).collect();
    for (index, path) in paths.into_iter().enumerate() {
        let on_disk = root.join(&path);
        let modified = fs::metadata(&on_disk).and_then(|data| data.modified());
        let text = match &script {
            Some((name, text)) if *name == path => Some(text.clone()),
            _ if modified.is_ok_and(|time| started < time && time <= SystemTime::now()) => {
                manifest.warnings.push(format!("{path} changed while the program ran, so its lines cannot be placed. Estimate again."));
                None
            }
            _ => fs::read(&on_disk).ok(),
        };
        let mut kept = None;
        if let Some(text) = text {
            let name = format!("sources/{index}-{}", file_name(&path));
            let copy = draft.join(&name);
            fs::create_dir_all(draft.join("sources"))
                .and_then(|()| fs::write(&copy, text))
                .map_err(io("write", &copy))?;
            kept = Some(name);
        }
        manifest.sources.insert(path, kept);
    }
    Ok(())
}
