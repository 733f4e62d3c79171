//! Finds the user's Python, and keeps a private one for those who ask.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::io;
use crate::{Error, Observer, process};

/// What `--setup` installs. JAX's own kernels import absl.
const PACKAGES: [&str; 2] = ["jax[tpu]>=0.10.2,<0.13", "absl-py"];
/// JAX needs 3.11, and its 0.12 line needs 3.12.
const BASES: [&str; 6] =
    ["python3.13", "python3.12", "python3.14", "python3.11", "python3", "python"];
/// Written last, so an install that was interrupted is done again.
const READY: &str = "ready";

#[derive(Clone, Debug)]
pub struct Interpreter {
    pub path: PathBuf,
    /// How it was chosen, as a phrase that follows "from".
    pub origin: &'static str,
    /// The user named it, so no other may stand in for it.
    pub is_explicit: bool,
}

/// In order: `named` (a path, an environment's folder, or a command), `in_editor`, the active
/// environment, a `.venv` or `venv` from `near` up to `root`, `PATH`, and the private environment.
pub fn find_interpreter(
    named: Option<&str>,
    in_editor: Option<&str>,
    near: &Path,
    root: &Path,
) -> Result<Interpreter, Error> {
    if let Some(named) = named {
        let home =
            named.strip_prefix("~/").zip(dirs::home_dir()).map(|(rest, home)| home.join(rest));
        let path = home.unwrap_or_else(|| root.join(named));
        let on_path = || which::which(named).ok().filter(|_| !named.contains('/'));
        let path = at(path).or_else(on_path);
        let path =
            path.ok_or_else(|| Error::NoPython(format!("there is no Python at `{named}`")))?;
        return Ok(Interpreter { path, origin: "the `python` option", is_explicit: true });
    }
    let active = |variable| in_environment(Path::new(&env::var_os(variable)?));
    let folders = near.ancestors().take_while(|folder| folder.starts_with(root)).chain([root]);
    let mut local = folders.flat_map(|folder| [".venv", "venv"].map(|name| folder.join(name)));
    // conda activates `base` in every shell, so it says less than a project's own environment.
    let conda_is_chosen = env::var("CONDA_DEFAULT_ENV").is_ok_and(|name| name != "base");
    let found = |origin| move |path| Interpreter { path, origin, is_explicit: false };
    let activated =
        || active("VIRTUAL_ENV").or_else(|| active("CONDA_PREFIX").filter(|_| conda_is_chosen));
    (in_editor.and_then(|path| at(path.into())).map(found("the editor")))
        .or_else(|| activated().map(found("the active environment")))
        .or_else(|| {
            local.find_map(|folder| in_environment(&folder)).map(found("the project's environment"))
        })
        .or_else(|| {
            which::which("python3").or_else(|_| which::which("python")).ok().map(found("PATH"))
        })
        .or_else(private_interpreter)
        .ok_or_else(|| Error::NoPython("there is no `python3` on PATH".to_owned()))
}

/// The environment that [`set_up`] made, if it has.
pub fn private_interpreter() -> Option<Interpreter> {
    let folder = private_folder().filter(|folder| folder.join(READY).exists())?;
    Some(Interpreter { path: in_environment(&folder)?, origin: "`--setup`", is_explicit: true })
}

/// Installs JAX and libtpu into the private environment, unless that is done already.
pub fn set_up(base: Option<&Path>, observer: &dyn Observer) -> Result<Interpreter, Error> {
    crate::driver::check_platform()?;
    let no_cache = || Error::SetUp("there is no cache folder; set `CYCLELENS_CACHE`".to_owned());
    let folder = private_folder().ok_or_else(no_cache)?;
    let lock = folder.with_extension("lock");
    fs::create_dir_all(lock.parent().unwrap_or(&folder)).map_err(io("create", &folder))?;
    let guard = File::create(&lock).map_err(io("create", &lock))?;
    guard.lock().map_err(io("lock", &lock))?;
    if let Some(interpreter) = private_interpreter() {
        return Ok(interpreter);
    }
    let candidates = base
        .map(Path::to_owned)
        .into_iter()
        .chain(BASES.iter().filter_map(|name| which::which(name).ok()));
    let base = candidates.into_iter().find(|python| is_recent(python)).ok_or_else(|| {
        Error::NoPython("`--setup` needs Python 3.11 or later, and found none".to_owned())
    })?;
    let step = |message: &str, command: Command| {
        observer.progress(message);
        let ended = process::run(command, observer, |_, _| false)?;
        let reason = ended.tail.iter().rev().find(|line| !line.is_empty());
        ((ended.code == Some(0)).then_some(()))
            .ok_or_else(|| Error::SetUp(reason.cloned().unwrap_or_default()))
    };
    let mut create = Command::new(base);
    create.args(["-m", "venv", "--clear"]).arg(&folder);
    step(&format!("creating {}", folder.display()), create)?;
    let mut install = Command::new(folder.join("bin/python"));
    install.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]).args(PACKAGES);
    step("installing jax[tpu], about 1.5 GB", install)?;
    fs::write(folder.join(READY), "").map_err(io("write in", &folder))?;
    private_interpreter().ok_or_else(|| Error::SetUp("it has no interpreter".to_owned()))
}

fn private_folder() -> Option<PathBuf> {
    let named = env::var_os("CYCLELENS_CACHE").and_then(|path| std::path::absolute(path).ok());
    Some(named.or_else(|| Some(dirs::cache_dir()?.join("cyclelens")))?.join("tpu"))
}

/// `path` is an interpreter, or an environment's folder.
fn at(path: PathBuf) -> Option<PathBuf> {
    in_environment(&path).or(path.is_file().then_some(path))
}

fn in_environment(folder: &Path) -> Option<PathBuf> {
    let candidates = ["bin/python", "Scripts/python.exe"].map(|name| folder.join(name));
    candidates.into_iter().find(|path| folder.is_absolute() && path.is_file())
}

fn is_recent(python: &Path) -> bool {
    let check = Command::new(python)
        .args(["-I", "-c", "import sys; sys.exit(sys.version_info < (3, 11))"])
        .output();
    check.is_ok_and(|output| output.status.success())
}
