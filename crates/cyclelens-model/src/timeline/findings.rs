//! Findings on a timeline: idle time, recompiles, a slow device and exposed collectives.
//!
//! What each puts at stake is a share of the span.

use cyclelens_machine::Microseconds;

use super::figures::{Compile, DeviceFigures, Timeline};
use super::idleness;
use super::words::{quoted, when};
use crate::format::{percent, time};
use crate::{Code, Finding, Severity};

/// A recompile or a slow device is a warning from this share of the span.
const COSTLY: f64 = 0.05;
/// The slow devices compute for this much longer than the others.
const SLOWER: f64 = 0.1;
/// Collectives are reported if they are exposed for this share of the span.
const MUCH_EXPOSED: f64 = 0.1;
const LISTED: usize = 3;

/// `is_jax` chooses between the cures for JAX and those for PyTorch.
pub fn findings(timeline: &Timeline, is_jax: bool) -> Vec<Finding> {
    let idle = idleness::findings(timeline, is_jax);
    let found = idle.chain(recompiles(timeline, is_jax)).chain(slow_device(timeline));
    found.chain(exposed_collectives(timeline, is_jax)).collect()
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
    let (others, slow): (Vec<_>, Vec<_>) =
        devices.clone().partition(|it| slowest.computing.0 > (1.0 + SLOWER) * it.computing.0);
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
    // A few slow devices may be faulty. Where most are slow, only equal shares can gain anything.
    let mean = devices.map(|it| it.computing.0).sum::<f64>() / timeline.devices.len() as f64;
    let gain = if slow.len() > others.len() { slowest.computing.0 - mean } else { excess.0 };
    let share = gain / slowest.span.0.max(timeline.span.0);
    if !(share >= COSTLY && (do_others_wait || runs_the_same)) {
        return None;
    }
    let name = quoted(&slowest.name);
    let (who, whose) = match slow.len() {
        1 => (format!("{name} computes for"), "that device's"),
        count => {
            let all = timeline.devices.len();
            (format!("{count} of {all} devices, such as {name}, compute for up to"), "their")
        }
    };
    let (rest, wait) = match others[..] {
        [only] if slow.len() > 1 => (quoted(&only.name), "waits"),
        _ => ("the others".to_owned(), "wait"),
    };
    let waits = format!(", which {wait} {} longer in collectives", time(waited));
    let message = format!(
        "{who} {}, against {} on {rest}{}. Give each device an equal share of the work. If the \
         shares are equal, check {whose} clock rate and temperature.",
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
