"""Compiles a kernel for v6e with plain JAX: what `cyclelens estimate` is timed against.

Usage: bare_compile.py attention | flash | matmul | splash
"""

import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import topologies

device = topologies.get_topology_desc("v6e:2x2", "tpu").devices[0]
sharding = jax.sharding.SingleDeviceSharding(device)


def shaped(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=sharding)


def attention() -> Any:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
    import attention as kernels

    return jax.jit(kernels.attention).lower(*[shaped(2048, 128)] * 3)


def flash() -> Any:
    from jax.experimental.pallas.ops.tpu import flash_attention as kernels

    q, blocks = shaped(1, 8, 2048, 128), kernels.BlockSizes(512, 512, 512, 1)
    return kernels.flash_attention.lower(
        q, q, q, sm_scale=128**-0.5, block_sizes=blocks
    )


def matmul() -> Any:
    from jax.experimental.pallas.ops.tpu import matmul as kernels

    x = shaped(4096, 4096)
    return kernels.matmul.lower(x, x, block_shape=(1024, 1024), block_k=512)


def splash() -> Any:
    from jax.experimental.pallas.ops.tpu import splash_attention as kernels

    mask = kernels.MultiHeadMask([kernels.CausalMask((8192, 8192))] * 8)
    blocks = kernels.BlockSizes(1024, 1024, 512)
    attend = kernels.make_splash_mha_single_device(mask, block_sizes=blocks)
    scaled = jax.jit(lambda q, k, v: attend(q * 128**-0.5, k, v))
    return scaled.lower(*[shaped(8, 8192, 128)] * 3)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (attention, flash, matmul, splash)}
    cases[sys.argv[1]]().compile()
