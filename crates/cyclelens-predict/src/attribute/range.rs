//! Finds the range that kernels like this one have earned on its chip.

use cyclelens_machine::{KernelKind, Machine};
use cyclelens_model::{EarnedRange, Kernel, Unit};

/// A kernel that waits for transfers in this share of its cycles is of their kind.
const WAITING: f64 = 0.25;
/// A unit that is busy in this share of the cycles leaves little to how instructions overlap.
const FULL: f64 = 0.8;

/// Tells what takes the time of a kernel that has been predicted.
pub fn kind_of(kernel: &Kernel) -> Option<KernelKind> {
    let (total, all) = (kernel.total?.count(), &kernel.code.instructions);
    let waits = all.iter().flat_map(|it| &it.stalls).filter(|it| it.reason.awaits_transfer());
    let is_full = |unit: Unit| {
        all.iter().map(|it| it.busy[unit]).sum::<f64>() >= FULL * total * kernel.code.capacity[unit]
    };
    Some(if waits.map(|wait| wait.cost).sum::<f64>() >= WAITING * total {
        KernelKind::Transfers
    } else if is_full(Unit::Mxu) || is_full(Unit::Valu) {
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
