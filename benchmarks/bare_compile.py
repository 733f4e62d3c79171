"""Compiles a kernel for v6e with plain JAX: what `cyclelens estimate` is timed against.

Usage: bare_compile.py attention | flash | matmul | splash
"""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from bare_lower import CASES
from jax.experimental import topologies

device = topologies.get_topology_desc("v6e:2x2", "tpu").devices[0]
sharding = jax.sharding.SingleDeviceSharding(device)


def shaped(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=sharding)


if __name__ == "__main__":
    CASES[sys.argv[1]](shaped).lower().compile()
