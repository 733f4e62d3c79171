//! What a play came to, summed over its cores.

use cyclelens_model::{HbmTraffic, OperandTraffic, Vmem, Work};

use crate::flow::Action;
use crate::graph::Graph;
use crate::interface::Memory;
use crate::play::{Played, Player, Run};
use crate::schedule::Priced;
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

impl Outcome<'_> {
    /// Lists the blocks that ran, each with the index of the action that runs it.
    pub(super) fn blocks(&self) -> impl Iterator<Item = (usize, &Priced)> {
        self.player.program.actions.iter().enumerate().filter_map(|(index, action)| match action {
            Action::Run(block) if self.taken_by_all(index) > 0 => {
                Some((index, self.player.prices.of(*block)))
            }
            _ => None,
        })
    }

    /// Returns how often all cores together took the action with this `index`.
    pub(super) fn taken_by_all(&self, index: usize) -> u64 {
        self.played.runs.iter().map(|run| run.taken[index]).sum()
    }

    pub(super) fn cycles_worked(&self, run: &Run) -> f64 {
        self.blocks().map(|(index, priced)| priced.cycles * run.taken[index] as f64).sum()
    }

    pub(super) fn traffic_of(&self, operand: usize) -> HbmTraffic {
        self.played
            .runs
            .iter()
            .filter_map(|run| run.moved.by_operand.get(&(operand as u32)))
            .copied()
            .sum()
    }

    pub(super) fn work(&self) -> Work {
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
