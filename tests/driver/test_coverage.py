"""Holds the counts of what a launch covers against plain enumeration."""

import itertools
import math
import random
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cyclelens_driver.pallas import equations
from cyclelens_driver.pallas.analysis.outline import Slot
from cyclelens_driver.pallas.analysis.tiling import boxes, description, parts
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.records import Record
from cyclelens_driver.pallas.sites import Site
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


def test_distinct_elements_of_overlapping_boxes():
    rng = np.random.default_rng(0)
    for _ in range(200):
        shape = rng.integers(1, 9, rng.integers(1, 5))
        lows = rng.integers(-2, 8, (len(shape), rng.integers(1, 7)))
        highs = lows + rng.integers(1, 9, lows.shape)
        seen = np.zeros(shape, bool)
        for low, high in zip(lows.T.clip(0), highs.T.clip(0), strict=True):
            seen[tuple(map(slice, low, high))] = True
        assert boxes.elements([(lows, highs)], shape) == seen.sum()


def test_a_part_lies_in_its_box_and_fills_it_if_it_says_so():
    rng, exact = random.Random(0), 0
    for _ in range(500):
        shape = tuple(rng.choice([1, 2, 4, 6]) for _ in range(rng.randint(1, 3)))
        numbers = root = np.arange(math.prod(shape)).reshape(shape)
        part = parts.whole(Slot(SimpleNamespace(shape=shape)))
        for kind in rng.choices(["index", "reshape", "transpose"], k=3):
            if kind == "transpose":
                order = tuple(rng.sample(range(numbers.ndim), numbers.ndim))
                numbers, part = numbers.transpose(order), part.transposed(order)
            elif kind == "reshape":
                rows = rng.choice([n for n in range(1, 9) if numbers.size % n == 0])
                numbers = numbers.reshape(rng.sample([rows, -1, 1], 3))
                part = part.reshaped(numbers.shape)
            else:
                picks = [
                    range(n)[rng.randrange(n) :: rng.choice([1, 1, 1, 2])]
                    for n in numbers.shape
                ]
                numbers = numbers[np.ix_(*picks)]
                part = part.indexed([(it.start, len(it), it.step) for it in picks])
        spans, is_exact = part.spans()
        box = root[tuple(slice(start, start + size) for start, size in spans)]
        assert set(numbers.flat) <= set(box.flat)
        assert not is_exact or numbers.size == box.size
        exact += is_exact
    assert exact > 250


def random_launch(rng):
    """Returns a kernel's parts, as functions that take JAX's integers or Python's."""
    grid = (rng.randint(1, 4), rng.randint(1, 4))
    a, b, c, period, size = (rng.randint(1, 3) for _ in range(5))
    return SimpleNamespace(
        grid=grid,
        index=rng.choice([lambda i, j: (i, j), lambda i, j: ((a * i + j) % 4, j // b)]),
        runs=rng.choice([lambda i, j: i >= 0, lambda i, j: (i + j) % period == 0]),
        trips=rng.choice([lambda i, j: c, lambda i, j: (i + a * j) % 4]),
        # The loop's carry is a counter, or a number that wraps, or neither.
        advance=rng.choice(
            [
                lambda at, where: at + size,
                lambda at, where: where(at + 1 == 3, 0, at + 1),
                lambda at, where: (5 * at + 3) % 11,
            ]
        ),
        size=size,
    )


def enumerated(launch, shape):
    seen, flops = np.zeros(shape, bool), 0
    for i, j in itertools.product(*map(range, launch.grid)):
        row, column = launch.index(i, j)
        at = 0
        for _ in range(launch.trips(i, j) if launch.runs(i, j) else 0):
            first = 16 * row + at
            seen[first : first + launch.size, 128 * column : 128 * column + 64] = True
            at, flops = launch.advance(at, np.where), flops + 2 * launch.size**2 * 64
    return seen.sum(), flops


def described(launch, shape, is_pipeline):
    def body(x_ref, o_ref):
        i, j = pl.program_id(0), pl.program_id(1)

        def step(_, at):
            x = x_ref[pl.ds(at, launch.size), :][:, :64]
            o_ref[...] += (x @ x.T).sum()
            return launch.advance(at, jnp.where)

        @pl.when(launch.runs(i, j))
        def _():
            jax.lax.fori_loop(0, launch.trips(i, j), step, 0)

    x, result = (jax.ShapeDtypeStruct(it, jnp.float32) for it in (shape, (8, 128)))
    specs = [pl.BlockSpec((16, 128), launch.index)]
    call = pl.pallas_call(body, result, grid=launch.grid, in_specs=specs)
    if is_pipeline:

        def kernel(x_hbm, o_ref):
            pltpu.emit_pipeline(body, grid=launch.grid, in_specs=specs)(
                x_hbm, scratches=[o_ref]
            )

        call = pl.pallas_call(
            kernel, result, in_specs=[pl.BlockSpec(memory_space=pl.ANY)]
        )
    chip = jax.sharding.AbstractDevice("TPU v6 lite", 1, "tpu")
    with jax.sharding.use_abstract_mesh(
        jax.sharding.AbstractMesh((), (), abstract_device=chip)
    ):
        (equation,) = equations.kernels(jax.make_jaxpr(call)(x).eqns)
    avals = tuple(it.aval for it in equation.invars)
    kernel = Kernel(
        equation.primitive, equation.params, avals, Site(None, ()), {}, False, None, 0
    )
    return description.describe(Record(0, kernel))["work"]


@pytest.mark.parametrize("seed", range(40))
def test_a_grid_with_guarded_loops(seed, said):
    launch, shape = random_launch(random.Random(seed)), (60, 512)
    elements, flops = enumerated(launch, shape)
    work = described(launch, shape, is_pipeline=False)
    assert work["operands"][0]["read"] == {"elements": elements, "is_exact": True}
    assert (work["computed"]["flops"], work["outside"], said()) == (flops, [], [])


@pytest.mark.filterwarnings("ignore:.*_explicit_indices")
@pytest.mark.parametrize("seed", range(40, 60))
def test_a_pipeline_with_guarded_loops(seed, said):
    launch, shape = random_launch(random.Random(seed)), (64, 512)
    blocks = set(
        itertools.starmap(launch.index, itertools.product(*map(range, launch.grid)))
    )
    _, flops = enumerated(launch, shape)
    in_buffer, _ = enumerated(
        SimpleNamespace(**vars(launch) | {"index": lambda i, j: (0, 0)}), shape
    )
    work = described(launch, shape, is_pipeline=True)
    use = work["operands"][0]
    assert use["read"] == {"elements": len(blocks) * 16 * 128, "is_exact": True}
    assert use["unused"] == (16 * 128 - in_buffer, 16 * 128)
    assert (work["computed"]["flops"], work["outside"], said()) == (flops, [], [])
