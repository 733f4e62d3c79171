//! Gives an attributed kernel what its pictures need: when its bundles, waits and transfers happen.

use std::collections::BTreeMap;

use cyclelens_model::{Elapsed, Kernel, Pipeline, Span, Stream};

use crate::opcode::Class;
use crate::replay::{Chronicle, Watch};
use crate::simulate::chronicle;
use crate::{Inputs, Launch, Schedule, Timing};

/// A launch of up to this many steps is followed to its end. Of a longer one, half as many are.
const MOST_STEPS: u64 = 24;

pub(crate) fn add(
    schedule: &Schedule,
    timing: &Timing,
    inputs: &Inputs,
    launch: &Launch,
    kernel: &mut Kernel,
) {
    let run = timing.slowest();
    let waits = run.waits.iter().map(|(wait, &cycles)| (wait.instruction, cycles));
    kernel.code.elapsed = Some(Elapsed {
        holds: Vec::new(),
        bundles: run.bundle_cycles.clone(),
        waits: waits.filter(|&(_, cycles)| cycles > 0.0).collect(),
        pipeline: pipeline(schedule, timing, inputs, launch, kernel),
    });
}

fn pipeline(
    schedule: &Schedule,
    timing: &Timing,
    inputs: &Inputs,
    launch: &Launch,
    kernel: &Kernel,
) -> Option<Pipeline> {
    let of_grid = start_of_grid_step(schedule, timing, kernel);
    let marker = of_grid.or_else(|| head_of_transfer_loop(schedule, timing));
    let step_count = marker.map_or(0, |bundle| timing.slowest().issued[bundle]);
    let most_steps = if step_count <= MOST_STEPS { MOST_STEPS } else { MOST_STEPS / 2 } as usize;
    let chronicle = chronicle(schedule, timing, inputs, Watch { marker, most_steps })?;
    // Where the grid's steps cannot be told, the marks are those of the compiler's own loop.
    let has_steps = of_grid.is_some() || kernel.call.grid_steps.is_none_or(|steps| steps <= 1);
    let streams = streams(&chronicle, launch, kernel);
    let waits = chronicle.waits.into_iter().filter(|wait| !wait.time.is_empty());
    (!streams.is_empty() && chronicle.cycles > 0.0).then(|| Pipeline {
        cycles: chronicle.cycles,
        is_whole: chronicle.has_ended,
        steps: if has_steps { chronicle.steps } else { Vec::new() },
        step_count,
        is_grid: of_grid.is_some(),
        streams,
        waits: waits.map(|wait| (wait.time, wait.instruction)).collect(),
    })
}

/// Finds the first bundle of the kernel's body. The compiler's own loop cannot mark the grid's
/// steps, since it has further iterations that only fill and drain the pipeline.
fn start_of_grid_step(schedule: &Schedule, timing: &Timing, kernel: &Kernel) -> Option<usize> {
    let steps = kernel.call.grid_steps.filter(|&steps| steps > 1)?;
    let runs = |bundle: usize| timing.runs.iter().map(|run| run.issued[bundle]).sum::<u64>();
    let call = kernel.call.stack.first();
    let mut in_body = kernel.code.instructions.iter().filter(|instruction| {
        kernel.frames(instruction).first().is_some_and(|span| Some(span) != call)
            && instruction.stalls.iter().all(|stall| stall.operand.is_none())
    });
    let first_load = schedule
        .program
        .instructions
        .iter()
        .find(|it| it.class == Class::Load && runs(it.bundle) == steps);
    first_load.map(|load| load.bundle).or_else(|| {
        in_body.find(|it| runs(it.bundle as usize) == steps).map(|it| it.bundle as usize)
    })
}

/// Finds the first bundle of the outermost loop that starts transfers, such as `emit_pipeline`'s.
fn head_of_transfer_loop(schedule: &Schedule, timing: &Timing) -> Option<usize> {
    let starts = schedule.program.instructions.iter().filter(|it| it.class == Class::DmaStart);
    let starts = Vec::from_iter(starts.map(|start| start.bundle));
    let loops = schedule.plan.branches.iter().filter_map(|branch| branch.closes());
    let loops = loops.filter(|bundles| {
        timing.slowest().issued[bundles.start] > 1 && starts.iter().any(|it| bundles.contains(it))
    });
    loops.max_by_key(ExactSizeIterator::len).map(|bundles| bundles.start)
}

fn streams(chronicle: &Chronicle, launch: &Launch, kernel: &Kernel) -> Vec<Stream> {
    let mut streams: BTreeMap<(Option<u32>, bool), Stream> = BTreeMap::new();
    for transfer in &chronicle.transfers {
        let (operand, is_write) = (transfer.operand, transfer.is_write);
        let stream = streams.entry((operand, is_write)).or_insert_with(|| Stream {
            operand: operand.map_or("other".to_owned(), |index| launch.name_of(index as usize)),
            is_write,
            span: operand.and_then(|index| span_of(index, chronicle, launch, kernel)),
            under_way: Vec::new(),
            moving: Vec::new(),
        });
        let end = transfer.ended.unwrap_or(chronicle.cycles);
        match stream.under_way.last_mut() {
            Some(last) if last.end >= transfer.started => last.end = last.end.max(end),
            _ => stream.under_way.push(transfer.started..end),
        }
        stream.moving.extend(transfer.moving.iter().cloned());
    }
    streams.into_values().collect()
}

/// The waits of `emit_pipeline` name its own `BlockSpec`s. The compiler's name only the launch.
fn span_of(operand: u32, chronicle: &Chronicle, launch: &Launch, kernel: &Kernel) -> Option<Span> {
    let waits = chronicle.waits.iter().filter(|wait| wait.operand == Some(operand));
    let mut spans =
        waits.filter_map(|wait| kernel.frames(&kernel.code.instructions[wait.instruction]).first());
    let call = kernel.call.stack.first();
    let own = spans.find(|&span| Some(span) != call).copied();
    own.or_else(|| launch.operands.get(operand as usize)?.block_spec).or(call.copied())
}
