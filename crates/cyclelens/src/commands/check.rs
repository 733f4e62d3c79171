//! `cyclelens check`. It gathers a profile and its limits, and leaves the judging to [`Gate`].

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, bail, ensure};
use cyclelens_capture::{Command, Error, Options, Programs};
use cyclelens_machine::{Cycles, Target};
use cyclelens_model::Budget;
use cyclelens_workspace::{Gate, Job, LoadError, Profile, Work, load};

use super::{Context, print, print_json, warn_of};
use crate::arguments::{Check, CheckFormat};
use crate::progress::{Progress, complain};
use crate::render::gate;

pub(crate) fn run(arguments: &Check) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    ensure!(
        !context.has_bad_settings,
        "a setting that is ignored could hide a budget. Fix the settings first"
    );
    let flagged = Budget {
        kernel: arguments.kernel.clone(),
        max_cycles: arguments.max_cycles.map(|count| Cycles(count as f64)),
        max_time: arguments.max_time.map(Into::into),
        min_mxu: arguments.min_mxu,
        max_spills: arguments.max_spills,
        ..Budget::default()
    };
    ensure!(
        flagged.has_limit() || flagged.kernel.is_none(),
        "`--kernel` needs a limit, such as `--max-cycles`"
    );
    let only = arguments.tools.target.map(Target::name);
    let is_wanted = |target: Option<&str>| {
        only.zip(target).is_none_or(|(only, target)| only.eq_ignore_ascii_case(target))
    };
    let budgets = &mut context.settings.budgets.0;
    let named_targets: Vec<String> = budgets.iter().filter_map(|it| it.target.clone()).collect();
    budgets.retain(|budget| is_wanted(budget.target.as_deref()));
    budgets.extend(flagged.has_limit().then_some(flagged));
    let has_limits = budgets.iter().any(Budget::has_limit);
    if !arguments.accept.is_empty() {
        budgets.push(Budget { accept: arguments.accept.clone(), ..Budget::default() });
    }

    let configured = match (&context.settings.baseline, &arguments.write_baseline) {
        (Some(name), None) if context.root.join(name).exists() => Some(context.root.join(name)),
        (Some(name), None) => Some(PathBuf::from(name)),
        _ => None,
    };
    let mut baseline = (arguments.baseline.clone().or(configured))
        .map(|path| load(Some(&path), &context.root, &context.settings))
        .transpose()?;
    baseline.iter_mut().for_each(|profile| {
        profile.report.kernels.retain(|kernel| is_wanted(kernel.identity.target.as_deref()))
    });
    ensure!(
        baseline.is_some() || arguments.max_regression.is_none(),
        "`--max-regression` needs a baseline. Name one with `--baseline`"
    );
    let is_only_written =
        arguments.write_baseline.is_some() || arguments.format == CheckFormat::Openmetrics;
    ensure!(
        baseline.is_some() || has_limits || is_only_written,
        "there is nothing to check. Give a limit such as `--max-cycles`, or `--baseline`, or set `budgets` in cyclelens.toml"
    );

    let given = (arguments.profile.as_deref())
        .map(|path| load(Some(path), &context.root, &context.settings))
        .transpose()?;
    know_targets(&named_targets, given.as_ref())?;
    let profile = match given {
        Some(profile) => profile,
        None => estimate(arguments, &mut context, baseline.as_ref())?,
    };
    let gate = Gate {
        budgets: &context.settings.budgets.0,
        baseline: baseline.as_ref(),
        max_regression: arguments.max_regression.unwrap_or(context.settings.max_regression.0),
    };
    let outcome = gate.judge(&profile);
    if let Some(path) = &arguments.write_baseline {
        let text =
            serde_json::to_string_pretty(&cyclelens_json::Report::of(&profile.report))? + "\n";
        // `File` gives it the permissions of any new file, where `tempfile` makes a private one.
        let whole = context.directory.join(path);
        let folder = whole.parent().unwrap_or(&context.directory);
        let written = tempfile::Builder::new()
            .make_in(folder, |path| File::create_new(path))
            .and_then(|mut file| {
                file.write_all(text.as_bytes())?;
                file.persist(path).map_err(|error| error.error)
            });
        written.with_context(|| {
            format!("cannot write {}. Check its folder, and that the disk has room", path.display())
        })?;
    }
    match arguments.format {
        CheckFormat::Text => print(&gate::text(&outcome, &context.directory))?,
        CheckFormat::Json => print_json(&gate::json(&outcome))?,
        CheckFormat::Sarif => print_json(&gate::sarif(&outcome, &context.root))?,
        CheckFormat::Github => print(&gate::github(&outcome, &context.root))?,
        CheckFormat::Openmetrics => print(&gate::openmetrics(&outcome))?,
    }
    warn_of(&profile);
    outcome.warnings.iter().for_each(|warning| complain("warning", warning));
    Ok(if outcome.failures.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(crate::status::FAILED)
    })
}

/// A budget's target must be one of ours, or a chip that the profile was measured on.
fn know_targets(names: &[String], profile: Option<&Profile>) -> anyhow::Result<()> {
    let kernels = || profile.into_iter().flat_map(|profile| &profile.report.kernels);
    for name in names {
        let mut measured = kernels().filter_map(|kernel| kernel.identity.target.as_ref());
        if !measured.any(|target| target.eq_ignore_ascii_case(name)) {
            Target::named(&name.to_lowercase()).context("a budget names an unknown target")?;
        }
    }
    Ok(())
}

/// Estimates each configured program, for each target that a budget or the baseline names.
fn estimate(
    arguments: &Check,
    context: &mut Context,
    baseline: Option<&Profile>,
) -> anyhow::Result<Profile> {
    let settings = &context.settings;
    let listed: Vec<&Vec<String>> = if settings.checked_scripts.0.is_empty() {
        settings.scripts.values().collect()
    } else {
        settings.checked_scripts.0.iter().collect()
    };
    let mut commands: Vec<Command> = Vec::new();
    for command in listed.into_iter().filter_map(|words| Command::of_words(words)) {
        commands.extend(Some(command).filter(|command| !commands.contains(command)));
    }
    if commands.is_empty() {
        bail!(
            "there is no program to estimate. Name a profile (`@0` is the newest capture), or set `check.scripts` in cyclelens.toml"
        );
    }
    let earlier = baseline
        .into_iter()
        .flat_map(|profile| &profile.report.kernels)
        .map(|kernel| &kernel.identity.target);
    let mut targets: Vec<Option<&Target>> = Vec::new();
    let limiting = settings.budgets.0.iter().filter(|budget| budget.has_limit());
    for name in limiting.map(|budget| &budget.target).chain(earlier) {
        let target =
            arguments.tools.target.or(name.as_deref().and_then(|name| Target::named(name).ok()));
        targets.extend(Some(target).filter(|target| !targets.contains(target)));
    }
    if targets.is_empty() {
        targets.push(arguments.tools.target);
    }
    let usual = [false, true].map(|is_gpu| Target::for_kind(settings.target.0.as_ref(), is_gpu));
    if targets.contains(&None) {
        targets.retain(|target| target.is_none_or(|target| !usual.contains(&target)));
    }

    // Budgets and baselines are for kernels.
    let options = Options { programs: Programs::None, ..context.settings.estimating() };
    let (progress, mut all) = (Progress::start(), Profile::default());
    for command in commands {
        let mut results = Vec::new();
        for &target in &targets {
            let work = Work::Estimate { target: target.cloned(), options };
            let job = Job {
                must_set_up: arguments.setup,
                ..context.job(command.clone(), work, &arguments.tools.host)
            };
            results.push(job.run(&context.settings, &progress, &mut |profile| all.absorb(profile)));
        }
        // A Pallas program has nothing for a GPU's budgets, nor a Triton program for a TPU's.
        let has_any = results.iter().any(Result::is_ok);
        results.retain(|result| {
            !(has_any && matches!(result, Err(LoadError::Capture(Error::OnlyUnsupported(_)))))
        });
        results.into_iter().collect::<Result<(), _>>()?;
    }
    Ok(all)
}
