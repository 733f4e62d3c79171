//! One module for each command.

pub(crate) mod doctor;
pub(crate) mod estimate;
pub(crate) mod report;

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use cyclelens_capture::{Interpreter, find_interpreter};
use cyclelens_workspace::{Settings, find_root};

use crate::arguments::Tools;
use crate::progress::complain;

/// The workspace that a command runs in.
struct Context {
    directory: PathBuf,
    root: PathBuf,
    settings: Settings,
}

impl Context {
    fn here() -> anyhow::Result<Context> {
        let directory = std::env::current_dir().context("the current folder no longer exists")?;
        let root = find_root(&directory);
        let (settings, problems) = Settings::of_project(&root);
        problems.iter().for_each(|problem| complain("warning", problem));
        Ok(Context { directory, root, settings })
    }

    /// A path in a flag starts from the current folder, and one in the settings from the root.
    fn interpreter(
        &self,
        tools: &Tools,
        near: &Path,
    ) -> Result<Interpreter, cyclelens_capture::Error> {
        match &tools.python {
            Some(flag) => find_interpreter(Some(flag), None, near, &self.directory),
            None => find_interpreter(self.settings.python.as_deref(), None, near, &self.root),
        }
    }
}
