//! Tells the ops that exchange data between devices by their names.

/// XLA's opcodes. An asynchronous one has `-start` or `-done` after it.
const OPCODES: [&str; 10] = [
    "all-reduce",
    "all-gather",
    "all-to-all",
    "ragged-all-to-all",
    "reduce-scatter",
    "collective-permute",
    "collective-broadcast",
    "async-collective",
    "all-reduce-scatter",
    "cross-replica-sum",
];
/// JAX's primitives, after which XLA names their ops.
const PRIMITIVES: [&str; 8] = [
    "psum",
    "psum2",
    "psum-invariant",
    "psum-scatter",
    "pmax",
    "pmin",
    "ppermute",
    "all-gather-invariant",
];
/// How the kernels of NCCL, RCCL and MSCCL start, and those of vLLM's own all-reduce.
const KERNELS: [&str; 4] = ["nccl", "rccl", "msccl", "cross_device_reduce"];

/// Takes the name, the opcode or the category of one of XLA's ops, or the name of a GPU's kernel.
pub fn is_collective(name: &str) -> bool {
    let name = name.trim_start_matches('%').trim_start_matches("void ");
    let function = name.split(['(', '<']).next().unwrap_or_default();
    let function = function.rsplit("::").next().unwrap_or_default();
    if KERNELS.iter().any(|start| function.starts_with(start)) {
        return true;
    }
    let op = name.split(['.', ' ']).next().unwrap_or_default().replace('_', "-");
    let op = ["-start", "-done", "-fusion"].iter().fold(&*op, |op, end| op.trim_end_matches(end));
    OPCODES.contains(&op) || PRIMITIVES.contains(&op)
}

#[cfg(test)]
mod tests {
    use super::is_collective;

    #[test]
    fn an_op_that_only_has_a_collective_in_its_name_is_none() {
        for name in [
            "all-reduce.3",
            "%all-gather-start.1",
            "all_to_all.7",
            "psum.2",
            "all-reduce-scatter fusion",
            "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
            "void rccl_main_kernel<1, false>(ncclDevComm*)",
            "void vllm::cross_device_reduce_1stage<half, 2>(vllm::RankData*)",
        ] {
            assert!(is_collective(name), "{name}");
        }
        for name in ["reduce.1", "gather", "all_gather_matmul.1", "scale(ncclComm*)", "copy-done"] {
            assert!(!is_collective(name), "{name}");
        }
    }
}
