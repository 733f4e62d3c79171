//! `cyclelens diff`.

use std::process::ExitCode;

use super::{Context, flags, print, print_json, warn_of};
use crate::arguments::{Diff, DiffFormat};
use crate::progress::complain;
use crate::render::changes;

pub(crate) fn run(arguments: &Diff) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    let before = context.load(Some(&arguments.before), &arguments.part)?;
    let after = context.load(Some(&arguments.after), &arguments.part)?;
    flags::check_device(arguments.part.device.as_deref(), &[&before, &after])?;
    let (kernels, doubts) = (after.changes_since(&before), after.doubts_since(&before));
    match arguments.format {
        DiffFormat::Text => print(&changes::text(&kernels, &context.directory))?,
        DiffFormat::Markdown => {
            print(&changes::markdown(&kernels, doubts.as_deref(), &context.root))?
        }
        DiffFormat::Json => print_json(&cyclelens_json::Diff::of(&kernels, doubts.as_slice()))?,
    }
    [&before, &after].into_iter().for_each(warn_of);
    doubts.iter().for_each(|warning| complain("warning", warning));
    Ok(ExitCode::SUCCESS)
}
