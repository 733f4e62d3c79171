//! A TPU as the simulation sees it. Figures are for one TensorCore, but HBM's are for one device.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Arithmetic, Benchmarked, Bytes, Core, Evidence, GigabytesPerSecond, Gigahertz, Nanoseconds,
    Parameter, Predicted,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    /// What `--target` calls it.
    pub name: String,
    /// It rises whenever a change to the model moves this chip's estimates.
    pub revision: u32,
    /// It is added to `revision` for predictions, and rises with changes that move only those.
    pub prediction_revision: u32,
    pub names: Names,
    pub signature: Signature,
    pub dialect: Dialect,
    /// The rate at which it runs unless a program asks for another.
    pub clock: Parameter<Gigahertz>,
    /// The rates that are known, by the value of `--xla_tpu_dvfs_p_state` that asks for each. A chip
    /// without this has one rate.
    pub p_states: Option<Parameter<BTreeMap<String, Gigahertz>>>,
    /// The TensorCores in one JAX device.
    pub cores: Parameter<u32>,
    /// With no chip present, libtpu takes each of those cores for a device of its own.
    pub compiles_for_one_core: Option<Parameter<bool>>,
    /// The bundles that still run after a branch.
    pub delay_slots: Parameter<usize>,
    /// The number of vector bundles by which the scalar unit can run ahead.
    pub run_ahead: Parameter<usize>,
    /// The cycles from a vector store to a load of the same words. It is given only where the chip
    /// is known to need more than its compiler leaves.
    pub store_to_load: Option<Parameter<usize>>,
    /// The bundles of code that the core holds, not counting empty ones.
    pub code_capacity: Parameter<usize>,
    /// How longer code is fetched, where that is known.
    pub overlays: Option<Parameter<Overlays>>,
    pub core: Core,
    pub arithmetic: Arithmetic,
    pub mxu: Mxu,
    pub vmem: Vmem,
    pub hbm: Hbm,
    pub dma: Dma,
    pub link: Link,
    pub devices_per_chip: Parameter<u32>,
    /// The chips along each axis of each slice that can be compiled for, from the smallest. A slice
    /// of one chip fails on older versions of libtpu.
    pub slices: Parameter<Vec<Vec<u32>>>,
    /// What the accuracy benchmark found. It comes from `accuracy.json`, which the benchmark writes.
    pub benchmarked: Option<Benchmarked>,
    /// The same for predictions, from `predictions.json`.
    pub predicted: Option<Predicted>,
    /// Its profiler can sample hardware counters, as XProf's documentation says.
    #[serde(default)]
    pub samples_counters: bool,
}

/// What JAX, libtpu and XProf call the chip.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Names {
    /// A compile-only topology is named by this and a slice, as in `v6e:2x4`.
    pub family: String,
    pub accelerator_type: String,
    pub device_kind: String,
    /// What follows `TPU v` in a trace, with `e` for `Lite`.
    pub in_traces: Vec<String>,
}

/// What tells the chip's dumps from other chips'.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    /// The version and the variant in the LLO proto.
    pub proto_version: i32,
    #[serde(default)]
    pub proto_variant: String,
    /// The numbers of units in the occupancy table.
    pub mxus: u32,
    pub xlus: u32,
    /// Its matmuls' results are popped from a buffer (`.mrb`) rather than from a queue (`.mrf`).
    #[serde(default)]
    pub has_result_buffer: bool,
}

/// What one must know to read a chip's listings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dialect {
    /// The unit of a DMA's size and strides.
    pub granule: Parameter<Bytes>,
    /// The unit of a DMA's `steps_per_stride`.
    pub piece_unit: Parameter<Bytes>,
    /// The rows of a vector register.
    pub sublanes: Parameter<u32>,
    /// The 32-bit words that scalar memory has at most.
    pub smem_words: Parameter<u32>,
    /// The allocation in whose first word the runtime leaves the core's index, unless a listing says
    /// otherwise.
    pub core_index_allocation: Parameter<u32>,
    /// A copy to another device names that device's chip in this many low bits of an argument.
    pub peer_bits: Parameter<u32>,
    /// The most cycles for which a weight push holds its MXU's input.
    pub longest_push: Parameter<usize>,
    /// The most cycles that an MXU takes to give its first result.
    pub longest_mxu_latency: Parameter<usize>,
}

/// Code that is too long for the core is fetched in pieces, called overlays.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Overlays {
    /// The bundles in one overlay, not counting empty ones.
    pub length: usize,
    /// The time to go on to a neighbouring overlay, which has been fetched already.
    pub switch: Nanoseconds,
    /// The time to fetch any other overlay.
    pub load: Nanoseconds,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mxu {
    /// Its rows, and its columns.
    pub width: Parameter<u32>,
    /// The bf16 FLOPs of one MXU in one cycle.
    pub flops_per_cycle: Parameter<f64>,
    /// How many times as fast as bf16 it multiplies other types, by the start of their names.
    pub faster_types: Parameter<BTreeMap<String, f64>>,
    /// The share of its busy time that the chip takes beyond any schedule.
    pub loss: Parameter<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vmem {
    pub capacity: Parameter<Bytes>,
    /// What the compiler lets a kernel use unless it asks for more.
    pub usual_limit: Parameter<Bytes>,
}

/// The HBM of one JAX device. Its cores share the bandwidth, and one core alone can use all of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hbm {
    pub capacity: Parameter<Bytes>,
    pub peak: Parameter<GigabytesPerSecond>,
    /// The bandwidths that are really reached, which are below the peak.
    pub read: Parameter<GigabytesPerSecond>,
    pub write: Parameter<GigabytesPerSecond>,
    /// The GiB a second that XProf divides by to turn HBM's counters into a share of its bandwidth.
    /// Only chips whose hardware counters are known have this.
    pub counted_peak: Option<Parameter<f64>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dma {
    /// The start-up of the smallest read. It grows to `read_start` at `full_start_size`.
    pub small_read_start: Parameter<Nanoseconds>,
    pub read_start: Parameter<Nanoseconds>,
    pub full_start_size: Parameter<Bytes>,
    pub write_start: Parameter<Nanoseconds>,
    /// A read's start-up pauses while written data moves, for at most this long.
    pub read_pause: Parameter<Nanoseconds>,
    /// The part of HBM's time that writes get while a read is ready too.
    pub write_share: Parameter<f64>,
    /// While both are ready, data takes longer by this share.
    pub turnaround: Parameter<f64>,
    /// The extra time for each piece of a transfer whose pieces lie far apart.
    pub wide_piece: Parameter<Nanoseconds>,
    /// Pieces lie far apart from this many times their length.
    pub wide_stride: Parameter<f64>,
}

/// The links that join a chip to its neighbours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    /// What one link carries in one direction.
    pub bandwidth: Parameter<GigabytesPerSecond>,
    /// The time of one hop.
    pub latency: Parameter<Nanoseconds>,
    /// What passes between the two devices of one chip. Where it is not known, a link's is taken.
    pub within_chip: Option<Parameter<GigabytesPerSecond>>,
    pub rings: Parameter<Rings>,
}

/// When a link joins the two ends of a slice's axis.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rings {
    /// The axis must have a multiple of this many chips.
    pub length: u32,
    /// So must all the other axes.
    pub needs_every_axis: bool,
}

impl Dma {
    /// Returns the start-up of a read, which grows with its size up to a limit.
    pub fn read_start_for(&self, size: Bytes) -> Nanoseconds {
        let (small, full) = (self.small_read_start.value, self.read_start.value);
        small + (full - small) * (size.0 as f64 / self.full_start_size.value.0 as f64).min(1.0)
    }
}

impl Machine {
    /// Returns the machine that libtpu compiles for.
    pub fn as_compiled(&self) -> Machine {
        let mut compiled = self.clone();
        if self.compiles_for_one_core.as_ref().is_some_and(|it| it.value) {
            let cores = std::mem::replace(&mut compiled.cores.value, 1);
            compiled.devices_per_chip.value *= cores;
            compiled.hbm.capacity.value.0 /= u64::from(cores);
        }
        compiled
    }

    /// Returns the number of devices in its largest slice.
    pub fn most_devices(&self) -> u32 {
        let chips = self.slices.value.iter().map(|slice| slice.iter().product::<u32>()).max();
        chips.unwrap_or(0) * self.devices_per_chip.value
    }

    /// Returns the clock rate for a program that asks for this p-state or for none, if it is known.
    pub fn clock_in(&self, p_state: Option<&str>) -> Option<Gigahertz> {
        match self.p_states.as_ref().zip(p_state) {
            Some((known, p_state)) => known.value.get(p_state).copied(),
            None => Some(self.clock.value),
        }
    }

    pub fn fastest_clock(&self) -> Gigahertz {
        let rates = self.p_states.iter().flat_map(|known| known.value.values());
        Gigahertz(rates.map(|rate| rate.0).fold(self.clock.value.0, f64::max))
    }

    /// Returns the other chip that `parameter`, one of this machine's, is borrowed from.
    pub fn lender_of<'a, T>(&self, parameter: &'a Parameter<T>) -> Option<&'a str> {
        parameter.chip.as_deref().filter(|chip| *chip != self.name)
    }

    /// Says how far predictions for this machine have been checked against the real chip.
    pub fn accuracy_of_predictions(&self) -> String {
        let name = &self.name;
        let unchecked = || {
            format!(
                "Predictions for {name} have not been compared with a real chip, so they have no range."
            )
        };
        self.predicted.as_ref().map_or_else(unchecked, |results| results.sentence(name))
    }

    /// Says how far this machine's estimates have been checked against the real chip.
    pub fn accuracy(&self) -> String {
        let name = &self.name;
        let is_derived = self.clock.evidence == Evidence::Derived;
        let clock = if is_derived { ", and the clock is derived" } else { "" };
        let unchecked = || {
            format!(
                "Not validated on {name}: no compiled estimate has been compared with a real chip{clock}."
            )
        };
        self.benchmarked.as_ref().map_or_else(unchecked, |results| results.sentence(name))
    }
}

impl Mxu {
    /// Returns the FLOPs of one MXU in one cycle, for a matmul whose operands have these types.
    pub fn flops_per_cycle_for(&self, dtypes: &[String]) -> f64 {
        let factor = |dtype: &String| {
            let mut faster = self.faster_types.value.iter();
            faster.find(|(start, _)| dtype.starts_with(*start)).map_or(1.0, |(_, factor)| *factor)
        };
        self.flops_per_cycle.value * dtypes.iter().map(factor).reduce(f64::min).unwrap_or(1.0)
    }
}
