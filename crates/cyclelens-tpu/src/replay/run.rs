//! What one core did in one replay.

use std::collections::BTreeMap;

use cyclelens_model::{Guess, HbmTraffic};
use cyclelens_timing::Waits;
use serde::{Deserialize, Serialize};

/// The cycles that the bundles took and the cycles in `waits` add up to `cycles`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    /// The index of the core.
    pub(crate) core: u32,
    /// The part of the device's HBM bandwidth that it got.
    pub(crate) hbm_share: f64,
    pub(crate) cycles: f64,
    /// For each bundle, how often it issued.
    pub(crate) issued: Vec<u64>,
    /// For each bundle, the cycles that it took in all. Those that hid behind others do not count.
    pub(crate) bundle_cycles: Vec<f64>,
    /// For each instruction, how often it issued with its guard true.
    pub(crate) executed: Vec<u64>,
    pub(crate) waits: Waits,
    /// The cycles in which some transfer moved data.
    pub(crate) dma_busy_cycles: f64,
    pub(crate) traffic: HbmTraffic,
    /// The part of `traffic` that belongs to each operand, by its index.
    pub(crate) traffic_by_operand: BTreeMap<u32, HbmTraffic>,
    pub(crate) guesses: Guesses,
    pub(crate) was_cut_short: bool,
    /// Some of its reads deliver their data to the other core too.
    pub(crate) shares_reads: bool,
}

/// For each guess, the most cycles by which it can move the total. Most have no such limit.
pub(crate) type Guesses = BTreeMap<Guessed, f64>;

/// What had to be assumed at the instruction with this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Guessed {
    pub(crate) instruction: usize,
    pub(crate) guess: Guess,
}
