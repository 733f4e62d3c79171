//! Findings on a TPU kernel's waits for its transfers.

use std::collections::BTreeSet;

use cyclelens_machine::{Bytes, Cycles};

use super::advice::Blocks;
use super::finder::Finder;
use crate::format::{bytes, count, exact};
use crate::sources::Line;
use crate::suggestion::Edit;
use crate::tally::Tally;
use crate::{
    Buffered, Code, Finding, Instruction, MoreBuffers, OperandTraffic, Severity, Span, StallReason,
    TpuDetails, words,
};

/// With data moving in this share of the time, waits are a limit of bandwidth, not of latency.
const BANDWIDTH_BOUND: f64 = 0.85;
/// Of a kernel's DMA waits, the share that earns a line a finding of its own.
const NOTABLE_WAIT: f64 = 0.25;
/// A pipeline with fewer steps is mostly its own start and end.
const LEAST_STEPS: f64 = 4.0;
/// Buffers that take this share of a kernel's VMEM leave the compiler little for its own values.
const TIGHT: f64 = 0.75;

/// Reusing blocks cannot help a kernel that is known to move each operand only once.
fn fewer_bytes(finder: &Finder) -> &'static str {
    let operands = &finder.report.work.operands;
    let moves_once = |operand: &OperandTraffic| operand.moved.total() <= operand.padded_size;
    if !operands.is_empty() && operands.iter().all(moves_once) {
        "Move fewer bytes: no operand moves twice, so try narrower types, or fusing it with a neighbour."
    } else {
        "Move fewer bytes: reuse blocks for longer, or use narrower types."
    }
}

fn waits(tally: &Tally) -> f64 {
    tally.stalled(|reason| reason == StallReason::DmaWait)
}

/// Returns all of the kernel's waits, if they are long enough for a finding.
fn notable_waits(finder: &Finder) -> Option<f64> {
    let waited = waits(&finder.tallies.whole);
    (waited > 0.0 && waited >= finder.thresholds.dma_wait * finder.total).then_some(waited)
}

pub(super) fn find(finder: &mut Finder, tpu: &TpuDetails, blocks: Blocks) {
    let Some(waited) = notable_waits(finder) else { return };
    let mut lines: Vec<Option<Line>> = (finder.tallies.by_line.iter())
        .filter(|(_, tally)| waits(tally) >= NOTABLE_WAIT * waited)
        .map(|(&line, _)| Some(line))
        .collect();
    if lines.is_empty() {
        lines.push(finder.heaviest(waits));
    }
    for line in lines {
        dma_wait(finder, tpu, blocks, line, waited);
    }
}

fn dma_wait(
    finder: &mut Finder,
    tpu: &TpuDetails,
    blocks: Blocks,
    line: Option<Line>,
    waited: f64,
) {
    let here = line.map_or(waited, |line| waits(&finder.tallies.by_line[&line]));
    let in_all = match finder.percent(waited / finder.total) {
        all if all == finder.percent(here / finder.total) => String::new(),
        all => format!("; all DMA waits take {all}"),
    };
    let fewer_bytes = fewer_bytes(finder);
    let (mut severity, mut chosen) = (Severity::Warning, Cure::default());
    let advice = match tpu.dma_busy {
        Some(busy) if busy > BANDWIDTH_BOUND => {
            severity = Severity::Information;
            let limit = finder.hbm_bound().map_or("", |_| "HBM bandwidth is the limit and ");
            format!(
                "Data moves {} of the time, so {limit}more buffers cannot help. {fewer_bytes}",
                finder.percent(busy)
            )
        }
        Some(busy) => {
            let gain = waited.min(finder.total * (1.0 - busy));
            chosen = cure(finder, tpu, blocks, line, finder.total - gain);
            let advice = &chosen.advice;
            let (busy, gain) = (finder.percent(busy), finder.percent(gain / finder.total));
            match (finder.hbm_bound(), chosen.more_buffers) {
                (None, _) => format!(
                    "Data moves only {busy} of the time, so latency is exposed. Hiding it saves \
                     up to {gain} of the kernel. {advice}"
                ),
                (Some(_), Some(_)) => format!(
                    "Data moves {busy} of the time, so HBM bandwidth is the main limit, and \
                     buffers save at most {gain} of the kernel. {advice}"
                ),
                (Some(_), None) => {
                    severity = Severity::Information;
                    format!(
                        "Data moves {busy} of the time, so HBM bandwidth is the main limit. \
                         {fewer_bytes}"
                    )
                }
            }
        }
        None => {
            chosen = match blocks {
                Blocks::Larger => Cure::trying(
                    "Try larger blocks, or more buffers.",
                    &[Edit::LargerBlocks, Edit::MoreBuffers],
                ),
                _ => Cure::trying("Try more buffers.", &[Edit::MoreBuffers]),
            };
            chosen.advice.clone()
        }
    };
    let message =
        format!("{} waiting for {}{in_all}. {advice}", finder.part(here), awaited_on(finder, line));
    let finding = finder.add_costly(Code::DmaWait, severity, line, here, message);
    finding.more_buffers = chosen.more_buffers;
    finding.suggests(&chosen.advice, chosen.edits, chosen.rest);
}

/// What to do about the waits on one line.
#[derive(Default)]
struct Cure {
    advice: String,
    /// Those that the advice suggests, and what else it says.
    edits: &'static [Edit],
    rest: &'static str,
    more_buffers: Option<MoreBuffers>,
}

impl Cure {
    fn advising(advice: impl Into<String>) -> Cure {
        Cure::trying(advice, &[])
    }

    fn trying(advice: impl Into<String>, edits: &'static [Edit]) -> Cure {
        Cure { advice: advice.into(), edits, ..Cure::default() }
    }

    /// Advises `rest`, and larger blocks too in the words of `both` if the blocks may grow.
    fn with_larger(blocks: Blocks, both: &str, rest: &'static str) -> Cure {
        match blocks {
            Blocks::Larger => Cure { rest, ..Cure::trying(both, &[Edit::LargerBlocks]) },
            _ => Cure::advising(rest),
        }
    }
}

/// `shortest` is how long the kernel would be with its waits hidden.
fn cure(
    finder: &Finder,
    tpu: &TpuDetails,
    blocks: Blocks,
    line: Option<Line>,
    shortest: f64,
) -> Cure {
    let all = &finder.kernel.call.buffered;
    let here = all.iter().filter(|operand| Some(operand.span.first_line()) == line);
    let Some(&Buffered { buffers, span, .. }) = here.min_by_key(|operand| operand.buffers) else {
        return Cure::with_larger(
            blocks,
            "Start the copies earlier, or make them larger.",
            "Start the copies earlier.",
        );
    };
    // One `BlockSpec` may serve several operands, and then all must take the new number.
    let sharing = || all.iter().filter(|operand| operand.span == span);
    let most = sharing().map(|operand| operand.most_buffers).min().unwrap_or(buffers);
    let each = sharing().fold(Bytes(0), |sum, operand| sum.plus(operand.block_size));
    if buffers >= most {
        let rest = "This pipeline takes no more buffers; an input of `emit_pipeline` does.";
        return Cure::with_larger(blocks, &format!("Try larger blocks. {rest}"), rest);
    }
    // A copy starts one step early for each spare buffer. Shorter steps need more of them.
    let ahead = f64::from(buffers.saturating_sub(1).max(1)) * finder.total / shortest.max(1.0);
    let wanted = (ahead.ceil() as u32).saturating_add(1).clamp(buffers + 1, most);
    let room = tpu.vmem.map_or(Bytes(u64::MAX), |vmem| vmem.limit.minus(vmem.used));
    let fitting = u32::try_from(room.0 / each.0.max(1)).unwrap_or(u32::MAX);
    let added = (wanted - buffers).min(fitting);
    if added == 0 {
        let fits_in_core = tpu.vmem.is_some_and(|vmem| vmem.used.plus(each) <= vmem.capacity);
        let way = if fits_in_core {
            ": raise `vmem_limit_bytes`."
        } else {
            ", which the core does not have. Free some, for example another operand's buffer."
        };
        return Cure::advising(format!("Another buffer needs {} more VMEM{way}", bytes(each)));
    }
    let (wanted, more) = (buffers + added, each.times(added.into()));
    // A prediction does not know how much VMEM the compiler takes for itself.
    let is_tight = finder.kernel.origin.has_predicted_code()
        && tpu.vmem.is_some_and(|vmem| vmem.used.plus(more).0 as f64 > TIGHT * vmem.limit.0 as f64);
    let sequel =
        if is_tight { " The compiler may then need a higher `vmem_limit_bytes`." } else { "" };
    let advice =
        format!("Try {wanted} buffers, not {buffers}, for {} more VMEM.{sequel}", bytes(more));
    Cure {
        more_buffers: Some(MoreBuffers { buffers: wanted, column: span.column }),
        ..Cure::trying(advice, &[Edit::MoreBuffers])
    }
}

fn waiting_on<'a>(finder: &'a Finder, line: Option<Line>) -> impl Iterator<Item = &'a Instruction> {
    let is_here =
        move |i: &&Instruction| finder.kernel.frames(i).first().map(Span::first_line) == line;
    finder.kernel.code.instructions.iter().filter(is_here)
}

fn awaited_on(finder: &Finder, line: Option<Line>) -> String {
    let operands: BTreeSet<&str> = (waiting_on(finder, line))
        .flat_map(|instruction| &instruction.stalls)
        .filter(|stall| stall.reason == StallReason::DmaWait)
        .filter_map(|stall| stall.operand.as_deref())
        .collect();
    if operands.is_empty() {
        return "transfers".to_owned();
    }
    format!("transfers of {}", operands.into_iter().collect::<Vec<_>>().join(", "))
}

/// Steps whose work is shorter than a transfer's start-up cannot hide it behind one spare buffer.
pub(super) fn small_blocks(finder: &Finder, tpu: &TpuDetails) -> Option<Finding> {
    let waited = notable_waits(finder)?;
    let is_latency = tpu.dma_busy.is_some_and(|busy| busy <= BANDWIDTH_BOUND);
    let Cycles(start_up) = tpu.dma_start_up.filter(|_| is_latency)?;
    let line = finder.heaviest(waits);
    let is_wait = |i: &&Instruction| i.stalls.iter().any(|s| s.reason == StallReason::DmaWait);
    let steps = waiting_on(finder, line).filter(is_wait).map(|i| i.executions).fold(0.0, f64::max);
    let work = (finder.total - finder.tallies.whole.stalled(StallReason::awaits_transfer)) / steps;
    (steps >= LEAST_STEPS && work < start_up).then(|| {
        // A start-up hides behind the last block's data as well as behind its work.
        let moving = tpu.dma_busy.unwrap_or(0.0) * finder.total / steps;
        let factor = (start_up / work.max(moving).max(1.0)).ceil().max(2.0);
        let may_overflow = tpu.vmem.is_some_and(|it| it.used.0 as f64 * factor > it.limit.0 as f64);
        let limit =
            if may_overflow { " They may then need a higher `vmem_limit_bytes`." } else { "" };
        let advice = format!("Try blocks at least {factor} times as large.{limit}");
        let message = format!(
            "Each of the {} steps has {}{} cycles of work, and a transfer needs {} just to start, \
             so {} go to waiting. {advice}",
            exact(steps.round() as u64),
            words::ratio_mark(finder.report),
            count(work),
            count(start_up),
            finder.part(waited),
        );
        let launch = finder.kernel.call.stack.first().map(Span::first_line);
        let place = launch.or(line).map(|line| finder.kernel.sources.place(line));
        let (code, severity) = (Code::SmallBlocks, Severity::Warning);
        let mut finding = Finding {
            code,
            severity,
            place,
            message,
            at_stake: Some(waited / finder.total),
            ..Finding::default()
        };
        finding.suggests(&advice, &[Edit::LargerBlocks], "");
        finding
    })
}
