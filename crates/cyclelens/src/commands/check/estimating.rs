//! Estimates the programs that `check` is to judge.

use anyhow::bail;
use cyclelens_capture::{Command, Engine, Error, Options, Programs};
use cyclelens_machine::Target;
use cyclelens_model::{Basis, KernelReport};
use cyclelens_workspace::{Job, LoadError, Profile, Settings, Work};

use crate::arguments::Check;
use crate::commands::Context;
use crate::progress::Progress;

/// Lists each target that a budget or the `earlier` kernels name. `None` stands for the usual one
/// of each kind of hardware.
pub(super) fn targets(
    arguments: &Check,
    settings: &Settings,
    earlier: &[KernelReport],
) -> Vec<Option<&'static Target>> {
    let mut targets: Vec<Option<&Target>> = Vec::new();
    let limiting = settings.budgets.0.iter().filter(|budget| budget.has_limit());
    // A budget for every target adds none to a baseline that is written again.
    let keeps_targets = arguments.write_baseline.is_some() && !earlier.is_empty();
    let budgeted = limiting.map(|it| &it.target).filter(|name| name.is_some() || !keeps_targets);
    for name in budgeted.chain(earlier.iter().map(|kernel| &kernel.identity.target)) {
        let named = name.as_deref().and_then(|name| Target::named(&name.to_lowercase()).ok());
        let target = arguments.tools.target.or(named);
        targets.extend(Some(target).filter(|target| !targets.contains(target)));
    }
    if targets.is_empty() {
        targets.push(arguments.tools.target);
    }
    let usual = [false, true].map(|is_gpu| Target::for_kind(settings.target.0.as_ref(), is_gpu));
    if targets.contains(&None) {
        targets.retain(|target| target.is_none_or(|target| !usual.contains(&target)));
    }
    targets
}

/// Where no engine is chosen, predicted `earlier` kernels are predicted again, so that they compare.
pub(super) fn engine(settings: &Settings, earlier: &[KernelReport]) -> Engine {
    let has = |basis| earlier.iter().any(|kernel| kernel.origin.basis == basis);
    match settings.engine {
        Engine::Auto if has(Basis::Predicted) && !has(Basis::Estimated) => Engine::Predict,
        chosen => chosen,
    }
}

/// Estimates each configured program for each of `targets`.
pub(super) fn estimate(
    arguments: &Check,
    context: &mut Context,
    targets: &[Option<&Target>],
    engine: Engine,
    must_store: bool,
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

    // Budgets and baselines are for kernels.
    let options = Options { engine, programs: Programs::None, ..context.settings.estimating() };
    let (progress, mut all) = (Progress::start(), Profile::default());
    for command in commands {
        let mut results = Vec::new();
        for &target in targets {
            let work = Work::Estimate { target: target.cloned(), options };
            let job = Job {
                must_set_up: arguments.setup,
                ..context.job(command.clone(), work, &arguments.tools.host)
            };
            let run = if must_store { Job::run } else { Job::run_unstored };
            results.push(run(&job, &context.settings, &progress, &mut |it| all.absorb(it)));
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
