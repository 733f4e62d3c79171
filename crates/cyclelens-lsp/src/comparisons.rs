//! A cache of how kernels differ from their baselines.
//!
//! Comparing two kernels diffs their sources, which is too slow to do at every keystroke.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use cyclelens_model::KernelChange;

use crate::entry::{Entry, Loaded};
use crate::sync::lock;

/// Holds the latest comparison of each entry.
#[derive(Default)]
pub(crate) struct Comparisons {
    latest: Mutex<HashMap<EntryKey, Comparison>>,
}

/// Names an entry by the address of its profile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EntryKey {
    address: usize,
    index: usize,
}

struct Comparison {
    baseline: EntryKey,
    /// Both profiles. Weak references let a pruned profile be freed, while its address cannot be
    /// given to another profile.
    profiles: [Weak<Loaded>; 2],
    change: Option<Arc<KernelChange>>,
}

impl Comparisons {
    /// How `entry` differs from `baseline`.
    pub(crate) fn change(&self, entry: &Entry, baseline: &Entry) -> Option<Arc<KernelChange>> {
        if let Some(known) = lock(&self.latest).get(&EntryKey::of(entry))
            && known.baseline == EntryKey::of(baseline)
        {
            return known.change.clone();
        }
        let (now, before) = (&entry.loaded.profile, &baseline.loaded.profile);
        let change = match now.is_trace() && before.is_trace() {
            true => now.traced_change_of(entry.kernel(), before),
            false => now.change_of(Some(entry.kernel()), before, Some(baseline.kernel())),
        };
        let change = change.map(Arc::new);
        let comparison = Comparison {
            baseline: EntryKey::of(baseline),
            profiles: [entry, baseline].map(|entry| Arc::downgrade(&entry.loaded)),
            change: change.clone(),
        };
        let mut latest = lock(&self.latest);
        latest.retain(|_, known| known.profiles.iter().all(|loaded| loaded.strong_count() > 0));
        latest.insert(EntryKey::of(entry), comparison);
        change
    }
}

impl EntryKey {
    fn of(entry: &Entry) -> EntryKey {
        EntryKey { address: Arc::as_ptr(&entry.loaded).addr(), index: entry.index }
    }
}
