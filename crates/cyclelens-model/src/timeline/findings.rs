//! Findings on a timeline: idle time, recompiles, a slow device and exposed collectives.
//!
//! What each puts at stake is a share of the span.

use cyclelens_machine::Microseconds;

use super::activity::{Cause, HostActivity};
use super::figures::{Compile, DeviceFigures, Timeline};
use super::words::{activity, idle_share, quoted, when};
use crate::format::{file_name, percent, time};
use crate::{Code, Finding, Place, Related, Severity};

/// Idle time is reported from this share of the span.
const MUCH_IDLE: f64 = 0.2;
/// A cause is named if it has this share of the idle time.
const MAIN_CAUSE: f64 = 0.25;
/// A recompile or a slow device is a warning from this share of the span.
const COSTLY: f64 = 0.05;
/// A device is slow if it computes for this much longer than the median of the others.
const SLOWER: f64 = 0.1;
/// Collectives are reported if they are exposed for this share of the span.
const MUCH_EXPOSED: f64 = 0.1;
const LISTED: usize = 3;

/// `is_jax` chooses between the cures for JAX and those for PyTorch.
pub fn findings(timeline: &Timeline, is_jax: bool) -> Vec<Finding> {
    let idle = idle(timeline, is_jax).into_iter();
    let found = idle.chain(recompiles(timeline, is_jax)).chain(slow_device(timeline));
    found.chain(exposed_collectives(timeline, is_jax)).collect()
}

fn idle(timeline: &Timeline, is_jax: bool) -> Option<Finding> {
    // Every program has to compile once, and a recompile has a finding of its own.
    let (compiles, causes): (Vec<_>, Vec<_>) =
        timeline.causes.iter().partition(|cause| cause.host.cause == Cause::Compile);
    let compiling: f64 = compiles.iter().map(|cause| cause.time.0).sum();
    let idle = timeline.idle.0 - compiling;
    if idle <= 0.0 || idle < MUCH_IDLE * (timeline.span.0 - compiling) {
        return None;
    }
    let mut message = format!("The device is idle for {} of the span", idle_share(timeline));
    if timeline.share_of(Microseconds(compiling)) >= COSTLY {
        let rest = percent(timeline.share_of(Microseconds(idle)));
        message += &format!(", and for {rest} outside compiles");
    }
    let time_of = |kind| causes.iter().filter(|it| it.host.cause == kind).map(|it| it.time.0).sum();
    let main = causes.iter().copied().find(|it| it.time.0 >= MAIN_CAUSE * idle);
    let kind = main.map(|it| it.host.cause).or_else(|| {
        let mut kinds = causes.iter().map(|it| it.host.cause);
        kinds.find(|&kind| idle * MAIN_CAUSE <= time_of(kind))
    });
    let is_in_programs = timeline.idle_in_programs.0 > idle / 2.0;
    let main = main.filter(|_| !is_in_programs);
    message += &match main {
        Some(cause) => format!(". For {}, the host is {}. ", time(cause.time), doing(&cause.host)),
        None => match timeline.gaps.first() {
            Some(gap) if gap.host.is_none() && gap.time.0 >= MAIN_CAUSE * idle => {
                format!(", {} of it in one gap. ", time(gap.time))
            }
            Some(gap) if kind.is_none() => format!(", in gaps of up to {}. ", time(gap.time)),
            _ => ". ".to_owned(),
        },
    };
    message += match kind {
        _ if is_in_programs => {
            "Most of that lies between the ops of a running program. Look there for waits on other \
             devices, and for callbacks to the host."
        }
        _ => cure_for_idle(kind, is_jax),
    };
    let others = causes.iter().filter(|&&cause| Some(cause) != main).filter_map(|cause| {
        let unplaced = HostActivity { place: None, ..cause.host.clone() };
        let message =
            format!("idle for {} while the host is {}", time(cause.time), doing(&unplaced));
        Some(Related { place: cause.host.place.clone()?, message })
    });
    Some(Finding {
        code: Code::Idle,
        severity: Severity::Warning,
        place: main.and_then(|cause| cause.host.place.clone()),
        message,
        related: others.take(LISTED).collect(),
        at_stake: Some(timeline.share_of(Microseconds(idle))),
        ..Finding::default()
    })
}

fn doing(host: &HostActivity) -> String {
    activity(host, &|place: &Place| format!("{}:{}", file_name(&place.file), place.line))
}

fn cure_for_idle(cause: Option<Cause>, is_jax: bool) -> &'static str {
    match (cause, is_jax) {
        (Some(Cause::Input), false) => {
            "Load batches ahead: give the `DataLoader` more `num_workers`, and `pin_memory=True`."
        }
        (Some(Cause::Input | Cause::Wait), _) => {
            "Prefetch what it waits for in the background, so that the next step's input is ready \
             when this step ends."
        }
        (Some(Cause::Transfer), true) => {
            "Keep arrays on the device, or `jax.device_put` the next batch while this step runs."
        }
        (Some(Cause::Transfer), false) => {
            "Keep tensors on the device, or copy from pinned memory with `non_blocking=True`."
        }
        (Some(Cause::Sync), _) => {
            "Launch the next step before waiting for this one's result, or read results less often."
        }
        (Some(Cause::Dispatch), true) => {
            "Launching takes longer than the ops do: put the whole step under one `jax.jit`, or \
             give each launch more work."
        }
        (Some(Cause::Dispatch), false) => {
            "Launching takes longer than the kernels do: use CUDA graphs or `torch.compile`, or \
             give each launch more work."
        }
        (Some(Cause::OtherThread), _) => {
            "Launch the next step before waiting for this one, so that the device has work \
             meanwhile. If it happens only at the start, record after a warm-up."
        }
        (Some(Cause::Blocked), _) => {
            "A launch takes that long only if it waits, as for its arguments' copies or for free \
             memory. Copy the arguments ahead of time, and free what is no longer needed."
        }
        (Some(Cause::Other | Cause::Compile), true) => {
            "Move that work under `jax.jit`, or do it in the background while the device runs."
        }
        (Some(Cause::Other | Cause::Compile), false) => {
            "Move that work onto the device, or do it in the background while the device runs."
        }
        (None, true) => {
            "No main cause was found. Keep work queued: put the whole step under one \
             `jax.jit`, prefetch its input, and wait for results less often."
        }
        (None, false) => {
            "No main cause was found. Keep work queued: use CUDA graphs or `torch.compile`, \
             prefetch the input, and wait for results less often."
        }
    }
}

/// The recompiles of one function from one line share a finding.
fn recompiles(timeline: &Timeline, is_jax: bool) -> Vec<Finding> {
    let finding = |(taken, compiles): (Microseconds, Vec<&Compile>)| {
        let first = compiles[0];
        let name = if first.name.is_empty() { "A function".into() } else { quoted(&first.name) };
        let when = when(&compiles);
        let cure = match is_jax {
            true => {
                "Keep its arguments' shapes, types and static values the same, as by padding the \
                 batch, and make the jitted function once. `JAX_EXPLAIN_CACHE_MISSES=1` says what changed."
            }
            false => {
                "Keep its inputs' shapes the same, or mark those that vary with \
                 `torch._dynamo.mark_dynamic`. `TORCH_LOGS=recompiles` says what changed."
            }
        };
        // A compile can also come before the first op, where it is no part of the span.
        let share = taken.0 / timeline.span.0.max(taken.0).max(f64::MIN_POSITIVE);
        let tracing = if first.tracing.is_some() { " with its tracing" } else { "" };
        Finding {
            code: Code::Recompile,
            severity: if share >= COSTLY { Severity::Warning } else { Severity::Information },
            place: first.place.clone(),
            message: format!(
                "{name} is compiled again{when}, which takes {}{tracing}. {cure}",
                time(taken)
            ),
            at_stake: Some(share),
            ..Finding::default()
        }
    };
    timeline.recompiles_by_line().into_iter().take(LISTED).map(finding).collect()
}

/// The others wait for a slow device in their collectives, so all are busy for equally long.
fn slow_device(timeline: &Timeline) -> Option<Finding> {
    let devices = timeline.devices.iter();
    let slowest = devices.clone().max_by(|a, b| a.computing.0.total_cmp(&b.computing.0))?;
    let others = Vec::from_iter(devices.filter(|device| !std::ptr::eq(*device, slowest)));
    let median = |time: fn(&DeviceFigures) -> Microseconds| {
        let mut times = Vec::from_iter(others.iter().map(|device| time(device).0));
        times.sort_by(f64::total_cmp);
        times.get(times.len().checked_sub(1)? / 2).copied()
    };
    let usual = median(|device| device.computing)?;
    let excess = Microseconds(slowest.computing.0 - usual);
    let waited = Microseconds(median(|device| device.exposed)? - slowest.exposed.0);
    let do_others_wait = waited.0 >= excess.0 / 2.0;
    // Where none waits, a device that runs other ops than the rest may just have another job.
    let runs_the_same = others.iter().all(|device| device.runs == slowest.runs);
    let share = excess.0 / slowest.span.0.max(timeline.span.0);
    if !(excess.0 > SLOWER * usual && share >= COSTLY && (do_others_wait || runs_the_same)) {
        return None;
    }
    let waits = format!(", which wait {} longer in collectives", time(waited));
    let message = format!(
        "{} computes for {}, against {} on the others{}. Give each device an equal share of the \
         work. If the shares are equal, check that device's clock rate and temperature.",
        quoted(&slowest.name),
        time(slowest.computing),
        time(Microseconds(usual)),
        if do_others_wait { &waits } else { "" },
    );
    Some(Finding {
        code: Code::SlowDevice,
        severity: Severity::Warning,
        message,
        at_stake: Some(share),
        ..Finding::default()
    })
}

/// A wait for a slow device is that device's finding, so only what all of them lose counts here.
fn exposed_collectives(timeline: &Timeline, is_jax: bool) -> Option<Finding> {
    let exposed = timeline.devices.iter().map(|device| device.exposed);
    let least = exposed.min_by(|a, b| a.0.total_cmp(&b.0))?;
    let share = Some(timeline.share_of(least)).filter(|&share| share >= MUCH_EXPOSED)?;
    let cure = match is_jax {
        true => "or split them so that independent work can run meanwhile",
        false => "or start them with `async_op=True` and wait for them later",
    };
    let message = format!(
        "For {}{} ({} of the span), the device only waits for collectives. Shard so that less data \
         moves, give each device more work between them, {cure}.",
        if timeline.devices.len() > 1 { "at least " } else { "" },
        time(least),
        percent(share),
    );
    Some(Finding {
        code: Code::ExposedCollective,
        severity: Severity::Warning,
        message,
        at_stake: Some(share),
        ..Finding::default()
    })
}
