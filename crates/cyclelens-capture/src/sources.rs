//! Keeps each source file in the capture as it was when the program ran.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use cyclelens_text::decode;
use cyclelens_text::notebook::{Notebook, is_notebook};

use crate::error::io;
use crate::remote::upload::{self, Files, is_inside};
use crate::store::GENERATED;
use crate::{Draft, Error, Followed, Host, Manifest, Observer, Program, Request, Store};

#[derive(Clone)]
pub(crate) struct Sources {
    /// The files whose text at the time of the run is known.
    pub(crate) files: Files,
    started: SystemTime,
}

impl Sources {
    /// Reads the script and whatever a runner is sent. The user may save again during the run.
    pub(crate) fn read_before(
        request: &Request,
        observer: &dyn Observer,
    ) -> Result<Sources, Error> {
        let mut files = Files::new();
        if let Program::Script(name) = &request.command.program {
            let path = request.root.join(name);
            files.insert(name.clone(), fs::read(&path).map_err(|_| Error::NoScript(path))?);
            if matches!(request.host, Host::There(_)) && !is_inside(name) {
                return Err(Error::OutsideWorkspace { script: name.clone() });
            }
        }
        if let Host::There(runner) = &request.host {
            files.append(&mut upload::gather(runner, &request.command, &request.root)?);
            observer.output(&upload::summary(runner, &files));
        }
        Ok(Sources { files, started: SystemTime::now() })
    }

    /// Returns the cells of the script, if that is a notebook.
    pub(crate) fn notebook(&self, request: &Request) -> Result<Option<Notebook>, Error> {
        let Program::Script(name) = &request.command.program else { return Ok(None) };
        if let Some(text) = replaced(request, name).filter(|_| is_notebook(name)) {
            return Ok(Some(Notebook::split(text)));
        }
        let read = self
            .files
            .get(name)
            .filter(|_| is_notebook(name))
            .map(|it| Notebook::read(&decode(it)));
        read.transpose().map_err(|why| Error::Notebook { path: request.root.join(name), why })
    }

    /// Returns the texts of the script, of the files at `paths`, and of those that Python has
    /// `read`. Those that the program has `generated` are not on disk.
    pub(crate) fn texts(
        &self,
        mut paths: BTreeSet<String>,
        mut read: BTreeMap<String, Option<Vec<u8>>>,
        generated: &BTreeSet<String>,
        request: &Request,
        warnings: &mut Vec<String>,
    ) -> BTreeMap<String, Option<Vec<u8>>> {
        if let Program::Script(name) = &request.command.program {
            paths.insert(name.clone());
        }
        paths.extend(read.keys().cloned());
        let with_text = |path: String| {
            if let Some(text) = replaced(request, &path) {
                // Python has read it in the encoding that it declares.
                let known = read.remove(&path).flatten();
                return (path, Some(known.unwrap_or_else(|| text.clone().into_bytes())));
            }
            let known = read.remove(&path).or_else(|| self.files.get(&path).cloned().map(Some));
            let text = match &request.host {
                Host::Here(_) if !generated.contains(&path) => {
                    self.check_against_disk(&request.root, &path, known, warnings)
                }
                _ => known.flatten(),
            };
            (path, text)
        };
        paths.into_iter().map(with_text).collect()
    }

    /// Returns the text that the program ran, and warns if the file no longer has that. `known` is
    /// what we saw of it. We see nothing of a file that another loader reads, such as pytest's.
    fn check_against_disk(
        &self,
        root: &Path,
        path: &str,
        known: Option<Option<Vec<u8>>>,
        warnings: &mut Vec<String>,
    ) -> Option<Vec<u8>> {
        // The file is read before its time is, so that no save can come between the two unseen.
        let on_disk = read_code(&root.join(path));
        let consequence = match &known {
            // The run itself wrote this file.
            _ if path.starts_with(GENERATED) => return known.flatten().or(on_disk),
            Some(Some(text)) if on_disk.as_ref() != Some(text) => {
                "these figures may be out of date"
            }
            Some(Some(_)) => return on_disk,
            None if !self.has_changed(&root.join(path)) => return on_disk,
            Some(None) | None => "its lines cannot be placed",
        };
        warnings
            .push(format!("{path} changed while the program ran, so {consequence}. Run it again."));
        known.flatten()
    }

    fn has_changed(&self, path: &Path) -> bool {
        let changed = fs::metadata(path).ok().and_then(|metadata| last_change(&metadata));
        changed.is_some_and(|time| self.started < time && time <= SystemTime::now())
    }
}

/// Copies the `texts` into the draft.
pub(crate) fn keep(
    texts: BTreeMap<String, Option<Vec<u8>>>,
    request: &Request,
    draft: &mut Draft,
) -> Result<(), Error> {
    for (path, text) in texts {
        if let (Host::There(_), Some(text)) = (&request.host, &text) {
            copy_if_generated(&request.root, &path, text)?;
        }
        draft.keep_source(&path, text.as_deref())?;
    }
    Ok(())
}

/// Returns the text that a trial runs in place of a file.
fn replaced<'a>(request: &'a Request, name: &str) -> Option<&'a String> {
    request.trial.as_ref()?.texts.get(name)
}

/// Leaves out what `manifest` follows by its copies, and what is not on this machine to stay.
pub(crate) fn still_to_follow(
    mut followed: Followed,
    request: &Request,
    manifest: &Manifest,
) -> Followed {
    // A runner's files outside the workspace are on its own machine.
    let is_here = |path: &str| {
        (matches!(request.host, Host::Here(_)) || Path::new(path).is_relative())
            && !path.starts_with(GENERATED)
    };
    // The program may make a module itself, once it has found that missing.
    let has_run = |module: &str| {
        let is_of_it = |rest: &str| rest == ".py" || rest.starts_with('/');
        followed.digests.keys().any(|file| file.strip_prefix(module).is_some_and(is_of_it))
    };
    followed.missing_modules.retain(|module| is_here(module) && !has_run(module));
    followed.digests.retain(|path, _| {
        let is_copied = Path::new(path).is_relative() && manifest.sources.contains_key(path);
        is_here(path) && !is_copied && request.root.join(path).is_file()
    });
    followed
}

/// Reads a Python file, or the code of a notebook's cells as one text.
pub fn read_code(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    if !is_notebook(&path.to_string_lossy()) {
        return Some(bytes);
    }
    Notebook::read(&decode(&bytes)).ok().map(|notebook| notebook.text.into_bytes())
}

/// Returns when a file last changed, even if the tool that wrote it has kept an older date.
pub fn last_change(metadata: &fs::Metadata) -> Option<SystemTime> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let (seconds, nanoseconds) = (metadata.ctime(), metadata.ctime_nsec());
        let age = std::time::Duration::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?);
        SystemTime::UNIX_EPOCH.checked_add(age)
    }
    #[cfg(not(unix))]
    metadata.modified().ok()
}

/// Puts a kernel that was generated on another machine where the user can open it.
fn copy_if_generated(root: &Path, path: &str, text: &[u8]) -> Result<(), Error> {
    let name = path.strip_prefix(GENERATED).and_then(|name| name.strip_prefix('/'));
    let Some(name) = name.filter(|name| is_inside(name)) else { return Ok(()) };
    let folder = Store::of(root).generated_folder()?;
    let file = folder.join(name);
    if file.ancestors().take_while(|part| *part != folder).any(Path::is_symlink) {
        return Ok(());
    }
    fs::create_dir_all(file.parent().unwrap_or(&folder))
        .and_then(|()| fs::write(&file, text))
        .map_err(io("write", &file))
}
