//! Tells what a call does, and whose code it is, from the names of its op and of its main kernel.

use cyclelens_model::timeline::is_collective;
use cyclelens_model::{OpKind, short_name};

use super::events::Shape;

/// Each category, with the parts of names that tell it. The first that fits is taken.
const WORDS: [(&str, &[&str]); 7] = [
    ("attention", &["attention", "attn", "flash_fwd", "flash_bwd", "flashfwd", "fmha", "sdpa"]),
    (
        "convolution",
        &["convol", "conv1d", "conv2d", "conv3d", "_conv_", "fprop", "dgrad", "wgrad", "igemm_"],
    ),
    ("matmul", &["gemm", "gemv", "matmul", "cijk_", "nvjet", "_mm_", "_bmm_", "addmm", "baddbmm"]),
    (
        "normalization",
        &[
            "layer_norm",
            "layernorm",
            "rms_norm",
            "rmsnorm",
            "batch_norm",
            "batchnorm",
            "group_norm",
        ],
    ),
    ("reduction", &["reduce", "softmax", "_sum_", "_mean_", "_norm_", "pool"]),
    ("copy", &["copy", "_cat_", "transpose", "gather", "scatter", "_index_", "embedding"]),
    ("elementwise", &["elementwise", "multi_tensor_apply", "_foreach_", "_and_mul_"]),
];

/// The kernels of PyTorch's symmetric memory and of vLLM exchange data without NCCL.
const EXCHANGES: [&str; 6] =
    ["all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter", "all_to_all"];

pub(super) fn is_exchange(kernel: &str) -> bool {
    let name = short_name(kernel).to_lowercase();
    is_collective(&name) || EXCHANGES.iter().any(|it| name.contains(it))
}

/// Whether a copy is limited by a link to the host or to another GPU, rather than by memory.
pub(super) fn crosses_link(copy: &Shape) -> bool {
    copy.is_copy && !copy.name.contains("DtoD") && !copy.name.to_lowercase().contains("memset")
}

/// Whether a kernel's name says that it multiplies matrices.
pub(super) fn multiplies(kernel: &str) -> bool {
    matches!(by_words(short_name(kernel)), Some("matmul" | "convolution" | "attention"))
}

/// `is_triton` says that the trace shows Triton launching it.
pub(super) fn of(kernel: &Shape, op: Option<&str>, is_triton: bool) -> (&'static str, OpKind) {
    let name = &*kernel.name;
    if kernel.is_copy {
        return ("memcpy", if crosses_link(kernel) { OpKind::Transfer } else { OpKind::Eager });
    }
    match name.strip_prefix("triton_").and_then(|rest| rest.get(..4)) {
        // The rest of such a name lists all the ops that have a part in it, views included.
        Some("poi_" | "for_") => return ("elementwise", OpKind::Inductor),
        Some("red_" | "per_") => return ("reduction", OpKind::Inductor),
        Some("tem_") => return (by_words(name).unwrap_or("matmul"), OpKind::Inductor),
        _ if is_exchange(name) => return ("collective", OpKind::Collective),
        _ => {}
    }
    let own_op = op.and_then(|op| op.strip_prefix("aten::"));
    let launcher = name.split('<').next().unwrap_or(name);
    let category = [own_op, Some(short_name(name)), Some(launcher)].into_iter().flatten();
    let category = category.filter_map(by_words).next();
    let is_vendors = ["cublas", "cudnn", "nvjet", "xmma", "cijk_", "miopen"]
        .iter()
        .any(|word| name.to_lowercase().contains(word));
    let kind = match category {
        _ if is_triton => OpKind::Triton,
        _ if name.contains("at::native::") => OpKind::Eager,
        _ if is_vendors => OpKind::Library,
        Some("matmul" | "convolution" | "attention") if own_op.is_some() => OpKind::Library,
        _ if own_op.is_some() => OpKind::Eager,
        _ => OpKind::Custom,
    };
    (category.unwrap_or(if is_triton { "Triton" } else { "other" }), kind)
}

fn by_words(name: &str) -> Option<&'static str> {
    let name = format!("_{}_", name.split('(').next().unwrap_or(name).to_lowercase());
    let fits = |(_, words): &&(&str, &[&str])| words.iter().any(|word| name.contains(word));
    WORDS.iter().find(fits).map(|(category, _)| *category)
}
