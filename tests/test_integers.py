"""Kernels' integer operands: with abstract weights, and after another kernel's zeros."""

import pytest
from seam.environment import Seam
from support import KERNELS, STEERED

# For each kernel of `integers.py`: its integers by operand, and whether launches vary.
INTEGERS = {
    "arguments": ({0: [10]}, False),
    "constants": ({0: [8]}, False),
    "partial": ({1: [7]}, False),
    "large": ({}, False),
    "source": ({0: [2]}, False),
    "chained": ({}, False),
    "nested": ({0: [8]}, False),
    "forward": ({0: [11]}, False),
    "backward": ({0: [12]}, False),
    "batched": ({0: [3]}, True),
    "taken": ({0: [6]}, False),
    "either": ({0: [12]}, True),
    "scan_alike": ({0: [7]}, False),
    "scan_back": ({0: [2]}, True),
    "fed_back": ({0: [9]}, True),
    "while_alike": ({0: [12]}, False),
    "while_varies": ({0: [13]}, True),
    "sharded": ({0: [7]}, True),
    "grid": ({0: [5]}, False),
    "twice": ({0: [1]}, True),
    "warmed": ({0: [8]}, False),
    "really_run": ({0: [1]}, False),
    "given_zeros": ({}, False),
    "eval_shape": ({0: [11]}, False),
    "method": ({0: [12]}, False),
    "trace": ({0: [13]}, False),
    "make_jaxpr": ({0: [14]}, False),
    "later": ({0: [15]}, False),
    "mapped": ({0: [16]}, False),
    "training": ({}, False),
}

SMALL = """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

x = jax.ShapeDtypeStruct((8, 128), jnp.float32)

def kernel(n_ref, o_ref):
    @pl.loop(0, n_ref[0])  # loop
    def _(i):
        o_ref[...] = jnp.exp(o_ref[...])

def call(name):
    return pl.pallas_call(kernel, x, in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM)], name=name)
"""


def recorded(workspace, name, *args):
    """Estimates a fixture, and returns what the driver saw of each kernel."""
    report = workspace.estimate(workspace.copy(KERNELS / name), "--", *args, status=1)
    assert report["warnings"] == []
    scalars, seen = workspace.stored("scalars.json"), {}
    for record in workspace.records():
        values = scalars.get(record["name"], {})
        integers = {int(index): value for index, value in values.items()}
        assert record["name"] not in seen
        seen[record["name"]] = {**record["runs"], "integers": integers}
    return seen


def test_integers_are_worked_out_without_running_the_program(workspace, refusing):
    seen = recorded(workspace, "integers.py")
    found = {name: (k["integers"], k["scalars_vary"]) for name, k in seen.items()}
    assert found == INTEGERS
    launched = {name: k["launches"] for name, k in seen.items() if k["launches"]}
    assert launched == dict.fromkeys(
        ["warmed", "really_run", "later", "mapped", "training"], 1
    )
    assert not any(kernel["follows_a_kernel"] for kernel in seen.values())


@pytest.mark.libtpu
@pytest.mark.parametrize("jax", ["newest", "oldest"])
def test_the_schedule_follows_only_the_integers_that_are_known(estimated, jax):
    report = estimated("integers.py", jax=jax)
    assert report.kernel("eval_shape")["loops"][0]["iterations"] == 11
    assert report.kernel("partial")["loops"][0]["iterations"] != 7


def test_abstract_weights_give_the_integers_of_a_real_run(workspace, seam):
    seam.refuse()
    run, lowered = (
        {
            name: k["integers"]
            for name, k in recorded(workspace, "abstract_weights.py", how).items()
        }
        for how in ("run", "lower")
    )
    assert len(run) == 4
    assert run["total"]
    assert lowered == run


def test_abstract_weights_give_the_cycles_of_a_real_run(workspace, engine):
    script = workspace.copy(KERNELS / "abstract_weights.py")
    run, lowered = (workspace.estimate(script, "--", how) for how in ("run", "lower"))
    cycles = {kernel["name"]: kernel["cycles"] for kernel in run.kernels}
    assert len(cycles) == 4
    assert {kernel["name"]: kernel["cycles"] for kernel in lowered.kernels} == cycles
    assert lowered.kernel("total").loop("terms")["iterations"] == 600
    assert lowered.kernel("total")["time_us"] > 100


@pytest.mark.parametrize(("jax", "read"), [("latest", "numpy"), ("oldest", "int")])
def test_only_integers_that_zeros_can_reach_are_doubted(workspace, jax, read):
    Seam(workspace, jax).refuse()
    seen = recorded(workspace, "after_zeros.py", read)
    del seen["route"]
    assert len(seen) == 17
    doubted = {name for name, kernel in seen.items() if kernel["follows_a_kernel"]}
    assert doubted == {name for name in seen if not name.startswith("clean")}


@pytest.mark.parametrize(
    "ending",
    [
        "jax.jit(wanted).lower(rows, x)\nraise SystemExit(3)",
        "jax.eval_shape(wanted, rows, x)",
        "n = jax.ShapeDtypeStruct((4,), jnp.int32)\njax.jit(wanted).lower(n, x).compile()(rows, x)",
    ],
    ids=["lowered", "traced", "lowered and then run"],
)
def test_one_kernel_can_be_picked_with_its_integers(seam, workspace, ending):
    launches = """\
pl.pallas_call(loops, x)(x)
wanted, rows = pl.pallas_call(prefetched, x, grid_spec=grid), jnp.array([9, 1, 2, 3])
"""
    workspace.write("steered.py", f"{STEERED}{launches}{ending}\n")
    report = workspace.estimate(
        "steered.py", "--kernel", "prefetched", "--target", "v4"
    )
    assert report["warnings"] == []
    assert 9 + 1 + 2 + 3 in [loop["iterations"] for loop in report.kernel()["loops"]]


def test_a_library_s_trace_and_a_failed_evaluation_do_no_harm(refusing, workspace):
    workspace.write("site-packages/library.py", "import jax\n" + PEEK)
    workspace.write("k.py", SMALL + UNEVALUABLE)
    workspace.expects_log = True
    report = workspace.estimate("k.py", status=1)
    assert report["warnings"] == []
    assert "went on" in report.stderr
    assert "only lowered are unknown: ZeroDivisionError" in report.stderr
    assert report.kernel()["name"] == "unevaluable"


PEEK = "def peek(*args):\n    return jax.eval_shape(*args)\n"
# The primitive can be lowered, but it refuses to be applied again.
UNEVALUABLE = """
import sys
from jax.extend.core import Primitive
from jax.interpreters import mlir
sys.path.append("site-packages")
import library

library.peek(call("peeked"), jnp.array([1]))
once = Primitive("once")
once.def_abstract_eval(lambda n: n)
mlir.register_lowering(once, lambda _, n: [n])
traced = jax.jit(lambda n: call("unevaluable")(once.bind(n))).trace(jnp.array([1]))
once.get_bind_params = lambda params: 1 / 0
traced.lower()
print("went on")
"""
