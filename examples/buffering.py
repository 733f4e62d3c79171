"""A matmul that waits for its left operand. See docs/tutorial.md."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

M, K, N, ROWS = 8192, 1024, 4096, 1024


def multiply(x_ref: jax.Ref, w_ref: jax.Ref, o_ref: jax.Ref) -> None:
    o_ref[...] = jnp.dot(x_ref[...], w_ref[...], preferred_element_type=jnp.float32)


def matmul(x_hbm: jax.Ref, w_hbm: jax.Ref, o_hbm: jax.Ref) -> None:
    rows = pl.BlockSpec((ROWS, K), lambda i: (i, 0), pipeline_mode=pl.Buffered(1))
    weights = pl.BlockSpec((K, N), lambda i: (0, 0), pipeline_mode=pl.Buffered(1))
    result = pl.BlockSpec((ROWS, N), lambda i: (i, 0))
    pltpu.emit_pipeline(
        multiply, grid=(M // ROWS,), in_specs=[rows, weights], out_specs=result
    )(x_hbm, w_hbm, o_hbm)


if __name__ == "__main__":
    in_hbm = pl.BlockSpec(memory_space=pl.ANY)
    pl.pallas_call(
        matmul,
        jax.ShapeDtypeStruct((M, N), jnp.float32),
        in_specs=[in_hbm, in_hbm],
        out_specs=in_hbm,
        compiler_params=pltpu.CompilerParams(vmem_limit_bytes=64 << 20),
    )(jnp.ones((M, K)), jnp.ones((K, N)))
