//! Gathers what a block's instructions cost, by op and unit.

use cyclelens_model::{StallReason, Unit};
use rustc_hash::FxHashMap;

use super::priced::{Cost, Stall};
use crate::code::{Code, Instruction, Known};
use crate::graph::OpId;

/// The costs of a block, each of which is made when its first instruction is met.
pub(super) struct Ledger<'a> {
    pub(super) code: &'a Code,
    pub(super) costs: Vec<Cost>,
    numbers: FxHashMap<(OpId, Unit, bool), usize>,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(code: &'a Code) -> Self {
        Ledger { code, costs: Vec::new(), numbers: FxHashMap::default() }
    }

    pub(super) fn entry(&mut self, instruction: &Instruction, unit: Unit, start: f64) -> usize {
        let Instruction { op, is_relayout, .. } = *instruction;
        *self.numbers.entry((op, unit, is_relayout)).or_insert_with(|| {
            self.costs.push(Cost {
                op,
                unit,
                known: self.code.known.get(&op).copied().unwrap_or(Known::Guess),
                instructions: 0,
                spills: 0,
                start,
                work: 0.0,
                stalls: Vec::new(),
                busy: 0.0,
                spill_bound: 0.0,
                is_relayout,
                matmul: self.code.matmuls.get(&op).copied().filter(|_| unit == Unit::Mxu),
            });
            self.costs.len() - 1
        })
    }

    pub(super) fn stall(
        &mut self,
        waiter: u32,
        reason: StallReason,
        cause: Option<usize>,
        cycles: f64,
    ) {
        let stalls = &mut self.costs[waiter as usize].stalls;
        match stalls.iter_mut().find(|stall| (stall.reason, stall.cause) == (reason, cause)) {
            Some(stall) => stall.cycles += cycles,
            None => stalls.push(Stall { reason, cycles, cause }),
        }
    }
}
