//! Chooses the devices that every figure of a report is the mean of.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Picoseconds;
use cyclelens_model::format;

use super::totals::{Family, Totals};
use super::usage::is_copy;

pub(super) struct Mean {
    /// The indices of the devices that worked.
    devices: BTreeMap<Family, BTreeSet<usize>>,
    /// Says which devices are left out.
    pub(super) remarks: Vec<String>,
}

impl Mean {
    /// Removes from `totals` the runs of each device that only copied while others of its kind worked.
    pub(super) fn of(totals: &mut Totals) -> Mean {
        let [mut ran, mut worked] = [const { BTreeMap::<Family, BTreeSet<usize>>::new() }; 2];
        for ((family, _, name), op) in &totals.ops {
            let devices = || op.runs.iter().map(|&(device, _)| device);
            ran.entry(*family).or_default().extend(devices());
            if !is_copy(name) {
                worked.entry(*family).or_default().extend(devices());
            }
        }
        let devices: BTreeMap<_, _> = ran.into_iter().chain(worked).collect();
        let mut copied: BTreeMap<&str, i128> = BTreeMap::new();
        for ((family, ..), op) in &mut totals.ops {
            for (device, runs) in op.runs.extract_if(.., |(it, _)| !devices[family].contains(it)) {
                *copied.entry(&totals.devices[device].name).or_default() += runs.outer_time;
            }
        }
        totals.ops.retain(|_, op| !op.runs.is_empty());
        let copiers = copied.into_iter().map(|(name, time)| {
            format!("{name} ({})", format::time(Picoseconds(time as f64).into()))
        });
        let copiers = Vec::from_iter(copiers);
        let remark = format!(
            "A device that only copied is no part of the mean, and `--device` shows it: {}.",
            copiers.join(", ")
        );
        Mean { devices, remarks: Vec::from_iter((!copiers.is_empty()).then_some(remark)) }
    }

    /// Returns the number that a sum over this kind of device is divided by.
    pub(super) fn count(&self, family: Family) -> f64 {
        self.devices.get(&family).map_or(1, BTreeSet::len) as f64
    }

    /// Where no device of a kind has ops, the counters of all of them count.
    pub(super) fn includes(&self, family: Family, device: usize) -> bool {
        self.devices.get(&family).is_none_or(|devices| devices.contains(&device))
    }
}
