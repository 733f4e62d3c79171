//! Findings on a TPU's schedule.

use std::collections::BTreeSet;

use super::{Finder, Thresholds};
use crate::attribution::{Line, Tally, line_of};
use crate::format::{count, percent};
use crate::{Code, Severity, StallReason, Unit, loops};

/// With data moving in this share of the time, waits are a limit of bandwidth, not of latency.
const BANDWIDTH_BOUND: f64 = 0.85;
/// Of a kernel's DMA waits, the share that earns a line a finding of its own.
const NOTABLE_WAIT: f64 = 0.25;

impl Finder<'_> {
    pub(super) fn on_tpu(&mut self, thresholds: &Thresholds) {
        let cycles = self.cycles;
        self.stalls(cycles, thresholds.stall);
        self.dma_waits(cycles, thresholds.dma_wait);
        self.spills(cycles, thresholds.spill);
        self.idle_mxu(cycles, thresholds.mxu_idle);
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

    fn dma_waits(&mut self, cycles: f64, threshold: f64) {
        let waits = |tally: &Tally| tally.stalled(|reason| reason == StallReason::DmaWait);
        let total = waits(&self.whole);
        if total <= 0.0 || total < threshold * cycles {
            return;
        }
        let (severity, advice) = match self.kernel.dma_busy {
            Some(busy) if busy > BANDWIDTH_BOUND => (
                Severity::Information,
                format!(
                    "Data moves {} of the time, so HBM bandwidth is the limit and more buffers \
                     cannot help. Move fewer bytes: reuse blocks for longer, or use narrower types.",
                    percent(busy)
                ),
            ),
            Some(busy) => (
                Severity::Warning,
                format!(
                    "Data moves only {} of the time, so latency is exposed. Try larger blocks, \
                     or start the copies earlier with more buffers.",
                    percent(busy)
                ),
            ),
            None => (Severity::Warning, "Try larger blocks, or more buffers.".to_owned()),
        };
        let mut lines: Vec<Option<Line>> = (self.tallies.by_line.iter())
            .filter(|(_, tally)| waits(tally) >= NOTABLE_WAIT * total)
            .map(|(&line, _)| Some(line))
            .collect();
        if lines.is_empty() {
            lines.push(self.heaviest(waits));
        }
        for line in lines {
            let here = line.map_or(total, |line| waits(&self.tallies.by_line[&line]));
            let in_all = match percent(total / cycles) {
                all if all == percent(here / cycles) => String::new(),
                all => format!("; all DMA waits take {all}"),
            };
            let message = format!(
                "{} cycles ({} of the kernel) waiting for {}{in_all}. {advice}",
                count(here),
                percent(here / cycles),
                self.transfers_awaited_on(line),
            );
            self.add(Code::DmaWait, severity, line, message);
        }
    }

    fn transfers_awaited_on(&self, line: Option<Line>) -> String {
        let operands: BTreeSet<&str> = (self.kernel.instructions.iter())
            .filter(|instruction| self.kernel.frames(instruction).first().map(line_of) == line)
            .flat_map(|instruction| &instruction.stalls)
            .filter(|stall| stall.reason == StallReason::DmaWait)
            .filter_map(|stall| stall.operand.as_deref())
            .collect();
        if operands.is_empty() {
            return "transfers".to_owned();
        }
        format!("transfers of {}", operands.into_iter().collect::<Vec<_>>().join(", "))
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
