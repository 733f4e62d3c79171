//! `cyclelens estimate`.

use std::process::ExitCode;

use cyclelens_capture::{Command, Observer, Program, Request, estimate, set_up};
use cyclelens_workspace::{canonical, load, portable};

use super::Context;
use crate::arguments::Estimate;
use crate::progress::Progress;

pub(crate) fn run(arguments: Estimate) -> anyhow::Result<ExitCode> {
    let context = Context::here()?;
    let (program, near) = match &arguments.script {
        Some(script) => (Program::Script(portable(script, &context.root)), canonical(script)),
        None => (Program::Module(arguments.module.unwrap_or_default()), context.directory.clone()),
    };
    let progress = Progress::start();
    let python = match context.interpreter(&arguments.tools, &near) {
        Ok(named) if arguments.setup && named.is_explicit => set_up(Some(&named.path), &progress)?,
        _ if arguments.setup => set_up(None, &progress)?,
        found => found?,
    };
    let request = Request {
        command: Command {
            program,
            args: arguments.args,
            directory: portable(&context.directory, &context.root),
        },
        root: context.root.clone(),
        kernel: arguments.kernel,
        chip: arguments.tools.target.unwrap_or(context.settings.target.chip()),
        python,
        keep: context.settings.keep,
    };
    let capture = estimate(&request, &progress)?;
    progress.progress("replaying the schedule");
    let profile = load(Some(&capture.folder), &context.root, &context.settings)?;
    drop(progress);
    super::report::show(&profile, arguments.format, &context)
}
