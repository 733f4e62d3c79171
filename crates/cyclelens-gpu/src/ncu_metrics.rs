//! What Nsight Compute's metrics say of a whole kernel: its throughput, its bytes and its FLOPs.

use std::collections::BTreeMap;

use cyclelens_machine::Bytes;
use cyclelens_model::{HbmTraffic, Throughput};

/// How the names of the metrics that are kept start.
const KEPT: [&str; 18] = [
    "device__attribute_",
    "dram__bytes",
    "dram__throughput",
    "gpc__cycles",
    "gpc__elapsed",
    "gpu__dram_throughput",
    "gpu__time",
    "l1tex__throughput",
    "launch__",
    "lts__throughput",
    "sm__cycles_active",
    "sm__inst_executed_pipe_",
    TENSOR_OPS,
    "sm__pipe_",
    "sm__sass_thread_inst_executed_op_",
    "sm__throughput",
    "smsp__cycles_elapsed",
    "smsp__sass_thread_inst_executed_op_",
];
const TENSOR_OPS: &str = "sm__ops_path_tensor_";

/// The sum and the number of the values that each metric had, over a kernel's launches.
#[derive(Default)]
pub(crate) struct Metrics(BTreeMap<String, (f64, f64)>);

impl Metrics {
    pub(crate) fn add(&mut self, name: &str, value: f64) {
        if KEPT.iter().any(|stem| name.starts_with(stem)) {
            let sum = self.0.entry(name.to_owned()).or_default();
            *sum = (sum.0 + value, sum.1 + 1.0);
        }
    }

    pub(crate) fn mean(&self, name: &str) -> Option<f64> {
        self.0.get(name).map(|(sum, count)| sum / count)
    }

    fn means(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().map(|(name, (sum, count))| (name.as_str(), sum / count))
    }

    /// `over` is `elapsed` for all cycles, or `active` for those in which the unit had work.
    fn share(&self, counter: &str, over: &str) -> Option<f64> {
        Some(self.mean(&format!("{counter}.avg.pct_of_peak_sustained_{over}"))? / 100.0)
    }

    /// Some reports have a multiprocessor's share only for the cycles in which it was active.
    fn share_in_multiprocessor(&self, counter: &str) -> Option<f64> {
        self.share(counter, "elapsed").or_else(|| {
            let elapsed = self.mean("gpc__cycles_elapsed.max").filter(|&it| it > 0.0)?;
            Some(self.share(counter, "active")? * self.mean("sm__cycles_active.avg")? / elapsed)
        })
    }

    /// Returns the share of the multiprocessors' active cycles in which the tensor cores worked.
    pub(crate) fn tensor_share(&self) -> Option<f64> {
        let over = |cycles| tensor_pipes().find_map(|pipe| self.share(&pipe, cycles));
        over("active").or(over("elapsed"))
    }

    pub(crate) fn throughput(&self) -> Option<Throughput> {
        let dram = ["gpu__dram_throughput", "dram__throughput"];
        let counted = Throughput {
            dram: dram.iter().find_map(|counter| self.share(counter, "elapsed")),
            l2: self.share("lts__throughput", "elapsed"),
            l1: self.share_in_multiprocessor("l1tex__throughput"),
            sm: self.share("sm__throughput", "elapsed"),
            tensor: tensor_pipes().find_map(|pipe| self.share_in_multiprocessor(&pipe)),
            fp64: self.share_in_multiprocessor("sm__pipe_fp64_cycles_active"),
        };
        let has_work = self.dram_bytes().is_some() || self.wide_flops().is_some();
        (has_work || counted != Throughput::default()).then_some(counted)
    }

    pub(crate) fn dram_bytes(&self) -> Option<HbmTraffic> {
        let bytes = |name| Some(Bytes(self.mean(name)?.round() as u64));
        Some(HbmTraffic {
            read: bytes("dram__bytes_read.sum")?,
            written: bytes("dram__bytes_write.sum")?,
        })
    }

    /// Returns how often threads ran an instruction such as `ffma`.
    fn runs_of(&self, instruction: &str) -> Option<f64> {
        ["smsp", "sm"].into_iter().find_map(|unit| {
            let name = format!("{unit}__sass_thread_inst_executed_op_{instruction}_pred_on.sum");
            self.mean(&name).or_else(|| {
                let rate = self.mean("smsp__cycles_elapsed.avg.per_second")?;
                let cycles = rate * self.mean("gpu__time_duration.sum")? / 1e9;
                Some(self.mean(&format!("{name}.per_cycle_elapsed"))? * cycles)
            })
        })
    }

    /// `kind` is `h`, `f` or `d`, and `width` is `2` for Blackwell's pairs of floats.
    fn arithmetic(&self, kind: char, width: &str) -> Option<f64> {
        let [add, multiply, both] =
            ["add", "mul", "fma"].map(|op| self.runs_of(&format!("{kind}{op}{width}")));
        Some(add? + multiply? + 2.0 * both?)
    }

    /// Returns the FLOPs of 32 and 64 bits outside the tensor cores.
    pub(crate) fn wide_flops(&self) -> Option<f64> {
        let pairs = self.arithmetic('f', "2").unwrap_or(0.0);
        let is_idle = self.share("sm__pipe_fp64_cycles_active", "active") == Some(0.0);
        let doubles = self.arithmetic('d', "").or(is_idle.then_some(0.0))?;
        Some(self.arithmetic('f', "")? + 2.0 * pairs + doubles)
    }

    /// Returns the FLOPs of 16 bits outside the tensor cores. Each instruction works on a pair.
    pub(crate) fn half_flops(&self) -> Option<f64> {
        let pipes = ["sm__inst_executed_pipe_fp16", "sm__inst_executed_pipe_fma_type_fp16"];
        let is_idle = pipes.iter().find_map(|pipe| self.share(pipe, "active")) == Some(0.0);
        self.arithmetic('h', "").map(|count| 2.0 * count).or(is_idle.then_some(0.0))
    }

    /// Returns the operations of the tensor cores, where a multiply and an add are two.
    ///
    /// The counters overlap: `src_fp16` holds all of `op_hmma_src_fp16_dst_fp32_sparsity_off`. So
    /// only those count that are part of no other, and none do if two of those still overlap.
    pub(crate) fn tensor_flops(&self) -> Option<f64> {
        let paths = self.means().filter_map(|(name, count)| {
            Some((TensorPath::of(name.strip_prefix(TENSOR_OPS)?.strip_suffix(".sum")?)?, count))
        });
        let mut paths = Vec::from_iter(paths);
        if paths.is_empty() {
            return None;
        }
        paths.retain(|(_, count)| *count > 0.0);
        let others = |path| paths.iter().map(|(it, _)| it).filter(move |it| *it != path);
        let widest = paths.iter().filter(|(path, _)| !others(path).any(|it| it.holds(path)));
        let widest = Vec::from_iter(widest);
        let overlaps = |(a, _): &&(TensorPath, f64)| {
            widest.iter().any(|(other, _)| other != a && other.overlaps(a))
        };
        (!widest.iter().any(overlaps)).then(|| widest.iter().fold(0.0, |sum, it| sum + it.1))
    }
}

/// Chips have different names for it.
fn tensor_pipes() -> impl Iterator<Item = String> {
    ["cycles_active", "cycles_active_v2", "op_hmma_cycles_active", "subpipe_hmma_cycles_active"]
        .into_iter()
        .map(|pipe| format!("sm__pipe_tensor_{pipe}"))
}

/// What a counter such as `op_hmma_src_fp16_dst_fp32_sparsity_off` counts.
#[derive(PartialEq)]
struct TensorPath<'a> {
    operands: Vec<&'a str>,
    /// The instruction, the result's type and the sparsity. An empty one stands for any.
    conditions: [&'a str; 3],
}

impl TensorPath<'_> {
    fn of(name: &str) -> Option<TensorPath<'_>> {
        let (instruction, rest) = name.split_once("src_")?;
        let (rest, sparsity) = rest.split_once("_sparsity_").unwrap_or((rest, ""));
        let (operands, result) = rest.split_once("_dst_").unwrap_or((rest, ""));
        let operands = operands.split('_').collect();
        Some(TensorPath { operands, conditions: [instruction, result, sparsity] })
    }

    fn holds(&self, other: &TensorPath) -> bool {
        let mut conditions = self.conditions.iter().zip(other.conditions);
        other.operands.iter().all(|it| self.operands.contains(it))
            && conditions.all(|(ours, theirs)| ours.is_empty() || *ours == theirs)
    }

    fn overlaps(&self, other: &TensorPath) -> bool {
        let mut conditions = self.conditions.iter().zip(other.conditions);
        other.operands.iter().any(|it| self.operands.contains(it))
            && conditions.all(|(a, b)| a.is_empty() || b.is_empty() || *a == b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor_flops(counters: &[(&str, f64)]) -> Option<f64> {
        let mut metrics = Metrics::default();
        for (name, count) in counters {
            metrics.add(&format!("{TENSOR_OPS}{name}.sum"), *count);
        }
        metrics.tensor_flops()
    }

    #[test]
    fn an_operation_of_the_tensor_cores_counts_once() {
        let halves = [("src_fp16", 12.0), ("op_hgmma_src_fp16_sparsity_off", 12.0)];
        let others = [("src_fp8_sparsity_off", 5.0), ("src_int8", 0.0)];
        assert_eq!(tensor_flops(&[halves, others].concat()), Some(17.0));
        let mixed = ("src_fp16_bf16_tf32_dst_fp32", 9.0);
        assert_eq!(tensor_flops(&[mixed, ("src_bf16_dst_fp32_sparsity_off", 9.0)]), Some(9.0));
        assert_eq!(tensor_flops(&[mixed, ("src_fp16", 9.0)]), None);
        assert_eq!(tensor_flops(&[("src_int8", 0.0)]), Some(0.0));
        assert_eq!(tensor_flops(&[]), None);
    }
}
