"""Kernels that compute: elementwise ops, casts and reductions, in many types and shapes."""

from collections.abc import Iterator
from random import Random

from oracle.case import Array, Case
from oracle.differences import Difference

F32, BF16, I32, I16, I8 = "float32", "bfloat16", "int32", "int16", "int8"


def _shape(draw: Random) -> tuple[int, ...]:
    """Most have rows or columns that fill no whole vreg, and some have a third axis."""
    rows, columns = [3, 8, 20, 32, 48, 64, 100], [64, 128, 200, 256, 512, 640]
    major = draw.choice([(), (), (2,), (3,)])
    return (*major, draw.choice(rows), draw.choice(columns))


def elementwise(draw: Random) -> Iterator[Case]:
    floats = [
        "x + y",
        "x * y - x",
        "jnp.maximum(x, y)",
        "jnp.exp(x)",
        "jnp.tanh(x) * 2",
    ]
    floats += [
        "jnp.log(x)",
        "jnp.where(x > y, x, y)",
        "jnp.where((x > 0) & (y < 1), x, 0)",
    ]
    expressions = {
        F32: [*floats, "x / y", "lax.rsqrt(jnp.abs(x))", "-jnp.floor(x)"],
        BF16: [*floats, "jnp.abs(x) - y", "jnp.minimum(x, y)"],
        I32: [
            "x * y + 1",
            "(x << 3) ^ (y >> x)",
            "jnp.maximum(x, y)",
            "jnp.where(x == y, x, 7)",
        ],
        I16: ["x + y", "x & y", "jnp.where(x < y, x, 3)"],
        I8: ["x | y", "x ^ y"],
    }
    for dtype, texts in expressions.items():
        for text in texts:
            for shape in (_shape(draw), _shape(draw)):
                yield Case("elementwise", text, ((shape, dtype),) * 2)
    for length in (128, 1000, 4096):
        yield Case("elementwise", "jnp.exp(x) + y", (((length,), F32),) * 2)
        yield Case("elementwise", "x * y + x", (((1, length), F32),) * 2)


def masks(draw: Random) -> Iterator[Case]:
    """A mask is made from elements of one width, and selects between those of another."""
    for made, used in [(F32, BF16), (BF16, F32), (I32, I8), (I32, BF16), (F32, I32)]:
        for shape in (_shape(draw), _shape(draw)):
            inputs = ((shape, made), (shape, used), (shape, used))
            yield Case("mask", "jnp.where(x > 0, y, z)", inputs)
    for dtype in (F32, I32):
        yield Case("mask", f"(x > y).astype(jnp.{dtype})", ((_shape(draw), F32),) * 2)


def casts(draw: Random) -> Iterator[Case]:
    pairs = [(F32, BF16), (F32, I32), (F32, I8), (F32, I16), (BF16, I8), (BF16, I32)]
    pairs += [
        (I32, I16),
        (I32, I8),
        (I16, I8),
        (I32, "uint8"),
        (I32, "int4"),
        (BF16, "int4"),
    ]
    pairs += [(F32, "float8_e5m2"), (I8, "int4")]
    for pair in pairs:
        for source, target in (pair, pair[::-1]):
            for shape in ((64, 512), _shape(draw)):
                yield Case("cast", f"x.astype(jnp.{target})", ((shape, source),))


def _reduced(function: str, axis: int, array: Array) -> Case:
    """The result is spread over a whole vreg, so that storing it moves nothing."""
    shape, dtype = array
    spread = list(shape)
    spread[axis] = {-1: 128, -2: 16}.get(axis, 1)
    text = (
        f"jnp.broadcast_to(jnp.{function}(x, {axis}, keepdims=True), {tuple(spread)})"
    )
    return Case("reduction", text, ((shape, dtype),))


def reductions(draw: Random) -> Iterator[Case]:
    for dtype in (F32, BF16, I32):
        for function in ("sum", "max", "min"):
            for axis in (-1, -2, -3):
                shape = _shape(draw)
                if axis == -3:
                    shape = (draw.choice([2, 5]), *shape[-2:])
                yield _reduced(function, axis, (shape, dtype))
    for function in ("argmax", "argmin"):
        for axis in (-1, -2):
            for shape in ((32, 128), _shape(draw)):
                yield _reduced(function, axis, (shape, F32))
    for _ in range(3):
        yield Case("reduction", "x - jnp.sum(x)", ((_shape(draw)[-2:], F32),))


def normalizations(draw: Random) -> Iterator[Case]:
    """What is computed from a reduction stays small until it meets the whole array again."""
    texts = [
        "x / jnp.sum(x, {0}, keepdims=True)",
        "jnp.exp(x - jnp.max(x, {0}, keepdims=True))",
        "x * lax.rsqrt(jnp.mean(x * x, {0}, keepdims=True) + 1e-6)",
        "jnp.where(x == jnp.max(x, {0}, keepdims=True), 0, x)",
    ]
    for text in texts:
        for axis in (-1, -2):
            for shape in (_shape(draw), _shape(draw)):
                yield Case("normalization", text.format(axis), ((shape, F32),))
    for axis in (-1, -2):
        text = f"x - jnp.max(x, {axis}, keepdims=True)"
        yield Case("normalization", text, ((_shape(draw), BF16),))


FAMILIES = [elementwise, masks, casts, reductions, normalizations]

DIFFERENCES = [
    Difference(
        r"cast: x.astype\(jnp.u?int[48]\)",
        ("load", "store", "valu"),
        0.1,
        1,
        "Only a flag of libtpu makes the passes pack 8 and 4 bits into tall tiles. Here they "
        "pack into tiles of 8 rows, and then retile for the store, some through memory.",
    ),
    Difference(
        r"(elementwise|cast|reduction|normalization): .*\[(\d+, )?3, \d+\]",
        ("load", "store", "valu"),
        0.3,
        1,
        "An array of three rows has short tiles. The open passes retile it with several "
        "shuffles of sublanes for each vreg, or through memory, and we with fewer shuffles.",
    ),
]
