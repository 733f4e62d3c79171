//! Finds the range that kernels like this one have earned on its chip.

use cyclelens_machine::{KernelKind, Machine};
use cyclelens_model::{EarnedRange, Kernel, Unit};

/// A kernel that waits for transfers, or moves data between registers, in this share of its cycles is
/// of that kind.
const MUCH: f64 = 0.25;
/// A unit that is busy in this share of the cycles leaves little to how instructions overlap.
const FULL: f64 = 0.75;
/// With data moving in this share of the cycles, the bandwidth sets the time.
const FULL_HBM: f64 = 0.85;
/// With the EUP this busy, matmuls wait for its results, as in attention.
const BUSY_EUP: f64 = 0.1;

/// Tells what takes the time of a kernel that has been predicted.
pub fn kind_of(kernel: &Kernel) -> Option<KernelKind> {
    let (total, all) = (kernel.total?.count(), &kernel.code.instructions);
    let waits = all.iter().flat_map(|it| &it.stalls).filter(|it| it.reason.awaits_transfer());
    let relayouts =
        all.iter().filter(|it| it.on_tpu().is_some_and(|it| it.is_relayout)).map(|it| it.work);
    let busy = |unit: Unit| {
        all.iter().map(|it| it.busy[unit]).sum::<f64>() / (total * kernel.code.capacity[unit])
    };
    Some(if kernel.hardware.tpu()?.dma_busy? >= FULL_HBM {
        KernelKind::Bandwidth
    } else if waits.map(|wait| wait.cost).sum::<f64>() >= MUCH * total {
        KernelKind::TransferLatency
    } else if relayouts.sum::<f64>() >= MUCH * total {
        KernelKind::Relayouts
    } else if busy(Unit::Valu) >= FULL || busy(Unit::Mxu) >= FULL && busy(Unit::Eup) < BUSY_EUP {
        KernelKind::Throughput
    } else {
        KernelKind::Overlap
    })
}

/// There is none unless enough kernels of its kind were timed on this chip.
pub(super) fn earned(machine: &Machine, kernel: &Kernel) -> Option<EarnedRange> {
    let share = machine.predicted.as_ref()?.ranges.get(&kind_of(kernel)?)?;
    Some(EarnedRange { low: 1.0 - share, high: 1.0 + share })
}
