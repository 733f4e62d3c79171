//! Keeps the advice on one TPU kernel in agreement with its verdict, and with itself.

use super::finder::Finder;
use crate::sources::Line;
use crate::{Code, Finding, Severity, TpuDetails};

/// The one way in which a kernel's findings may suggest changing its blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocks {
    Larger,
    Smaller,
    AsTheyAre,
}

impl Blocks {
    pub(super) fn choose(
        finder: &Finder,
        tpu: &TpuDetails,
        spills: bool,
        are_small: bool,
    ) -> Blocks {
        // Blocks usually grow by doubling.
        let has_room = tpu.vmem.is_none_or(|vmem| vmem.used.times(2) <= vmem.capacity);
        match finder.hbm_bound() {
            Some(_) => Blocks::AsTheyAre,
            None if spills && !are_small => Blocks::Smaller,
            None if has_room => Blocks::Larger,
            None => Blocks::AsTheyAre,
        }
    }

    /// Returns `advice` if the blocks may change in the way that it suggests, or else `otherwise`.
    pub(super) fn if_allowed<'a>(
        self,
        way: Blocks,
        advice: &'a str,
        otherwise: &'a str,
    ) -> &'a str {
        if self == way { advice } else { otherwise }
    }
}

/// Adds a finding on what the core itself loses. Where HBM is the limit, curing that gains little.
pub(super) fn add_loss<'a>(
    finder: &'a mut Finder,
    code: Code,
    severity: Severity,
    line: Option<Line>,
    cost: f64,
    [loss, advice]: [&str; 2],
) -> &'a mut Finding {
    match finder.hbm_bound() {
        Some(busy) => {
            let rest = finder.percent(1.0 - busy);
            let message =
                format!("{loss} HBM bandwidth bounds the kernel, so a cure saves at most {rest}.");
            let saving = cost.min((1.0 - busy) * finder.total);
            finder.add_costly(code, Severity::Information, line, saving, message)
        }
        None => finder.add_costly(code, severity, line, cost, format!("{loss} {advice}")),
    }
}
