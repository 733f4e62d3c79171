//! Which program launches a file's kernels.

use std::path::{Path, PathBuf};

use cyclelens_capture::{Command, Program};
use cyclelens_workspace::{Job, Work, canonical, portable};

use crate::catalog::Entry;
use crate::state::{State, lock};

/// A program, and the workspace that it runs in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Invocation {
    pub(crate) root: PathBuf,
    pub(crate) command: Command,
}

impl Invocation {
    /// Runs the file itself.
    pub(crate) fn of_script(state: &State, path: &str) -> Invocation {
        let root = state.root_for(path);
        let program = Program::Script(portable(Path::new(path), &root));
        Invocation { root, command: Command::of(program) }
    }

    /// What launches the kernels of `path`: the program that the settings name, the one last used
    /// for `function` or for the file, or else the file itself.
    pub(crate) fn for_file(state: &State, path: &str, function: Option<&str>) -> Invocation {
        let catalog = lock(&state.catalog);
        let named = catalog.projects.iter().rev().find_map(|(root, settings)| {
            let (_, words) = settings
                .scripts
                .iter()
                .find(|(file, _)| canonical(&root.join(file)) == Path::new(path))?;
            Some(Invocation { root: root.clone(), command: Command::of_words(words)? })
        });
        let is_here = |entry: &Entry| {
            entry
                .kernel()
                .definition
                .iter()
                .chain(&entry.kernel().launch)
                .any(|place| place.file == path)
        };
        let here: Vec<Entry> =
            catalog.entries().filter(|entry| !entry.loaded.is_opened && is_here(entry)).collect();
        let same = here.iter().filter(|entry| {
            function.is_some_and(|name| entry.kernel().id.ends_with(&format!("::{name}")))
        });
        let last = same.chain(&here).filter_map(Invocation::of_entry).find(Invocation::exists);
        drop(catalog);
        named.or(last).unwrap_or_else(|| Invocation::of_script(state, path))
    }

    pub(crate) fn of_entry(entry: &Entry) -> Option<Invocation> {
        Some(Invocation {
            root: entry.loaded.root.clone(),
            command: entry.loaded.manifest()?.command.clone(),
        })
    }

    pub(crate) fn job(self, work: Work, kernel: Option<String>) -> Job {
        Job {
            root: self.root,
            command: self.command,
            kernel,
            work,
            python: None,
            must_set_up: false,
        }
    }

    fn exists(&self) -> bool {
        match &self.command.program {
            Program::Script(script) => self.root.join(script).is_file(),
            Program::Module(_) => true,
            Program::Server(_) => false,
        }
    }
}
