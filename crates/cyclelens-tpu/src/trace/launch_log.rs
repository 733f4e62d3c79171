//! When a host called each of its jitted functions.

use std::collections::BTreeMap;

use cyclelens_model::timeline::Interval;

use super::host_names::letters;

/// Memory must not follow the size of a trace, so no more calls than this are kept.
const MOST: usize = 1 << 19;

/// Takes the calls that are inside no other, in any order.
#[derive(Default)]
pub(super) struct LaunchLog<'a> {
    calls: BTreeMap<&'a str, Vec<Interval>>,
    count: usize,
}

/// Each function's calls in order, by the letters of its name. It is empty if there were too many.
pub(super) type Launches = BTreeMap<String, Vec<Interval>>;

impl<'a> LaunchLog<'a> {
    pub(super) fn add(&mut self, function: &'a str, during: Interval) {
        self.count += 1;
        match self.count > MOST {
            true => self.calls.clear(),
            false => self.calls.entry(function).or_default().push(during),
        }
    }

    pub(super) fn finish(self) -> Launches {
        let mut launches = Launches::new();
        for (function, calls) in self.calls {
            launches.entry(letters(function)).or_default().extend(calls);
        }
        launches.values_mut().for_each(|calls| calls.sort_unstable());
        launches
    }
}
