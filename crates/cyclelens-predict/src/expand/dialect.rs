//! Every op of Mosaic's dialect, and every op of another dialect that JAX writes into a kernel.
//!
//! `tests/test_expansions.py` reads these lists, and fails for an op that a supported JAX has and
//! they lack. Each op's own expansion says how it is known, since that depends on types and shapes.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

/// These have a rule for vectors. Those of `arith` and `math` also work on scalars.
pub(super) const WITH_RULES: &str = "
    arith.addf arith.addi arith.andi arith.bitcast arith.cmpf arith.cmpi arith.constant arith.divf
    arith.divsi arith.divui arith.extf arith.extsi arith.extui arith.fptosi arith.fptoui
    arith.index_cast arith.maximumf arith.maxnumf arith.maxsi arith.maxui arith.minimumf
    arith.minnumf arith.minsi arith.minui arith.mulf arith.muli arith.mulsi_extended
    arith.mului_extended arith.negf arith.ori arith.remf arith.remsi arith.remui arith.select
    arith.shli arith.shrsi arith.shrui arith.sitofp arith.subf arith.subi arith.truncf arith.trunci
    arith.uitofp arith.xori
    math.absf math.absi math.atan2 math.ceil math.copysign math.cos math.ctlz math.ctpop math.erf
    math.exp math.exp2 math.floor math.log math.log1p math.log2 math.powf math.round math.roundeven
    math.rsqrt math.sin math.sqrt math.tan math.tanh math.trunc
    vector.bitcast vector.broadcast vector.extract vector.extract_strided_slice vector.load
    vector.multi_reduction vector.reduction vector.shape_cast vector.store vector.transpose
    tpu.all_reduce tpu.bitcast tpu.concatenate tpu.conv tpu.dynamic_gather tpu.dynamic_rotate
    tpu.extf tpu.fptosi tpu.fptoui tpu.gather tpu.iota tpu.logistic tpu.matmul tpu.matmul_acc_lhs
    tpu.matmul_lhs_fifo tpu.matmul_pop tpu.matmul_pop_fifo tpu.matmul_push_rhs tpu.pack_elementwise
    tpu.prng_random_bits tpu.reciprocal tpu.reduce tpu.reduce_index tpu.reduce_precision tpu.repeat
    tpu.reshape tpu.rotate tpu.sitofp tpu.stochastic_convert tpu.stochastic_convert_elementwise
    tpu.strided_load tpu.strided_store tpu.transpose tpu.truncf tpu.uitofp tpu.unpack_elementwise
    tpu.vector_load tpu.vector_store tpu.weird";

/// These work on scalars, memrefs and semaphores, or steer the kernel.
pub(super) const SCALAR: &str = "
    arith.ceildivsi arith.floordivsi arith.index_castui cf.assert func.func func.return
    memref.alloca memref.cast memref.load memref.reinterpret_cast memref.store
    scf.condition scf.for scf.if scf.index_switch scf.while scf.yield
    tpu.annotate tpu.assume_layout tpu.assume_multiple tpu.core_id tpu.delay tpu.device_id
    tpu.enqueue_dma tpu.erase_memref_layout tpu.internal_scratch tpu.iteration_bound
    tpu.memref_bitcast tpu.memref_reshape tpu.memref_slice tpu.memref_squeeze tpu.region
    tpu.reinterpret_cast tpu.sem_alloc tpu.sem_barrier tpu.sem_read tpu.sem_signal tpu.sem_wait
    tpu.trace_start tpu.trace_stop tpu.wait_dma tpu.wait_dma2 tpu.yield";

/// These do little, so each is guessed at one instruction, or one for each vreg. Logs are only
/// written in a program that asks the compiler for them.
pub(super) const SMALL: &str = "
    memref.memory_space_cast tpu.alloca_union tpu.log tpu.log_buffer tpu.memref_memory_space_is
    tpu.memref_pad tpu.prng_set_seed_32 tpu.request_p_state tpu.shared_memref_slice tpu.trace
    tpu.trace_value";

/// JAX writes these only for a SparseCore, or Mosaic's own passes make them.
#[cfg(test)]
pub(super) const ELSEWHERE: &str = "
    tpu.barrier tpu.compress_store_vreg tpu.enqueue_indirect_dma tpu.expand_load_vreg
    tpu.fetch_and_add_sync tpu.scan tpu.scan_count tpu.sort tpu.subcore_id tpu.tile_size
    tpu.vector_compress_store tpu.vector_expand_load tpu.vector_load_idx
    tpu.vector_load_store_idx_add tpu.vector_store_idx tpu.wait_indirect_dma
    tpu.bitcast_vreg tpu.broadcast_in_sublanes tpu.create_mask tpu.create_subelement_mask tpu.load
    tpu.mask_cast tpu.pack_subelements tpu.pack_vmsk tpu.relayout tpu.roll_vectors
    tpu.shuffled_load tpu.shuffled_store tpu.store tpu.sublane_shuffle tpu.unpack_subelements
    tpu.unroll_vectors";

/// Such an op is guessed at one instruction for each vreg too, but it could take any time.
pub(crate) fn is_unknown(name: &str) -> bool {
    static KNOWN: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
        [WITH_RULES, SCALAR, SMALL].into_iter().flat_map(str::split_whitespace).collect()
    });
    !KNOWN.contains(name)
}
