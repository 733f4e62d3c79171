//! Installs JAX, and libtpu if it can be had, into a private environment, for users who ask with
//! `--setup`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::io;
use crate::interpreter::{READY, in_environment, private_folder};
use crate::platform::Platform;
use crate::process::Input;
use crate::{
    Engine, Error, Interpreter, NoPython, Observer, SetUpError, pip, private_interpreter, process,
};

/// JAX's own kernels import absl, and a notebook's magics need IPython, so those are installed too.
const JAX: [&str; 3] = ["jax>=0.10.2,<0.13", "absl-py", "ipython"];
/// The extra names the libtpu that fits. If the index lacks that one, pip tries an older JAX.
const LIBTPU: [&str; 1] = ["jax[tpu]>=0.10.2,<0.13"];
/// This file is in the environment until it has libtpu.
const WITHOUT_LIBTPU: &str = "without-libtpu";
/// This one says that pip could not get libtpu. It is slow to give up, so it is not asked each time.
const REFUSED: &str = "libtpu-refused";
/// The interpreters to build on, best first. JAX needs Python 3.11, and JAX 0.12 needs 3.12.
const BASES: [&str; 6] =
    ["python3.13", "python3.12", "python3.14", "python3.11", "python3", "python"];

/// Makes the private environment, on `base` if that is recent enough, unless it exists already.
///
/// libtpu is left out for a prediction. Unless `engine` needs it, the set-up goes on without it.
pub fn set_up(
    base: Option<&Path>,
    engine: Engine,
    observer: &dyn Observer,
) -> Result<Interpreter, Error> {
    let has_compiler = Platform::here().check_for_libtpu();
    let wants_libtpu = match engine {
        Engine::Auto => has_compiler.is_ok(),
        Engine::Predict => false,
        Engine::Compile => has_compiler.map(|()| true)?,
    };
    let folder = private_folder().ok_or(Error::SetUp(SetUpError::NoCacheFolder))?;
    let _lock = lock(&folder)?;
    if private_interpreter().is_none() {
        let base = recent_python(base).ok_or(Error::NoPython(NoPython::TooOld))?;
        if let Err(error) = install_jax(&base, &folder, observer) {
            let _ = fs::remove_dir_all(&folder);
            return Err(error);
        }
    }
    let interpreter = private_interpreter().ok_or(Error::SetUp(SetUpError::NoInterpreter))?;
    let is_worth_asking = engine == Engine::Compile || !folder.join(REFUSED).exists();
    if wants_libtpu && is_worth_asking && folder.join(WITHOUT_LIBTPU).exists() {
        match install_libtpu(&interpreter.path, &folder, observer) {
            Err(Error::CannotInstall { why, .. }) if engine == Engine::Auto => {
                fs::write(folder.join(REFUSED), "").map_err(io("write in", &folder))?;
                observer.note(&format!(
                    "`--setup` goes on without libtpu, the TPU compiler: {why}. Kernels are \
                     predicted. A compile would be closer, and `--engine compile` tries again"
                ));
            }
            installed => installed?,
        }
    }
    Ok(interpreter)
}

/// Removes an environment whose set-up was killed.
pub(crate) fn remove_unfinished() {
    let is_unfinished =
        |folder: &PathBuf| folder.join("pyvenv.cfg").exists() && !folder.join(READY).exists();
    if let Some(folder) = private_folder()
        && let Ok(lock) = File::open(folder.with_extension("lock"))
        && lock.try_lock().is_ok()
        && is_unfinished(&folder)
    {
        let _ = fs::remove_dir_all(&folder);
    }
}

fn install_jax(base: &Path, folder: &Path, observer: &dyn Observer) -> Result<(), Error> {
    observer.progress(&format!("creating {}", folder.display()));
    create(base, folder, observer)?;
    let python = in_environment(folder).ok_or(Error::SetUp(SetUpError::NoInterpreter))?;
    observer.progress("installing JAX");
    pip::install(&python, "JAX", &JAX, observer)?;
    let mark = |name| fs::write(folder.join(name), "").map_err(io("write in", folder));
    mark(WITHOUT_LIBTPU).and_then(|()| mark(READY))
}

/// pip changes nothing until it has every package, so JAX still works after a refusal.
fn install_libtpu(python: &Path, folder: &Path, observer: &dyn Observer) -> Result<(), Error> {
    observer.progress("installing jax[tpu], about 1.5 GB in all");
    pip::install(python, "libtpu, the TPU compiler", &LIBTPU, observer)?;
    fs::remove_file(folder.join(WITHOUT_LIBTPU)).map_err(io("write in", folder))
}

fn create(base: &Path, folder: &Path, observer: &dyn Observer) -> Result<(), Error> {
    let mut command = Command::new(base);
    command.args(["-m", "venv", "--clear"]).arg(folder);
    let ended = process::run(command, Input::Piped, observer, |_, _| Ok(false))?;
    if ended.code == Some(0) {
        return Ok(());
    }
    let line = ended.last_words().unwrap_or_default().to_owned();
    Err(Error::SetUp(SetUpError::Said { line }))
}

/// Waits until no other process is setting up `folder`. The lock lasts as long as the file is open.
fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.with_extension("lock");
    fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(io("create", folder))?;
    let file = File::create(&path).map_err(io("create", &path))?;
    file.lock().map_err(io("lock", &path))?;
    Ok(file)
}

fn recent_python(preferred: Option<&Path>) -> Option<PathBuf> {
    let on_path = BASES.iter().filter_map(|name| which::which(name).ok());
    preferred.map(Path::to_owned).into_iter().chain(on_path).find(|python| {
        let check = ["-I", "-c", "import sys; sys.exit(sys.version_info < (3, 11))"];
        Command::new(python).args(check).output().is_ok_and(|output| output.status.success())
    })
}
