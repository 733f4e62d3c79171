//! The FLOPs and the bytes that Nsight Compute has counted, for a kernel and for its lines.

use cyclelens_machine::Bytes;
use cyclelens_model::{HbmTraffic, Kernel, OpWork, Requested, Throughput};

use crate::isa::Class;
use crate::ncu_metrics::Metrics;
use crate::op::Op;
use crate::share::IDLE_TENSOR;

/// Counters of rates and of time come from different runs, so their product is a little off.
const TOLERANCE: f64 = 0.02;

/// The figures of `ops` are sums over the kernel's launches.
pub(crate) fn add(kernel: &mut Kernel, metrics: &Metrics, ops: &[Op]) {
    let launches = kernel.runs.launches.unwrap_or(1).max(1) as f64;
    let in_code = |flops: fn(&Op) -> u8| {
        ops.iter().fold(0.0, |sum, op| sum + op.threads * f64::from(flops(op))) / launches
    };
    // The instructions are told by bits that NVIDIA does not document. They are believed only where
    // they give what the counters say.
    let wide = metrics.wide_flops();
    let is_decoded = ops.iter().any(|op| op.threads > 0.0)
        && ops.iter().all(|op| op.threads == 0.0 || op.scoreboards.is_some())
        && wide.is_some_and(|all| (in_code(|op| op.flops.wide) - all).abs() <= TOLERANCE * all);
    // The counters take the instructions that only load a constant for arithmetic on 16 bits.
    let half = if is_decoded { Some(in_code(|op| op.flops.half)) } else { metrics.half_flops() };
    let has_no_matmul = is_decoded && ops.iter().all(|op| op.class != Class::Matrix);
    let is_idle = |share: f64| share == 0.0 || (has_no_matmul && share < IDLE_TENSOR);
    let tensor =
        metrics.tensor_flops().or(metrics.tensor_share().is_some_and(is_idle).then_some(0.0));
    kernel.work.flops = [wide, half, tensor].into_iter().sum::<Option<f64>>().map(f64::round);
    kernel.work.hbm = metrics.dram_bytes();
    kernel.work.throughput = metrics.throughput().unwrap_or_default().shares();
    if let Some(details) = kernel.hardware.on_gpu_mut() {
        details.throughput = metrics.throughput();
    }
    if is_decoded && ops.iter().any(|op| op.global.actual > 0.0) {
        let on_line = |op: &Op| {
            let stack = kernel.sources.stack(op.stack?).to_vec();
            Some(OpWork { stack, loops: Vec::new(), work: requested(op, launches)? })
        };
        kernel.analysis.ops = ops.iter().filter_map(on_line).collect();
    }
}

/// Returns what an instruction asks for in one launch, with its bytes in whole sectors.
fn requested(op: &Op, launches: f64) -> Option<Requested> {
    let size = Bytes((op.global.actual * Throughput::SECTOR_BYTES / launches).round() as u64);
    let (mut bytes, mut is_lower_bound) = (HbmTraffic::default(), false);
    match op.class {
        Class::GlobalStore if size.0 > 0 => bytes.written = size,
        Class::GlobalLoad | Class::AsyncCopy if size.0 > 0 => bytes.read = size,
        // No counter has the FLOPs of one matmul, or the bytes of one copy by the TMA.
        Class::Matrix | Class::AsyncCopy | Class::GlobalStore => is_lower_bound = op.threads > 0.0,
        // This is an access of a kind that is not known, which may read or write.
        _ => is_lower_bound = size.0 > 0,
    }
    let flops = op.threads * f64::from(op.flops.wide + op.flops.half) / launches;
    Some(Requested { flops, bytes, is_lower_bound }).filter(|it| *it != Requested::default())
}
