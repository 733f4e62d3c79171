//! Findings on a TPU kernel's waits for its transfers.

use std::collections::BTreeSet;

use super::Finder;
use crate::attribution::{Line, Tally, line_of};
use crate::format::{bytes, count, exact, percent};
use crate::{Buffered, Code, Instruction, Severity, StallReason};

/// With data moving in this share of the time, waits are a limit of bandwidth, not of latency.
const BANDWIDTH_BOUND: f64 = 0.85;
/// Of a kernel's DMA waits, the share that earns a line a finding of its own.
const NOTABLE_WAIT: f64 = 0.25;
/// A pipeline with fewer steps is mostly its own start and end.
const LEAST_STEPS: f64 = 4.0;

fn waits(tally: &Tally) -> f64 {
    tally.stalled(|reason| reason == StallReason::DmaWait)
}

impl Finder<'_> {
    pub(super) fn dma_waits(&mut self, cycles: f64, threshold: f64) {
        let total = waits(&self.whole);
        if total <= 0.0 || total < threshold * cycles {
            return;
        }
        let mut lines: Vec<Option<Line>> = (self.tallies.by_line.iter())
            .filter(|(_, tally)| waits(tally) >= NOTABLE_WAIT * total)
            .map(|(&line, _)| Some(line))
            .collect();
        if lines.is_empty() {
            lines.push(self.heaviest(waits));
        }
        for line in lines {
            self.dma_wait(line, total);
        }
        self.small_blocks(total);
    }

    fn dma_wait(&mut self, line: Option<Line>, total: f64) {
        let here = line.map_or(total, |line| waits(&self.tallies.by_line[&line]));
        let in_all = match percent(total / self.cycles) {
            all if all == percent(here / self.cycles) => String::new(),
            all => format!("; all DMA waits take {all}"),
        };
        let (mut severity, mut fix) = (Severity::Warning, None);
        let advice = match self.kernel.dma_busy {
            Some(busy) if busy > BANDWIDTH_BOUND => {
                severity = Severity::Information;
                format!(
                    "Data moves {} of the time, so HBM bandwidth is the limit and more buffers \
                     cannot help. Move fewer bytes: reuse blocks for longer, or use narrower types.",
                    percent(busy)
                )
            }
            Some(busy) => {
                let gain = total.min(self.cycles * (1.0 - busy));
                let cure;
                (cure, fix) = self.cure(line, self.cycles - gain);
                format!(
                    "Data moves only {} of the time, so latency is exposed. Hiding it saves up to \
                     {} of the kernel. {cure}",
                    percent(busy),
                    percent(gain / self.cycles),
                )
            }
            None => "Try larger blocks, or more buffers.".to_owned(),
        };
        let message =
            format!("{} waiting for {}{in_all}. {advice}", self.part(here), self.awaited_on(line));
        let finding = self.add(Code::DmaWait, severity, line, message);
        (finding.buffers, finding.column) = fix.unzip();
    }

    /// What to do, with the number of buffers and the `BlockSpec`'s column if it is to add some.
    /// `shortest` is the kernel's length with the waits hidden.
    fn cure(&self, line: Option<Line>, shortest: f64) -> (String, Option<(u32, u32)>) {
        let mut here = self.kernel.buffered.iter().filter(|spec| Some(line_of(&spec.span)) == line);
        let Some(operand) = here.clone().min_by_key(|operand| operand.buffers) else {
            return ("Start the copies earlier, or make them larger.".to_owned(), None);
        };
        let Buffered { buffers, most_buffers, span, .. } = *operand;
        // One `BlockSpec` may serve several operands, and then all must take the new number.
        let same = here.by_ref().filter(|other| other.span == span);
        let (most, each) = same.fold((most_buffers, 0_u64), |(most, each), other| {
            (most.min(other.most_buffers), each.saturating_add(other.block_bytes))
        });
        if buffers >= most {
            let why = "Use larger blocks. This pipeline takes no more buffers; an input of `emit_pipeline` does.";
            return (why.to_owned(), None);
        }
        // A copy starts one step early for each spare buffer. Shorter steps need more of them.
        let ahead = f64::from(buffers.saturating_sub(1).max(1)) * self.cycles / shortest.max(1.0);
        let wanted = (ahead.ceil() as u32).saturating_add(1).clamp(buffers + 1, most);
        let room = self.kernel.vmem.map_or(u64::MAX, |vmem| vmem.limit.saturating_sub(vmem.used));
        let fitting = u32::try_from(room / each.max(1)).unwrap_or(u32::MAX);
        match (wanted - buffers).min(fitting) {
            0 => {
                let more = bytes(each);
                (
                    format!(
                        "Another buffer needs {more} more VMEM: raise `vmem_limit_bytes`, or use smaller blocks."
                    ),
                    None,
                )
            }
            added => {
                let (wanted, more) = (buffers + added, bytes(each.saturating_mul(added.into())));
                let cure =
                    format!("Give it {wanted} buffers, not {buffers}, for {more} more VMEM.");
                (cure, Some((wanted, span.column)))
            }
        }
    }

    fn waiting_on(&self, line: Option<Line>) -> impl Iterator<Item = &Instruction> {
        let is_here = move |i: &&Instruction| self.kernel.frames(i).first().map(line_of) == line;
        self.kernel.instructions.iter().filter(is_here)
    }

    fn awaited_on(&self, line: Option<Line>) -> String {
        let operands: BTreeSet<&str> = (self.waiting_on(line))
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
    fn small_blocks(&mut self, waited: f64) {
        let is_latency = self.kernel.dma_busy.is_some_and(|busy| busy <= BANDWIDTH_BOUND);
        let Some(start_up) = self.kernel.dma_start_up.filter(|_| is_latency) else { return };
        let line = self.heaviest(waits);
        let is_wait = |i: &&Instruction| i.stalls.iter().any(|s| s.reason == StallReason::DmaWait);
        let steps = self.waiting_on(line).filter(is_wait).map(|i| i.executions).fold(0.0, f64::max);
        let work = (self.cycles - self.whole.stalled(StallReason::awaits_transfer)) / steps;
        if steps >= LEAST_STEPS && work < start_up {
            let message = format!(
                "Each of the {} steps has {} cycles of work, and a transfer needs {} just to start, \
                 so {} go to waiting. Make the blocks at least {} times as large.",
                exact(steps.round() as u64),
                count(work),
                count(start_up),
                self.part(waited),
                (start_up / work.max(1.0)).ceil(),
            );
            let launch = self.kernel.launch.first().map(line_of);
            self.add(Code::SmallBlocks, Severity::Warning, launch.or(line), message);
        }
    }
}
