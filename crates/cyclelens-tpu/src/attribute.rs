//! The last stage of an estimate: shares a timing among instructions, and puts those on lines.

use std::collections::BTreeMap;

use cyclelens_machine::Bytes;
use cyclelens_model::{
    self as model, Amount, Assumption, Fact, FileId, Hardware, Kernel, OperandTraffic, Span,
    StackId, TpuDetails, Work,
};
use cyclelens_timing::add_waits;
use cyclelens_timing::cores::lighter_share;
use cyclelens_timing::physics::{self, Outcome};

use crate::bundles::{self, Program};
use crate::costs::Costs;
use crate::locate::{Located, locate};
use crate::{Launch, Operand, Schedule, Timing, assumptions, hlo, layout, relayouts, useful_flops};

/// Fills in the code and the figures of `kernel`, which the spans of `launch` refer to.
pub fn attribute(schedule: &Schedule, timing: &Timing, launch: &Launch, kernel: &mut Kernel) {
    let Schedule { program, flow, .. } = schedule;
    let files: Vec<FileId> =
        schedule.sources.files.iter().map(|path| kernel.sources.file_id(path)).collect();
    let place = |span: Span| {
        let span = Span { file: files[span.file.0 as usize], ..span };
        launch.moved.get(&span).copied().unwrap_or(span)
    };
    let locations: Vec<_> = schedule.locations.iter().map(|entry| entry.placed(place)).collect();
    let bookkeeping = kernel.launch_stack();
    let Located { stacks, has_guessed_matmuls } =
        locate(program, flow, &locations, &place, bookkeeping, &mut kernel.sources);

    let mean_runs = |index: usize| {
        let all: f64 = timing.runs.iter().map(|run| run.executed[index] as f64).sum();
        all / timing.runs.len() as f64
    };
    kernel.code.instructions = (program.instructions.iter().enumerate())
        .map(|(index, instruction)| instruction.to_model(stacks[index], mean_runs(index)))
        .collect();
    let costs = Costs {
        program,
        flow,
        dialect: schedule.dialect(),
        stacks: &stacks,
        branches: &schedule.plan.branches,
        occupancy: schedule.occupancy.as_ref(),
        run: timing.slowest(),
    };
    let stalled = costs.share(&mut kernel.code.instructions);
    relayouts::mark(program, flow, &locations, kernel);
    add_waits(kernel, launch, &timing.slowest().waits, bookkeeping);
    add_loops(kernel, schedule, timing, &stalled, bookkeeping);
    add_work(kernel, schedule, timing, launch);
    add_totals(kernel, schedule, timing, launch);
    assumptions::add(kernel, schedule, timing, has_guessed_matmuls);
    let has_guessed = kernel.origin.is_uncertain();
    let moved = |operand| {
        let traffic = timing.traffic_of(operand).filter(|_| hlo::is_in_hbm(&schedule.hlo, operand));
        traffic.map(|traffic| traffic.total())
    };
    let outcome = Outcome { cycles: timing.cycles(), moved: &moved, has_guessed };
    let machine = timing.timed_by().filter(|_| timing.omissions.is_empty());
    let violation = machine.and_then(|machine| physics::check(machine, launch, &outcome));
    kernel.origin.assumptions.splice(0..0, violation.map(Assumption::DefiesPhysics));
}

fn add_work(kernel: &mut Kernel, schedule: &Schedule, timing: &Timing, launch: &Launch) {
    let Some(machine) = &timing.machine else { return };
    let flops = useful_flops::add(kernel, &schedule.program, timing, launch, &machine.mxu);
    let operand = |(index, operand): (usize, &Operand)| {
        let (size, moved) = (operand.size?, timing.traffic_of(index)?);
        let padding = layout::padding(&schedule.hlo, index).unwrap_or(1.0);
        Some(OperandTraffic {
            name: launch.name_of(index),
            size,
            padded_size: Bytes((size.0 as f64 * padding).round() as u64),
            moved,
        })
    };
    let operands = launch.operands.iter().enumerate().filter_map(operand).collect();
    kernel.work = Work { flops, hbm: timing.traffic(), operands, ..Work::default() };
}

/// Fills in what is known of the kernel as a whole.
fn add_totals(kernel: &mut Kernel, schedule: &Schedule, timing: &Timing, launch: &Launch) {
    let (machine, timed_by, run) = (timing.machine.as_ref(), timing.timed_by(), timing.slowest());
    kernel.total = Some(Amount::Cycles(timing.cycles()));
    kernel.clock = machine.map(|machine| machine.clock.value);
    kernel.code.knows_loops = true;
    kernel.code.bundles = schedule.program.bundles.len() as u32;
    kernel.code.capacity = schedule.occupancy.as_ref().map(|t| t.capacity).unwrap_or_default();
    kernel.hardware = Hardware::Tpu(TpuDetails {
        cores: timing.runs.len() as u32,
        lighter_core: lighter_share(timing.runs.iter().map(|run| run.bundle_cycles.iter().sum())),
        dma_busy: timed_by.map(|_| run.dma_busy_cycles / run.cycles.max(1.0)),
        dma_start_up: timed_by.map(|chip| chip.clock.value.cycles_in(chip.dma.read_start.value)),
        mxu_width: machine.map(|machine| machine.mxu.width.value),
        vmem: machine
            .and_then(|machine| hlo::vmem(&schedule.hlo, &machine.vmem, launch.vmem_limit)),
        ..TpuDetails::default()
    });
    kernel.identity.target = machine.map(|machine| machine.name.clone());
    if kernel.identity.variant.is_empty() {
        kernel.identity.variant.label = input_shapes(&schedule.program);
    }
    kernel.origin.is_partial = !timing.omissions.is_empty();
    kernel.origin.validation = timed_by.map(|machine| machine.accuracy());
    let in_vmem = kept_in_vmem(&schedule.hlo, launch);
    if launch.is_alone {
        kernel.origin.assumptions.push(Assumption::CompiledAlone(in_vmem));
    } else if !in_vmem.is_empty() {
        kernel.origin.facts.push(Fact::KeptInVmem(in_vmem));
    }
}

/// Lists the loops that stand on a line of the user's. `stalled` has each bundle's idle cycles.
fn add_loops(
    kernel: &mut Kernel,
    schedule: &Schedule,
    timing: &Timing,
    stalled: &[f64],
    bookkeeping: Option<StackId>,
) {
    let (instructions, run) = (&schedule.program.instructions, timing.slowest());
    for branch in &schedule.plan.branches {
        let stack = kernel.code.instructions[branch.instruction].stack;
        let is_users =
            stack != bookkeeping && !instructions[branch.instruction].locations.is_empty();
        let (Some(bundles), Some(stack), true) = (branch.closes(), stack, is_users) else {
            continue;
        };
        let waited: f64 = (run.waits.iter())
            .filter(|(wait, _)| bundles.contains(&instructions[wait.instruction].bundle))
            .map(|(_, cycles)| cycles)
            .sum();
        kernel.code.loops.push(model::Loop {
            span: kernel.sources.stack(stack)[0],
            iterations: timing.runs.iter().map(|run| run.issued[branch.bundle]).sum(),
            own_iterations: run.issued[branch.bundle],
            cost: run.bundle_cycles[bundles.clone()].iter().sum::<f64>() + waited,
            stalled: stalled[bundles.clone()].iter().sum::<f64>() + waited,
            bundles: bundles.start as u32..bundles.end as u32,
            counters: None,
        });
    }
}

fn kept_in_vmem(hlo: &str, launch: &Launch) -> Vec<String> {
    (launch.operands.iter().enumerate())
        .filter(|(index, operand)| operand.values.is_none() && hlo::is_in_vmem(hlo, *index))
        .filter_map(|(_, operand)| operand.name.clone())
        .collect()
}

/// Returns the shapes of the inputs as the listing writes them, for a dump that has no launch.
fn input_shapes(program: &Program) -> String {
    let operands = program.instructions.iter().map(bundles::Instruction::operands);
    let shapes: BTreeMap<u32, &str> = operands
        .filter(|text| text.contains("kind: input"))
        .filter_map(|text| text.split_once("[shape: ")?.1.split_once(", index: "))
        .filter_map(|(shape, rest)| Some((bundles::leading_number(rest)?, shape)))
        .collect();
    shapes.into_values().collect::<Vec<_>>().join(" ")
}
