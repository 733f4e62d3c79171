//! `cyclelens doctor`: goes through all that an estimate needs, and says what is missing.

use std::io::Write;
use std::process::ExitCode;

use cyclelens_capture::{Store, probe};
use cyclelens_model::format;
use cyclelens_workspace::load;

use super::Context;
use crate::arguments::Tools;
use crate::progress::Progress;

pub(crate) fn run(tools: &Tools) -> anyhow::Result<ExitCode> {
    let context = Context::here()?;
    let mut out = std::io::stdout();
    let mut say = |topic: &str, text: &str| writeln!(out, "{topic:<10} {text}");
    say("cyclelens", env!("CARGO_PKG_VERSION"))?;
    say("workspace", &context.root.to_string_lossy())?;
    let captures = Store::of(&context.root).list().len() as u64;
    say("captures", &format::exact(captures))?;
    let python = context.interpreter(tools, &context.directory)?;
    say("python", &format!("{} (from {})", python.path.display(), python.origin))?;

    let chip = tools.target.unwrap_or(context.settings.target.chip());
    let probed = probe(&python, chip, &Progress::start())?;
    let report = load(Some(&probed.capture.folder), &context.root, &context.settings)?.report;
    let versions = report.versions.iter().filter(|(name, _)| *name != "cyclelens");
    say(
        "versions",
        &versions.map(|(name, version)| format!("{name} {version}")).collect::<Vec<_>>().join(", "),
    )?;
    for warning in &report.warnings {
        say("warning", warning)?;
    }
    let has_lines = |kernel: &&cyclelens_model::KernelReport| kernel.lines.len() > 1;
    let Some(kernel) = report.kernels.first().filter(has_lines) else {
        let findings = report.kernels.iter().flat_map(|kernel| &kernel.findings);
        let reason = findings.map(|finding| finding.message.as_str()).next();
        anyhow::bail!(
            "{}. Try the versions that `--setup` installs",
            reason.unwrap_or("a test kernel got no source lines")
        );
    };
    say(
        "estimate",
        &format!(
            "works: a test kernel takes {} cycles on {}",
            format::exact(kernel.cycles.unwrap_or(0)),
            chip.name
        ),
    )?;
    say("accuracy", chip.validation)?;
    Ok(ExitCode::SUCCESS)
}
