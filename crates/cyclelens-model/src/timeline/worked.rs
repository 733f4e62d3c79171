//! Tells the devices that worked from those that would only dilute the mean.

use std::collections::BTreeMap;

use cyclelens_machine::Microseconds;

use crate::format::time;

/// A device worked if its ops took this share of the time of the busiest one's.
const LEAST_WORK: f64 = 0.01;

/// The devices that are no part of the mean, each with the time of its ops.
#[derive(Default)]
pub struct LeftOut {
    copiers: BTreeMap<String, Microseconds>,
    barely_used: BTreeMap<String, Microseconds>,
}

impl LeftOut {
    /// Takes all the devices of one kind: each one's name, the time of its ops, and whether it ran
    /// anything but copies. At least one of them stays in the mean.
    pub fn add(&mut self, devices: &[(&str, Microseconds, bool)]) {
        let do_any_compute = devices.iter().any(|&(.., computes)| computes);
        let candidates = devices.iter().filter(|&&(.., computes)| computes == do_any_compute);
        let busiest = candidates.map(|(_, time, _)| time.0).fold(0.0, f64::max);
        for &(name, time, computes) in devices {
            if computes != do_any_compute {
                self.copiers.insert(name.to_owned(), time);
            } else if busiest > 0.0 && time.0 < LEAST_WORK * busiest {
                self.barely_used.insert(name.to_owned(), time);
            }
        }
    }

    pub fn has(&self, device: &str) -> bool {
        self.copiers.contains_key(device) || self.barely_used.contains_key(device)
    }

    /// Names them, in a sentence for each reason.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let reasons = [
            ("that only copied", &self.copiers),
            ("with under 1% of the busiest one's time", &self.barely_used),
        ];
        reasons.into_iter().filter(|(_, devices)| !devices.is_empty()).map(|(reason, devices)| {
            let named = devices.iter().map(|(name, taken)| format!("{name} ({})", time(*taken)));
            let named = Vec::from_iter(named).join(", ");
            format!("A device {reason} is no part of the mean, and `--device` shows it: {named}.")
        })
    }
}
