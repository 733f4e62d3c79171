from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cyclelens_driver.pallas import equations
from cyclelens_driver.pallas.analysis import counting, ref_views, scalar_ops
from cyclelens_driver.pallas.analysis.outline import Op, Slot
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.sites import Site
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

TILE, DOT = 128 * 128 * 4, 2 * 128**3
X = jax.ShapeDtypeStruct((512, 128), jnp.float32)


def count(body, index=lambda i, j, n: (i, 0), trips=None, cores=1, **options):
    """Counts a launch with a grid of 4 by 2, one integer, and blocks of 128 rows."""
    spec = pl.BlockSpec((128, 128), index)
    result = pl.BlockSpec((128, 128), lambda i, j, n: (i, 0))
    grid = pltpu.PrefetchScalarGridSpec(1, (4, 2), [spec], result)
    call = pl.pallas_call(body, X, grid_spec=grid, **options)
    (launch,) = equations.kernels(jax.make_jaxpr(call)(jnp.array([0]), X).eqns)
    avals = tuple(operand.aval for operand in launch.invars)
    kernel = Kernel(
        launch.primitive, launch.params, avals, Site(None, ()), {}, False, None, 1 << 20
    )
    return counting.count(
        kernel, {} if trips is None else {0: np.array([trips])}, cores
    )


def looped(n_ref, x_ref, o_ref):
    @pl.loop(0, n_ref[0] + pl.program_id(0))
    def _(_):
        o_ref[...] += o_ref[...] @ x_ref[...]


@pytest.mark.parametrize("trips", [0, 3])
def test_dots_are_counted_over_the_grid_and_the_integers(trips):
    (matmul,) = count(looped, trips=trips)["matmuls"]
    assert matmul["flops"] == 2 * (4 * trips + 0 + 1 + 2 + 3) * DOT


def test_an_unknown_integer_leaves_the_flops_unknown_and_a_line_in_the_log(said):
    counted = count(looped)
    assert counted["matmuls"] is None
    assert counted["operands"][1] == {"least": 4 * TILE, "most": 4 * TILE}
    assert {line["level"] for line in said()} == {"info"}
    assert "the FLOPs of `looped`" in said()[-1]["message"]


@pytest.mark.parametrize(
    ("index", "blocks"),
    [
        (lambda i, j, n: (0, 0), 1),
        (lambda i, j, n: (j, 0), 8),
        (lambda i, j, n: (i // n[0], 0), 2),
    ],
)
def test_a_block_is_copied_when_its_index_changes(index, blocks):
    moved = count(looped, index, trips=2)["operands"][1]
    assert moved == {"least": blocks * TILE, "most": blocks * TILE}


def test_each_of_two_cores_may_copy_a_block_that_both_need():
    parallel = pltpu.CompilerParams(dimension_semantics=("parallel", "arbitrary"))
    counted = count(
        looped, lambda i, j, n: (0, 0), 1, cores=2, compiler_params=parallel
    )
    assert counted["operands"][1] == {"least": TILE, "most": 2 * TILE}


@pytest.mark.parametrize(
    ("shape", "dtype", "size"),
    [
        ((1, 1), "float32", 4096),
        ((17, 128), "bfloat16", 8192),
        ((3, 32, 129), "int8", 24576),
    ],
)
def test_a_copy_is_padded_to_whole_tiles(shape, dtype, size):
    assert ref_views.padded_bytes(shape, jnp.dtype(dtype)) == size


BINARY = "add sub mul div rem min max eq ne lt le gt ge shift_left shift_right_arithmetic shift_right_logical"


@pytest.mark.parametrize("name", BINARY.split())
def test_scalar_ops_agree_with_jaxs(name):
    random = np.random.default_rng(0)
    left = random.integers(-(2**31), 2**31, 200, np.int32)
    right = random.integers(1, 32, 200, np.int32)
    if "shift" not in name:
        right *= random.choice(np.int32([-1, 1]), 200)
    left[:20] = right[:20]
    expected = np.asarray(getattr(jax.lax, name)(left, right))
    result = Slot(SimpleNamespace(dtype=expected.dtype))
    op = Op(name, [Slot(None, left), Slot(None, right)], [result], {}, False)
    np.testing.assert_array_equal(scalar_ops.evaluate(op, np.ones(200)), expected)
