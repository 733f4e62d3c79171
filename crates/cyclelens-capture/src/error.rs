//! Why there is no capture. Each message names the cause and the cure.

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cancelled")]
    Cancelled,
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: std::io::Error },
    #[error(
        "libtpu, the TPU compiler, exists only for Linux on x86-64, and this is {os} on {arch}. Run \
         `cyclelens estimate` on such a machine and copy its `.cyclelens` folder here"
    )]
    Platform { os: &'static str, arch: &'static str },
    #[error("there is no script at {}. Check the path, or use `-m` for a module", .0.display())]
    NoScript(PathBuf),
    #[error("{0}. Name an interpreter with `--python` or the `python` setting")]
    NoPython(String),
    #[error(
        "{package} is not installed for {}. Run `pip install 'jax[tpu]'` there, choose another \
         interpreter with `--python` or the `python` setting, or let `cyclelens estimate --setup` \
         install a private copy",
        python.display()
    )]
    MissingPackage { package: &'static str, python: PathBuf },
    #[error(
        "cyclelens cannot hook this version of JAX ({versions}): {detail}. It works with jax 0.10.2 \
         and 0.12.x; install one of those, or use `--setup` for a private copy"
    )]
    CannotHook { versions: String, detail: String },
    #[error(
        "libtpu cannot compile for {target} ({versions}): {detail}. Install the libtpu that matches \
         your JAX with `pip install 'jax[tpu]'`, and check `LIBTPU_INIT_ARGS`"
    )]
    NoTarget { target: &'static str, versions: String, detail: String },
    #[error("{} ended unexpectedly ({status}) before any kernel was compiled{output}", python.display())]
    Died { python: PathBuf, status: String, output: String },
    #[error(
        "the program stopped before it launched a Pallas kernel: {0}. Fix that, and estimate again"
    )]
    Raised(String),
    #[error(
        "the program launched no Pallas kernel. It must call `pallas_call` or `pl.kernel` on some \
         inputs; `jax.jit(f).lower(...)` with `ShapeDtypeStruct`s is enough"
    )]
    NoKernel,
    #[error("the program launched no kernel named `{wanted}`. It launched: {}", launched.join(", "))]
    NoSuchKernel { wanted: String, launched: Vec<String> },
    #[error("{}", .0.join(" "))]
    OnlyUnsupported(Vec<String>),
    #[error("setting up the private environment failed: {0}")]
    SetUp(String),
    #[error("{} is not a whole capture: {reason}", path.display())]
    BadCapture { path: PathBuf, reason: String },
}

/// For `map_err`: what was being done to which file.
pub(crate) fn io(
    action: &'static str,
    path: &Path,
) -> impl FnOnce(std::io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |source| Error::Io { action, path, source }
}
