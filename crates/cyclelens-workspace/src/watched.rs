//! Follows the files that a capture's program ran, where the capture has only their digests.
//!
//! A file that still has its digest gives the profile its text, so that a later edit is judged as
//! one in any other file is. What no text can tell is left to a [`Watched`].

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cyclelens_capture::{Capture, digest};
use cyclelens_source::Text;

use crate::python_files::{LARGEST_SOURCE, is_python};
use crate::root::{canonical, portable};
use crate::sources::Matched;

/// A path that puts a profile out of date when it is not as it was during the run.
#[derive(Clone, Debug)]
pub enum Watched {
    /// A file whose text is not known.
    File { path: PathBuf, digest: String },
    /// A path with a symbolic link in it, and the file that it led to.
    Link { path: PathBuf, target: PathBuf },
    /// An import looked for a module here, and found none. The path has no `.py`.
    MissingModule(PathBuf),
}

/// How a watched path differs from what it was.
pub enum Difference {
    Changed(String),
    Removed(String),
    Created(String),
}

impl Watched {
    /// Looks at the disk.
    pub fn difference(&self) -> Option<Difference> {
        let name = |path: &Path| path.to_string_lossy().into_owned();
        match self {
            Watched::File { path, .. } | Watched::Link { path, .. } if !path.exists() => {
                Some(Difference::Removed(name(path)))
            }
            Watched::File { path, digest } => {
                read_if_same(path, digest).is_none().then(|| Difference::Changed(name(path)))
            }
            Watched::Link { path, target } => {
                (canonical(path) != *target).then(|| Difference::Changed(name(path)))
            }
            Watched::MissingModule(path) => {
                // Any folder is a package, but only one with code in it can change the program.
                let inside = fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
                let mut files = [path.with_extension("py")].into_iter().chain(inside);
                let file = files.find(|file| is_python(file) && file.is_file())?;
                Some(Difference::Created(name(&file)))
            }
        }
    }

    /// Lists the paths whose dates change when its difference does.
    pub fn paths(&self) -> Vec<PathBuf> {
        match self {
            Watched::File { path, .. } | Watched::Link { path, .. } => vec![path.clone()],
            Watched::MissingModule(path) => vec![path.clone(), path.with_extension("py")],
        }
    }
}

/// Adds the texts that can be had to `matched`, and returns what must be watched besides.
pub(crate) fn follow(capture: &Capture, root: &Path, matched: &mut Matched) -> Vec<Watched> {
    // The paths of a capture that was copied out of its store may be those of another machine.
    if capture.workspace().is_none() {
        return Vec::new();
    }
    let followed = &capture.manifest.followed;
    for name in &followed.generated {
        matched.expected.remove(&*root.join(name).to_string_lossy());
    }
    let missing = followed.missing_modules.iter().map(|module| root.join(module));
    let mut watched = Vec::from_iter(missing.map(Watched::MissingModule));
    for (name, known) in &followed.digests {
        let (path, target) = (root.join(name), canonical(&root.join(name)));
        let copy = capture.source(&portable(&target, root));
        let bytes = copy.iter().chain([&target]).find_map(|file| read_if_same(file, known));
        let Some(bytes) = bytes.filter(|_| is_python(&target)) else {
            watched.push(Watched::File { path, digest: known.clone() });
            continue;
        };
        let local = target.to_string_lossy().into_owned();
        matched.texts.entry(local.clone()).or_insert_with(|| Arc::new(Text::from_bytes(&bytes)));
        matched.expected.insert(local);
        watched.extend((path != target).then_some(Watched::Link { path, target }));
    }
    watched
}

fn read_if_same(path: &Path, known: &str) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|data| data.is_file() && data.len() <= LARGEST_SOURCE)?;
    fs::read(path).ok().filter(|bytes| digest(bytes) == known)
}
