//! A TPU of which only peak rates and sizes are known. That is enough for a floor, and not for cycles.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Bytes, GigabytesPerSecond, Parameter};

/// One entry of `datasheets.toml`. All figures are for one JAX device, which is one TensorCore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Datasheet {
    /// What `--target` calls it.
    pub name: String,
    pub device_kind: String,
    /// Its `ChipVersion` in JAX, which is also what follows `TPU v` in a trace.
    pub version: String,
    pub devices_per_chip: Parameter<u32>,
    pub mxus: Parameter<u32>,
    /// Its matmuls' results are popped from a buffer rather than from a queue.
    pub has_result_buffer: Parameter<bool>,
    pub vmem_capacity: Parameter<Bytes>,
    pub smem_capacity: Parameter<Bytes>,
    pub hbm_capacity: Parameter<Bytes>,
    pub hbm_peak: Parameter<GigabytesPerSecond>,
    /// The FLOPs a second, by the start of an MLIR type's name.
    pub matmul_peaks: Parameter<BTreeMap<String, f64>>,
}

impl Datasheet {
    pub fn bf16_peak(&self) -> Option<f64> {
        self.matmul_peaks.value.get("bf16").copied()
    }

    /// Returns the most FLOPs a second of a matmul whose operands have these types, as MLIR names them.
    ///
    /// Two types together are no faster than the faster one, and a wide type is no faster than `bf16`.
    /// A narrow type with no published peak could have any speed.
    pub fn matmul_peak(&self, types: [&str; 2]) -> Option<f64> {
        let peak = |name: &str| match name {
            "f16" | "f32" | "i16" | "i32" => self.bf16_peak(),
            _ => {
                let mut peaks = self.matmul_peaks.value.iter();
                peaks.find(|(start, _)| name.starts_with(*start)).map(|(_, peak)| *peak)
            }
        };
        Some(peak(types[0])?.max(peak(types[1])?))
    }

    /// Says how far its floors have been checked against the real chip.
    pub fn accuracy(&self) -> String {
        let Datasheet { name, matmul_peaks, .. } = self;
        format!(
            "Never validated on {name}: no kernel has been compared with a real chip. The peak rates \
             are those in JAX's {}.",
            matmul_peaks.source
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_type_gets_a_lower_peak_than_it_may_have() {
        let [inference, training] = ["tpu8i", "tpu8t"].map(|it| Datasheet::named(it).unwrap());
        assert_eq!(inference.matmul_peak(["f32", "bf16"]), Some(1.101e15 / 2.0));
        assert_eq!(inference.matmul_peak(["bf16", "f8E4M3FN"]), Some(8.808e15 / 2.0));
        assert_eq!(inference.matmul_peak(["i8", "i8"]), None);
        assert_eq!(inference.matmul_peak(["f8E5M2", "i4"]), None);
        assert_eq!(training.matmul_peak(["f8E5M2", "i4"]), Some(11.9538e15));
        assert_eq!(training.matmul_peak(["f4E2M1FN", "f4E2M1FN"]), None);
    }
}
