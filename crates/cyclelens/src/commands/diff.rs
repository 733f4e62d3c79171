//! `cyclelens diff`.

use std::process::ExitCode;

use cyclelens_model::WithoutSteps;

use super::{Context, flags, print, print_json};
use crate::arguments::{Diff, DiffFormat};
use crate::progress::complain;
use crate::render::{changes, trace_changes, warnings};

pub(crate) fn run(arguments: &Diff) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    let before = context.load(Some(&arguments.before), &arguments.part)?;
    let after = context.load(Some(&arguments.after), &arguments.part)?;
    flags::check_device(arguments.part.device.as_deref(), &[&before, &after])?;
    let warnings = warnings(&after, Some(&before));
    let (folder, root) = (&context.directory, &context.root);
    if let Some(trace) = after.trace_change_since(&before, WithoutSteps::WholeTrace) {
        match arguments.format {
            DiffFormat::Text => print(&trace_changes::text(&trace, folder))?,
            DiffFormat::Markdown => print(&trace_changes::markdown(&trace, &warnings, root))?,
            DiffFormat::Json => print_json(&cyclelens_json::Diff::of_traces(&trace, &warnings))?,
        }
    } else {
        let kernels = after.changes_since(&before);
        match arguments.format {
            DiffFormat::Text => print(&changes::text(&kernels, folder))?,
            DiffFormat::Markdown => print(&changes::markdown(&kernels, &warnings, root))?,
            DiffFormat::Json => print_json(&cyclelens_json::Diff::of(&kernels, &warnings))?,
        }
    }
    warnings.iter().for_each(|warning| complain("warning", warning));
    Ok(ExitCode::SUCCESS)
}
