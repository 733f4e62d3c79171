"""Lowers a kernel for v6e with plain JAX: what a prediction is timed against.

Usage: bare_lower.py attention | flash | matmul | splash
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh

# It makes the description of an operand from its shape.
Shaped = Callable[..., Any]


def attention(shaped: Shaped) -> Any:
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))
    import attention as kernels

    return jax.jit(kernels.attention).trace(*[shaped(2048, 128)] * 3)


def flash(shaped: Shaped) -> Any:
    from jax.experimental.pallas.ops.tpu import flash_attention as kernels

    q, blocks = shaped(1, 8, 2048, 128), kernels.BlockSizes(512, 512, 512, 1)
    return kernels.flash_attention.trace(
        q, q, q, sm_scale=128**-0.5, block_sizes=blocks
    )


def matmul(shaped: Shaped) -> Any:
    from jax.experimental.pallas.ops.tpu import matmul as kernels

    x = shaped(4096, 4096)
    return kernels.matmul.trace(x, x, block_shape=(1024, 1024), block_k=512)


def splash(shaped: Shaped) -> Any:
    from jax.experimental.pallas.ops.tpu import splash_attention as kernels

    mask = kernels.MultiHeadMask([kernels.CausalMask((8192, 8192))] * 8)
    blocks = kernels.BlockSizes(1024, 1024, 512)
    attend = kernels.make_splash_mha_single_device(mask, block_sizes=blocks)
    scaled = jax.jit(lambda q, k, v: attend(q * 128**-0.5, k, v))
    return scaled.trace(*[shaped(8, 8192, 128)] * 3)


CASES = {case.__name__: case for case in (attention, flash, matmul, splash)}

if __name__ == "__main__":
    chip = AbstractDevice("TPU v6 lite", 1, "tpu")
    with use_abstract_mesh(AbstractMesh((), (), abstract_device=chip)):
        traced = CASES[sys.argv[1]](lambda *it: jax.ShapeDtypeStruct(it, jnp.bfloat16))
        traced.lower(lowering_platforms=("tpu",))
