//! Schedules each block once, when it is first needed.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use cyclelens_machine::Machine;
use cyclelens_timing::Fetcher;

use crate::expand::Module;
use crate::graph::{Graph, OpId};
use crate::schedule::{Priced, schedule};

pub(crate) struct Prices<'a> {
    module: Module<'a>,
    machine: &'a Machine,
    blocks: &'a [Vec<OpId>],
    priced: Vec<OnceCell<Priced>>,
    /// For each op that starts a transfer, the cycle of its block in which it does.
    issued: Vec<Cell<Option<f64>>>,
    /// Where each block's code begins, and where the last one's ends. Only code with overlays has it.
    addresses: OnceCell<Vec<usize>>,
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
        }
    }

    pub(crate) fn of(&self, block: usize) -> &Priced {
        self.priced[block].get_or_init(|| {
            let priced = schedule(&self.module.expand(&self.blocks[block]), self.machine);
            priced
                .issued
                .iter()
                .for_each(|&(op, cycle)| self.issued[op.0 as usize].set(Some(cycle)));
            priced
        })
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
