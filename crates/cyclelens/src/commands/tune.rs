//! `cyclelens tune`, which searches for a kernel's best block sizes, buffers and unroll factors.

use std::process::ExitCode;

use anyhow::ensure;
use cyclelens_capture::Options;
use cyclelens_model::tuning::Ending;
use cyclelens_workspace::tuning::{Tune, apply};
use cyclelens_workspace::{Job, Work};

use super::{Context, print, print_json};
use crate::arguments::{self, ListFormat};
use crate::progress::Progress;
use crate::{render, status};

pub(crate) fn run(arguments: arguments::Tune) -> anyhow::Result<ExitCode> {
    let is_json = matches!(arguments.format, ListFormat::Json);
    ensure!(
        !(arguments.full && is_json),
        "`--full` is for the text report. The JSON is always whole, so leave it out"
    );
    let mut context = Context::here()?;
    context.settings.engine = arguments.tools.engine.unwrap_or(context.settings.engine);
    let usual = context.settings.estimating();
    let options = Options {
        must_compute: arguments.compute || usual.must_compute,
        devices: arguments.devices.or(usual.devices),
        ..usual
    };
    let work = Work::Estimate { target: arguments.tools.target.cloned(), options };
    let job = context.job(context.command(arguments.program), work, &arguments.tools.host);
    let tune = Tune {
        job: Job { kernel: arguments.kernel, must_set_up: arguments.setup, ..job },
        vary: arguments.vary,
        budget: arguments.budget.unwrap_or(context.settings.tuning_budget),
    };
    let tuning = tune.run(&context.settings, &Progress::start())?;

    // The winner of a cancelled search has not been checked.
    let is_cancelled = tuning.ending == Ending::Cancelled;
    let wanted = tuning.proposal().filter(|_| arguments.apply && !is_cancelled);
    // The table is worth printing even if the edit cannot be made.
    let applied = wanted.map(|best| apply(&tuning, best)).transpose();
    let changed = applied.as_ref().ok().and_then(Option::as_deref);
    if is_json {
        print_json(&cyclelens_json::Tuning::of(&tuning, changed.is_some()))?;
    } else {
        print(&render::text::tuning(&tuning, changed, &context.directory, arguments.full))?;
    }
    applied?;
    Ok(ExitCode::from(match tuning.best {
        _ if is_cancelled => status::INTERRUPTED,
        None => status::FAILED,
        Some(_) => 0,
    }))
}
