//! The command line. Commands and flags are part of the public contract.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};
use cyclelens_tpu::{CHIPS, Chip};

/// What every line of a Pallas kernel costs, with or without the chip.
#[derive(Parser)]
#[command(name = "cyclelens", version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the language server on standard input and output
    Lsp {
        /// Accepted for clients that always pass it
        #[arg(long, hide = true)]
        stdio: bool,
    },
    /// Compile the Pallas kernels that a program launches, and report their cycles
    Estimate(Estimate),
    /// Show a capture, an LLO dump or a JSON report
    Report(Report),
    /// Check that an estimate can run here
    Doctor(Tools),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub(crate) struct Estimate {
    /// The Python script to run, unmodified
    #[arg(required_unless_present = "module", conflicts_with = "module", value_hint = ValueHint::FilePath)]
    pub(crate) script: Option<PathBuf>,
    /// Run a module instead, as `python -m` does
    #[arg(short, value_name = "MODULE")]
    pub(crate) module: Option<String>,
    #[command(flatten)]
    pub(crate) tools: Tools,
    /// Compile only this kernel (its name or id), and stop the program there
    #[arg(long, value_name = "NAME")]
    pub(crate) kernel: Option<String>,
    /// Install jax[tpu] into a private cached environment, if that is not done yet, and use it
    #[arg(long)]
    pub(crate) setup: bool,
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
    /// Arguments for the program
    #[arg(last = true)]
    pub(crate) args: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Tools {
    /// The chip to compile for [default: v6e]
    #[arg(long, value_name = "T", value_parser = target(), ignore_case = true)]
    pub(crate) target: Option<&'static Chip>,
    /// The interpreter [default: the active environment, then .venv, then PATH]
    #[arg(long, value_name = "P", value_hint = ValueHint::ExecutablePath)]
    pub(crate) python: Option<String>,
}

#[derive(Args)]
pub(crate) struct Report {
    /// A capture, a dump folder or file, or a JSON report [default: the newest capture]
    #[arg(value_hint = ValueHint::AnyPath)]
    pub(crate) profile: Option<PathBuf>,
    /// The chip of a dump that does not tell its own
    #[arg(long, value_name = "T", value_parser = target(), ignore_case = true)]
    pub(crate) target: Option<&'static Chip>,
    #[arg(long, value_enum, default_value_t)]
    pub(crate) format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum Format {
    /// Annotated source
    #[default]
    Text,
    Json,
}

fn target() -> impl TypedValueParser<Value = &'static Chip> {
    PossibleValuesParser::new(CHIPS.iter().map(|chip| chip.name)).try_map(|name| Chip::named(&name))
}
