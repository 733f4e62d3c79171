"""Launches a row of tokamax's autotuning tables, as its autotuner did.

Usage: tokamax_rows.py DEVICE OP PROBLEM CONFIG. The first two name a table in the
wheel, and the others are positions in it. tokamax and flax must be importable.
"""

import dataclasses
import importlib
import json
import sys
from importlib import resources
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

CROSS_ENTROPY = "linear_softmax_cross_entropy_loss"
MODULES = {
    "flash_attention": "attention.pallas_mosaic_tpu",
    "flash_attention_vjp": "attention.pallas_mosaic_tpu_vjp",
    "splash_attention": "splash_attention.pallas_mosaic_tpu",
    "splash_attention_vjp": "splash_attention.pallas_mosaic_tpu_vjp",
    "ragged_dot": "ragged_dot.pallas_mosaic_tpu",
    "v2_ragged_dot": "ragged_dot.pallas_mosaic_tpu_v2",
    CROSS_ENTROPY: f"{CROSS_ENTROPY}.pallas_mosaic_tpu",
    f"{CROSS_ENTROPY}_vjp": f"{CROSS_ENTROPY}.pallas_mosaic_tpu",
}


def launch(device: str, name: str, problem: str, config: str, **changes: Any) -> None:
    """`changes` replace settings of the row's configuration."""
    # tokamax imports XProf for its timer, which nothing here uses.
    sys.modules.setdefault("xprof.cli.tools", mock.Mock())
    from tokamax._src import benchmarking, numerics
    from tokamax._src.autotuning import cache

    path = MODULES[name.removeprefix("pallas_mosaic_tpu_")]
    members = vars(importlib.import_module(f"tokamax._src.ops.{path}"))
    (op,) = (
        it() for key, it in members.items() if key.lower() == name.replace("_", "")
    )
    file = resources.files("tokamax") / f"data/autotuning/{device}/{name}.json"
    entry = dict([list(json.loads(file.read_text()).items())[int(problem)]])
    read = cache._get_cache_adapter(op).validate_json(json.dumps(entry))
    ((arguments, timings),) = read.items()
    bound = op.bind(**arguments)
    chosen = list(timings)[int(config)]
    configured = op.replace(config=dataclasses.replace(chosen, **changes))
    function, shapes = benchmarking.standardize_function(
        configured, *bound.args, kwargs=bound.kwargs, seed=None
    )

    def make(shape: Any) -> Any:
        """Floats do not change a time. The rest is drawn as the autotuner draws it."""
        is_array = isinstance(shape, jax.ShapeDtypeStruct)
        if is_array and jnp.issubdtype(shape.dtype, jnp.floating):
            return jnp.zeros(shape.shape, shape.dtype)
        return numerics.random_initialize(shape)

    jax.block_until_ready(jax.jit(function)([make(shape) for shape in shapes]))


if __name__ == "__main__":
    launch(*sys.argv[1:])
