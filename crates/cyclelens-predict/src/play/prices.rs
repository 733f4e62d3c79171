//! Schedules each block once, when it is first needed.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use cyclelens_machine::Machine;
use cyclelens_timing::Fetcher;

use crate::code::MOST_INSTRUCTIONS;
use crate::expand::Module;
use crate::graph::{Graph, OpId};
use crate::schedule::{Priced, schedule};

/// Once the blocks so far have this many instructions, which is some seconds of work, the rest are left out.
pub(crate) const MOST_IN_ALL: usize = 8 * MOST_INSTRUCTIONS;

pub(crate) struct Prices<'a> {
    module: Module<'a>,
    machine: &'a Machine,
    blocks: &'a [Vec<OpId>],
    priced: Vec<OnceCell<Priced>>,
    /// For each op that starts a transfer, the cycle of its block in which it does.
    issued: Vec<Cell<Option<f64>>>,
    /// Where each block's code begins, and where the last one's ends. Only code with overlays has it.
    addresses: OnceCell<Vec<usize>>,
    instructions: Cell<usize>,
    has_left_out: Cell<bool>,
}

impl<'a> Prices<'a> {
    pub(crate) fn new(graph: &'a Graph, machine: &'a Machine, blocks: &'a [Vec<OpId>]) -> Self {
        Prices {
            module: Module::new(graph, machine),
            machine,
            blocks,
            priced: blocks.iter().map(|_| OnceCell::new()).collect(),
            issued: vec![Cell::new(None); graph.ops.len()],
            addresses: OnceCell::new(),
            instructions: Cell::new(0),
            has_left_out: Cell::new(false),
        }
    }

    pub(crate) fn of(&self, block: usize) -> &Priced {
        self.priced[block].get_or_init(|| {
            if self.instructions.get() >= MOST_IN_ALL {
                self.has_left_out.set(true);
                return Priced::default();
            }
            let code = self.module.expand(&self.blocks[block]);
            self.instructions.set(self.instructions.get() + code.instructions.len());
            let priced = schedule(&code, self.machine);
            priced
                .issued
                .iter()
                .for_each(|&(op, cycle)| self.issued[op.0 as usize].set(Some(cycle)));
            priced
        })
    }

    /// Whether some block takes no time here only because the limit had been reached.
    pub(crate) fn has_left_out(&self) -> bool {
        self.has_left_out.get()
    }

    /// Returns the length of the blocks that have been needed so far.
    pub(crate) fn code_length(&self) -> usize {
        self.priced.iter().filter_map(OnceCell::get).map(|priced| priced.code_length).sum()
    }

    pub(super) fn issue_of(&self, op: OpId) -> Option<f64> {
        self.issued[op.0 as usize].get()
    }

    /// Returns whether this call has found that the code needs overlays.
    pub(super) fn lay_out_overlays(&self) -> bool {
        // Code that never runs takes room too. It is worth scheduling only if the rest is long.
        let is_long = self.code_length() > self.machine.code_capacity.value / 4;
        if !is_long || self.addresses.get().is_some() || self.machine.overlays.is_none() {
            return false;
        }
        let mut addresses = vec![0];
        (0..self.blocks.len())
            .for_each(|block| addresses.push(addresses[block] + self.of(block).code_length));
        self.code_length() > self.machine.code_capacity.value
            && self.addresses.set(addresses).is_ok()
    }

    pub(super) fn fetcher(&self) -> Option<Fetcher> {
        Fetcher::new(0..*self.addresses.get()?.last()?, self.machine)
    }

    /// Returns where a block's code is, if that matters and it has any.
    pub(super) fn addresses_of(&self, block: usize) -> Option<Range<usize>> {
        let addresses = self.addresses.get()?;
        Some(addresses[block]..addresses[block + 1]).filter(|range| !range.is_empty())
    }
}
