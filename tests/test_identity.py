"""What the driver finds out about a kernel's variants."""

import json

import pytest

HEAD = """\
import dataclasses, functools, sys
import jax, jax.numpy as jnp
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
x = jnp.ones((32, 128))
"""

SWEEP = """\
def sweep(x_ref, o_ref, *, chunk):
    @pl.loop(0, x_ref.shape[0], step=chunk)
    def _(i):
        o_ref[pl.ds(i, chunk), :] = jnp.exp(x_ref[pl.ds(i, chunk), :])

def repeated(x_ref, o_ref, *, reps):
    value = x_ref[...]
    for _ in range(reps):
        value = jnp.exp(value)
    o_ref[...] = value

step, light, heavy = map(int, sys.argv[1:])
for rows, chunk in [(16, 8), (16, 16), (32, 8)][::step]:
    spec = pl.BlockSpec((rows, 128), lambda i: (i, 0))
    kernel = functools.partial(sweep, chunk=chunk)
    pl.pallas_call(kernel, x, grid=(32 // rows,), in_specs=[spec], out_specs=spec)(x)
for name, reps in [("light", light), ("heavy", heavy)][::step]:
    pl.pallas_call(functools.partial(repeated, reps=reps), x, name=name)(x)
"""

CLOSURES = """\
@dataclasses.dataclass(frozen=True)
class Sizes:
    rows: int
    marker: object

SCALE = 0.5

def make(activation, sizes):
    def kernel(x_ref, o_ref, dtype=jnp.bfloat16):
        value = x_ref[: sizes.rows].astype(dtype).astype(o_ref.dtype)
        o_ref[: sizes.rows] = activation(value) * SCALE
    return kernel

options = pltpu.CompilerParams(vmem_limit_bytes=1 << 20)
for activation in (jnp.exp, jnp.tanh):
    kernel = make(activation, Sizes(8, object()))
    pl.pallas_call(kernel, x, compiler_params=options)(x)
"""

PROGRAMS = """\
def kernel(x_ref, o_ref):
    o_ref[...] = jnp.exp(x_ref[...])

def launch(x):
    spec = pl.BlockSpec((8, 128), lambda i: (i, 0))
    return pl.pallas_call(kernel, x, grid=(4,), in_specs=[spec], out_specs=spec)(x)

def added(x):
    return launch(x + 1) + 1

def doubled(x):
    return launch(x * 2) * 2

launch(x), jax.jit(added)(x), jax.jit(doubled)(x)
"""

COLONS = """\
def kernel(x_ref, o_ref):
    o_ref[...] = jnp.exp(x_ref[...])

pl.pallas_call(kernel, x, name="plain")(x)
pl.pallas_call(kernel, x, name="ops::exp")(x)
"""


def test_variants_are_named_by_what_differs(workspace, refusing):
    workspace.write("k.py", HEAD + SWEEP)
    report = workspace.estimate("k.py", "--", "1", "1", "20", status=1)
    assert sorted(kernel["variant"] for kernel in report.kernels) == [
        "f32[32,128] grid 1 chunk=8 x_ref.block=32x128",
        "f32[32,128] grid 2 chunk=16 x_ref.block=16x128",
        "f32[32,128] grid 2 chunk=8 x_ref.block=16x128",
        "f32[32,128] name=heavy reps=20",
        "f32[32,128] name=light reps=1",
    ]
    assert report.kernel("heavy")["parameters"] == {"name": "heavy", "reps": 20}
    reordered = workspace.estimate("k.py", "--", "-1", "1", "20", status=1)
    codes = [{k["pairing"]["code"] for k in r.kernels} for r in (report, reordered)]
    assert codes[0] == codes[1]
    assert len(codes[0]) == 5


@pytest.mark.libtpu
def test_the_schedules_of_variants_are_paired_by_what_differs(workspace):
    workspace.write("k.py", HEAD + SWEEP)
    workspace.write(
        "first.json", json.dumps(workspace.estimate("k.py", "--", "1", "1", "20"))
    )
    check = ["check", "@0", "--baseline", "first.json", "--format", "json"]

    workspace.estimate("k.py", "--", "-1", "1", "20")
    for change in json.loads(workspace.run(*check).stdout)["changes"]:
        assert change["before"] == change["after"]

    workspace.estimate("k.py", "--", "-1", "19", "1")
    (failure,) = json.loads(workspace.run(*check, status=1).stdout)["failures"]
    assert failure["message"].startswith("`light` went from")


def test_parameters_come_from_closures_defaults_and_options(refusing, workspace):
    workspace.write("k.py", HEAD + CLOSURES)
    kernels = {k["variant"]: k for k in workspace.estimate("k.py", status=1).kernels}
    assert len(kernels) == 2
    assert kernels["f32[32,128] activation=tanh"]["parameters"] == {
        "SCALE": 0.5,
        "activation": "tanh",
        "dtype": "bfloat16",
        "sizes.rows": 8,
        "vmem_limit_bytes": 1 << 20,
    }


@pytest.mark.libtpu
def test_a_kernel_is_shown_for_each_placement_of_its_operands(workspace):
    workspace.write("k.py", HEAD + PROGRAMS)
    kernels = {k["variant"]: k for k in workspace.estimate("k.py").kernels}
    alone = kernels.pop("f32[32,128] grid 4")
    inside = kernels.pop("f32[32,128] grid 4 program=added,doubled")
    assert (alone["launches"], inside["launches"], kernels) == (1, 2, {})
    assert inside["cycles"] < alone["cycles"]


def test_a_name_may_hold_colons(refusing, workspace):
    workspace.write("k.py", HEAD + COLONS)
    names = sorted(
        kernel["name"] for kernel in workspace.estimate("k.py", status=1).kernels
    )
    assert names == ["ops::exp", "plain"]
    picked = workspace.estimate("k.py", "--kernel", "ops::exp", status=1).kernel()
    assert picked["name"] == "ops::exp"


@pytest.mark.libtpu
def test_a_kernel_whose_name_holds_colons_is_found_in_the_dump(workspace):
    workspace.write("k.py", HEAD + COLONS)
    assert workspace.estimate("k.py").kernel("ops::exp")["cycles"] > 0
