"""Makes small random Pallas kernels, each with the FLOPs and bytes that it must have.

The figures are closed forms of the choices that were drawn. Nothing here imports JAX
or shares code with cyclelens.
"""

import itertools
import math
import random
import textwrap
from dataclasses import dataclass

BYTES = {"float32": 4, "bfloat16": 2, "int8": 1}
# Every type fills whole tiles at multiples of these, so no padding is ever copied.
ROWS, LANES = 32, 128

HEADER = """\
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

HBM = pl.BlockSpec(memory_space=pl.ANY)
SMEM = pl.BlockSpec(memory_space=pltpu.SMEM)
if hasattr(pltpu, "create_tensorcore_mesh"):
    CORES = pltpu.create_tensorcore_mesh("core")
else:
    CORES = pltpu.TensorCoreMesh(axis_name="core")
"""


@dataclass
class Case:
    name: str
    source: str
    dtype: str
    flops: int
    # The bytes of each array, by the kernel's name for it.
    read: dict[str, int]
    written: dict[str, int]

    @property
    def has_table(self) -> bool:
        return "np.int32([" in self.source


def generate(seed: int, target: str, cores: int, count: int) -> list[Case]:
    """A case depends only on the seed, the target, its cores and its own number."""
    families = [_grid_matmul, _emitted_matmul, _manual_copies, _gather]
    cases = []
    for number in range(count):
        draw = random.Random(f"{seed} {target} {number}")
        # v4's MXU takes no integers.
        dtype = draw.choice([t for t in BYTES if (t, target) != ("int8", "v4")])
        family = families[number % len(families)]
        cases.append(family(f"{family.__name__[1:]}_{number}", draw, dtype, cores))
    return cases


def script(cases: list[Case]) -> str:
    return "\n\n".join([HEADER, *(case.source for case in cases)])


def _sum_type(dtype: str) -> str:
    return "int32" if dtype == "int8" else "float32"


def _zeros(shape: tuple[int, ...], dtype: str) -> str:
    return f"np.zeros({shape}, jnp.{dtype})"


def _indent(text: str, levels: int = 1) -> str:
    return textwrap.indent(text, "    " * levels)


def _repeat(draw: random.Random, index: str, trips: int, body: str) -> str:
    """Runs `body` for each value of `index`, in one of the ways to write a loop."""
    unroll = draw.choice([False, True, 2, 3])
    if trips == 1 and draw.random() < 0.5:
        return f"{index} = 0\n{body}"
    return draw.choice(
        [
            f"for {index} in range({trips}):\n{_indent(body)}",
            f"@pl.loop(0, {trips}, unroll={unroll})\ndef _({index}):\n{_indent(body)}",
            f"def step({index}, _):\n{_indent(body)}\n"
            f"jax.lax.fori_loop(0, {trips}, step, None, unroll={unroll})",
        ]
    )


class _Matmul:
    """`o[m, n] += x[layer, m, k] @ w[layer, k, n]`, over a grid of m, n and k."""

    def __init__(self, draw: random.Random, dtype: str) -> None:
        self.dtype = dtype
        self.order = [*draw.sample("mn", 2), "k"]
        self.steps = {axis: draw.randint(1, 3) for axis in "mnk"}
        self.block = {"m": ROWS * draw.randint(1, 2), "n": LANES * draw.randint(1, 2)}
        self.block["k"] = LANES
        self.size = {axis: self.steps[axis] * self.block[axis] for axis in "mnk"}
        for axis, unit in (("m", ROWS), ("n", LANES)):
            # The last block may reach past the array's edge.
            if self.steps[axis] > 1 and self.block[axis] > unit:
                self.size[axis] -= unit * draw.randint(0, 1)
        self.outer, self.inner = draw.choice([(1, 1), (2, 1), (5, 1), (2, 2), (2, 3)])
        self.layers = self.outer * self.inner
        self.style = draw.choice(["loops", "loops", "batched", "either", "triangle"])
        self.body = self._body(draw)

    def _body(self, draw: random.Random) -> str:
        kind = f"preferred_element_type=jnp.{_sum_type(self.dtype)}"
        ids = "".join(f"{a} = pl.program_id({at})\n" for at, a in enumerate(self.order))
        if self.style == "batched":
            dot = f"jax.vmap(lambda a, b: jnp.dot(a, b, {kind}))"
            return f"o[...] += {dot}(x[...], w[...]).sum(0)"
        layer = f"i * {self.inner} + j"
        add = f"o[...] += jnp.dot(x[{layer}], w[{layer}], {kind})"
        loops = _repeat(draw, "i", self.outer, _repeat(draw, "j", self.inner, add))
        conditions = {"either": ["k == 0", "k > 0"], "triangle": ["m >= n"]}
        if self.style not in conditions:
            return loops
        return ids + "\n".join(
            f"@pl.when({condition})\ndef _():\n{_indent(loops)}"
            for condition in conditions[self.style]
        )

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.steps[axis] for axis in self.order)

    def specs(self, buffers: list[int]) -> str:
        ids, block = ", ".join(self.order), self.block
        x, w, o = (f"pipeline_mode=pl.Buffered({count})" for count in buffers)
        return (
            f"in_specs=[\n"
            f"    pl.BlockSpec({self.layers, block['m'], block['k']}, lambda {ids}: (0, m, k), {x}),\n"
            f"    pl.BlockSpec({self.layers, block['k'], block['n']}, lambda {ids}: (0, k, n), {w}),\n"
            f"],\n"
            f"out_specs=pl.BlockSpec({block['m'], block['n']}, lambda {ids}: (m, n), {o}),"
        )

    @property
    def result(self) -> str:
        shape = self.size["m"], self.size["n"]
        return f"jax.ShapeDtypeStruct({shape}, jnp.{_sum_type(self.dtype)})"

    def arguments(self, *batch: int) -> str:
        m, n, k = (self.size[axis] for axis in "mnk")
        shapes = (*batch, self.layers, m, k), (*batch, self.layers, k, n)
        return ", ".join(_zeros(shape, self.dtype) for shape in shapes)

    def case(self, name: str, source: str, batch: int = 1, cores: int = 1) -> Case:
        """`cores` share the grid's first axis equally."""
        m, n, k = (self.steps[axis] for axis in "mnk")
        pairs = m * n
        if self.style == "triangle":
            pairs = sum(min(row + 1, n) for row in range(m))
        flops = 2 * math.prod(self.block.values()) * self.layers * pairs * k
        each = batch * self.layers * BYTES[self.dtype]
        read = {
            "x": each * self._copied("mk", cores),
            "w": each * self._copied("kn", cores),
        }
        written = {"o": batch * 4 * self._copied("mn", cores)}
        return Case(name, source, self.dtype, batch * flops, read, written)

    def _copied(self, axes: str, cores: int) -> int:
        """An array is copied again for each step of an outer axis that it lacks."""
        steps = dict(self.steps)
        steps[self.order[0]] //= cores
        moving = [at for at, a in enumerate(self.order) if a in axes and steps[a] > 1]
        outer = self.order[: max(moving, default=0)]
        times = math.prod(steps[axis] for axis in outer if axis not in axes)
        times *= 1 if self.order[0] in axes else cores
        return times * math.prod(self.size[axis] for axis in axes)


def _grid_matmul(name: str, draw: random.Random, dtype: str, cores: int) -> Case:
    """The compiler's own pipeline, which two cores may share."""
    matmul = _Matmul(draw, dtype)
    batch = draw.choice([1, 1, 2])
    is_parallel = batch == 1 and matmul.grid[0] == 2
    semantics = ("parallel" if is_parallel else "arbitrary", "arbitrary", "arbitrary")
    buffers = [draw.choice([1, 2, 2]) for _ in range(3)]
    launch = "call" if batch == 1 else "jax.vmap(call)"
    source = f"""\
def {name}(x, w, o):
{_indent(matmul.body)}

call = pl.pallas_call(
    {name},
    {matmul.result},
    grid={matmul.grid},
{_indent(matmul.specs(buffers))}
    compiler_params=pltpu.CompilerParams(dimension_semantics={semantics}),
    name="{name}",
)
{launch}({matmul.arguments(*[batch] * (batch > 1))})
"""
    return matmul.case(name, source, batch, cores if is_parallel else 1)


def _emitted_matmul(name: str, draw: random.Random, dtype: str, cores: int) -> Case:
    matmul = _Matmul(draw, dtype)
    buffers = [draw.randint(2, 3), draw.randint(2, 3), 2]
    call = draw.choice(
        [
            f"pl.pallas_call({name}, {matmul.result}, in_specs=[HBM, HBM], out_specs=HBM",
            f"pl.kernel({name}, {matmul.result}, mesh=CORES",
        ][: 1 if cores > 1 else 2]
    )
    source = f"""\
def {name}(x, w, o):
    def body(x, w, o):
{_indent(matmul.body, 2)}

    pltpu.emit_pipeline(
        body,
        grid={matmul.grid},
{_indent(matmul.specs(buffers), 2)}
    )(x, w, o)

{call}, name="{name}")({matmul.arguments()})
"""
    return matmul.case(name, source)


def _manual_copies(name: str, draw: random.Random, dtype: str, cores: int) -> Case:
    """Copies boxes that have up to two strides, on the trips that SMEM chooses."""
    trips, slots = draw.randint(1, 5), draw.randint(1, 3)
    box = draw.randint(1, 2), ROWS * draw.randint(1, 2), LANES * draw.randint(1, 2)
    layers, rows, columns = box
    whole = layers + draw.randint(0, 1), rows * trips, columns * draw.randint(1, 2)
    flags = [1, *(draw.randint(0, 1) for _ in range(trips - 1))]
    has_dot = draw.random() < 0.5
    part = f"at[pl.ds(0, {layers}), pl.ds(i * {rows}, {rows}), pl.ds({whole[2] - columns}, {columns})]"
    dot = "total[...] += jnp.dot(buffer[0], w[...], preferred_element_type=total.dtype)"
    body = f"""\
buffer = buffers.at[i % {slots}]
pltpu.sync_copy(x.{part}, buffer)
{dot if has_dot else "total[...] = jnp.zeros_like(total)"}
pltpu.sync_copy(buffer, o.{part})"""
    style = draw.choice(["all", "flagged", "counted"])
    runs = trips if style == "all" else sum(flags)
    if style == "flagged":
        body = f"@pl.when(flags[i] == 1)\ndef _():\n{_indent(body)}"
    loop = _repeat(draw, "i", trips, body)
    if style == "counted":
        loop = f"@pl.loop(0, flags[{trips}])\ndef _(i):\n{_indent(body)}"
    source = f"""\
def {name}(flags, x, w, o, total, buffers):
{_indent(loop)}

pl.pallas_call(
    {name},
    [
        jax.ShapeDtypeStruct({whole}, jnp.{dtype}),
        jax.ShapeDtypeStruct({rows, LANES}, jnp.{_sum_type(dtype)}),
    ],
    in_specs=[SMEM, HBM, pl.BlockSpec()],
    out_specs=[HBM, pl.BlockSpec()],
    scratch_shapes=[pltpu.VMEM({(slots, *box)}, jnp.{dtype})],
    name="{name}",
)(np.int32({[*flags, runs]}), {_zeros(whole, dtype)}, {_zeros((columns, LANES), dtype)})
"""
    copied = runs * math.prod(box) * BYTES[dtype]
    flops = has_dot * runs * 2 * rows * columns * LANES
    read = {"x": copied, "w": columns * LANES * BYTES[dtype]}
    return Case(
        name, source, dtype, flops, read, {"o": copied, "total": rows * LANES * 4}
    )


def _gather(name: str, draw: random.Random, dtype: str, cores: int) -> Case:
    """A table names each step's block, and the grid's size may be an operand too."""
    table = [draw.randrange(3) for _ in range(draw.randint(2, 9))]
    block = ROWS * draw.randint(1, 4), LANES * draw.randint(1, 3)
    is_dynamic = draw.random() < 0.5
    steps = draw.randint(1, len(table)) if is_dynamic else len(table)
    source = f"""\
def {name}(table, x, o):
    o[...] = x[...]

pl.pallas_call(
    {name},
    jax.ShapeDtypeStruct({(len(table), *block)}, jnp.{dtype}),
    grid_spec=pltpu.PrefetchScalarGridSpec(
        1,
        grid=({f"jnp.int32({steps})" if is_dynamic else steps},),
        in_specs=[pl.BlockSpec({(None, *block)}, lambda i, table: (table[i], 0, 0))],
        out_specs=pl.BlockSpec({(None, *block)}, lambda i, table: (i, 0, 0)),
    ),
    name="{name}",
)(np.int32({table}), {_zeros((3, *block), dtype)})
"""
    size = math.prod(block) * BYTES[dtype]
    changes = len(list(itertools.groupby(table[:steps])))
    return Case(name, source, dtype, 0, {"x": changes * size}, {"o": steps * size})
