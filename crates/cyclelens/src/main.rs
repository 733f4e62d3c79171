//! The `cyclelens` command.
//!
//! Results go to standard output; progress, warnings and the user's program write to standard error.

mod arguments;
mod commands;
mod logging;
mod progress;
mod render;
mod status;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use cyclelens_capture::Error;
use cyclelens_workspace::LoadError;

use crate::arguments::{Arguments, Command};

fn main() -> ExitCode {
    logging::start();
    let result = match Arguments::parse().command {
        Command::Lsp { .. } => {
            // The protocol asks for status 1 from a server that ends without `shutdown`.
            cyclelens_lsp::serve_stdio()
                .map(|is_shut_down| u8::from(!is_shut_down).into())
                .map_err(Into::into)
        }
        Command::Estimate(arguments) => commands::record::estimate(arguments),
        Command::Tune(arguments) => commands::tune::run(arguments),
        Command::Capture(arguments) => commands::record::capture(arguments),
        Command::Diff(arguments) => commands::diff::run(&arguments),
        Command::Check(arguments) => commands::check::run(&arguments),
        Command::Captures { command } => commands::captures::run(command),
        Command::Report(arguments) => commands::report::run(&arguments),
        Command::Doctor(arguments) => commands::doctor::run(&arguments),
        Command::Completions { shell } => completions(shell),
    };
    result.unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|io| io.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        progress::complain("error", &error.to_string());
        let is_cancelled = matches!(error.downcast_ref(), Some(Error::Cancelled))
            || matches!(error.downcast_ref(), Some(LoadError::Capture(Error::Cancelled)));
        ExitCode::from(if is_cancelled { status::INTERRUPTED } else { status::NOTHING })
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "cyclelens", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
