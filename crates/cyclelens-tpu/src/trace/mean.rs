//! Chooses the devices that every figure of a report is the mean of.

use std::collections::{BTreeMap, BTreeSet};

use cyclelens_machine::Picoseconds;
use cyclelens_model::timeline::LeftOut;

use super::totals::{Family, Totals};
use super::usage::is_copy;

pub(super) struct Mean {
    /// The indices of the devices that worked.
    devices: BTreeMap<Family, BTreeSet<usize>>,
    /// Says which devices are left out.
    pub(super) remarks: Vec<String>,
}

impl Mean {
    /// Removes from `totals` the runs of each device that did not work while others of its kind did.
    pub(super) fn of(totals: &mut Totals) -> Mean {
        // Each device has the time of its ops, and whether any of them is not a copy.
        let mut ran: BTreeMap<Family, BTreeMap<usize, (i128, bool)>> = BTreeMap::new();
        for ((family, _, name), op) in &totals.ops {
            let (devices, is_copy) = (ran.entry(*family).or_default(), is_copy(name));
            for (device, runs) in &op.runs {
                let (time, computes) = devices.entry(*device).or_default();
                *time += runs.outer_time;
                *computes |= !is_copy;
            }
        }
        let name = |device: usize| totals.devices[device].name.as_str();
        let (mut left_out, mut devices) = (LeftOut::default(), BTreeMap::new());
        for (family, ran) in ran {
            left_out.add(&Vec::from_iter(ran.iter().map(|(&device, &(time, computes))| {
                (name(device), Picoseconds(time as f64).into(), computes)
            })));
            let worked = ran.into_keys().filter(|&device| !left_out.has(name(device)));
            devices.insert(family, BTreeSet::from_iter(worked));
        }
        totals.ops.retain(|(family, ..), op| {
            op.runs.retain(|(device, _)| devices[family].contains(device));
            !op.runs.is_empty()
        });
        totals.program_runs.retain(|&(.., device), _| !left_out.has(name(device)));
        Mean { devices, remarks: left_out.remarks().collect() }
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
