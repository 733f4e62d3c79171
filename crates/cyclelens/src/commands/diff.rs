//! `cyclelens diff`.

use std::process::ExitCode;

use cyclelens_model::{Report, SCHEMA};
use serde_json::json;

use super::{Context, print, print_json, warn_of};
use crate::arguments::{Diff, DiffFormat};
use crate::progress::complain;
use crate::render::changes;

pub(crate) fn run(arguments: &Diff) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    let before = context.load(Some(&arguments.before), &arguments.part)?;
    let after = context.load(Some(&arguments.after), &arguments.part)?;
    let (kernels, versions) =
        (after.changes_since(&before), other_versions(&before.report, &after.report));
    match arguments.format {
        DiffFormat::Text => print(&changes::text(&kernels, &context.directory))?,
        DiffFormat::Markdown => {
            print(&changes::markdown(&kernels, versions.as_deref(), &context.root))?
        }
        DiffFormat::Json => print_json(
            &json!({ "schema": SCHEMA, "warnings": Vec::from_iter(&versions), "kernels": kernels }),
        )?,
    }
    [&before, &after].into_iter().for_each(warn_of);
    versions.iter().for_each(|warning| complain("warning", warning));
    Ok(ExitCode::SUCCESS)
}

/// A warning, if the figures may differ because the tools do.
pub(super) fn other_versions(before: &Report, after: &Report) -> Option<String> {
    let changed = after
        .versions
        .iter()
        .filter(|(tool, _)| !["python", "jaxlib", "torch"].contains(&tool.as_str()))
        .filter_map(|(tool, now)| {
            let then = before.versions.get(tool).filter(|then| *then != now)?;
            Some(format!("{tool} {then}, now {now}"))
        });
    let changed = changed.collect::<Vec<_>>().join("; ");
    (!changed.is_empty()).then(|| format!("The earlier profile was made with other versions ({changed}), so a change may not be the source's."))
}
