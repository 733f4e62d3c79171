//! Counts the matmuls and the HBM transfers that a launch is certain to have.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Machine;
use cyclelens_model::{GuessedAt, Kernel, Omission, OperandTraffic, Span};
use cyclelens_timing::Launch;
use cyclelens_timing::assumptions::at_line;

use super::doubts::doubts;
use crate::flow::{self, Action, Origin, Program};
use crate::graph::{Graph, Op};
use crate::interface::Interface;
use crate::play::{Limits, MOST_IN_ALL, Player, Prices};
use crate::tiles::padded_size;

pub(super) struct Counts<'a> {
    pub(super) matmuls: Vec<Matmul<'a>>,
    pub(super) operands: Vec<Copied>,
    /// Where work depends on unknown data, and is left out, if any does.
    pub(super) unknown: Option<Vec<GuessedAt>>,
    pub(super) omissions: Vec<Omission>,
}

/// All the runs of one op.
pub(super) struct Matmul<'a> {
    pub(super) stack: Vec<Span>,
    pub(super) types: [&'a str; 2],
    pub(super) flops: f64,
}

/// All the copies of one operand.
pub(super) struct Copied {
    pub(super) index: usize,
    /// It is empty if they are on several lines.
    pub(super) stack: Vec<Span>,
    pub(super) traffic: OperandTraffic,
}

/// Where the copies of one operand start, and the buffers of their semaphores.
#[derive(Default)]
struct Copies {
    starts: BTreeSet<Origin>,
    semaphores: BTreeSet<usize>,
}

impl Copies {
    /// Returns the frames that all the starts share, or those that all the waits do if they tell more.
    /// An `emit_pipeline` waits on the line of the operand's `BlockSpec`.
    fn stack(&self, program: &Program, stack_of: &mut dyn FnMut(Origin) -> Vec<Span>) -> Vec<Span> {
        let is_own = |action: &Action| matches!(action, Action::AwaitTransfer { semaphore, .. } if self.semaphores.contains(&semaphore.buffer));
        let waits = program.actions.iter().zip(&program.origins).filter(|it| is_own(it.0));
        let [starts, waits] = [&self.starts, &waits.map(|it| *it.1).collect()].map(|origins| {
            let stacks = origins.iter().map(|&origin| stack_of(origin));
            let shared = stacks.reduce(|a, b| a.into_iter().filter(|it| b.contains(it)).collect());
            shared.unwrap_or_default()
        });
        if waits.len() > starts.len() { waits } else { starts }
    }
}

impl<'a> Counts<'a> {
    /// `graph` must have been prepared.
    pub(super) fn of(
        graph: &'a Graph,
        interface: &Interface,
        launch: &Launch,
        machine: &Machine,
        kernel: &mut Kernel,
    ) -> Counts<'a> {
        let program = &flow::decode(graph, interface, launch, machine.cores.value);
        let prices = Prices::new(graph, machine, &program.blocks);
        let player = Player { program, interface, launch, machine, prices, limits: Limits::USUAL };
        let played = player.play(&[]);
        let (run, mut stack_of) = (played.slowest(), |origin| match origin {
            Origin::Op(op) => graph.spans(graph.op(op), &mut kernel.sources),
            Origin::Window(index) => {
                Vec::from_iter(launch.operands.get(index).and_then(|it| it.block_spec))
            }
            Origin::Pipeline => Vec::new(),
        });
        let doubts = doubts(graph, program, run);

        let (mut matmuls, mut causes) = (Vec::new(), BTreeSet::new());
        let (mut copies, mut doubtful) = (BTreeMap::<usize, Copies>::new(), BTreeSet::new());
        for (index, action) in program.actions.iter().enumerate().filter(|it| run.taken[it.0] > 0) {
            match action {
                Action::Run(block) => {
                    for cost in &player.prices.of(*block).costs {
                        let Some(each) = cost.matmul else { continue };
                        causes.extend(doubts[index]);
                        matmuls.extend(doubts[index].is_none().then(|| Matmul {
                            stack: stack_of(Origin::Op(cost.op)),
                            types: types(graph, graph.op(cost.op)),
                            flops: each.flops * run.taken[index] as f64,
                        }));
                    }
                }
                Action::Start(transfer) => {
                    let ends = [&transfer.from, &transfer.to];
                    for operand in
                        ends.iter().filter_map(|it| program.buffers[it.start.buffer].operand)
                    {
                        causes.extend(doubts[index]);
                        doubtful.extend(doubts[index].map(|_| operand));
                        let known = copies.entry(operand).or_default();
                        known.starts.insert(program.origins[index]);
                        known.semaphores.insert(transfer.semaphore.buffer);
                    }
                }
                _ => {}
            }
        }
        // Work that the guesses have kept from running may run too.
        for (index, action) in program.actions.iter().enumerate().filter(|it| run.taken[it.0] == 0)
        {
            let is_work = match action {
                Action::Run(block) => (program.blocks[*block].iter())
                    .any(|&op| graph.op(op).name.starts_with("tpu.matmul")),
                Action::Start(it) => [&it.from, &it.to]
                    .iter()
                    .any(|end| program.buffers[end.start.buffer].operand.is_some()),
                _ => false,
            };
            causes.extend(doubts[index].filter(|_| is_work));
        }
        let operands = interface.arguments.iter().filter_map(|argument| {
            let index = argument.operand.filter(|index| !doubtful.contains(index))?;
            let (operand, moved) =
                (launch.operands.get(index)?, *run.moved.by_operand.get(&(index as u32))?);
            let size = operand.size?;
            let padded_size = padded_size(&operand.shape, argument.bits).max(size);
            let traffic = OperandTraffic { name: launch.name_of(index), size, padded_size, moved };
            Some(Copied {
                index,
                stack: copies.get(&index)?.stack(program, &mut stack_of),
                traffic,
            })
        });
        let operands = operands.collect();

        let lines = Vec::from_iter(causes.iter().filter_map(|&it| stack_of(it).first().copied()));
        let lines = BTreeSet::from_iter(lines.iter().map(|it| at_line(kernel, it.file, it.line)));
        let omissions = [
            run.was_cut_short.then_some(Omission::AfterScalarOps(player.limits.most)),
            player.prices.has_left_out().then_some(Omission::AfterInstructions(MOST_IN_ALL as u64)),
        ];
        Counts {
            matmuls,
            operands,
            unknown: (!causes.is_empty()).then(|| Vec::from_iter(lines)),
            omissions: omissions.into_iter().flatten().collect(),
        }
    }
}

/// An op that feeds the MXU by hand has only its left operand. Its weights may be of any type.
fn types<'a>(graph: &'a Graph, op: &Op) -> [&'a str; 2] {
    [0, 1].map(|index| match op.operands.get(index).map(|&value| graph.type_of(value)) {
        Some(of) if of.vector_shape().is_some() => of.element().0.as_str(),
        _ => "weights that were pushed by hand",
    })
}
