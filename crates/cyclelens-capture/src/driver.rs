//! Starts the Python driver, and hears its events.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use cyclelens_tpu::{Chip, PASS_LABELS};
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use crate::error::io;
use crate::process::{self, Ended};
use crate::{Error, Failure, KernelRecord, MatmulRecord, Observer, Program, Runs};

macro_rules! embed {
    ($($name:literal),* $(,)?) => { [$(($name, include_str!(concat!("../python/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &embed![
    "start.py",
    "cyclelens_driver/__init__.py",
    "cyclelens_driver/block_specs.py",
    "cyclelens_driver/compiler.py",
    "cyclelens_driver/disguise.py",
    "cyclelens_driver/events.py",
    "cyclelens_driver/frames.py",
    "cyclelens_driver/kernel.py",
    "cyclelens_driver/locations.py",
    "cyclelens_driver/main.py",
    "cyclelens_driver/patch.py",
    "cyclelens_driver/paths.py",
    "cyclelens_driver/request.py",
    "cyclelens_driver/session.py",
    "cyclelens_driver/sites.py",
    "probe.py",
];

#[derive(Debug, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(crate) enum Event {
    Started {
        versions: BTreeMap<String, String>,
    },
    Kernel(Box<KernelRecord>),
    /// A kernel other than the one asked for.
    PassedOver {
        name: String,
    },
    Loading,
    Compiling {
        number: usize,
    },
    Compiled {
        number: usize,
        matmuls: Vec<MatmulRecord>,
        files: Vec<String>,
    },
    Failed {
        number: usize,
        #[serde(flatten)]
        failure: Failure,
    },
    Launched {
        number: usize,
        #[serde(flatten)]
        runs: Runs,
    },
    Raised(Failure),
    Fatal {
        reason: Fatal,
        detail: String,
    },
    Finished {
        modules: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fatal {
    NoJax,
    NoLibtpu,
    CannotHook,
    NoTarget,
}

/// One run of the user's program.
pub(crate) struct Attempt<'a> {
    pub(crate) python: &'a Path,
    pub(crate) program: &'a Program,
    pub(crate) args: &'a [String],
    pub(crate) directory: &'a Path,
    pub(crate) root: &'a Path,
    pub(crate) kernel: Option<&'a str>,
    pub(crate) chip: &'static Chip,
    /// Receives one folder for each kernel.
    pub(crate) output: &'a Path,
    pub(crate) skip: usize,
}

impl Attempt<'_> {
    pub(crate) fn run(
        &self,
        observer: &dyn Observer,
        mut hear: impl FnMut(Event),
    ) -> Result<Ended, Error> {
        let scratch = unpack()?;
        let dump = scratch.path().join("dump");
        fs::create_dir(&dump).map_err(io("create", &dump))?;
        let (script, module) = match self.program {
            Program::Script(path) => (Some(path), None),
            Program::Module(name) => (None, Some(name)),
        };
        let log = scratch.path().join("events.jsonl");
        let request = json!({
            "script": script,
            "module": module,
            "args": self.args,
            "kernel": self.kernel,
            "root": self.root.to_string_lossy(),
            "topology": self.chip.topology,
            "accelerator_type": self.chip.accelerator_type,
            "device_kind": self.chip.device_kind,
            "cores_per_device": self.chip.cores,
            "events": log.to_string_lossy(),
            "output": self.output.to_string_lossy(),
            "dump": dump.to_string_lossy(),
            "libtpu_flags": libtpu_flags(&dump),
            "skip": self.skip,
        });
        let request_path = scratch.path().join("request.json");
        fs::write(&request_path, request.to_string()).map_err(io("write", &request_path))?;
        let mut events =
            File::create(&log).and_then(|_| File::open(&log)).map_err(io("create", &log))?;

        let mut command = python(self.python, &scratch, "start.py");
        command.arg(&request_path).current_dir(self.directory);
        let mut unread = Vec::new();
        process::run(command, observer, || {
            // A read that fails is tried again at the next tick.
            let _ = events.read_to_end(&mut unread);
            let whole = unread.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            let lines = unread[..whole].split(|&byte| byte == b'\n');
            lines.filter_map(|line| serde_json::from_slice(line).ok()).for_each(&mut hear);
            unread.drain(..whole);
        })
    }
}

/// What [`probe`] found in an interpreter.
#[derive(Debug)]
pub struct Probe {
    /// The capture of a trivial kernel, in a workspace that goes when this is dropped.
    pub capture: crate::Capture,
    _workspace: TempDir,
}

/// Estimates a trivial kernel, outside any workspace of the user's.
pub fn probe(
    python: &crate::Interpreter,
    chip: &'static Chip,
    observer: &dyn Observer,
) -> Result<Probe, Error> {
    let workspace = unpack()?;
    let root = workspace.path().canonicalize().map_err(io("read", workspace.path()))?;
    let command = crate::Command {
        program: Program::Script("probe.py".to_owned()),
        args: Vec::new(),
        directory: ".".to_owned(),
    };
    let request =
        crate::Request { root, command, kernel: None, chip, python: python.clone(), keep: 1 };
    let capture = crate::estimate(&request, observer)?;
    Ok(Probe { capture, _workspace: workspace })
}

pub(crate) fn check_platform() -> Result<(), Error> {
    use std::env::consts::{ARCH, OS};
    check(OS, ARCH)
}

fn check(os: &'static str, arch: &'static str) -> Result<(), Error> {
    ((os, arch) == ("linux", "x86_64")).then_some(()).ok_or(Error::Platform { os, arch })
}

fn libtpu_flags(dump: &Path) -> Vec<String> {
    vec![
        format!("--xla_jf_dump_to={}", dump.display()),
        "--xla_jf_dump_llo_text=true".to_owned(),
        "--xla_jf_dump_llo_proto=true".to_owned(),
        "--xla_mosaic_enable_llo_source_annotations=true".to_owned(),
        "--xla_xprof_register_llo_debug_info=true".to_owned(),
        format!("--xla_jf_dump_llo_pass_label_regex={PASS_LABELS}"),
    ]
}

fn python(interpreter: &Path, scratch: &TempDir, script: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(scratch.path().join(script));
    // Without the first, libtpu asks the cloud's metadata address where it is running.
    command.env("TPU_SKIP_MDS_QUERY", "1").env("JAX_PLATFORMS", "cpu").env("PYTHONUNBUFFERED", "1");
    command.env("TPU_LOG_DIR", scratch.path().join("logs"));
    command
}

/// Writes the driver into a private folder. libtpu splits its flags on white space, so the path
/// must have none.
fn unpack() -> Result<TempDir, Error> {
    let is_usable =
        |path: &PathBuf| path.to_str().is_some_and(|text| !text.contains(char::is_whitespace));
    let base = Some(std::env::temp_dir()).filter(is_usable).unwrap_or_else(|| "/tmp".into());
    let scratch = tempfile::Builder::new()
        .prefix("cyclelens-")
        .tempdir_in(&base)
        .map_err(io("write in", &base))?;
    let package = scratch.path().join("cyclelens_driver");
    fs::create_dir(&package).map_err(io("create", &package))?;
    for (name, text) in FILES {
        let path = scratch.path().join(name);
        fs::write(&path, text).map_err(io("write", &path))?;
    }
    Ok(scratch)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_platform_without_libtpu_is_told_what_to_do() {
        let message = super::check("macos", "aarch64").unwrap_err().to_string();
        assert!(message.contains("macos on aarch64") && message.contains("on such a machine"));
    }
}
