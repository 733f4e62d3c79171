//! The units that take their work in the order of the source: the MXUs, the XLUs, the EUP and the DMAs.

use cyclelens_machine::Machine;

use super::task::{NONE, Task};
use crate::code::Kind;

/// The last task in the queue of each unit that takes its work in the order of the source.
pub(super) struct Queues<'a> {
    machine: &'a Machine,
    eup: u32,
    /// Each XLU's last task, and the cycles of work that it has been given.
    xlus: Vec<(u32, u64)>,
    /// The XLU of the transpose that is under way.
    transposer: usize,
    mxus: Vec<MxuQueue>,
    transfer: u32,
    /// The part of a cycle that the starts of transfers so far have left over.
    fraction: f64,
}

#[derive(Clone, Copy)]
struct MxuQueue {
    matmul: u32,
    /// The last push of weights, or the matmul that took those and so made room for the next.
    weights: u32,
}

impl<'a> Queues<'a> {
    pub(super) fn new(machine: &'a Machine) -> Self {
        let idle = MxuQueue { matmul: NONE, weights: NONE };
        Queues {
            machine,
            eup: NONE,
            xlus: vec![(NONE, 0); machine.signature.xlus.max(1) as usize],
            transposer: 0,
            mxus: vec![idle; machine.signature.mxus.max(1) as usize],
            transfer: NONE,
            fraction: 0.5,
        }
    }

    /// Puts `task`, which is about to be added to `earlier`, at the end of its unit's queue.
    pub(super) fn enter(&mut self, task: &mut Task, earlier: &[Task]) {
        let own = earlier.len() as u32;
        let follows = |kind| task.inputs().any(|input| earlier[input].kind == kind);
        let is_pushing = |last: u32| {
            earlier.get(last as usize).is_some_and(|it| matches!(it.kind, Kind::Weights { .. }))
        };
        task.previous = match task.kind {
            Kind::Eup => std::mem::replace(&mut self.eup, own),
            Kind::LaneReduce | Kind::LanePermute | Kind::TransposeIn => {
                let idlest = (0..self.xlus.len()).min_by_key(|&xlu| self.xlus[xlu].1).unwrap_or(0);
                if task.kind != Kind::TransposeIn || !follows(Kind::TransposeIn) {
                    self.transposer = idlest;
                }
                let (last, load) = &mut self.xlus[self.transposer];
                *load += u64::from(task.hold);
                std::mem::replace(last, own)
            }
            Kind::TransposeOut => {
                let core = &self.machine.core;
                let (first, next) = (core.latency.transpose.value, core.interval.transpose.value);
                let is_first = follows(Kind::TransposeIn);
                task.delay = if is_first { first.saturating_sub(next) } else { next } as u16;
                NONE
            }
            Kind::Weights { mxu, .. } => {
                std::mem::replace(&mut self.mxus[mxu as usize].weights, own)
            }
            Kind::Matmul { mxu, .. } => {
                let queue = &mut self.mxus[mxu as usize];
                if is_pushing(queue.weights) {
                    queue.weights = own;
                }
                std::mem::replace(&mut queue.matmul, own)
            }
            Kind::DmaStart => {
                let cycles = self.fraction + self.machine.core.overhead.dma_start.value;
                self.fraction = cycles.fract();
                task.hold = (cycles as u16).max(1);
                task.latency = task.hold;
                std::mem::replace(&mut self.transfer, own)
            }
            Kind::Signal | Kind::Wait => std::mem::replace(&mut self.transfer, own),
            _ => NONE,
        };
        task.gap = task.previous().map_or(0, |previous| match (task.kind, earlier[previous]) {
            (Kind::Weights { .. }, Task { kind: Kind::Matmul { .. }, .. }) => 1,
            (_, previous) => previous.hold,
        });
    }
}
