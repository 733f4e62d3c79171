//! Gives an attributed kernel what its pictures need: when its bundles, waits and transfers happen.

use cyclelens_model::{Elapsed, Kernel, Pipeline};
use cyclelens_timing::steps_to_follow;

use crate::opcode::Class;
use crate::replay::Watch;
use crate::simulate::chronicle;
use crate::{Inputs, Launch, Schedule, Timing};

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
    let most_steps = steps_to_follow(step_count);
    let mut chronicle = chronicle(schedule, timing, inputs, Watch { marker, most_steps })?;
    // Where the grid's steps cannot be told, the marks are those of the compiler's own loop.
    let has_steps = of_grid.is_some() || kernel.call.grid_steps.is_none_or(|steps| steps <= 1);
    if !has_steps {
        chronicle.steps.clear();
    }
    chronicle.into_pipeline(step_count, of_grid.is_some(), launch, kernel)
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
