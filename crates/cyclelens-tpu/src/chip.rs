//! Every constant of every TPU generation, for one TensorCore, with its source.
//!
//! Sources: (jax) `jax/_src/tpu_info.py`; (libtpu) seen in the compiler's schedules; (measured)
//! published microbenchmarks on a real chip, for v5e those of RKKatakam/tpu-model; (derived) the
//! official bf16 peak divided by the FLOPs a cycle that the schedule allows.

#[derive(Debug, PartialEq)]
pub struct Chip {
    pub name: &'static str,
    /// The name of a compile-only topology. One-chip names fail on older versions of libtpu.
    pub topology: &'static str,
    pub accelerator_type: &'static str,
    pub device_kind: &'static str,
    /// TensorCores in one JAX device of that topology.
    pub cores: u32,
    /// How far the estimates have been checked against this chip.
    pub validation: &'static str,
    pub(crate) clock_ghz: f64,
    /// (libtpu) The version and variant in the LLO proto.
    pub(crate) proto_id: (i32, &'static str),
    /// (libtpu) MXUs and XLUs in the occupancy table.
    pub(crate) table_id: (u32, u32),
    /// (jax) bf16 FLOPs of one MXU in one cycle.
    pub(crate) mxu_flops: f64,
    pub(crate) mxu_width: u32,
    /// In MiB: (jax) the VMEM of a core, and (libtpu) what a kernel may use unless it asks for more.
    pub(crate) vmem: (u64, u64),
    /// (jax) Operand types that the MXU multiplies faster than bf16, by prefix, with the factor.
    pub(crate) faster_types: &'static [(&'static str, f64)],
    /// (libtpu) Bundles that still run after a branch.
    pub(crate) delay_slots: usize,
    /// (libtpu) The unit of a DMA's size and strides, in bytes.
    pub(crate) granule: u32,
    /// (measured on v4 and v5e) Vector bundles by which the scalar unit can run ahead.
    pub(crate) run_ahead: usize,
    /// (measured) Cycles from a vector store to a load of the same words, where the chip needs
    /// more than its compiler leaves.
    pub(crate) store_to_load: Option<usize>,
    /// (measured) Whether the constants of `overlay` are known to hold.
    pub(crate) has_known_overlays: bool,
    /// Achieved HBM bandwidth, in GB/s.
    pub(crate) read_bandwidth: f64,
    pub(crate) write_bandwidth: f64,
    /// What the timing borrows from another generation.
    pub(crate) borrowed: Option<&'static str>,
}

/// DMA latencies in nanoseconds. All are measured on v5e, and assumed elsewhere.
pub(crate) mod dma {
    /// The start-up of the smallest read. It grows to `READ_START` at `FULL_START_BYTES`.
    pub(crate) const SMALL_READ_START: f64 = 300.0;
    pub(crate) const READ_START: f64 = 404.0;
    pub(crate) const FULL_START_BYTES: f64 = 65_536.0;
    pub(crate) const WRITE_START: f64 = 230.0;
    /// A read's start-up pauses while written data moves, for at most this long.
    pub(crate) const READ_PAUSE: f64 = 400.0;
    /// While a read is ready too, each written byte costs this much more.
    pub(crate) const MIXED_PER_BYTE: f64 = 0.2e-3;
    /// The cost of each piece of a transfer whose pieces lie `WIDE_STRIDE` lengths apart or more.
    pub(crate) const WIDE_PIECE: f64 = 0.65;
    pub(crate) const WIDE_STRIDE: f64 = 8.0;
}

/// How a program runs that is too long for the core's memory. All are measured on v5e.
pub(crate) mod overlay {
    /// In bundles that are not empty.
    pub(crate) const CAPACITY: usize = 65_536;
    pub(crate) const LENGTH: usize = 21_700;
    /// In nanoseconds: going to a neighbouring overlay, which is there already, and fetching another.
    pub(crate) const SWITCH: f64 = 300.0;
    pub(crate) const LOAD: f64 = 7_700.0;
}

/// (measured) v5e's achieved bandwidths over its peak of 820 GB/s (jax).
const READ_SHARE: f64 = 751.0 / 820.0;
const WRITE_SHARE: f64 = 655.0 / 820.0;
const INTEGERS: &[(&str, f64)] = &[("int8", 2.0), ("uint8", 2.0), ("int4", 4.0), ("uint4", 4.0)];
const FROM_V5E: &str =
    "DMA latencies, and the share of peak HBM bandwidth that is reached, are assumed to be v5e's.";

pub static CHIPS: [Chip; 5] = [
    Chip {
        name: "v4",
        topology: "v4:2x2x1",
        accelerator_type: "v4-8",
        device_kind: "TPU v4",
        cores: 1,
        validation: "Not validated on v4: no whole kernel has been compared with a real chip.",
        clock_ghz: 1.05, // measured
        proto_id: (3, ""),
        table_id: (4, 2),
        mxu_flops: 2.0 * 128.0 * 128.0,
        mxu_width: 128,
        vmem: (16, 16),
        faster_types: &[],
        delay_slots: 1,
        granule: 512,
        run_ahead: 20,
        store_to_load: None,
        has_known_overlays: false,
        read_bandwidth: 615.0 * READ_SHARE,
        write_bandwidth: 615.0 * WRITE_SHARE,
        borrowed: Some(FROM_V5E),
    },
    Chip {
        name: "v5e",
        topology: "v5e:2x2",
        accelerator_type: "v5litepod-4",
        device_kind: "TPU v5 lite",
        cores: 1,
        validation: "Compared with 128 kernels timed on a real v5e, which also guided the model: \
                     the median error is 0.9%, and the worst 9%, on paged attention. How the \
                     splash attention ones were launched is inferred.",
        clock_ghz: 1.5, // measured
        proto_id: (4, "lite"),
        table_id: (4, 3),
        mxu_flops: 2.0 * 128.0 * 128.0,
        mxu_width: 128,
        vmem: (128, 16),
        faster_types: INTEGERS,
        delay_slots: 4,
        granule: 32,
        run_ahead: 12,
        store_to_load: Some(10),
        has_known_overlays: true,
        read_bandwidth: 820.0 * READ_SHARE,
        write_bandwidth: 820.0 * WRITE_SHARE,
        borrowed: None,
    },
    Chip {
        name: "v5p",
        topology: "v5p:2x2x1",
        accelerator_type: "v5p-8",
        device_kind: "TPU v5",
        cores: 2,
        validation: "Not validated on v5p: no measurement is available, and the clock is derived.",
        clock_ghz: 1.75, // derived
        proto_id: (4, ""),
        table_id: (4, 3),
        mxu_flops: 2.0 * 128.0 * 128.0,
        mxu_width: 128,
        vmem: (64, 16),
        faster_types: INTEGERS,
        delay_slots: 4,
        granule: 32,
        run_ahead: 12,
        store_to_load: None,
        has_known_overlays: false,
        read_bandwidth: 1230.0 * READ_SHARE,
        write_bandwidth: 1230.0 * WRITE_SHARE,
        borrowed: Some(FROM_V5E),
    },
    Chip {
        name: "v6e",
        topology: "v6e:2x2",
        accelerator_type: "v6e-4",
        device_kind: "TPU v6 lite",
        cores: 1,
        validation: "Barely validated on v6e: in the one measured kernel available, compute took \
                     about 20% longer than its schedule. The clock is derived.",
        clock_ghz: 1.75, // derived
        proto_id: (5, ""),
        table_id: (2, 2),
        mxu_flops: 4.0 * 256.0 * 256.0,
        mxu_width: 256,
        vmem: (128, 32),
        faster_types: INTEGERS,
        delay_slots: 4,
        granule: 32,
        run_ahead: 12,
        store_to_load: None,
        has_known_overlays: false,
        read_bandwidth: 1640.0 * READ_SHARE,
        write_bandwidth: 1640.0 * WRITE_SHARE,
        borrowed: Some(FROM_V5E),
    },
    Chip {
        name: "tpu7x",
        topology: "tpu7x:2x2x1",
        accelerator_type: "tpu7x-8",
        device_kind: "TPU7x",
        cores: 1,
        validation: "Barely validated on tpu7x: the two published timings of one kernel are \
                     estimated about 18% too slow. The clock is derived.",
        clock_ghz: 2.2, // derived
        proto_id: (6, ""),
        table_id: (2, 2),
        mxu_flops: 4.0 * 256.0 * 256.0,
        mxu_width: 256,
        vmem: (64, 32),
        faster_types: &[("float8", 2.0)],
        delay_slots: 6,
        granule: 32,
        run_ahead: 12,
        store_to_load: None,
        has_known_overlays: false,
        read_bandwidth: 3160.0, // measured
        write_bandwidth: 3160.0 * WRITE_SHARE / READ_SHARE,
        borrowed: Some(
            "DMA latencies, and the ratio of write to read speed, are assumed to be v5e's.",
        ),
    },
];

impl Chip {
    /// v6e.
    pub const DEFAULT: &Chip = &CHIPS[3];

    /// The error lists the targets that exist.
    pub fn named(name: &str) -> Result<&'static Chip, String> {
        CHIPS.iter().find(|chip| chip.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = CHIPS.iter().map(|chip| chip.name).collect();
            format!("unknown target `{name}`; choose one of {}", names.join(", "))
        })
    }

    /// By the name that a trace gives it, such as `TPU v6 Lite`.
    pub(crate) fn of_device(kind: &str) -> Option<&'static Chip> {
        let name = kind.to_lowercase().replace("tpu", "").replace(' ', "").replace("lite", "e");
        let name = match name.trim_start_matches('v') {
            "7x" | "7" => "tpu7x",
            "5" => "v5p",
            _ => &name,
        };
        Chip::named(name).ok()
    }

    /// FLOPs of one MXU in one cycle, for operands of these two types.
    pub(crate) fn mxu_flops_for(&self, dtypes: &[String]) -> f64 {
        let factor = |dtype: &String| {
            let faster = self.faster_types.iter().find(|(prefix, _)| dtype.starts_with(prefix));
            faster.map_or(1.0, |(_, factor)| *factor)
        };
        self.mxu_flops * dtypes.iter().map(factor).reduce(f64::min).unwrap_or(1.0)
    }
}
