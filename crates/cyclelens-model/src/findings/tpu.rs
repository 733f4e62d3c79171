//! Findings on a TPU's schedule.

use std::collections::BTreeMap;

use super::advice::{Blocks, add_loss};
use super::finder::Finder;
use super::transfers;
use crate::sources::Line;
use crate::suggestion::Edit;
use crate::{Assumption, Bound, Code, Severity, StallReason, TpuDetails, Unit, bound, words};

/// With the MXU this busy, whatever else is lost is small.
const TUNED: f64 = 0.9;
/// Relayouts on a line, or unused rows of the MXU, are reported from this share of the kernel.
const NOTABLE: f64 = 0.1;

const REDUCE_ONCE: &str = "Try reducing across lanes once, after the loop.";
const FEWER_VALUES: &str =
    "Try to keep fewer values live, for example in a scratch buffer instead of a loop's carry.";
const SMALLER_OR_FEWER_VALUES: &str = "Try smaller blocks, or keep fewer values live, for example \
                                       in a scratch buffer instead of a loop's carry.";
const MORE_MATMUL_WORK: &str =
    "Try larger blocks, so that each step has more matmul work to overlap with the rest.";

pub(super) fn find(finder: &mut Finder, tpu: &TpuDetails) {
    let spilled = finder.tallies.whole.spill_bound;
    let has_spills = spilled > 0.0 && spilled >= finder.thresholds.spill * finder.total;
    let small_blocks = transfers::small_blocks(finder, tpu);
    let blocks = Blocks::choose(finder, tpu, has_spills, small_blocks.is_some());
    stalls(finder, blocks);
    transfers::find(finder, tpu, blocks);
    finder.found.extend(small_blocks.filter(|_| blocks == Blocks::Larger));
    // A prediction's spills are good enough to keep its advice safe, but only a compile counts them.
    if has_spills && !finder.kernel.origin.has_predicted_code() {
        spills(finder, blocks);
    }
    idle_mxu(finder, blocks);
    relayouts(finder);
    underfilled_matmuls(finder, tpu);
    // What a guessed op seems to cost is no reason to rewrite a kernel.
    let has_guessed_ops =
        finder.kernel.origin.doubts().any(|it| matches!(it, Assumption::Predicted(_)));
    if has_guessed_ops {
        for finding in finder.found.iter_mut().filter(|f| f.severity != Severity::Error) {
            finding.message += " This rests on a guess of what some ops cost.";
        }
    }
    if has_guessed_ops || finder.report.utilization.mxu > Some(TUNED) {
        for finding in finder.found.iter_mut().filter(|f| f.severity == Severity::Warning) {
            finding.severity = Severity::Information;
        }
    }
}

fn stalls(finder: &mut Finder, blocks: Blocks) {
    for (&line, tally) in &finder.tallies.by_line {
        let stalled = tally.stalled(StallReason::awaits_result);
        let main = tally.main_stall(StallReason::awaits_result);
        let Some(reason) = main else { continue };
        if stalled < finder.thresholds.stall * finder.total {
            continue;
        }
        let what = match reason {
            StallReason::MxuResult => "this matmul's result",
            StallReason::XluResult => {
                "this cross-lane operation (a reduction, transpose or shuffle)"
            }
            _ => "this transcendental function",
        };
        let (advice, edits, rest): (_, &[Edit], _) = match (reason, blocks == Blocks::Larger) {
            (StallReason::MxuResult, true) => (
                "Try larger blocks, or unroll the loop, so that other work overlaps the wait.",
                &[Edit::LargerBlocks, Edit::Unrolling],
                "",
            ),
            (StallReason::MxuResult, false) => (
                "Try unrolling the loop, so that other work overlaps the wait.",
                &[Edit::Unrolling],
                "",
            ),
            (StallReason::XluResult, true) => (
                "Try more rows in a block, or reduce across lanes once, after the loop.",
                &[Edit::LargerBlocks],
                REDUCE_ONCE,
            ),
            (StallReason::XluResult, false) => (REDUCE_ONCE, &[], ""),
            (_, true) => {
                ("Try larger blocks, so that more values are in flight.", &[Edit::LargerBlocks], "")
            }
            (_, false) => (
                "Try unrolling the loop, so that more values are in flight.",
                &[Edit::Unrolling],
                "",
            ),
        };
        let loss = format!("{} stalled: nothing runs until {what} arrives.", finder.part(stalled));
        let related = finder.waiters(line, StallReason::awaits_result);
        let finding =
            add_loss(finder, Code::Stall, Severity::Warning, Some(line), stalled, [&loss, advice]);
        finding.related = related;
        finding.suggests(advice, edits, rest);
    }
}

fn spills(finder: &mut Finder, blocks: Blocks) {
    let bound = finder.tallies.whole.spill_bound;
    let line = finder.heaviest(|tally| tally.spill_bound);
    let here = line.map_or(String::new(), |line| {
        let share = finder.tallies.by_line[&line].spill_bound / bound;
        format!(" This line's values are {} of that.", finder.percent(share))
    });
    let loss = format!(
        "In {} register spills fill the load or store slots while no compute unit is full.{here}",
        finder.part(bound),
    );
    let advice = blocks.if_allowed(Blocks::Smaller, SMALLER_OR_FEWER_VALUES, FEWER_VALUES);
    add_loss(finder, Code::Spill, Severity::Warning, line, bound, [&loss, advice]).suggests(
        SMALLER_OR_FEWER_VALUES,
        &[Edit::SmallerBlocks],
        FEWER_VALUES,
    );
}

fn relayouts(finder: &mut Finder) {
    let all = &finder.kernel.code.instructions;
    let mut lines: BTreeMap<Line, f64> = BTreeMap::new();
    let mut add = |index: usize, cost: f64| {
        let instruction = all
            .get(index)
            .filter(|instruction| instruction.on_tpu().is_some_and(|tpu| tpu.is_relayout));
        if let Some(span) = instruction.and_then(|i| finder.kernel.frames(i).first()) {
            *lines.entry(span.first_line()).or_default() += cost;
        }
    };
    for (index, instruction) in all.iter().enumerate() {
        add(index, instruction.work);
        instruction.stalls.iter().for_each(|stall| add(stall.cause.unwrap_or(index), stall.cost));
    }
    lines.retain(|_, cost| *cost >= NOTABLE * finder.total);
    for (line, cost) in lines {
        let loss = format!("{} only rearrange data here.", finder.part(cost));
        let advice = "Store an operand the way it is used instead of transposing it, and keep \
                      slices and reshapes to whole tiles of 8 rows and 128 lanes.";
        add_loss(finder, Code::Relayout, Severity::Warning, Some(line), cost, [&loss, advice]);
    }
}

/// This is information and not a warning, since a model's own sizes often leave no choice.
fn underfilled_matmuls(finder: &mut Finder, tpu: &TpuDetails) {
    let Some(width) = tpu.mxu_width else { return };
    for (&line, tally) in finder.tallies.by_line.iter().filter(|(_, t)| !t.mxu_useful_is_partial) {
        let busy = tally.busy[Unit::Mxu];
        let wasted = (busy - tally.mxu_useful) / finder.kernel.code.capacity[Unit::Mxu].max(1.0);
        if wasted >= NOTABLE * finder.total {
            let loss = format!(
                "This matmul fills only {} of the MXU while it holds it, which wastes {}.",
                finder.percent(tally.mxu_useful / busy),
                finder.part(wasted),
            );
            let sides = format!(
                "Make its inner and last dimensions multiples of {width}, for example by joining \
                 several small matmuls"
            );
            let advice = match (tally.matmul.is_ragged, tally.matmul.is_wide) {
                (true, true) => &format!("{sides}, and give it bf16 or narrower operands."),
                (true, false) => &format!("{sides}."),
                (false, true) => "Try bf16 or narrower operands, or a lower `precision`.",
                (false, false) => {
                    "Loading its weights takes the rest. Try multiplying more rows by them at once."
                }
            };
            add_loss(
                finder,
                Code::MxuUnderfill,
                Severity::Information,
                Some(line),
                wasted,
                [&loss, advice],
            );
        }
    }
}

/// An MXU that waits for HBM is no finding, and an uncertain figure cannot tell what it waits for.
fn idle_mxu(finder: &mut Finder, blocks: Blocks) {
    let utilization = &finder.report.utilization;
    let is_idle = |&busy: &f64| busy > 0.0 && busy < finder.thresholds.mxu_idle;
    let Some(busy) = utilization.mxu.filter(is_idle) else { return };
    if finder.hbm_bound().is_some() || finder.report.origin.is_uncertain() {
        return;
    }
    let mark = words::ratio_mark(finder.report);
    let bound =
        bound::describe(utilization, &finder.tallies.whole, finder.total, mark).unwrap_or_default();
    let advice = match finder.report.verdict.as_ref().map(|verdict| verdict.bound) {
        Some(Bound::Vector | Bound::Scalar) => "Try taking work off that unit.",
        Some(Bound::Latency) => blocks.if_allowed(Blocks::Larger, MORE_MATMUL_WORK, ""),
        _ => "",
    };
    let message = format!(
        "The MXU is busy in only {} of the kernel's cycles. It is held up by {bound}. {advice}",
        finder.percent(busy),
    );
    let line = finder.heaviest(|tally| tally.busy[Unit::Mxu]);
    finder.add(Code::MxuIdle, Severity::Information, line, message.trim_end().to_owned()).suggests(
        MORE_MATMUL_WORK,
        &[Edit::LargerBlocks],
        "",
    );
}
