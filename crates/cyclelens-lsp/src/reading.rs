//! Reads one profile from disk, without letting a bug in a reader end the server.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use cyclelens_workspace::{KeptSources, LoadError, Profile, Settings, load, load_again};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error("a bug in cyclelens stopped it from reading {}. Please report it", .0.display())]
    Panicked(PathBuf),
}

/// This blocks, for seconds on a large trace.
pub(crate) fn read(path: &Path, root: &Path, settings: &Settings) -> Result<Profile, ReadError> {
    guarded(path, || load(Some(path), root, settings))
}

/// Like [`read`], with the sources that the profile had when the user opened it.
pub(crate) fn read_again(
    path: &Path,
    root: &Path,
    settings: &Settings,
    kept: &KeptSources,
) -> Result<Profile, ReadError> {
    guarded(path, || load_again(path, root, settings, kept))
}

fn guarded(
    path: &Path,
    load: impl FnOnce() -> Result<Profile, LoadError>,
) -> Result<Profile, ReadError> {
    match catch_unwind(AssertUnwindSafe(load)) {
        Ok(result) => Ok(result?),
        Err(_) => Err(ReadError::Panicked(path.to_owned())),
    }
}
