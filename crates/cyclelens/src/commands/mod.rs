//! One module for each command.

pub(crate) mod captures;
pub(crate) mod check;
pub(crate) mod diff;
pub(crate) mod doctor;
mod flags;
pub(crate) mod record;
pub(crate) mod report;
pub(crate) mod tune;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use cyclelens_capture::{Command, Program};
use cyclelens_workspace::{Job, Profile, Settings, Work, find_root, load, portable};

use crate::arguments::{self, Host, Part};
use crate::progress::complain;

/// The workspace that a command runs in.
struct Context {
    directory: PathBuf,
    root: PathBuf,
    settings: Settings,
    has_bad_settings: bool,
}

impl Context {
    fn here() -> anyhow::Result<Context> {
        let directory = std::env::current_dir().context("the current folder no longer exists")?;
        let root = find_root(&directory);
        let (settings, problems) = Settings::of_project(&root);
        problems.iter().for_each(|problem| complain("warning", &problem.to_string()));
        Ok(Context { directory, root, settings, has_bad_settings: !problems.is_empty() })
    }

    fn command(&self, arguments: arguments::Program) -> Command {
        let program = match arguments.script {
            Some(script) => Program::Script(portable(&script, &self.root)),
            None => Program::Module(arguments.module.unwrap_or_default()),
        };
        Command { program, args: arguments.args, directory: portable(&self.directory, &self.root) }
    }

    /// A path in a flag starts from the current folder, and one in the settings from the root.
    fn job(&mut self, command: Command, work: Work, host: &Host) -> Job {
        if let Some(runner) = &host.runner {
            self.settings.runner = runner.clone();
        }
        let from_here = |python: &String| {
            let path = self.directory.join(python);
            let is_local = path.exists() && self.settings.runner.0.is_empty();
            if is_local { path.to_string_lossy().into_owned() } else { python.clone() }
        };
        Job {
            root: self.root.clone(),
            command,
            kernel: None,
            work,
            usual_targets: Vec::new(),
            python: host.python.as_ref().map(from_here),
            must_set_up: false,
        }
    }

    fn load(&mut self, path: Option<&Path>, part: &Part) -> anyhow::Result<Profile> {
        self.settings.device = part.device.clone().or(self.settings.device.take());
        let mut profile = load(path, &self.root, &self.settings)?;
        if let Some(name) = &part.kernel {
            profile.keep_only(name)?;
        }
        if let Some(words) = &part.variant {
            profile.keep_variants(words)?;
        }
        Ok(profile)
    }
}

/// Styles reach only a terminal.
fn print(text: &str) -> std::io::Result<()> {
    anstream::stdout().write_all(text.as_bytes())
}

fn print_json(json: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all((serde_json::to_string_pretty(json)? + "\n").as_bytes())?)
}

fn warn_of(profile: &Profile) {
    profile.report.warnings.iter().for_each(|warning| complain("warning", warning));
}
