//! `cyclelens report`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::ensure;
use cyclelens_machine::Target;
use cyclelens_model::KernelReport;
use cyclelens_workspace::tuning::kept;
use cyclelens_workspace::{CycleCounts, Profile};

use super::{Context, flags, print, print_json, warn_of};
use crate::arguments::{Format, Output, Report};
use crate::progress::complain;
use crate::render::{html, text};

pub(crate) fn run(arguments: &Report) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    ensure!(
        arguments.baseline.is_none() || arguments.output.format == Format::Html,
        "`--baseline` goes with `--format html`. For other formats, use `cyclelens diff`"
    );
    flags::check_output(arguments.output)?;
    context.settings.dump_target = arguments.target.and_then(Target::tpu);
    let mut profile = context.load(arguments.profile.as_deref(), &arguments.part)?;
    kept::attach(&mut profile);
    let baseline = arguments
        .baseline
        .as_deref()
        .map(|path| context.load(Some(path), &arguments.part))
        .transpose()?;
    let both = Vec::from_iter([&profile].into_iter().chain(&baseline));
    flags::check_target(arguments.target, &both)?;
    flags::check_device(arguments.part.device.as_deref(), &both)?;
    if let Some(name) = &arguments.counters {
        let listed = text::counters(&profile.report, name);
        ensure!(
            !listed.is_empty(),
            "the profile has no hardware counter of such a name. Record some with `cyclelens capture --counters`"
        );
        print(&listed)?;
        warn_of(&profile);
        return Ok(ExitCode::SUCCESS);
    }
    show(&profile, baseline.as_ref(), arguments.output, &context)
}

pub(super) fn show(
    profile: &Profile,
    baseline: Option<&Profile>,
    output: Output,
    context: &Context,
) -> anyhow::Result<ExitCode> {
    match output.format {
        Format::Text => print(&text::render(
            profile,
            &context.directory,
            context.settings.hint_floor.0,
            output.full,
        ))?,
        Format::Json => print_json(&cyclelens_json::Report::of(&profile.report))?,
        Format::CycleCounts => print_json(&CycleCounts::of(&profile.path, &profile.kernels)?)?,
        Format::Html => {
            std::io::stdout()
                .write_all(html::render(profile, baseline, &context.root)?.as_bytes())?;
            complain(
                "note",
                "the page holds the kernels' source and instructions. Share it as you would share those",
            );
        }
    }
    warn_of(profile);
    let failed = profile.report.all().any(KernelReport::failed_to_compile);
    Ok(if failed { ExitCode::from(crate::status::FAILED) } else { ExitCode::SUCCESS })
}
