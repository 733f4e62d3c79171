//! Says in a phrase what limits a stretch of a TPU kernel.

use crate::format;
use crate::tally::Tally;
use crate::{StallReason, Unit, Utilization};

/// A unit that is busy in this share of the cycles leaves a schedule little to gain.
pub(crate) const SATURATED: f64 = 0.7;
/// Waits that take this share of the cycles are the first thing to fix.
const WAIT_BOUND: f64 = 0.25;

/// The phrase follows "bound by". There is none where the units' occupancy is unknown.
/// `mark` stands before each share.
pub(crate) fn describe(
    utilization: &Utilization,
    tally: &Tally,
    elapsed: f64,
    mark: &str,
) -> Option<String> {
    let percent = |share: f64| mark.to_owned() + &format::percent(share);
    let (unit, busy) = utilization.busiest()?;
    let name = match unit {
        Unit::Load | Unit::Store => format!("vector {}", unit.label_on_tpu()),
        Unit::Scalar => "the scalar unit".to_owned(),
        _ => format!("the {}", unit.label_on_tpu()),
    };
    let transfers = tally.stalled(StallReason::awaits_transfer) / elapsed;
    let results = tally.stalled(StallReason::awaits_result) / elapsed;
    let unexplained = tally.stalled(|reason| reason == StallReason::Unexplained) / elapsed;
    Some(if busy >= SATURATED {
        format!("{name} ({} busy)", percent(busy))
    } else if transfers >= WAIT_BOUND && transfers >= results {
        format!("transfers ({} spent waiting for DMAs)", percent(transfers))
    } else if unexplained >= WAIT_BOUND {
        format!("something outside the schedule ({}), most likely transfers", percent(unexplained))
    } else if results >= WAIT_BOUND {
        format!("latency ({} spent waiting for results)", percent(results))
    } else {
        format!("dependencies: no unit is full (at most {}, {name})", percent(busy))
    })
}
