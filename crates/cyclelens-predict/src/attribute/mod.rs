//! Fills in a kernel from what was played, as the compiled engine does from its replay.

mod code;
mod doubts;
mod outcome;
mod pipeline;
mod range;

use cyclelens_machine::Cycles;
use cyclelens_model::{Amount, Fact, Hardware, Kernel, TpuDetails};
use cyclelens_timing::cores::lighter_share;

pub(crate) use self::outcome::Outcome;
pub use self::range::kind_of;
use crate::schedule;

pub(crate) fn attribute(outcome: &Outcome, kernel: &mut Kernel) {
    let (machine, run) = (outcome.player.machine, outcome.played.slowest());
    kernel.total = Some(Amount::Cycles(Cycles(run.cycles)));
    kernel.hardware = Hardware::Tpu(TpuDetails {
        cores: outcome.played.runs.len() as u32,
        lighter_core: lighter_share(
            outcome.played.runs.iter().map(|run| outcome.cycles_worked(run)),
        ),
        dma_busy: Some(run.moved.busy_cycles / run.cycles.max(1.0)),
        dma_start_up: Some(machine.clock.value.cycles_in(machine.dma.read_start.value)),
        mxu_width: Some(machine.mxu.width.value),
        vmem: Some(outcome.vmem),
        spilled: outcome.blocks().map(|(_, priced)| priced.spilled).max().unwrap_or_default(),
    });
    kernel.code.capacity = schedule::capacity(machine);
    kernel.work = outcome.work();
    let waiters = code::add(outcome, kernel);
    let pipeline = pipeline::of(outcome, &waiters, kernel);
    kernel.code.elapsed.get_or_insert_default().pipeline = pipeline;
    doubts::add(outcome, kernel);
    // XLA has no choice about those that every case has.
    let mut pinned = outcome.played.in_vmem.clone();
    pinned.retain(|operand| outcome.others.iter().all(|other| other.in_vmem.contains(operand)));
    let names =
        Vec::from_iter(pinned.into_iter().map(|operand| outcome.player.launch.name_of(operand)));
    kernel.origin.facts.extend((!names.is_empty()).then_some(Fact::KeptInVmem(names)));
}
