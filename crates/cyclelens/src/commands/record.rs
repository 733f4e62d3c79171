//! `cyclelens estimate` and `cyclelens capture`, which store a capture and then report it.

use std::process::ExitCode;

use cyclelens_capture::{Command, Error, Length, Observer, Options, Program, Programs, Store};
use cyclelens_machine::Target;
use cyclelens_workspace::tuning::kept;
use cyclelens_workspace::{Job, LoadError, Profile, Work, note_on_room, portable};

use super::{Context, flags};
use crate::arguments::{Capture, Estimate, Output};
use crate::progress::{Progress, complain};
use crate::render::printable;

pub(crate) fn estimate(arguments: Estimate) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    let tpu_flag = flags::check_estimate(&arguments)?;
    for folder in &arguments.allow_write {
        let folder = portable(&context.directory.join(folder), &context.root);
        context.settings.writable.0.push(folder);
    }
    context.settings.engine = arguments.tools.engine.unwrap_or(context.settings.engine);
    let usual = context.settings.estimating();
    let options = Options {
        must_compute: arguments.compute || usual.must_compute,
        must_raise_errors: arguments.raise_errors || usual.must_raise_errors,
        programs: Programs::chosen(arguments.programs, arguments.eager_ops).max(usual.programs),
        devices: arguments.devices.or(usual.devices),
        ..usual
    };
    let work = Work::Estimate { target: arguments.tools.target.cloned(), options };
    let job = context.job(context.command(arguments.program), work, &arguments.tools.host);
    run(
        &Job { kernel: arguments.kernel, must_set_up: arguments.setup, ..job },
        arguments.output,
        tpu_flag,
        &context,
    )
}

pub(crate) fn capture(arguments: Capture) -> anyhow::Result<ExitCode> {
    let mut context = Context::here()?;
    let mut recording = context.settings.recording();
    // The settings are for programs that cyclelens starts, and cannot act on one that runs.
    let is_started = arguments.connect.is_none();
    recording.regions = arguments.regions || (recording.regions && is_started);
    recording.lanes = arguments.lanes || (recording.lanes && is_started);
    recording.profiler = arguments.profiler.unwrap_or(recording.profiler);
    recording.sampling = arguments.sampling.unwrap_or(recording.sampling);
    recording.warm_up = arguments.warm_up.unwrap_or(recording.warm_up);
    let length = arguments.steps.map(Length::Steps).or(arguments.duration.map(Length::Time));
    recording.length = length.or(recording.length);
    recording.step = arguments.step.clone().or(recording.step);
    if !arguments.counters.is_empty() {
        recording.counters.clone_from(&arguments.counters);
    }
    let tpu_flag = flags::check_capture(&arguments, &recording)?;
    let work = Work::Record {
        recording,
        duration: arguments.duration.unwrap_or(context.settings.duration),
        snapshots: arguments.continuous.then(|| arguments.snapshots.unwrap_or(u64::MAX)),
    };
    let command = arguments.connect.map_or_else(
        || context.command(arguments.program),
        |address| Command::of(Program::Server(address)),
    );
    let job = context.job(command, work, &arguments.host);
    run(&Job { kernel: arguments.kernel, ..job }, arguments.output, tpu_flag, &context)
}

/// Of several snapshots, the last is reported. `tpu_flag` is a flag given that needs a TPU's kernels.
fn run(
    job: &Job,
    output: Output,
    tpu_flag: Option<&str>,
    context: &Context,
) -> anyhow::Result<ExitCode> {
    let (progress, mut last) = (Progress::start().sharing_input(), None);
    let is_continuous = matches!(job.work, Work::Record { snapshots: Some(_), .. });
    let result = job.run(&context.settings, &progress, &mut |profile| {
        if is_continuous {
            progress.output(&format!("stored {}", printable(&profile.path.to_string_lossy())));
        }
        last = Some(profile);
    });
    drop(progress);
    if let (Err(LoadError::Capture(Error::Cancelled)), Some(partial)) = (&result, &last) {
        super::report::show(partial, None, output, context)?;
        return Ok(ExitCode::from(crate::status::INTERRUPTED));
    }
    result?;
    let mut last = last.unwrap_or_default();
    kept::attach(&mut last);
    if let Some(flag) = tpu_flag {
        flags::check_had_tpu_work(flag, &last)?;
    }
    let status = super::report::show(&last, None, output, context);
    if let Work::Estimate { target: None, .. } = job.work
        && let Some(note) = change_of_chip(&last, job)
    {
        complain("note", &note);
    }
    // A set-up has tried to install libtpu, and has said why it could not.
    let advice = last.capture.as_ref().and_then(|it| it.manifest.advice_on_engine());
    if let Some(note) = advice.filter(|_| !job.must_set_up) {
        complain("note", note);
    }
    if let Some(note) = note_on_room(&context.root, &context.settings) {
        complain("note", &note);
    }
    status
}

/// A command's result does not depend on earlier commands, so the chip of the last estimate is not
/// kept. But a user who has left out `--target` this time may well take the two for comparable.
fn change_of_chip(profile: &Profile, job: &Job) -> Option<String> {
    let now = &profile.capture.as_ref()?.manifest.target;
    let is_gpu = |name: &str| Target::named(name).ok().map(Target::is_gpu);
    let folders = Store::of(&job.root).list().into_iter().filter(|folder| *folder != profile.path);
    let before = folders
        .filter_map(|folder| Some(cyclelens_capture::Capture::open(&folder).ok()?.manifest))
        .filter(|earlier| earlier.command.program == job.command.program)
        .find(|earlier| earlier.recording.is_none() && is_gpu(&earlier.target) == is_gpu(now))?
        .target;
    (before != *now).then(|| {
        format!(
            "This estimate is for {now}, and this program's last one was for {before}. To compare \
             like with like, add `--target {before}`, or set `target` in cyclelens.toml."
        )
    })
}
