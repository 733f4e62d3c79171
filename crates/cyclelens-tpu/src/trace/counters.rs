//! Hardware counters: their names, and the utilization that follows from them.
//!
//! Ids, indices and formulas are XProf's, as of version 2.24.

use std::collections::BTreeMap;

use cyclelens_model::{Counters, Utilization};

use crate::Chip;

/// The first index of a run of TensorCore counters on tpu7x and on v6e, and their names.
const NAMES: [(u32, Option<u32>, &str); 13] = [
    (0, Some(0), "CYCLES"),
    (10, Some(10), "SCALAR_ALU_INSTRUCTION_0 SCALAR_ALU_INSTRUCTION_1"),
    (28, None, "VECTOR_ISSUE HOLD_VECTOR_ISSUE EUP_INSTRUCTION"),
    (
        31,
        Some(31),
        "VECTOR_ALU_INSTRUCTION_0 VECTOR_ALU_INSTRUCTION_1 VECTOR_ALU_INSTRUCTION_2 VECTOR_ALU_INSTRUCTION_3 VST_INSTRUCTION",
    ),
    (37, Some(37), "VLD_INSTRUCTION_0 VLD_INSTRUCTION_1"),
    (
        48,
        Some(48),
        "MATMUL_VREG_F32_MXU_0 MATMUL_VREG_F32_MXU_1 MATMUL_VREG_BF16_MXU_0 MATMUL_VREG_BF16_MXU_1 MATMUL_VREG_F8_MXU_0 MATMUL_VREG_F8_MXU_1",
    ),
    (56, Some(64), "MXU_BUSY_0 MXU_BUSY_1 MXU_BUSY_2"),
    (61, Some(69), "MATPUSH_CYCLES_MXU_0 MATPUSH_CYCLES_MXU_1"),
    (73, Some(81), "XLU_BUSY_0 XLU_BUSY_1 XLU_BUSY_2"),
    (94, None, "MRB_RESULT_WAIT"),
    (97, None, "TRF_RESULT_WAIT"),
    (102, None, "ERF_RESULT_WAIT"),
    (
        105,
        None,
        "SYNC_WAIT VMEM_STORE_QUEUE_FULL VMEM_READ_AFTER_WRITE_WAIT VMEM_READ_TO_BUSY_BANK",
    ),
];
const STALLS: [&str; 7] = [
    "HOLD_VECTOR_ISSUE",
    "MRB_RESULT_WAIT",
    "TRF_RESULT_WAIT",
    "ERF_RESULT_WAIT",
    "SYNC_WAIT",
    "VMEM_READ_AFTER_WRITE_WAIT",
    "VMEM_READ_TO_BUSY_BANK",
];
pub(super) const CYCLES: &str = "CYCLES";
/// On tpu7x, whose clock varies, the cycles that the units could have used.
const POWERED_CYCLES: &str = "POWER_MANAGER_CYCLES";
/// The sum of all channels' counters. A beat is 32 bytes.
const HBM_BEATS: &str = "HBM_BEATS";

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

/// The index by which tpu7x samples a TensorCore counter. The error lists the names.
pub fn counter_index(name: &str) -> Result<u32, String> {
    let all = || NAMES.iter().flat_map(|(first, _, names)| (*first..).zip(names.split(' ')));
    let found =
        all().find(|(_, known)| known.eq_ignore_ascii_case(counter_name(&name.to_uppercase())));
    found
        .map(|(index, _)| index)
        .ok_or_else(|| all().map(|(_, name)| name).collect::<Vec<_>>().join(", "))
}

/// A TensorCore counter's name without its prefix.
pub fn counter_name(name: &str) -> &str {
    match name.split_once("COUNT_") {
        Some((unit, short)) if unit.is_empty() || unit.contains("_TC_TCS_") => short,
        _ => name,
    }
}

/// The name that formulas know a counter by, from its id.
pub(super) fn name_of(id: u64) -> Option<&'static str> {
    let named = |base: u64, is_v6e: bool| {
        let index = id.checked_sub(base).filter(|offset| offset % 8 == 0)? / 8;
        NAMES.iter().find_map(|&(on_7x, on_v6e, names)| {
            let first = if is_v6e { on_v6e? } else { on_7x };
            names.split(' ').nth(index.checked_sub(first.into())?.try_into().ok()?)
        })
    };
    let (block, in_block) = (id >> 20, id % (1 << 20));
    let is_hbm_of_v6e = (2880..=2942).contains(&block)
        && block % 2 == 0
        && [81_944, 81_952, 81_976, 81_984].contains(&in_block);
    // Each of its two dies has 64 channels.
    let is_hbm_of_7x = matches!(id >> 17, 20_643..20_707 | 24_739..24_803)
        && [5144, 5152, 5176, 5184].contains(&(id % (1 << 17)));
    match id {
        2_847_490_056 | 3_384_360_968 => Some(POWERED_CYCLES),
        _ if is_hbm_of_v6e || is_hbm_of_7x => Some(HBM_BEATS),
        _ => named(3_257_466_888, true)
            .or(named(2_791_874_568, false))
            .or(named(3_328_745_480, false)),
    }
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
        self.count(known.unwrap_or(counter_name(name)), value, 0.0);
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
    pub(super) fn summary(&self, chip: Option<&Chip>, runs: f64) -> Option<Counters> {
        let whole = |&(value, watched): &(f64, f64)| {
            if watched > 0.0 { value * self.time / watched } else { value }
        };
        let values: BTreeMap<&str, f64> =
            self.by_name.iter().map(|(name, count)| (name.as_str(), whole(count))).collect();
        let get = |name: &str| values.get(name).copied();
        let timed =
            chip.filter(|_| !self.is_scaled).map(|chip| self.time * chip.clock_ghz / 1000.0);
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
            let (peak_gib, clock_ghz) = match chip?.name {
                "v6e" => (1525.5, 1.75),
                "tpu7x" => (3433.0, 1.9),
                _ => return None,
            };
            let seconds = get(CYCLES).filter(|&cycles| cycles > 0.0)? / clock_ghz / 1e9;
            Some(32.0 * get(HBM_BEATS)? / (peak_gib * f64::from(1 << 30) * seconds))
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
