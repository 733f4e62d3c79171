//! Fills in a kernel from what was played, as the compiled engine does from its replay.

mod code;
mod doubts;
mod pipeline;

use cyclelens_machine::Cycles;
use cyclelens_model::{
    Amount, Fact, Hardware, HbmTraffic, Kernel, OperandTraffic, TpuDetails, Vmem, Work,
};

use crate::flow::Action;
use crate::graph::Graph;
use crate::interface::Memory;
use crate::play::{Played, Player};
use crate::schedule::{self, Priced};
use crate::tiles::padded_size;

/// All that is known of a launch once it has been played.
pub(crate) struct Outcome<'a> {
    /// It has been prepared.
    pub(crate) graph: &'a Graph,
    pub(crate) player: &'a Player<'a>,
    pub(crate) played: &'a Played,
    /// The same launch, with other operands in VMEM.
    pub(crate) others: &'a [Played],
    pub(crate) vmem: Vmem,
}

pub(crate) fn attribute(outcome: &Outcome, kernel: &mut Kernel) {
    let (machine, run) = (outcome.player.machine, outcome.played.slowest());
    kernel.total = Some(Amount::Cycles(Cycles(run.cycles)));
    kernel.hardware = Hardware::Tpu(TpuDetails {
        cores: outcome.played.runs.len() as u32,
        dma_busy: Some(run.moved.busy_cycles / run.cycles.max(1.0)),
        dma_start_up: Some(machine.clock.value.cycles_in(machine.dma.read_start.value)),
        mxu_width: Some(machine.mxu.width.value),
        vmem: Some(outcome.vmem),
    });
    kernel.code.capacity = schedule::capacity(machine);
    kernel.work = outcome.work();
    let waiters = code::add(outcome, kernel);
    let pipeline = pipeline::of(outcome, &waiters, kernel);
    kernel.code.elapsed.get_or_insert_default().pipeline = pipeline;
    doubts::add(outcome, kernel);
    // XLA has no choice about those that every case has.
    let mut pinned = outcome.played.in_vmem.clone();
    pinned.retain(|operand| outcome.others.iter().all(|other| other.in_vmem.contains(operand)));
    let names =
        Vec::from_iter(pinned.into_iter().map(|operand| outcome.player.launch.name_of(operand)));
    kernel.origin.facts.extend((!names.is_empty()).then_some(Fact::KeptInVmem(names)));
}

impl Outcome<'_> {
    /// Lists the blocks that ran, each with the index of the action that runs it.
    fn blocks(&self) -> impl Iterator<Item = (usize, &Priced)> {
        self.player.program.actions.iter().enumerate().filter_map(|(index, action)| match action {
            Action::Run(block) if self.taken_by_all(index) > 0 => {
                Some((index, self.player.prices.of(*block)))
            }
            _ => None,
        })
    }

    /// Returns how often all cores together took the action with this `index`.
    fn taken_by_all(&self, index: usize) -> u64 {
        self.played.runs.iter().map(|run| run.taken[index]).sum()
    }

    fn traffic_of(&self, operand: usize) -> HbmTraffic {
        self.played
            .runs
            .iter()
            .filter_map(|run| run.moved.by_operand.get(&(operand as u32)))
            .copied()
            .sum()
    }

    fn work(&self) -> Work {
        let Player { launch, interface, .. } = self.player;
        let flops_of = |(index, priced): (usize, &Priced)| {
            let matmuls = priced.costs.iter().filter_map(|cost| cost.matmul);
            matmuls.fold(0.0, |sum, matmul| sum + matmul.flops) * self.taken_by_all(index) as f64
        };
        let operands = interface.arguments.iter().filter_map(|argument| {
            let index = argument.operand.filter(|_| argument.memory != Memory::Other)?;
            let operand = launch.operands.get(index)?;
            let size = operand.size?;
            let padded_size = padded_size(&operand.shape, argument.bits).max(size);
            Some(OperandTraffic {
                name: launch.name_of(index),
                size,
                padded_size,
                moved: self.traffic_of(index),
            })
        });
        Work {
            flops: Some(
                launch
                    .counted
                    .flops()
                    .unwrap_or_else(|| self.blocks().map(flops_of).fold(0.0, |a, b| a + b)),
            ),
            hbm: Some(self.played.runs.iter().map(|run| run.moved.traffic).sum()),
            operands: operands.collect(),
            ..Work::default()
        }
    }
}
