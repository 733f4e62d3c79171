//! `cyclelens report`.

use std::io::Write;
use std::process::ExitCode;

use cyclelens_model::KernelReport;
use cyclelens_workspace::{Profile, load};

use super::Context;
use crate::arguments::{Format, Report};
use crate::progress::complain;
use crate::text_report;

pub(crate) fn run(arguments: &Report) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    // The project's target says what to compile for, not what someone else's dump was made for.
    context.settings.target.0 = arguments.target;
    let profile = load(arguments.profile.as_deref(), &context.root, &context.settings)?;
    show(&profile, arguments.format, &context)
}

pub(super) fn show(
    profile: &Profile,
    format: Format,
    context: &Context,
) -> anyhow::Result<ExitCode> {
    let text = match format {
        Format::Text => {
            text_report::render(profile, &context.directory, context.settings.hint_floor.0)
        }
        Format::Json => serde_json::to_string_pretty(&profile.report.to_json())? + "\n",
    };
    anstream::stdout().write_all(text.as_bytes())?;
    profile.report.warnings.iter().for_each(|warning| complain("warning", warning));
    let failed = profile.report.kernels.iter().any(KernelReport::failed_to_compile);
    Ok(if failed { ExitCode::from(crate::FAILED) } else { ExitCode::SUCCESS })
}
