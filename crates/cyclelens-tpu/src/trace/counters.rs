//! The utilization that follows from hardware counters. The formulas are XProf's, as of 2.24.

use std::collections::BTreeMap;

use cyclelens_machine::counters::{
    BEAT_BYTES, CYCLES, HBM_BEATS, POWERED_CYCLES, name_of, short_name,
};
use cyclelens_machine::{Gigahertz, Machine, Picoseconds};
use cyclelens_model::{Counters, Utilization};

const STALLS: [&str; 7] = [
    "HOLD_VECTOR_ISSUE",
    "MRB_RESULT_WAIT",
    "TRF_RESULT_WAIT",
    "ERF_RESULT_WAIT",
    "SYNC_WAIT",
    "VMEM_READ_AFTER_WRITE_WAIT",
    "VMEM_READ_TO_BUSY_BANK",
];

/// Counts over some stretches of time, in picoseconds.
#[derive(Clone, Default)]
pub(super) struct Counted {
    /// Each counter's count, and the time for which it was watched.
    pub(super) by_name: BTreeMap<String, (f64, f64)>,
    /// Zero for counters of a whole capture, whose length only the counters tell.
    pub(super) time: f64,
    /// Some counts were scaled, so only ratios among them are known.
    pub(super) is_scaled: bool,
}

impl Counted {
    pub(super) fn count(&mut self, name: &str, value: f64, watched: f64) {
        match self.by_name.get_mut(name) {
            Some(known) => *known = (known.0 + value, known.1 + watched),
            None => drop(self.by_name.insert(name.to_owned(), (value, watched))),
        }
    }

    /// A whole capture's counter, under its own name and, if it is one of a sum, under that too.
    pub(super) fn count_whole(&mut self, id: Option<u64>, name: &str, value: f64) {
        let known = id.and_then(name_of);
        self.count(known.unwrap_or(short_name(name)), value, 0.0);
        if known == Some(HBM_BEATS) {
            self.count(name, value, 0.0);
        }
    }

    pub(super) fn add(&mut self, other: &Counted) {
        self.time += other.time;
        self.is_scaled |= other.is_scaled;
        other.by_name.iter().for_each(|(name, &(value, watched))| self.count(name, value, watched));
    }

    /// Counts are given for one of `runs`.
    pub(super) fn summary(
        &self,
        chip: Option<&Machine>,
        clock: Option<Gigahertz>,
        runs: f64,
    ) -> Option<Counters> {
        let whole = |&(value, watched): &(f64, f64)| {
            if watched > 0.0 { value * self.time / watched } else { value }
        };
        let values: BTreeMap<&str, f64> =
            self.by_name.iter().map(|(name, count)| (name.as_str(), whole(count))).collect();
        let get = |name: &str| values.get(name).copied();
        let timed = clock.filter(|_| !self.is_scaled);
        let timed = timed.map(|clock| clock.cycles_in_picoseconds(Picoseconds(self.time)).0);
        let cycles = get(POWERED_CYCLES).or(get(CYCLES)).or(timed).filter(|&cycles| cycles > 0.0);
        let slots = |stem: &str, count: u32| {
            let sum: Option<f64> = (0..count).map(|slot| get(&format!("{stem}_{slot}"))).sum();
            Some(sum? / f64::from(count) / cycles?)
        };
        // `BUSY_n` counts the cycles in which exactly n units are busy.
        let busy = |unit: &str| {
            Some(
                (0.5 * get(&format!("{unit}_BUSY_1"))? + get(&format!("{unit}_BUSY_2"))?) / cycles?,
            )
        };
        let share = |name: &str| Some(get(name)? / cycles?);
        let hbm = || {
            let peak = chip?.hbm.counted_peak.as_ref()?.value;
            let seconds = get(CYCLES).filter(|&cycles| cycles > 0.0)? / clock?.0 / 1e9;
            let most_bytes = peak * f64::from(1 << 30) * seconds;
            Some(BEAT_BYTES * get(HBM_BEATS)? / most_bytes)
        };
        (!values.is_empty()).then(|| Counters {
            whole_capture: self.time == 0.0,
            utilization: Utilization {
                mxu: busy("MXU"),
                xlu: busy("XLU"),
                valu: slots("VECTOR_ALU_INSTRUCTION", 4),
                scalar: slots("SCALAR_ALU_INSTRUCTION", 2),
                load: slots("VLD_INSTRUCTION", 2),
                store: share("VST_INSTRUCTION"),
                ..Utilization::default()
            },
            hbm: hbm(),
            stalls: STALLS
                .iter()
                .filter_map(|&name| Some((name.to_owned(), share(name)?)))
                .collect(),
            values: values.iter().map(|(&name, value)| (name.to_owned(), value / runs)).collect(),
        })
    }
}
