//! Findings on a TPU's schedule.

use std::collections::BTreeMap;

use super::{Finder, Thresholds};
use crate::attribution::{Line, line_of};
use crate::format::{count, percent};
use crate::{Code, Severity, StallReason, Unit, loops};

/// With the MXU this busy, whatever else is lost is small.
const TUNED: f64 = 0.9;
/// Relayouts on a line, or unused rows of the MXU, are reported from this share of the kernel.
const NOTABLE: f64 = 0.1;

impl Finder<'_> {
    pub(super) fn on_tpu(&mut self, thresholds: &Thresholds) {
        let cycles = self.cycles;
        self.stalls(cycles, thresholds.stall);
        self.dma_waits(cycles, thresholds.dma_wait);
        self.spills(cycles, thresholds.spill);
        self.idle_mxu(cycles, thresholds.mxu_idle);
        self.relayouts(cycles);
        self.underfilled_matmuls(cycles);
        if self.report.utilization.mxu > Some(TUNED) {
            for finding in self.found.iter_mut().filter(|f| f.severity == Severity::Warning) {
                finding.severity = Severity::Information;
            }
        }
    }

    fn stalls(&mut self, cycles: f64, threshold: f64) {
        for (&line, tally) in &self.tallies.by_line {
            let stalled = tally.stalled(StallReason::awaits_result);
            let main = tally.main_stall(StallReason::awaits_result);
            let Some((reason, _)) = main.filter(|_| stalled >= threshold * cycles) else {
                continue;
            };
            let (what, advice) = match reason {
                StallReason::MxuResult => (
                    "this matmul's result",
                    "Try larger blocks, or unroll the loop, so that other work overlaps the wait.",
                ),
                StallReason::XluResult => (
                    "this cross-lane operation (a reduction, transpose or shuffle)",
                    "Try more rows in a block, or reduce across lanes once, after the loop.",
                ),
                _ => (
                    "this transcendental function",
                    "Try larger blocks, so that more values are in flight.",
                ),
            };
            let message = format!(
                "{} cycles ({} of the kernel) stalled: nothing runs until {what} arrives. {advice}",
                count(stalled),
                percent(stalled / cycles),
            );
            let related = self.waiters(line, StallReason::awaits_result);
            self.add(Code::Stall, Severity::Warning, Some(line), message).related = related;
        }
    }

    fn spills(&mut self, cycles: f64, threshold: f64) {
        let bound = self.whole.spill_bound_cycles;
        if bound <= 0.0 || bound < threshold * cycles {
            return;
        }
        let line = self.heaviest(|tally| tally.spill_bound_cycles);
        let here = line.map_or(String::new(), |line| {
            let share = self.tallies.by_line[&line].spill_bound_cycles / bound;
            format!(" This line's values are {} of that.", percent(share))
        });
        let message = format!(
            "In {} cycles ({} of the kernel) register spills fill the load or store slots while \
             no compute unit is full.{here} Try smaller blocks, or keep fewer values live, for \
             example in a scratch buffer instead of a loop's carry.",
            count(bound),
            percent(bound / cycles),
        );
        self.add(Code::Spill, Severity::Warning, line, message);
    }

    fn relayouts(&mut self, cycles: f64) {
        let all = &self.kernel.instructions;
        let mut lines: BTreeMap<Line, f64> = BTreeMap::new();
        let mut add = |index: usize, cost: f64| {
            let instruction = all.get(index).filter(|instruction| instruction.is_relayout);
            if let Some(span) = instruction.and_then(|i| self.kernel.frames(i).first()) {
                *lines.entry(line_of(span)).or_default() += cost;
            }
        };
        for (index, instruction) in all.iter().enumerate() {
            add(index, instruction.cycles);
            instruction
                .stalls
                .iter()
                .for_each(|stall| add(stall.cause.unwrap_or(index), stall.cycles));
        }
        for (line, cost) in lines.into_iter().filter(|(_, cost)| *cost >= NOTABLE * cycles) {
            let message = format!(
                "{} only rearrange data here. Store an operand the way it is used instead of \
                 transposing it, and keep slices and reshapes to whole tiles of 8 rows and 128 lanes.",
                self.part(cost)
            );
            self.add(Code::Relayout, Severity::Warning, Some(line), message);
        }
    }

    /// It is no warning, since a model's own sizes often leave no choice.
    fn underfilled_matmuls(&mut self, cycles: f64) {
        let Some(width) = self.kernel.mxu_width else { return };
        for (&line, tally) in self.tallies.by_line.iter().filter(|(_, t)| !t.mxu_useful_is_partial)
        {
            let busy = tally.busy[Unit::Mxu];
            let wasted = (busy - tally.mxu_useful) / self.kernel.capacity[Unit::Mxu].max(1.0);
            if wasted >= NOTABLE * cycles {
                let message = format!(
                    "This matmul fills only {} of the MXU while it holds it, which wastes {}. Make \
                     its inner and last dimensions multiples of {width}, for example by joining \
                     several small matmuls, and give it bf16 or narrower operands.",
                    percent(tally.mxu_useful / busy),
                    self.part(wasted),
                );
                self.add(Code::MxuUnderfill, Severity::Information, Some(line), message);
            }
        }
    }

    fn idle_mxu(&mut self, cycles: f64, threshold: f64) {
        let utilization = &self.report.utilization;
        let Some(busy) = utilization.mxu.filter(|&busy| busy > 0.0 && busy < threshold) else {
            return;
        };
        let bound = loops::bound(utilization, &self.whole, cycles).unwrap_or_default();
        let message = format!(
            "The MXU is busy in only {} of the kernel's cycles. The kernel is bound by {bound}. \
             Try larger blocks, so that each step has more matmul work to overlap with the rest.",
            percent(busy),
        );
        let line = self.heaviest(|tally| tally.busy[Unit::Mxu]);
        self.add(Code::MxuIdle, Severity::Information, line, message);
    }
}
