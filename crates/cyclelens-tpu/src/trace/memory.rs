//! The most memory that each device had in use, by the events of its allocator on the host.
//!
//! As in XProf's memory profile, that is what was allocated and what was reserved for the stack.

use std::collections::BTreeMap;

use cyclelens_machine::Bytes;
use cyclelens_model::timeline::PeakMemory;

/// The stats that [`Peaks::add`] takes, in its order.
pub(super) const STATS: [&str; 4] =
    ["index_on_host", "bytes_reserved", "bytes_allocated", "bytes_available"];

/// By the number of the device, where the allocator tells that.
#[derive(Default)]
pub(super) struct Peaks(BTreeMap<Option<i64>, PeakMemory>);

impl Peaks {
    /// A GPU's allocator has a name such as `GPU_0_bfc`, and a TPU's has an index.
    pub(super) fn add(&mut self, allocator: Option<&str>, stats: [Option<i64>; 4]) {
        let name = allocator.unwrap_or_default().to_lowercase();
        let [reserved, allocated, available] =
            [1, 2, 3].map(|at| stats[at].and_then(|bytes| u64::try_from(bytes).ok()));
        let is_of_host = name.contains("host") || name.contains("cpu");
        let Some(allocated) = allocated.filter(|_| !is_of_host) else { return };
        let used = allocated + reserved.unwrap_or(0);
        let device = stats[0].or_else(|| name.split('_').find_map(|part| part.parse().ok()));
        let peak = self.0.entry(device).or_default();
        if used >= peak.used.0 {
            let capacity = available.and_then(|free| used.checked_add(free)).map(Bytes);
            *peak = PeakMemory { used: Bytes(used), capacity };
        }
    }

    /// `device` is a name such as `TPU:0`.
    pub(super) fn of(&self, device: &str) -> Option<PeakMemory> {
        let number = device.rsplit(':').next().and_then(|number| number.parse().ok());
        self.0.get(&number).or(self.0.get(&None)).copied()
    }
}
