//! Findings on a GPU's samples, counters and compiled code.

use std::collections::BTreeMap;

use super::{Finder, Thresholds};
use crate::attribution::{Line, Tally, line_of};
use crate::format::{counted, percent};
use crate::{Code, Instruction, Severity, StallReason, Traffic};

/// A line's needless traffic is reported from this share of the kernel's traffic of that kind.
const NOTABLE_EXCESS: f64 = 0.1;
/// Of the spills, the share that earns a line a finding of its own.
const NOTABLE_SPILLS: f64 = 0.25;

impl Finder<'_> {
    pub(super) fn on_gpu(&mut self, thresholds: &Thresholds) {
        let lines = self.by_own_line();
        for (&line, tally) in &lines {
            self.gpu_stall(line, tally, thresholds.gpu_stall);
        }
        self.excess(
            Code::Uncoalesced,
            |instruction| instruction.global_traffic,
            "sectors of global memory",
            "Make the block's last dimension the contiguous one, and align its rows.",
        );
        self.excess(
            Code::BankConflict,
            |instruction| instruction.shared_traffic,
            "passes through shared memory",
            "Triton chooses that layout: try other block sizes or `num_warps`, and avoid transposing a block after its load.",
        );
        self.gpu_spills(&lines);
    }

    /// Code of Triton's own library counts on the line that calls it, where that is known.
    fn own_line(&self, frames: &[crate::Span]) -> Option<Line> {
        let is_own =
            |span: &&crate::Span| !crate::is_triton_library(self.kernel.sources.path(span.file));
        frames.iter().find(is_own).or(frames.first()).map(line_of)
    }

    fn by_own_line(&self) -> BTreeMap<Line, Tally> {
        let mut lines: BTreeMap<Line, Tally> = BTreeMap::new();
        for (&id, tally) in &self.tallies.by_stack {
            if let Some(line) = self.own_line(self.kernel.sources.stack(id)) {
                lines.entry(line).or_default().add(tally);
            }
        }
        lines
    }

    fn gpu_stall(&mut self, line: Line, tally: &Tally, threshold: f64) {
        let lost = tally.stalled(StallReason::is_loss);
        let Some((reason, main)) = tally.main_stall(StallReason::is_loss) else { return };
        if lost < threshold * self.cycles {
            return;
        }
        let message = format!(
            "{} stalled, {} of that on {}. {}",
            self.part(lost),
            percent(main / lost),
            reason.label(),
            reason.meaning().unwrap_or_default(),
        );
        let related = self.waiters(line, StallReason::is_loss);
        self.add(Code::Stall, Severity::Warning, Some(line), message).related = related;
    }

    fn excess(&mut self, code: Code, of: fn(&Instruction) -> Traffic, what: &str, advice: &str) {
        let mut lines: BTreeMap<Option<Line>, Traffic> = BTreeMap::new();
        for instruction in self.kernel.instructions.iter().filter(|i| of(i).ideal > 0.0) {
            let sum = lines.entry(self.own_line(self.kernel.frames(instruction))).or_default();
            sum.actual += of(instruction).actual;
            sum.ideal += of(instruction).ideal;
        }
        let all: f64 = lines.values().map(|traffic| traffic.actual).sum();
        for (line, Traffic { actual, ideal }) in lines {
            if actual - ideal >= NOTABLE_EXCESS * all {
                let message = format!(
                    "This takes {:.1} times the {what} that it needs. The excess is {} of the \
                     kernel's. {advice}",
                    actual / ideal,
                    percent((actual - ideal) / all),
                );
                self.add(code, Severity::Warning, line, message);
            }
        }
    }

    fn gpu_spills(&mut self, lines: &BTreeMap<Line, Tally>) {
        let all = self.whole.spills;
        let most = lines.values().map(|tally| tally.spills).max().unwrap_or(0);
        let least = most.min((NOTABLE_SPILLS * all as f64).ceil() as u64).max(1);
        for (&line, tally) in lines.iter().filter(|(_, tally)| tally.spills >= least) {
            let message = format!(
                "This line has {} of the kernel's {} to and from local memory. Try smaller \
                 blocks, more `num_warps`, or fewer `num_stages`.",
                tally.spills,
                counted(all, "register spill", "register spills"),
            );
            self.add(Code::Spill, Severity::Warning, Some(line), message);
        }
    }
}
