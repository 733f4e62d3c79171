//! Tells which files git ignores. Those are often secrets.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ignore::{IncrementalIgnore, WalkBuilder};

pub(crate) struct Ignored<'a> {
    root: &'a Path,
    /// The rules of the workspace, and of each repository or folder outside it that was asked of.
    rules: BTreeMap<PathBuf, Vec<IncrementalIgnore>>,
}

impl<'a> Ignored<'a> {
    pub(crate) fn new(root: &'a Path) -> Ignored<'a> {
        Ignored { root, rules: BTreeMap::new() }
    }

    /// `file` is absolute, and has no symbolic link in it.
    pub(crate) fn has(&mut self, file: &Path) -> bool {
        let own = Some(self.root).filter(|root| file.starts_with(root));
        let top = own.or(repository_of(file)).or(file.parent()).unwrap_or(file);
        let inside = file.strip_prefix(top).unwrap_or(file);
        let rules = self.rules.entry(top.to_owned());
        let rules = rules.or_insert_with(|| as_git_does(top).add(top).build_matchers());
        rules.iter_mut().any(|rules| rules.matched(inside, false).is_ignore())
    }
}

/// Outside a repository, a `.gitignore` still says what the user means to keep to this machine.
pub(crate) fn as_git_does(folder: &Path) -> WalkBuilder {
    let mut walk = WalkBuilder::empty();
    let repository = repository_of(folder);
    walk.hidden(false).ignore(false).require_git(repository.is_some());
    walk.current_dir(repository.unwrap_or(folder));
    walk
}

/// Returns the top folder of the git repository that holds `path`.
pub fn repository_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}
