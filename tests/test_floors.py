"""TPU 8i and 8t with real JAX: what a program sees, and its kernels' floors."""

import json

import pytest
from pytest import approx
from support import PYTHONS

pytestmark = pytest.mark.usefixtures("plain_jax")

KERNELS = """\
import dataclasses, json, sys
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

print(json.dumps(dataclasses.asdict(pltpu.get_tpu_info()), default=str), file=sys.stderr)
jax.make_mesh((2, 2), ("x", "y"))

def dot(x_ref, y_ref, o_ref):
    o_ref[...] = jnp.dot(x_ref[...], y_ref[...], preferred_element_type=o_ref.dtype)

def maybe(x_ref, y_ref, o_ref):
    o_ref[...] = jnp.dot(x_ref[...], y_ref[...], preferred_element_type=o_ref.dtype)

    @pl.when(o_ref[...].sum() > 0)
    def _():
        o_ref[...] += jnp.dot(y_ref[...], x_ref[...], preferred_element_type=o_ref.dtype)

def huge(x_ref, y_ref, o_ref):
    def body(stack):
        stack[0] = x_ref[...]
        o_ref[...] = stack[0].astype(o_ref.dtype)

    pl.run_scoped(body, pltpu.VMEM((80, 1024, 1024), x_ref.dtype))

for name, kernel, dtype, result in [
    ("bf16", dot, "bfloat16", "float32"),
    ("fp8", dot, "float8_e4m3fn", "float32"),
    ("int8", dot, "int8", "int32"),
    ("maybe", maybe, "bfloat16", "float32"),
    ("huge", huge, "bfloat16", "float32"),
]:
    x = jax.ShapeDtypeStruct((1024, 1024), dtype)
    call = pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, result), name=name)
    jax.jit(call).lower(x, x)
"""
FLOPS, MIB = 2 * 1024**3, 1 << 20


@pytest.mark.parametrize(("target", "status"), [("tpu8i", 0), ("tpu8t", 1)])
def test_floors_follow_the_peaks_that_jax_states(workspace, target, status):
    workspace.write("k.py", KERNELS)
    report = workspace.estimate("k.py", "--target", target, status=status)
    (printed,) = (line for line in report.stderr.splitlines() if "num_mxus" in line)
    info = json.loads(printed[printed.index("{") :])
    assert f"tpu{info['chip_version']}" == target
    assert "libtpu" not in report.stderr

    for name, size in [("bf16", 2), ("fp8", 1), ("int8", 1)]:
        kernel, peak = report.kernel(name), info[f"{name}_ops_per_second"]
        moving = (2 * size + 4) * MIB / info["mem_bw_bytes_per_second"] * 1e6
        multiplying = FLOPS / peak * 1e6 if peak else 0
        floor = kernel["roofline"]
        assert [floor["compute_us"], floor["memory_us"]] == approx(
            [multiplying, moving]
        )
        assert kernel["time_us"] == approx(max(multiplying, moving))
        assert ("no peak rate is published" in str(kernel["assumptions"])) == (not peak)
        assert kernel["vmem"]["capacity"] == info["vmem_capacity_bytes"]

    maybe = report.kernel("maybe")
    assert (maybe["flops"], maybe["certainty"]) == (FLOPS, "lower-bound")
    assert "depends on unknown data" in str(maybe["assumptions"])
    # Its 160 MiB fit in 8i's VMEM, and not in 8t's.
    assert len(report.kernel("huge").codes("error")) == status


GUESSES = """\
import jax, jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

def stored(unknown, s, dot):
    s[0] = 1
    pl.when(unknown > 0)(lambda: s.__setitem__(0, 100))
    pl.loop(0, s[0])(dot)

def cleared(unknown, s, dot):
    s[0] = 100
    pl.when(unknown > 0)(lambda: s.__setitem__(0, 0))
    pl.loop(0, s[0])(dot)

def yielded(unknown, s, dot):
    pl.loop(0, lax.cond(unknown > 0, lambda: 100, lambda: 1))(dot)

def carried(unknown, s, dot):
    pl.loop(0, lax.fori_loop(0, unknown, lambda _, n: n + 100, 0))(dot)

def next_round(unknown, s, dot):
    s[0] = 0

    @pl.loop(0, 8)
    def _(i):
        pl.when(s[0] > 0)(lambda: dot(i))
        pl.when(unknown > 0)(lambda: s.__setitem__(0, 1))

def unrelated(unknown, s, dot):
    pl.when(unknown > 0)(lambda: s.__setitem__(0, 100))
    pl.loop(0, 3)(dot)

for steer in [stored, cleared, yielded, carried, next_round, unrelated]:
    def kernel(x_ref, o_ref, s):
        def dot(_):
            o_ref[...] += jnp.dot(x_ref[...], x_ref[...])

        dot(0)
        steer(x_ref[...].sum().astype(jnp.int32), s, dot)

    x, s = jax.ShapeDtypeStruct((1024, 1024), "float32"), pltpu.SMEM((1,), "int32")
    jax.jit(pl.pallas_call(kernel, x, scratch_shapes=[s], name=steer.__name__)).lower(x)
"""


def test_what_follows_from_a_guess_is_left_out(workspace):
    workspace.write("k.py", GUESSES)
    report = workspace.estimate("k.py", "--target", "tpu8i")
    for name in ["stored", "cleared", "yielded", "carried", "next_round"]:
        kernel = report.kernel(name)
        assert kernel["flops"] == FLOPS, name
        assert "depends on unknown data" in str(kernel["assumptions"]), name
    unrelated = report.kernel("unrelated")
    assert unrelated["flops"] == 4 * FLOPS
    assert "leaves out" not in str(unrelated["assumptions"])


def test_an_old_jax_is_told_from_a_bad_program(workspace):
    workspace.write("k.py", KERNELS)
    flags = ["--target", "tpu8t", "--python", PYTHONS["oldest"]]
    assert "JAX does not know tpu8t" in workspace.refuse("estimate", "k.py", *flags)
