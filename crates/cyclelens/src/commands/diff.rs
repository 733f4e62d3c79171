//! `cyclelens diff`.

use std::process::ExitCode;

use super::{Context, flags, print, print_json};
use crate::arguments::{Diff, DiffFormat};
use crate::progress::complain;
use crate::render::{changes, warnings};

pub(crate) fn run(arguments: &Diff) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    let before = context.load(Some(&arguments.before), &arguments.part)?;
    let after = context.load(Some(&arguments.after), &arguments.part)?;
    flags::check_device(arguments.part.device.as_deref(), &[&before, &after])?;
    let (kernels, warnings) = (after.changes_since(&before), warnings(&after, Some(&before)));
    match arguments.format {
        DiffFormat::Text => print(&changes::text(&kernels, &context.directory))?,
        DiffFormat::Markdown => print(&changes::markdown(&kernels, &warnings, &context.root))?,
        DiffFormat::Json => print_json(&cyclelens_json::Diff::of(&kernels, &warnings))?,
    }
    warnings.iter().for_each(|warning| complain("warning", warning));
    Ok(ExitCode::SUCCESS)
}
