//! Findings on idle time: in a device's gaps, while other devices work, and in first compiles.

use std::collections::BTreeMap;

use cyclelens_machine::Microseconds;

use super::activity::{Cause, HostActivity};
use super::figures::{IdleCause, MUCH_IDLE, Timeline};
use super::words::{activity, idle_share};
use crate::format::{file_name, percent, time};
use crate::{Code, Finding, Place, Related, Severity};

/// Between compiles, idle time also needs this share of the whole span. Less is what a first launch
/// costs after each compile.
const LEAST_AT_STAKE: f64 = 0.1;
/// A cause is named if it has this share of the idle time.
const MAIN_CAUSE: f64 = 0.25;
const LISTED: usize = 3;

pub(super) fn findings(timeline: &Timeline, is_jax: bool) -> impl Iterator<Item = Finding> {
    [idle(timeline, is_jax), in_turn(timeline), first_compiles(timeline, is_jax)]
        .into_iter()
        .flatten()
}

fn idle_in_compiles(timeline: &Timeline) -> f64 {
    let compiles = timeline.causes.iter().filter(|it| it.host.cause == Cause::Compile);
    compiles.map(|it| it.time.0).sum()
}

/// Each device's own span leaves out the time before its first op and after its last.
fn in_turn(timeline: &Timeline) -> Option<Finding> {
    let joint = timeline.joint_span?;
    // One device often makes the weights, while the step for all of them is yet to be compiled.
    let compiling: f64 = timeline.compiles.iter().flatten().map(|it| it.with_tracing().0).sum();
    let share = (joint.0 - timeline.span.0 - compiling) / joint.0;
    let message = format!(
        "The devices work at different times: together they span {}, and each only {} on average. \
         Launch work on all of them before waiting for any, or split the batch so that the stages \
         of a pipeline overlap.",
        time(joint),
        time(timeline.span)
    );
    (share >= MUCH_IDLE).then(|| Finding {
        code: Code::Idle,
        severity: Severity::Warning,
        message,
        at_stake: Some(share),
        ..Finding::default()
    })
}

/// Every program has to compile once, so this puts nothing at stake.
fn first_compiles(timeline: &Timeline, is_jax: bool) -> Option<Finding> {
    let again: f64 = timeline.recompiles().map(|it| it.with_tracing().0).sum();
    let share = timeline.share_of(Microseconds(idle_in_compiles(timeline) - again));
    let how = match is_jax {
        true => "`cyclelens capture --warm-up 1`",
        false => "the profiler's `schedule`",
    };
    (share > 0.5).then(|| Finding {
        code: Code::WarmUp,
        severity: Severity::Information,
        message: format!(
            "First compiles take {} of the span, so record after a warm-up, as with {how}.",
            percent(share)
        ),
        ..Finding::default()
    })
}

fn idle(timeline: &Timeline, is_jax: bool) -> Option<Finding> {
    // Every program has to compile once, and a recompile has a finding of its own.
    let causes =
        Vec::from_iter(timeline.causes.iter().filter(|it| it.host.cause != Cause::Compile));
    let compiling = idle_in_compiles(timeline);
    let idle = timeline.idle.0 - compiling;
    let (at_stake, share) = (idle / timeline.span.0, idle / (timeline.span.0 - compiling));
    if !(share >= MUCH_IDLE && at_stake >= LEAST_AT_STAKE) {
        return None;
    }
    let mut message = format!("The device is idle for {} of the span", idle_share(timeline));
    if percent(share) != percent(timeline.share_of(timeline.idle)) {
        message += &format!(", and for {} of the time outside compiles", percent(share));
    }
    let (kind, main) = main_cause(&causes, MAIN_CAUSE * idle);
    let is_in_programs = timeline.idle_in_programs.0 > idle / 2.0;
    let main = main.filter(|_| !is_in_programs);
    message += &match &main {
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
    let others = causes.iter().filter(|&&cause| Some(cause) != main.as_ref()).filter_map(|cause| {
        let unplaced = HostActivity { place: None, ..cause.host.clone() };
        let message =
            format!("idle for {} while the host is {}", time(cause.time), doing(&unplaced));
        Some(Related { place: cause.host.place.clone()?, message })
    });
    Some(Finding {
        code: Code::Idle,
        severity: Severity::Warning,
        place: main.as_ref().and_then(|cause| cause.host.place.clone()),
        message,
        related: others.take(LISTED).collect(),
        at_stake: Some(at_stake),
        ..Finding::default()
    })
}

/// Returns the kind of cause with the most time, and its main cause. Each needs the `least` time.
/// Where no call has that, the user's function that makes several of them may.
fn main_cause(causes: &[&IdleCause], least: f64) -> (Option<Cause>, Option<IdleCause>) {
    fn greatest<K: Ord>(times: impl Iterator<Item = (K, f64)>, least: f64) -> Option<(K, f64)> {
        let mut sums = BTreeMap::new();
        times.for_each(|(key, time)| *sums.entry(key).or_insert(0.0) += time);
        sums.into_iter().filter(|(_, time)| *time >= least).max_by(|a, b| a.1.total_cmp(&b.1))
    }
    let kind = greatest(causes.iter().map(|it| (it.host.cause, it.time.0)), least).map(|it| it.0);
    let alike = || causes.iter().filter(|it| Some(it.host.cause) == kind);
    let callers = alike().filter_map(|it| {
        let name = it.host.function.clone().filter(|_| it.host.place.is_some())?;
        Some((HostActivity { name, ..it.host.clone() }, it.time.0))
    });
    let calls = alike().map(|it| (it.host.clone(), it.time.0));
    let main = greatest(calls, least).or_else(|| greatest(callers, least));
    (kind, main.map(|(host, time)| IdleCause { host, time: Microseconds(time) }))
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
