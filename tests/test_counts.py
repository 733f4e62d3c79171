"""FLOPs under unrolling, and the count from the jaxpr that checks the replay."""

import pytest
from seam.environment import Seam
from support import FAST, KERNELS, STEERED, Workspace

# One dot of `counted.py`, and one of its tiles.
DOT, TILE = 2 * 8 * 128 * 128, 8 * 128 * 4
DOTS = {
    "folded_branch": 3,
    "axis_of_one_step": 2,
    "triangle": 0 + 1 + 2 + 3,
    "unused_product": 1,
    "state_in_smem": 1 + 2 + 3 + 4,
    "inner_axis_is_parallel": 4 * 2,
}


@pytest.mark.parametrize("jax", ["newest", "oldest"])
def test_unrolling_changes_no_flops(by_engine, jax):
    report = by_engine("unrolled.py", jax=jax)
    assert report["warnings"] == []
    assert len(report.kernels) == 4
    for kernel in report.kernels:
        assert kernel["flops"] == pytest.approx(8 * 2 * 512 * 256 * 256)
        assert "mxu-underfill" not in [f["code"] for f in kernel["findings"]]


# Of 8 steps by three, the last two are a loop in the latest JAX, and unrolled in the oldest.
@pytest.mark.parametrize(("jax", "by_three"), [("latest", 3 + 1), ("oldest", 3 + 2)])
def test_each_instance_of_an_unrolled_matmul_is_counted(workspace, jax, by_three):
    seam = Seam(workspace, jax).refuse()
    workspace.estimate(workspace.copy(KERNELS / "unrolled.py"), status=1)
    instances = [it["matmuls"] for it in seam.take_handed().values()]
    assert instances == [[1], [2], [by_three], [8]]


@pytest.fixture(scope="module", params=[("latest", "v5p"), ("oldest", "v6e")], ids=str)
def counts(request, tmp_path_factory):
    """Each count of `counted.py`, by its kernel's name."""
    jax, target = request.param
    workspace = Workspace(tmp_path_factory.mktemp("counted"))
    Seam(workspace, jax).refuse()
    workspace.estimate(
        workspace.copy(KERNELS / "counted.py"), "--target", target, status=1
    )
    return workspace.stored("counted.json")


def test_the_dots_that_run_are_counted(counts):
    for name, count in DOTS.items():
        (matmul,) = counts[name]["matmuls"]
        assert matmul == {"dtypes": ["float32", "float32"], "flops": count * DOT}, name


def test_the_count_follows_integers_into_smem(counts):
    assert counts["blocks_in_smem"]["matmuls"][0]["flops"] == (1 + 3) * DOT
    assert counts["copied_to_smem"]["matmuls"][0]["flops"] == 3 * DOT


def test_the_count_bounds_the_bytes_of_odd_blocks(counts):
    partial = {"least": 20 * 200 * 4, "most": 6 * TILE}
    assert counts["partial_tiles"]["operands"][0] == partial
    overlapping = {"least": 3 * 2 * TILE, "most": 3 * 2 * TILE}
    assert counts["overlapping_blocks"]["operands"][0] == overlapping


def test_what_cannot_be_told_is_not_counted(counts):
    assert counts["repeated_product"]["matmuls"] is None
    assert counts["branch_on_vector_data"]["matmuls"] is None
    assert counts["aliased"] == {"matmuls": [], "operands": [None, None]}
    assert counts["booleans"]["operands"][0] is None


@pytest.mark.parametrize(("jax", "target"), [("newest", "v5p"), ("oldest", "v6e")])
def test_the_replay_agrees_with_the_count(by_engine, engine, jax, target):
    report = by_engine("counted.py", jax=jax, target=target)
    assert report["warnings"] == []
    for name, count in DOTS.items():
        assert report.kernel(name)["flops"] == pytest.approx(count * DOT), name
    # The compiler may merge the three equal products. A prediction counts those that MLIR leaves.
    possible = [DOT, 2 * DOT] if engine == "predict" else [None]
    assert report.kernel("repeated_product")["flops"] in possible


LONG_PIPELINE = """\
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

def kernel(x, y, o):
    block = pl.BlockSpec((8, 128), lambda i: (i, 0))
    def body(x):
        o[...] += x[...] + y[...]
    pltpu.emit_pipeline(body, grid=(20_000,), in_specs=[block])(x)

x, y = (jax.ShapeDtypeStruct((rows, 128), jnp.float32) for rows in (160_000, 8))
specs = [pl.BlockSpec(memory_space=pl.ANY), pl.BlockSpec()]
jax.jit(pl.pallas_call(kernel, y, in_specs=specs)).lower(x, y)
"""


def test_the_count_gives_up_on_a_long_walk_and_logs_that(workspace, refusing):
    workspace.write("long.py", LONG_PIPELINE)
    workspace.env["CYCLELENS_LOG"] = "info"
    report = workspace.estimate("long.py", status=1)
    assert (
        "does not know the bytes that `kernel` copies: CannotCount: too much work"
        in report.stderr
    )
    tile = {"least": TILE, "most": TILE}
    assert workspace.stored("counted.json") == {
        "kernel": {"matmuls": [], "operands": [None, tile, tile]}
    }


def test_a_fault_in_the_count_is_logged_by_default(workspace, seam):
    fault = "from cyclelens_driver.pallas.analysis import dots\ndots.used = None\n"
    workspace.write("k.py", FAST + fault + "run()\n")
    workspace.expects_log = True
    report = workspace.estimate("k.py")
    assert (
        "the physics check does not know the FLOPs of `kernel`: TypeError"
        in report.stderr
    )
    assert report.kernel()["cycles"] > 0


def test_a_reused_compile_is_counted_again(workspace, seam):
    launch = "import sys\nrows = jnp.array(list(map(int, sys.argv[1])))\n"
    launch += "pl.pallas_call(prefetched, x, grid_spec=grid)(rows, x)\n"
    workspace.write("steered.py", STEERED + launch)
    # A block is copied whenever its index changes.
    for rows, blocks in (("0123", 4), ("1133", 2)):
        report = workspace.estimate("steered.py", "--target", "v4", "--", rows)
        assert report["warnings"] == []
        moved = workspace.stored("counted.json")["prefetched"]["operands"][1]
        assert moved == {"least": blocks * TILE, "most": blocks * TILE}
    assert workspace.records()[0]["is_reused"]
