//! The captures of a workspace, in `.cyclelens/captures`.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::error::io;
use crate::{Error, FORMAT, Manifest};

const FOLDER: &str = ".cyclelens";
const MANIFEST: &str = "manifest.json";
/// A capture that holds a file of this name is never pruned.
const PIN: &str = "pinned";
const DRAFT: &str = "draft-";
/// A draft this old was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Capture {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Store {
    pub fn of(workspace: &Path) -> Store {
        Store { folder: workspace.join(FOLDER) }
    }

    pub fn captures_folder(&self) -> PathBuf {
        self.folder.join("captures")
    }

    /// The folders of the captures, newest first.
    pub fn list(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.captures_folder()).into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> =
            entries.map(|entry| entry.path()).filter(|path| Capture::is_at(path)).collect();
        folders.sort_by(|a, b| b.cmp(a));
        folders
    }

    /// Writes a listing for an editor to open, read-only, and returns its path.
    pub fn write_view(&self, name: &str, text: &str) -> Result<PathBuf, Error> {
        let (draft, views) = (self.draft()?, self.folder.join("views"));
        let (written, path) = (draft.path().join(name), views.join(name));
        let write = || {
            fs::write(&written, text)?;
            let mut permissions = fs::metadata(&written)?.permissions();
            permissions.set_readonly(true);
            fs::set_permissions(&written, permissions)?;
            fs::create_dir_all(&views)?;
            fs::rename(&written, &path)
        };
        write().map_err(io("write", &path)).map(|()| path)
    }

    /// A folder to fill, which no reader sees until it is published.
    pub(crate) fn draft(&self) -> Result<TempDir, Error> {
        let captures = self.captures_folder();
        fs::create_dir_all(&captures).map_err(io("create", &captures))?;
        let ignore = self.folder.join(".gitignore");
        if fs::symlink_metadata(&ignore).is_err() {
            fs::write(&ignore, "*\n").map_err(io("write", &ignore))?;
        }
        let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(&self.folder);
        draft.map_err(io("write in", &self.folder))
    }

    pub(crate) fn publish(&self, draft: TempDir, manifest: Manifest) -> Result<Capture, Error> {
        let path = draft.path().join(MANIFEST);
        let json = serde_json::to_vec_pretty(&manifest).map_err(std::io::Error::from);
        json.and_then(|json| fs::write(&path, json)).map_err(io("write", &path))?;
        let program = cyclelens_model::format::file_name(manifest.command.program.name());
        let program: String = (program.trim_end_matches(".py").chars().take(40))
            .map(|c| if c.is_alphanumeric() { c } else { '_' })
            .collect();
        let stamp = manifest.created.strftime("%Y%m%d-%H%M%S-%6f");
        let folder = self.captures_folder().join(format!("{stamp}-{program}-{}", manifest.target));
        fs::rename(draft.path(), &folder).map_err(io("create", &folder))?;
        Ok(Capture { folder, manifest })
    }

    /// Keeps the newest `keep` captures that have a compiled kernel, and the pinned ones. A capture
    /// with nothing but compile errors never pushes out a good one, and goes once its program has
    /// been estimated again.
    pub(crate) fn prune(&self, keep: usize) {
        let (mut good, mut newer_commands) = (0, Vec::new());
        for capture in self.list().iter().filter_map(|folder| Capture::open(folder).ok()) {
            if capture.folder.join(PIN).exists() {
                continue;
            }
            let is_good = capture.manifest.has_compiled_kernel();
            good += usize::from(is_good);
            if good > keep.max(1)
                || (!is_good && newer_commands.contains(&capture.manifest.command))
            {
                // Pruning is tidiness: what cannot be removed now is tried again next time.
                let _ = self.remove(&capture.folder);
            }
            newer_commands.push(capture.manifest.command);
        }
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|data| data.modified())
                .ok()
                .and_then(|t| t.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(DRAFT) && age > Some(ABANDONED) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Takes the capture away at once, so that no reader sees half of it.
    fn remove(&self, capture: &Path) -> Result<(), Error> {
        let bin = self.draft()?;
        fs::rename(capture, bin.path().join("capture")).map_err(io("remove", capture))
    }
}

impl Capture {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(MANIFEST).is_file()
    }

    pub fn open(folder: &Path) -> Result<Capture, Error> {
        #[derive(serde::Deserialize)]
        struct Version {
            format: u32,
        }
        let path = folder.join(MANIFEST);
        let text = fs::read_to_string(&path).map_err(io("read", &path))?;
        let text = text.trim_start_matches('\u{feff}');
        let bad = |reason: String| Error::BadCapture { path: folder.to_owned(), reason };
        let damaged = |error| bad(format!("its manifest is damaged ({error}). Estimate again"));
        let Version { format } = serde_json::from_str(text).map_err(damaged)?;
        if format > FORMAT {
            return Err(bad(format!(
                "it has format {format}, and this cyclelens reads up to {FORMAT}. Upgrade cyclelens"
            )));
        }
        Ok(Capture {
            folder: folder.to_owned(),
            manifest: serde_json::from_str(text).map_err(damaged)?,
        })
    }

    /// The workspace whose store it lies in, if it does.
    pub fn workspace(&self) -> Option<&Path> {
        let store = self.folder.parent()?.parent()?;
        store.parent().filter(|_| store.ends_with(FOLDER))
    }

    pub fn kernel_folder(&self, number: usize) -> PathBuf {
        self.folder.join("kernels").join(number.to_string())
    }

    /// The copy of a source file. A manifest cannot point outside its capture.
    pub fn source(&self, path: &str) -> Option<PathBuf> {
        let copy = Path::new(self.manifest.sources.get(path)?.as_ref()?);
        let stays_inside = copy.components().all(|part| matches!(part, Component::Normal(_)));
        let copy = self.folder.join(copy).canonicalize().ok().filter(|_| stays_inside)?;
        copy.starts_with(self.folder.canonicalize().ok()?).then_some(copy)
    }
}
