//! What the accuracy benchmark found for a chip's predictions, and the ranges that those have earned.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One chip's entry in `predictions.json`. An error is the prediction over the measurement, less one.
/// Each kernel was predicted with constants that were fitted without its family.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Predicted {
    pub kernels: u32,
    pub families: Vec<String>,
    /// They only test a part of the chip, and so earn no range.
    pub are_microbenchmarks: bool,
    pub median_error: f64,
    pub worst_error: f64,
    /// The family of kernels that has the worst error.
    pub worst_family: String,
    /// The share of a prediction within which nine in ten measurements of each kind lay.
    pub ranges: BTreeMap<KernelKind, f64>,
    /// The median error of the ratio between two block sizes of one problem, if such pairs were timed.
    pub ratio_error: Option<f64>,
}

/// Kernels are predicted more or less closely by what takes their time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KernelKind {
    /// Its transfers keep HBM full.
    Bandwidth,
    /// It waits for transfers, while HBM is often idle.
    TransferLatency,
    /// It spends much of its time moving data between registers.
    Relayouts,
    /// It keeps the MXUs or the VALUs full.
    Throughput,
    /// Its time depends on how well its instructions overlap.
    Overlap,
}

/// A sentence names the families, unless there are more than this.
const MOST_NAMED: usize = 3;

impl Predicted {
    pub(crate) fn sentence(&self, chip: &str) -> String {
        let Predicted { kernels, worst_family, .. } = self;
        let [median, worst] =
            [self.median_error, self.worst_error].map(|error| error.abs() * 100.0);
        let families = match self.families.len() {
            ..=MOST_NAMED => self.families.join(", "),
            count => format!("{count} families"),
        };
        let compared = match self.are_microbenchmarks {
            true => format!(
                "Predictions for {chip} have not been compared with a real kernel, so they have no \
                 range. They were compared with {kernels} microbenchmarks"
            ),
            false => {
                format!("Predictions were compared with {kernels} kernels timed on a real {chip}")
            }
        };
        format!(
            "{compared} ({families}), which also guided the model. With each family left out of \
             the fit, the median error was {median:.1}%, and the worst {worst:.0}%, on {worst_family}."
        )
    }
}
