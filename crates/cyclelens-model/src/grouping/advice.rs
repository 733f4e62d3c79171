//! What to try on a traced op that is not near a peak. None of it has been tried, so each is worded
//! as a possibility.

use cyclelens_machine::Microseconds;

use super::sums::category;
use crate::rates::limit;
use crate::{Bound, Detail, Hardware, KernelReport, OpKind};

/// A GPU's launch that is shorter than this is mostly the start and the end of its waves.
const SHORT_ON_GPU: Microseconds = Microseconds(10.0);

pub(super) fn on(op: &KernelReport, kind: OpKind) -> &'static str {
    let is_on_gpu = op.hardware.is_gpu();
    let nearest = limit(op).filter(|limit| limit.is_certain).map(|limit| limit.bound);
    let has_matmuls = match nearest {
        Some(bound) => bound == Bound::Mxu,
        None => op.work.flops.is_some_and(|flops| flops > 0.0) && is_named_matmul(op),
    };
    let is_short = is_on_gpu && op.time.is_some_and(|time| time < SHORT_ON_GPU);
    match kind {
        _ if op.origin.detail == Detail::Lines => "Start with its hottest line.",
        OpKind::Transfer if is_on_gpu => {
            "Try keeping that data on the GPU, or copying it from pinned memory while kernels run."
        }
        OpKind::Transfer | OpKind::Collective => {
            "It waits for data. Try moving less, or giving XLA other work to do meanwhile."
        }
        OpKind::Offload => {
            "It waits for copies to and from the host's memory. Try offloading less, or giving \
             XLA other work to do meanwhile."
        }
        OpKind::Control if is_on_gpu => {
            "To see the ops inside it, record with `XLA_FLAGS=--xla_gpu_enable_command_buffer=`."
        }
        OpKind::Control => {
            "That is its own time, between the ops inside it. Try fewer and larger iterations."
        }
        _ if is_short => {
            "Its launches are too short to fill the GPU. Try larger batches, or fusing it with \
             its neighbours."
        }
        OpKind::Pallas if is_on_gpu => "Try other block sizes, or profile it with Nsight Compute.",
        OpKind::Pallas if nearest.is_none() && op.work.hbm_total().is_none() => {
            "For its rates, give it a `cost_estimate`. For its lines, run `cyclelens estimate`, or \
             record with `LIBTPU_INIT_ARGS=--xla_xprof_register_llo_debug_info=true`."
        }
        OpKind::Pallas => {
            "To see which lines wait, run `cyclelens estimate`, or record with \
             `LIBTPU_INIT_ARGS=--xla_xprof_register_llo_debug_info=true`."
        }
        OpKind::Triton if nearest.is_none() => {
            "For its FLOPs, its bytes and its lines, run `cyclelens estimate`."
        }
        OpKind::Triton if has_matmuls => "Try other block sizes, `num_warps` and `num_stages`.",
        OpKind::Triton => "Try larger blocks, with loads and stores that are contiguous.",
        OpKind::Inductor => "Try `torch.compile(mode=\"max-autotune\")`, and contiguous inputs.",
        OpKind::Library | OpKind::Eager | OpKind::Xla if op.hardware == Hardware::Cpu => {
            "Try smaller arrays, or calling it less often."
        }
        OpKind::Xla if !is_on_gpu && op.work.peaks.hbm_bytes.is_none() => {
            "For a verdict, open the run's `.xplane.pb`, which has the chip's peaks."
        }
        OpKind::Library | OpKind::Eager if category(op) == Some("attention") => {
            "Try another attention backend, or a newer version of this one."
        }
        OpKind::Library | OpKind::Eager if category(op) == Some("convolution") => {
            "Try larger batches, the `channels_last` layout, or narrower types."
        }
        OpKind::Library | OpKind::Eager | OpKind::Xla if has_matmuls => {
            "Try narrower operands, or fewer and larger matmuls."
        }
        OpKind::Library => "Its code is a library's. Try larger batches, or narrower types.",
        OpKind::Eager => "Try `torch.compile`, which can fuse it with its neighbours.",
        OpKind::Xla if nearest.is_none() => {
            "The trace does not tell what limits it. Try smaller arrays, or narrower types."
        }
        OpKind::Xla => {
            "Try narrower types, fewer transposes and reshapes around it, or one `jit` around it \
             and its neighbours."
        }
        OpKind::Custom if is_on_gpu => {
            "To see what limits it, profile it with Nsight Compute or rocprofv3."
        }
        OpKind::Custom => {
            "The trace does not see inside it. If it is a Pallas kernel, `cyclelens estimate` does."
        }
    }
}

/// A TPU runs a matmul as a convolution.
fn is_named_matmul(op: &KernelReport) -> bool {
    op.work.peaks.matrix_flops.is_some()
        || category(op).is_some_and(|name| name.starts_with("convolution") || name == "matmul")
}
