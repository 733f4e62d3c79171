//! Writes a candidate's values into the user's files.

mod stored;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use cyclelens_capture::{digest, read_code};
use cyclelens_model::tuning::{Candidate, Tuning};
use cyclelens_source::Text;
use tempfile::NamedTempFile;

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error("{} has changed since the search began, so no file was edited. Tune again", .0.display())]
    Changed(PathBuf),
    #[error(
        "the new values cannot be written in the encoding of {}, so no file was edited. Save it \
         as UTF-8, or make the edit by hand",
        .0.display()
    )]
    Encoding(PathBuf),
    #[error("cannot edit {}: {cause}. Every file is as it was", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "cannot write {}, nor put its old text back: {cause}. That text is in {}",
        path.display(),
        copy.display()
    )]
    Damaged { path: PathBuf, copy: PathBuf, cause: io::Error },
}

/// Changes the bytes of the values and no others, in all files or in none. Returns those files.
pub fn apply(tuning: &Tuning, candidate: &Candidate) -> Result<Vec<PathBuf>, ApplyError> {
    let mut edits = BTreeMap::<&str, Vec<_>>::new();
    for (tunable, _, new) in tuning.changes(candidate) {
        let places = tunable.places.iter().map(|place| (place.clone(), new));
        edits.entry(&tunable.file).or_default().extend(places);
    }
    let is_as_tuned = |file: &str, text: &Text| {
        tuning.digests.get(file) == Some(&digest(text.as_str().as_bytes()))
    };
    // The gain holds only for the code that ran. A module that the program made may be gone again.
    for file in tuning.digests.keys() {
        let code = read_code(Path::new(file));
        if code.is_some_and(|code| !is_as_tuned(file, &Text::from_bytes(&code))) {
            return Err(ApplyError::Changed(file.into()));
        }
    }
    let mut changes = Vec::new();
    for (file, edits) in edits {
        let path = PathBuf::from(file);
        let failed = |cause| ApplyError::Io { path: path.clone(), cause };
        let old = fs::read(file).map_err(failed)?;
        if !stored::text(file, &old).is_some_and(|text| is_as_tuned(file, &text)) {
            return Err(ApplyError::Changed(path));
        }
        let new =
            stored::edit(file, &old, &edits).ok_or_else(|| ApplyError::Encoding(path.clone()))?;
        changes.push(Change::prepare(&path, old, new).map_err(failed)?);
    }
    write_all(changes)
}

/// A file is overwritten in place, since a new one would lose its links, its owner and its rights.
struct Change {
    path: PathBuf,
    file: File,
    old: Vec<u8>,
    new: Vec<u8>,
    /// It has the old bytes until all files are written.
    copy: NamedTempFile,
}

impl Change {
    fn prepare(path: &Path, old: Vec<u8>, new: Vec<u8>) -> io::Result<Change> {
        let file = File::options().write(true).open(path)?;
        let mut copy = NamedTempFile::with_prefix("cyclelens-before-tuning-")?;
        copy.write_all(&old)?;
        Ok(Change { path: path.to_owned(), file, old, new, copy })
    }

    /// The file is not emptied first, so its old bytes fit again on a disk that is full.
    fn put(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = &self.file;
        file.rewind()?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as u64)?;
        file.sync_all()
    }

    fn undo(self) -> Result<(), ApplyError> {
        match self.put(&self.old) {
            Err(cause) if !fs::read(&self.path).is_ok_and(|now| now == self.old) => {
                let mut copy = self.copy;
                copy.disable_cleanup(true);
                Err(ApplyError::Damaged { path: self.path, copy: copy.path().to_owned(), cause })
            }
            _ => Ok(()),
        }
    }
}

fn write_all(changes: Vec<Change>) -> Result<Vec<PathBuf>, ApplyError> {
    let failure =
        changes.iter().enumerate().find_map(|(at, it)| Some((at, it.put(&it.new).err()?)));
    let Some((at, cause)) = failure else {
        return Ok(changes.into_iter().map(|change| change.path).collect());
    };
    let failed = ApplyError::Io { path: changes[at].path.clone(), cause };
    let undone = Vec::from_iter(changes.into_iter().take(at + 1).map(Change::undo));
    Err(undone.into_iter().find_map(Result::err).unwrap_or(failed))
}
