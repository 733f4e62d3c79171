//! Takes a graph through the stages of a prediction.

use cyclelens_machine::Machine;
use cyclelens_model::{Basis, CompileError, Kernel};
use cyclelens_timing::{Launch, p_state};
use tracing::info_span;

use crate::attribute::{Outcome, attribute};
use crate::graph::{Graph, prepare};
use crate::interface::{Interface, Memory};
use crate::placement::{Placements, placements};
use crate::play::{Limits, Player, Prices};
use crate::{flow, vmem};

/// Fills in `kernel`, which the spans of `launch` refer to. A kernel whose buffers cannot fit in VMEM
/// gets a compile error in place of figures.
pub fn predict(graph: &Graph, machine: &Machine, launch: &Launch, kernel: &mut Kernel) {
    let _timed = info_span!("predict", kernel = kernel.identity.name).entered();
    kernel.identity.target = Some(machine.name.clone());
    kernel.origin.basis = Basis::Predicted;
    let machine = &p_state::machine_in(machine, launch.p_state.as_deref());
    let prepared = &prepare(graph);
    let interface = &Interface::of(prepared, launch);
    let program = &flow::decode(prepared, interface, launch, machine.cores.value);
    let prices = Prices::new(prepared, machine, &program.blocks);
    let player = &Player { program, interface, launch, machine, prices, limits: Limits::USUAL };
    let Placements { likely, mut others } = placements(interface, launch, machine);

    let mut buffers_if =
        |in_vmem: &[usize]| vmem::buffers([graph, prepared], launch, in_vmem, &mut kernel.sources);
    let mut fits = |in_vmem: &Vec<usize>| {
        let usage = vmem::usage(&buffers_if(in_vmem), launch, machine);
        usage.used <= usage.limit
    };
    // A case in which the kernel would not compile is not one that its time can come from.
    others.retain(&mut fits);
    let shown = if fits(&likely) || others.is_empty() { likely } else { others.remove(0) };
    let buffers = buffers_if(&shown);
    let vmem = vmem::usage(&buffers, launch, machine);
    if vmem.used > vmem.limit {
        kernel.compile_error = Some(CompileError::vmem_overflow(kernel, vmem, &buffers));
        return;
    }
    let played = player.play(&shown);
    let others = Vec::from_iter(others.iter().map(|in_vmem| player.play(in_vmem)));
    attribute(&Outcome { graph: prepared, player, played: &played, others: &others, vmem }, kernel);
    kernel.clock = Some(machine.clock.value);
    kernel.origin.model_revision = Some(machine.revision + machine.prediction_revision);
    kernel.origin.validation = Some(machine.accuracy_of_predictions());
    p_state::note(machine, launch.p_state.as_deref(), kernel);
}

/// Whether the kernel makes its own copies of the operand with this index. A prediction takes such an
/// operand to be in HBM, wherever the launch puts it.
pub fn copies_by_hand(graph: &Graph, launch: &Launch, operand: usize) -> bool {
    let arguments = Interface::of(graph, launch).arguments;
    arguments.iter().any(|it| it.operand == Some(operand) && it.memory == Memory::Hbm)
}
