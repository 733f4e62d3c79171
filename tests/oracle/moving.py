"""Kernels that only move data: reshapes, transposes, broadcasts, slices and gathers."""

from collections.abc import Iterator
from itertools import permutations
from random import Random

from oracle.case import Array, Case
from oracle.differences import Difference

F32, BF16, I32, I8 = "float32", "bfloat16", "int32", "int8"
Shape = tuple[int, ...]


def _matrix(draw: Random) -> tuple[int, int]:
    return draw.choice([12, 16, 32, 44, 64, 100]), draw.choice(
        [64, 128, 200, 256, 384, 640]
    )


def copies(draw: Random) -> Iterator[Case]:
    """Short buffers have short tiles, and a vector with one axis fills all sublanes."""
    shapes: list[Shape] = [
        (100,),
        (5000,),
        (1, 128),
        (1, 3000),
        (2, 1024),
        (3, 640),
        (4, 8, 96),
    ]
    shapes += [(6, 1, 256), (5, 4, 512), (40, 1)]
    for dtype in (F32, BF16, I8):
        for shape in [*draw.sample(shapes, 6), _matrix(draw)]:
            yield Case("copy", "x", ((shape, dtype),))


def windows(draw: Random) -> Iterator[Case]:
    """A part of one buffer is stored to a part of another, at other offsets."""
    for dtype in (F32, F32, BF16, I8):
        for whole in [(96, 128), (96, 640)]:
            rows, columns = draw.choice([1, 8, 13, 32, 64]), draw.choice([50, 128, 500])
            columns = min(columns, whole[1])
            for _ in range(3):
                starts = [
                    (
                        draw.choice([0, 0, 3, 5, 32]),
                        min(draw.choice([0, 5, 64]), whole[1] - columns),
                    )
                    for _ in range(2)
                ]
                read, written = (
                    f"[{r}:{r + rows}, {c}:{c + columns}]" for r, c in starts
                )
                array = (whole, dtype)
                yield Case("window", f"x_ref{read}", (array,), array, f"o_ref{written}")
    for start in (0, 128, 200):
        array = ((4096,), F32)
        yield Case("window", f"x_ref[{start}:{start + 2048}]", (array,), ((2048,), F32))


def strides(draw: Random) -> Iterator[Case]:
    for stride in (2, 3, 8):
        rows = draw.choice([8, 20, 64])
        whole, part = ((rows * stride, 128), F32), ((rows, 128), F32)
        index = f"[pl.ds(1, {rows}, {stride}), :]"
        yield Case("stride", f"x_ref{index}", (whole,), part)
        yield Case("stride", "x", (part,), whole, f"o_ref{index}")


def broadcasts(draw: Random) -> Iterator[Case]:
    for dtype in (F32, BF16):
        rows, columns = _matrix(draw)
        sources = [
            (rows, 1),
            (1, columns),
            (columns,),
            (1, 1),
            (1, rows, columns),
            (3, 1, columns),
        ]
        for source in [*sources, (3, rows, 1)]:
            whole = (3, rows, columns)
            yield Case("broadcast", "y * x", ((source, dtype), (whole, dtype)))
        matrix = ((rows, columns), dtype)
        for part in ("x[5:6]", "x[:, 7:8]", "x[3][None]"):
            yield Case("broadcast", f"x * {part}", (matrix,))
        yield Case("broadcast", "y * x[:, None]", (((rows,), dtype), matrix))
    for source in [(32, 1), (1, 256)]:
        yield Case(
            "broadcast", "jnp.where(x > 0, y, 0)", ((source, F32), ((32, 256), F32))
        )
    for axis in (1, 2):
        shape = (3, *_matrix(draw))
        yield Case(
            "iota",
            f"x * lax.broadcasted_iota(jnp.int32, x.shape, {axis})",
            ((shape, I32),),
        )


def reshapes(draw: Random) -> Iterator[Case]:
    pairs: list[tuple[Shape, Shape]] = [
        ((4, 32, 256), (128, 256)),
        ((32, 4, 256), (128, 256)),
        ((32, 2, 512), (64, 512)),
        ((64, 1, 128), (64, 128)),
        ((8, 12, 200), (96, 200)),
        ((5, 3, 128), (15, 128)),
        ((32, 8, 128), (32, 1024)),
        ((32, 4, 128), (32, 512)),
        ((32, 3, 256), (32, 768)),
        ((64, 128), (32, 256)),
        ((64, 128), (8192,)),
        ((32, 256), (16, 512)),
        ((16, 384), (48, 128)),
        ((4, 2048), (8, 1024)),
        ((1, 512), (512,)),
        ((256,), (256, 1)),
        ((1, 200), (200, 1)),
        ((8, 128), (8, 128, 1)),
    ]
    for pair in pairs:
        for old, new in permutations(pair):
            for dtype in (F32, draw.choice([BF16, BF16, I8])):
                yield Case("reshape", f"x.reshape{new}", ((old, dtype),))
    # What is computed comes in no load that a stride could do the reshape in.
    for old, new in [((32, 8, 128), (32, 1024)), ((16, 4, 128), (16, 512))]:
        yield Case("reshape", f"(x + 1).reshape{new}", ((old, F32),))


def columns(draw: Random) -> Iterator[Case]:
    """A reduction along the lanes gives a column, which then meets a row."""
    for rows in (draw.choice([24, 64]), 256):
        matrix = ((rows, 256), F32)
        yield Case("column", "x.max(axis=1)", (matrix,))
        yield Case("column", "x.max(axis=1)[None]", (matrix,))
        yield Case("column", "x.max(axis=0)[:, None]", (matrix,))
        yield Case("column", "x.max(axis=2)", (((8, rows, 128), F32),))
        yield Case("column", "x.max(axis=1)", (((rows, 8, 256), F32),))


def transposes(draw: Random) -> Iterator[Case]:
    for dtype in (F32, BF16, I8):
        for shape in [(128, 128), (256, 384), _matrix(draw)]:
            yield Case("transpose", "x.T", ((shape, dtype),))
    for axes in list(permutations(range(3)))[1:]:
        yield Case("transpose", f"x.transpose{axes}", (((16, 128, 128), F32),))
    for dtype in (F32, BF16):
        for shape in [(16, 8, 256), (4, 32, 128), (6, 20, 200), (8, 2, 1024)]:
            yield Case("transpose", "x.transpose(1, 0, 2)", ((shape, dtype),))
        yield Case("transpose", "x.transpose(1, 0, 2, 3)", (((2, 3, 16, 256), dtype),))


def slices(draw: Random) -> Iterator[Case]:
    parts = [
        "[8:40]",
        "[3:]",
        "[:-1]",
        "[:, 128:]",
        "[:, 64:]",
        "[:, 1:129]",
        "[5:37, 9:200]",
    ]
    parts += ["[7]", "[:, 3]", "[:, 130:131]"]
    for part in parts:
        for dtype in (F32, draw.choice([BF16, I8])):
            shape = (draw.choice([48, 64, 100]), draw.choice([256, 384]))
            yield Case("slice", f"x{part}", ((shape, dtype),))
    for part in ("[1]", "[:, 2]", "[:, 1:3]"):
        yield Case("slice", f"x{part}", (((16, 8, 256), F32),))
    for place in ("0, 0", "3, 0", "9, 130"):
        yield Case("slice", f"x + x[{place}]", (((16, 256), F32),))
    yield Case("slice", "x[100:3000]", (((4096,), F32),))


def concatenations(draw: Random) -> Iterator[Case]:
    for dtype in (F32, BF16):
        rows, columns = draw.choice([32, 64]), draw.choice([256, 384])
        for first, second in [(128, 256), (64, 64), (1, 255), (200, 300)]:
            arrays = (((rows, first), dtype), ((rows, second), dtype))
            yield Case("concatenate", "jnp.concatenate([x, y], 1)", arrays)
        for first, second in [(16, 32), (4, 44), (1, 31), (13, 50)]:
            arrays = (((first, columns), dtype), ((second, columns), dtype))
            yield Case("concatenate", "jnp.concatenate([x, y])", arrays)
        matrix = ((rows, 128), dtype)
        for expression in (
            "jnp.concatenate([x, y, x], 1)",
            "jnp.stack([x, y])",
            "jnp.stack([x, y], 1)",
            "jnp.concatenate([x[:, 64:], y[:, :64]], 1)",
            "jnp.pad(x, ((1, 0), (0, 3)))",
        ):
            yield Case("concatenate", expression, (matrix, matrix))


def rolls(draw: Random) -> Iterator[Case]:
    for shape in [(32, 128), (64, 512), (3, 16, 256), (20, 200)]:
        for axis in range(len(shape)):
            amount = draw.choice([1, 3, 8, 64, 129])
            yield Case("roll", f"pltpu.roll(x, {amount}, {axis})", ((shape, F32),))
            unknown = f"pltpu.roll(x, y[0, 0], {axis})"
            yield Case("roll", unknown, ((shape, F32), ((8, 128), I32)))
    for shape, along in [((32, 256), 0), ((4, 16, 256), 0)]:
        strided = f"pltpu.roll(x, 0, {len(shape) - 1}, stride=1, stride_axis={along})"
        yield Case("roll", strided, ((shape, F32),))


def gathers(draw: Random) -> Iterator[Case]:
    rows, columns = draw.choice([16, 64]), draw.choice([256, 512])
    for shape, axis in [((rows, 128), 1), ((8, 128), 1), ((8, columns), 0)]:
        expression = f"jnp.take_along_axis(x, y, {axis})"
        yield Case("gather", expression, ((shape, F32), (shape, I32)))


def bitcasts(draw: Random) -> Iterator[Case]:
    for old, new in [(F32, I32), (BF16, I32), (I32, BF16), (I8, I32), (I32, I8)]:
        shape = (draw.choice([32, 64]), draw.choice([128, 384]))
        yield Case("bitcast", f"pltpu.bitcast(x, jnp.{new})", ((shape, old),))


def idioms(_: Random) -> Iterator[Case]:
    """These are what kernels write for labels, outer products, block scales and heads."""
    matrix, labels = ((64, 512), F32), ((64,), I32)
    short, heads = ((8, 128), F32), ((16, 8, 256), F32)
    cases: list[tuple[str, tuple[Array, ...]]] = [
        (
            "jnp.where(y[:, None] == jnp.arange(512)[None], x, 0).sum(1)",
            (matrix, labels),
        ),
        ("y + jnp.log(jnp.exp(x).sum(1))", (matrix, ((64,), F32))),
        ("jnp.stack([x.max(1), x.min(1)], 1)", (matrix,)),
        ("jnp.stack([x.max(1), x.min(1)], 0)", (matrix,)),
        ("x[:, :, None] * y[:, None, :]", (short, short)),
        ("(x[:, None, :] * y[None, :, :]).sum(2)", (short, short)),
        ("x * jnp.repeat(y, 128, 1)", (matrix, ((64, 4), F32))),
        ("x * jnp.repeat(y, 8, 0)", (matrix, ((8, 512), F32))),
        ("x.reshape(64, 4, 128).max(2)", (matrix,)),
        ("x.astype(jnp.bfloat16) * y", (((128, 256), "int4"), ((1, 256), BF16))),
        ("x.reshape(32, 8, 128).transpose(1, 0, 2)", (((32, 1024), BF16),)),
        ("jnp.concatenate([-x[:, 64:], x[:, :64]], 1)", (((64, 128), BF16),)),
        ("x.reshape(8, 128)", (((1024, 1), F32),)),
        ("x.T", (((1, 1024), F32),)),
    ]
    for expression, arrays in cases:
        yield Case("idiom", expression, arrays)
    yield Case("idiom", "x_ref[:, 3, :]", (heads,), ((16, 256), F32))
    yield Case("idiom", "x", (((16, 256), F32),), heads, "o_ref[:, 3, :]")
    yield Case("idiom", "x_ref[3, :] * 2", (matrix,), matrix, "o_ref[5, :]")


FAMILIES = [
    copies,
    windows,
    strides,
    broadcasts,
    reshapes,
    columns,
    transposes,
    slices,
    concatenations,
    rolls,
    gathers,
    bitcasts,
    idioms,
]

DIFFERENCES = [
    Difference(
        r"x.reshape.* of float32\[\d+, 1\]|column: x.max\(axis=1\)|x\[:, 3\] of|idiom: .*\.sum\(1\)",
        ("load", "store", "valu", "xlu"),
        0,
        1,
        "To turn a column into a row, Mosaic first gives each element a vreg of its own, and then "
        "undoes that. Timed cross-entropy kernels leave no time for it.",
    ),
    Difference(
        r"mask: |broadcast: jnp.where",
        ("valu",),
        0.4,
        1,
        "Mosaic packs only the masks of 8-row tiles, and makes numbers of others again for each "
        "step of a relayout. Today's `tpu.pack_vmsk` takes any masks, in any positions.",
    ),
    Difference(
        r"^v5e transpose: x.transpose.* of float32",
        ("valu",),
        1,
        1.7,
        "Only later chips combine the halves of two vregs at once. This one rotates and selects.",
    ),
    Difference(
        r"transpose: x.T of int8",
        ("load", "store", "valu"),
        0.3,
        1,
        "Mosaic packs the result into 16-row tiles, and then retiles it for the store. With the "
        "8-row tiles that XLA gives it, libtpu joins the stores instead.",
    ),
    Difference(
        r"(window|slice|concatenate): .* of (bfloat16|int8)",
        ("valu",),
        1,
        1.3,
        "Where packed rows move within their words, we select each of the two halves, and Mosaic "
        "first joins them with an `or` that two vregs share.",
    ),
    Difference(
        r"^v6e .*(x.transpose\(1, 0, 2\)|x\[:, 1:3\]|x_ref\[:, 3, :\]|reshape.* of int8\[32, 4, 256\])",
        ("valu",),
        0.65,
        1,
        "Where only some rows of a group of vregs are data, Mosaic repeats shuffles that are "
        "equal or shuffles padding. libtpu has passes that merge and drop such instructions.",
    ),
    Difference(
        r"x.reshape\(512,\) of (bfloat16|int8)\[1, 512\]",
        ("valu",),
        0.2,
        1,
        "Mosaic retiles a packed row three times, and the last two undo each other.",
    ),
]
