//! What a trace tells of a GPU, and which of the known chips it is.

use cyclelens_machine::{Bytes, Gpu, Target, Vendor};
use serde::Deserialize;

/// A card reports a little less memory than it is sold with.
const LEAST_MEMORY: f64 = 0.95;

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Card {
    id: i64,
    name: String,
    compute_major: Option<u32>,
    compute_minor: Option<u32>,
    #[serde(rename = "numSms")]
    pub(super) multiprocessors: Option<u32>,
    #[serde(rename = "totalGlobalMem")]
    pub(super) memory: Option<Bytes>,
    warp_size: Option<u32>,
}

impl Card {
    /// Returns the description of a device, which is equal for all cards of one model.
    pub(super) fn of(cards: &[Card], device: i64) -> Option<Card> {
        // ROCm numbers a kernel's device in another way than its list does.
        let any = cards.first().filter(|first| cards.iter().all(|it| it.name == first.name));
        let card = any.or(cards.iter().find(|it| it.id == device))?;
        Some(Card { id: 0, ..card.clone() })
    }

    /// Some versions of ROCm leave the name empty.
    pub(super) fn vendor(&self) -> Vendor {
        let is_amd = self.name.contains("AMD") || self.warp_size == Some(64);
        if is_amd { Vendor::Amd } else { Vendor::Nvidia }
    }

    /// Returns the best-known chip of its architecture.
    pub(super) fn architecture(&self) -> Option<&'static Gpu> {
        let is_it = |gpu: &&Gpu| match self.compute_major.zip(self.compute_minor) {
            Some(version) => version == (gpu.major, gpu.minor) && self.vendor() == gpu.vendor,
            None => self.name.starts_with(&gpu.device_name),
        };
        Target::all().iter().filter_map(Target::gpu).find(is_it)
    }

    pub(super) fn target(&self) -> String {
        match (self.architecture(), self.compute_major.zip(self.compute_minor), self.vendor()) {
            (Some(gpu), ..) => gpu.name.clone(),
            (None, Some((major, minor)), Vendor::Nvidia) => format!("sm_{major}{minor}"),
            (None, ..) => self.name.clone(),
        }
    }

    /// Returns a chip that is at least as fast, and so gives a floor. The trace has no clocks, but
    /// a card of that name with no more memory is no faster.
    pub(super) fn at_most(&self) -> Option<&'static Gpu> {
        self.architecture().filter(|gpu| {
            self.name.starts_with(&gpu.device_name) && self.memory <= Some(gpu.hbm_capacity)
        })
    }

    /// Returns the chip whose peaks are this very card's. Cards of one name differ: a PCIe card has
    /// lower clocks, and one with less memory, or a partition of one, has less bandwidth.
    pub(super) fn exactly(&self) -> Option<&'static Gpu> {
        let gpu = self.at_most().filter(|_| !self.name.to_lowercase().contains("pcie"))?;
        let is_whole = |memory: Bytes| memory.0 as f64 >= LEAST_MEMORY * gpu.hbm_capacity.0 as f64;
        let checks =
            [self.multiprocessors.map(|it| it == gpu.multiprocessors), self.memory.map(is_whole)];
        // Without those figures, only a name that spells out the model will do.
        let is_spelled_out = ["80GB HBM3", "SXM4-80GB"].iter().any(|it| self.name.ends_with(it))
            || (gpu.vendor == Vendor::Amd && self.name == gpu.device_name);
        checks.iter().all(|check| check.unwrap_or(is_spelled_out)).then_some(gpu)
    }
}
