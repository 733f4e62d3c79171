"""Predictions for the chips whose two cores share one HBM."""

import pytest
from pytest import approx

pytestmark = pytest.mark.usefixtures("plain_jax")

KERNELS = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

X = jax.ShapeDtypeStruct((64 * 512, 1024), jnp.float32)

def copy(x_ref, o_ref):
    o_ref[...] = x_ref[...]

def compute(x_ref, o_ref):
    x = x_ref[...]
    for _ in range(30):
        x = jnp.tanh(x) * 1.5
    o_ref[...] = x

def launch(name, *parts):
    def kernel(x_hbm, o_hbm):
        for core, (body, first, steps) in enumerate(parts):
            spec = pl.BlockSpec((512, 1024), lambda i: (first + i, 0))
            pipeline = pltpu.emit_pipeline(body, grid=(steps,), in_specs=[spec], out_specs=[spec])
            pl.when(jax.lax.axis_index("core") == core)(lambda: pipeline(x_hbm, o_hbm))
    mesh = pltpu.TensorCoreMesh(axis_name="core")
    jax.jit(pl.kernel(kernel, X, mesh=mesh, name=name)).lower(X)

launch("alone", (copy, 0, 64))
launch("even", (copy, 0, 32), (copy, 32, 32))
launch("lopsided", (copy, 0, 48), (copy, 48, 16))
launch("uneven", (copy, 0, 48), (compute, 48, 16))
"""


@pytest.mark.parametrize(
    ("chip", "read", "write"), [("v4", 955, 1023), ("v5p", 2532, 2209)]
)
def test_two_cores_share_one_hbm(workspace, chip, read, write):
    workspace.write("k.py", KERNELS)
    report = workspace.estimate("k.py", "--target", chip)
    size = 64 * 512 * 1024 * 4
    moving_us = (size / read + size / write) / 1e3
    for name, cores in [("alone", 1), ("even", 2), ("lopsided", 2)]:
        kernel = report.kernel(name)
        assert kernel["cores"] == cores
        assert moving_us <= kernel["time_us"] <= 1.2 * moving_us, name
        assert kernel["verdict"]["bound"] == "hbm"

    (loop,) = (it for it in report.kernel("alone")["loops"] if it["iterations"] == 64)
    assert 64 * loop["cycles_per_iteration"] == approx(loop["cycles"])
    assert "uneven work" in report.kernel("uneven")["verdict"]["message"]
