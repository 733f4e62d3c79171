//! Checks, before anything is rounded, that a kernel's parts add up to its total.
//!
//! A reader works out the total and the instructions' costs separately, so this can fail. Rounding
//! then does nothing to hide the difference, and the user is warned.

use crate::tally::Tallies;
use crate::{Kernel, Unit};

/// Sums of floating-point numbers may differ by this share of the total, plus `SLACK`.
const TOLERANCE: f64 = 1e-6;
const SLACK: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Imbalance {
    #[error("its instructions add up to {parts:.1}, and its total is {total:.1}")]
    Sum { parts: f64, total: f64 },
    #[error("one of its instructions has a negative cost")]
    Negative,
    #[error("its {} would be busy for {:.1}% of the time", unit.label_on_tpu(), share * 100.0)]
    Overfull { unit: Unit, share: f64 },
}

pub(crate) fn check(kernel: &Kernel, tallies: &Tallies, total: f64) -> Result<(), Imbalance> {
    let allowed = TOLERANCE * total + SLACK;
    let parts = tallies.whole.cost();
    if parts.is_nan() || (parts - total).abs() > allowed {
        return Err(Imbalance::Sum { parts, total });
    }
    for instruction in &kernel.code.instructions {
        let mut costs = instruction.stalls.iter().map(|stall| stall.cost).chain([instruction.work]);
        if costs.any(|cost| cost < -allowed) {
            return Err(Imbalance::Negative);
        }
    }
    // A measured time can be shorter than the schedule says, but an estimate's cannot.
    if kernel.origin.basis.is_engine() && !kernel.origin.is_partial {
        for unit in Unit::ALL {
            let (capacity, busy) = (kernel.code.capacity[unit], tallies.whole.busy[unit]);
            if capacity > 0.0 && busy > capacity * (total + allowed) {
                return Err(Imbalance::Overfull { unit, share: busy / (capacity * total) });
            }
        }
    }
    Ok(())
}
