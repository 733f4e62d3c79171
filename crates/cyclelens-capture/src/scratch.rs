//! Folders that last as long as their owner. What a killed process leaves, the next one removes.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::Error;
use crate::error::io;

/// Where the system cannot lock a folder, one counts as abandoned at this age.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);
/// With fewer bytes free than this, no compiler can be relied on to write its files.
#[cfg(unix)]
const LEAST_FREE: u64 = 1 << 20;
const REMOVING_THREADS: usize = 32;

/// Its owner holds a lock on it, which the system releases however the owner ends.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _lock: Option<File>,
}

impl Scratch {
    /// Creates a folder in the system's temporary one, which only this user can enter.
    pub fn temporary() -> Result<Scratch, Error> {
        let scratch = Scratch::within(&Scratch::temporary_base(), "cyclelens-run-")?;
        #[cfg(unix)]
        fs::set_permissions(scratch.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .map_err(io("write in", scratch.path()))?;
        Ok(scratch)
    }

    /// Creates a folder in `parent`, and removes the abandoned ones there that have this `prefix`.
    pub(crate) fn within(parent: &Path, prefix: &str) -> Result<Scratch, Error> {
        remove_abandoned(parent, prefix);
        let folder = tempfile::Builder::new()
            .prefix(prefix)
            .tempdir_in(parent)
            .map_err(io("write in", parent))?;
        let lock = File::open(folder.path()).ok().filter(|file| file.lock().is_ok());
        Ok(Scratch { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn is_full(&self) -> bool {
        #[cfg(unix)]
        return rustix::fs::statvfs(self.path()).is_ok_and(|disk| {
            disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE
        });
        #[cfg(not(unix))]
        false
    }

    /// libtpu splits its flags on white space, so the path must have none.
    pub(crate) fn temporary_base() -> PathBuf {
        let usual = std::env::temp_dir();
        let is_usable = usual.to_str().is_some_and(|text| !text.contains(char::is_whitespace));
        if is_usable || cfg!(windows) { usual } else { PathBuf::from("/tmp") }
    }
}

impl Drop for Scratch {
    /// Some disks make the removal of each folder wait for a millisecond or more, and a run leaves
    /// about a hundred. So most are removed side by side here, and the rest with `folder`.
    fn drop(&mut self) {
        let inner = WalkDir::new(self.path()).min_depth(2).max_depth(2).into_iter().flatten();
        let folders = Vec::from_iter(inner.filter(|entry| entry.file_type().is_dir()));
        std::thread::scope(|scope| {
            for share in folders.chunks(folders.len().div_ceil(REMOVING_THREADS).max(1)) {
                let remove = || share.iter().for_each(|it| _ = fs::remove_dir_all(it.path()));
                let _ = std::thread::Builder::new().spawn_scoped(scope, remove);
            }
        });
    }
}

fn remove_abandoned(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        if !entry.file_name().to_string_lossy().starts_with(prefix)
            || !entry.file_type().is_ok_and(|it| it.is_dir())
        {
            continue;
        }
        let age = entry
            .metadata()
            .and_then(|data| data.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        // An empty one may be about to be locked.
        let is_used = fs::read_dir(&path).is_ok_and(|mut inside| inside.next().is_some());
        let is_abandoned = match File::open(&path).map(|folder| folder.try_lock()) {
            Ok(Err(fs::TryLockError::WouldBlock)) => false,
            Ok(Ok(())) if is_used => true,
            _ => age > Some(ABANDONED),
        };
        if is_abandoned {
            let _ = fs::remove_dir_all(&path);
        }
    }
}
