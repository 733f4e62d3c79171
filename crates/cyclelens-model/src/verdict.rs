//! What limits a kernel, and how far it is from that limit.

use crate::bound::SATURATED;
use crate::{Bound, Cost, KernelReport, StallReason, Unit, Verdict, words};

/// There is no verdict on an uncertain figure, or where the units' occupancy is unknown.
pub(crate) fn of(kernel: &KernelReport) -> Option<Verdict> {
    if let Some(counted) = kernel.hardware.on_gpu().and_then(|gpu| gpu.throughput) {
        return counted.verdict();
    }
    let dma_busy = kernel.hardware.tpu().filter(|_| !kernel.origin.is_uncertain())?.dma_busy;
    let (unit, busy) = kernel.utilization.busiest()?;
    let (bound, name, of_limit) = match (unit, dma_busy) {
        (_, Some(moving)) if moving > busy => (Bound::Hbm, "HBM bandwidth".to_owned(), moving),
        (Unit::Mxu, _) => (Bound::Mxu, "the MXU".to_owned(), busy),
        (Unit::Scalar, _) => (Bound::Scalar, "the scalar unit".to_owned(), busy),
        _ => (Bound::Vector, format!("the vector units ({})", unit.label_on_tpu()), busy),
    };
    let floor = words::amount(kernel, Cost::rounded(kernel.total?.0 as f64 * of_limit));
    let share = words::ratio(kernel, of_limit);
    if of_limit >= SATURATED {
        let message = format!("Bound by {name}, at {share} of that limit ({floor}).");
        return Some(Verdict { bound, of_limit, message });
    }
    // A trace does not tell whether data moved while the kernel waited for it.
    let is_outside =
        |reason: StallReason| reason.awaits_transfer() || reason == StallReason::Unexplained;
    let waited: Cost = kernel
        .stalls
        .iter()
        .filter(|(reason, _)| is_outside(**reason))
        .map(|(_, &cost)| cost)
        .sum();
    if dma_busy.is_none() && kernel.share_of(waited) > 1.0 - SATURATED {
        return None;
    }
    let message = match kernel.hardware.tpu()?.lighter_core {
        Some(lighter) => format!(
            "Bound by uneven work: one core has {} of the other's. Over both, the nearest limit \
             is {name}, at {share} ({floor}).",
            words::ratio(kernel, lighter)
        ),
        None => format!(
            "Bound by latency: nothing is full. The nearest limit is {name}, at {share} ({floor})."
        ),
    };
    Some(Verdict { bound: Bound::Latency, of_limit, message })
}
