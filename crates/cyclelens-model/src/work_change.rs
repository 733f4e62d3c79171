//! How the work that a Triton kernel's launch executes differs between two compiles.
//!
//! Its measures cannot be added up, since nothing says what each costs in time.

use crate::{KernelReport, Yardstick};

/// One measure of the work, before and after.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WorkChange {
    pub unit: Yardstick,
    pub before: f64,
    pub after: f64,
}

impl WorkChange {
    /// Lists the measures that either kernel has any of. The first is the one that grew most, or
    /// else the first that fell. The list is empty unless the work of both is known.
    pub(crate) fn all(old: &KernelReport, new: &KernelReport) -> Vec<WorkChange> {
        let measure = |unit: Yardstick| {
            Some(WorkChange { unit, before: unit.of_kernel(old)?, after: unit.of_kernel(new)? })
        };
        let mut all = Vec::from_iter(Yardstick::OF_WORK.into_iter().filter_map(measure));
        let is_used = |it: &WorkChange| it.before > 0.0 || it.after > 0.0;
        if all.iter().any(is_used) {
            all.retain(is_used);
        }
        let growth = |it: &WorkChange| if it.has_grown() { it.after / it.before } else { 0.0 };
        all.sort_by(|a, b| {
            growth(b).total_cmp(&growth(a)).then(b.has_fallen().cmp(&a.has_fallen()))
        });
        all
    }

    /// Returns the change as a share of what was before, unless that was nothing.
    pub fn share(&self) -> Option<f64> {
        (self.before > 0.0).then(|| self.after / self.before - 1.0)
    }

    pub fn has_grown(&self) -> bool {
        self.after > self.before
    }

    pub fn has_fallen(&self) -> bool {
        self.after < self.before
    }
}
