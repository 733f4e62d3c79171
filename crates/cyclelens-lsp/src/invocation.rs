//! Which program launches a file's kernels.

use std::path::{Path, PathBuf};

use cyclelens_capture::{Command, Program};
use cyclelens_workspace::{Job, Work, canonical, portable};

use crate::entry::Entry;
use crate::snapshot::Snapshot;

/// A program, and the workspace that it runs in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Invocation {
    pub(crate) root: PathBuf,
    pub(crate) command: Command,
}

impl Invocation {
    /// Runs the file itself.
    pub(crate) fn of_script(snapshot: &Snapshot, path: &str) -> Invocation {
        let root = snapshot.configuration().root_for(path);
        let program = Program::Script(portable(Path::new(path), &root));
        Invocation { root, command: Command::of(program) }
    }

    /// What launches the kernels of `path`: the program that the settings name, or else the one
    /// last used for `function` or for the file, or else the file itself.
    pub(crate) fn for_file(snapshot: &Snapshot, path: &str, function: Option<&str>) -> Invocation {
        Invocation::from_settings(snapshot, path)
            .or_else(|| Invocation::last_used(snapshot, path, function))
            .unwrap_or_else(|| Invocation::of_script(snapshot, path))
    }

    /// The program that made the entry's capture. It is None for a profile that is not a capture.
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
            usual_targets: Vec::new(),
            python: None,
            must_set_up: false,
        }
    }

    /// Looks in the `scripts` setting of each project, inner projects before outer ones.
    fn from_settings(snapshot: &Snapshot, path: &str) -> Option<Invocation> {
        snapshot.configuration().projects().iter().rev().find_map(|(root, settings)| {
            let (_, words) = settings
                .scripts
                .iter()
                .find(|(file, _)| canonical(&root.join(file)) == Path::new(path))?;
            Some(Invocation { root: root.clone(), command: Command::of_words(words)? })
        })
    }

    fn last_used(snapshot: &Snapshot, path: &str, function: Option<&str>) -> Option<Invocation> {
        let is_in_file = |entry: &Entry| {
            let kernel = entry.kernel();
            kernel.definition.iter().chain(&kernel.launch).any(|place| place.file == path)
                || (entry.is_overview() && entry.has_lines_in(path))
        };
        let stored = snapshot.catalog().entries().filter(|entry| !entry.loaded.is_opened);
        let of_file: Vec<Entry> = stored.filter(is_in_file).collect();
        let of_function = of_file.iter().filter(|entry| {
            function.is_some_and(|name| entry.kernel().identity.id.ends_with(&format!("::{name}")))
        });
        of_function.chain(&of_file).filter_map(Invocation::of_entry).find(Invocation::can_run)
    }

    fn can_run(&self) -> bool {
        match &self.command.program {
            Program::Script(script) => self.root.join(script).is_file(),
            Program::Module(_) => true,
            Program::Server(_) => false,
        }
    }
}
