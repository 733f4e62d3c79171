//! Gives a kernel its floor on a chip of which only the peak rates are known.
//!
//! A launch with 8.6 GFLOP of `bf16` matmuls and 59 MB of transfers, on a chip of 550 TFLOP/s and
//! 4,300 GB/s, needs 15.6 µs of the MXUs and 13.7 µs of HBM. Its floor is the longer of the two, and
//! stands on the lines of those matmuls. Whatever may not happen at all is left out.

mod counts;
mod doubts;

use std::collections::BTreeSet;

use cyclelens_machine::{
    Bytes, Datasheet, Machine, Microseconds, Nanoseconds, Picoseconds, Target,
};
use cyclelens_model::{
    Amount, Assumption, Basis, Bound, CompileError, Hardware, Instruction, Kernel, LeftOut,
    Omission, Roofline, Span, TpuDetails, WithoutCompiler, Work,
};
use cyclelens_timing::Launch;

use self::counts::Counts;
use crate::graph::{Graph, prepare};
use crate::interface::Interface;
use crate::placement::{Placements, placements};
use crate::tiles::padded_size;
use crate::vmem;

/// Fills in `kernel`, as [`predict`](crate::predict) does, with a time and no cycles.
pub fn floor(graph: &Graph, chip: &Datasheet, launch: &Launch, kernel: &mut Kernel) {
    kernel.identity.target = Some(chip.name.clone());
    kernel.origin.basis = Basis::Predicted;
    let (prepared, machine) = (&prepare(graph), &stand_in(chip));
    let interface = &Interface::of(prepared, launch);
    let in_vmem = may_be_in_vmem(interface, launch, chip);
    let buffers = vmem::buffers([graph, prepared], launch, &in_vmem, &mut kernel.sources);
    let vmem = vmem::usage(&buffers, launch, machine);
    if vmem.used > vmem.limit {
        kernel.compile_error = Some(CompileError::vmem_overflow(kernel, vmem, &buffers));
        return;
    }
    kernel.hardware = Hardware::Tpu(TpuDetails { vmem: Some(vmem), ..TpuDetails::default() });
    let Counts { matmuls, operands, unknown, omissions } =
        Counts::of(prepared, interface, launch, machine, kernel);

    let (mut multiplying, mut unrated, mut unrated_types) = (Vec::new(), 0.0, BTreeSet::new());
    for matmul in &matmuls {
        match chip.matmul_peak(matmul.types) {
            Some(peak) => {
                multiplying.push((&matmul.stack, Microseconds(matmul.flops / peak * 1e6)))
            }
            None => {
                unrated += matmul.flops;
                unrated_types
                    .extend(matmul.types.iter().filter(|it| chip.matmul_peak([it; 2]).is_none()));
            }
        }
    }
    let to_move = |size: Bytes| Microseconds::from(chip.hbm_peak.value.time_to_move(size));
    let (spared, in_hbm): (Vec<_>, Vec<_>) =
        operands.iter().partition(|operand| in_vmem.contains(&operand.index));
    let moving =
        Vec::from_iter(in_hbm.iter().map(|it| (&it.stack, to_move(it.traffic.moved.total()))));
    let [compute, memory] = [&multiplying, &moving]
        .map(|parts| parts.iter().fold(Microseconds(0.0), |sum, (_, time)| sum + *time));
    let floor = Roofline::on_tpu(compute, memory);
    add_lines(kernel, if floor.bound == Bound::Hbm { &moving } else { &multiplying });
    kernel.total = Some(Amount::Time(picoseconds(floor.time())));
    kernel.work = Work {
        flops: Some(matmuls.iter().fold(0.0, |sum, matmul| sum + matmul.flops)),
        hbm: Some(in_hbm.iter().map(|operand| operand.traffic.moved).sum()),
        operands: in_hbm.iter().map(|operand| operand.traffic.clone()).collect(),
        ..Work::default()
    };

    let is_in_doubt = |index: usize| launch.operands[index].memory_space.is_none();
    let spared = Vec::from_iter(spared.into_iter().filter(|operand| is_in_doubt(operand.index)));
    let size = spared.iter().fold(Bytes(0), |sum, it| sum.plus(it.traffic.moved.total()));
    let left_out = [
        (unrated > 0.0).then(|| LeftOut::Matmuls {
            types: unrated_types.into_iter().map(|it: &&str| (*it).to_owned()).collect(),
            count: unrated,
        }),
        (size > Bytes(0)).then(|| LeftOut::MayBeInVmem {
            operands: spared.iter().map(|operand| operand.traffic.name.clone()).collect(),
            size,
            otherwise: Roofline::on_tpu(compute, memory + to_move(size)).time(),
        }),
        unknown.map(LeftOut::Unknown),
        (!omissions.is_empty()).then_some(LeftOut::Rest),
    ];
    let origin = &mut kernel.origin;
    let omissions =
        [Omission::AllButPeaks].into_iter().chain(omissions).map(Assumption::LowerBound);
    origin
        .assumptions
        .splice(0..0, omissions.chain(left_out.into_iter().flatten().map(Assumption::Floor)));
    origin.assumptions.push(Assumption::Predicted(WithoutCompiler::MayNotCompile));
    origin.is_partial = true;
    kernel.work.floor = origin.certainty().map(|certainty| Roofline { certainty, ..floor });
    origin.validation = Some(chip.accuracy());
}

/// Returns a machine with the chip's cores and VMEM, on which a launch can be played to count its
/// work. How often an op runs and how much it moves do not depend on the rest, and no time is read.
fn stand_in(chip: &Datasheet) -> Machine {
    let mut machine =
        Target::for_kind(None, false).tpu().expect("the default TPU has a model").clone();
    machine.cores.value = 1;
    machine.devices_per_chip = chip.devices_per_chip.clone();
    machine.vmem.capacity = chip.vmem_capacity.clone();
    machine.vmem.usual_limit = chip.vmem_capacity.clone();
    machine
}

/// Lists each operand that fits in VMEM by itself, and that XLA has any occasion to keep there.
fn may_be_in_vmem(interface: &Interface, launch: &Launch, chip: &Datasheet) -> Vec<usize> {
    let mut boundless = stand_in(chip);
    boundless.vmem.capacity.value = Bytes(u64::MAX);
    let Placements { likely, others } = placements(interface, launch, &boundless);
    let mut all = Vec::new();
    for argument in &interface.arguments {
        let Some(index) = argument.operand else { continue };
        let Some(operand) = launch.operands.get(index) else { continue };
        let is_free = !launch.is_vmem_closed && operand.memory_space.is_none();
        let has_occasion = (is_free && (operand.is_made_by_xla || operand.is_used_by_xla))
            || others.iter().chain([&likely]).any(|case| case.contains(&index));
        let fits = padded_size(&operand.shape, argument.bits) <= chip.vmem_capacity.value;
        all.extend((has_occasion && fits).then_some(index));
    }
    all
}

fn add_lines(kernel: &mut Kernel, parts: &[(&Vec<Span>, Microseconds)]) {
    for (stack, time) in parts.iter().filter(|(_, time)| time.0 > 0.0) {
        let stack = kernel.sources.stack_id(stack).or_else(|| kernel.launch_stack());
        let work = picoseconds(*time).0;
        kernel.code.instructions.push(Instruction { stack, work, ..Instruction::default() });
    }
}

fn picoseconds(time: Microseconds) -> Picoseconds {
    Nanoseconds::from(time).into()
}
