//! How near measured ops come to the limits of their chip.

use cyclelens_machine::Microseconds;

use crate::{Shares, Verdict};

/// That of one op, of a group or of a line. A figure is unknown unless it is known of nearly all
/// their time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Efficiency {
    pub flops_per_second: Option<f64>,
    pub hbm_bytes_per_second: Option<f64>,
    pub of_peak: Shares,
    pub verdict: Option<Verdict>,
    /// What all launches together would save by running at the chip's limit.
    pub savable: Option<Microseconds>,
    /// The resources have other names there.
    pub is_on_gpu: bool,
    /// The links between devices limit it, and its rates tell nothing of those.
    pub is_collective: bool,
}

impl Efficiency {
    /// Whether any of its figures is.
    pub fn is_known(&self) -> bool {
        self.flops_per_second.or(self.hbm_bytes_per_second).is_some()
            || self.of_peak.highest().is_some()
            || self.verdict.is_some()
    }
}
