"""Tells whether the branches around an op of a Mosaic module can ever let it run.

It tries every value of the grid's and the loops' indices. Whatever else a condition
depends on, such as a value in memory, could be anything.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jax.extend.mlir import ir
from numpy.typing import NDArray

from cyclelens_driver.pallas.equations import Value

# Each index that is in scope, and its values if they are known.
Indices = list[tuple[Value, range | None]]
# An integer in each case that is tried. Each index runs along an axis of its own.
Cases: TypeAlias = NDArray[np.int64] | np.int64
_Known: TypeAlias = list[tuple[Value, Cases | None]]

_MOST_CASES = 1 << 16
_ARITHMETIC: dict[str, Callable[..., object]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.remsi": np.fmod,
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.extui": np.positive,
    "arith.select": np.where,
}
# By the number of `arith.cmpi`'s predicate. The unsigned ones come after these.
_COMPARISONS: dict[int, Callable[..., object]] = dict(
    enumerate(
        [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]
    )
)


def can_pass(nest: list[ir.Operation], indices: Indices) -> bool:
    """`nest` is a function, the ops that hold one another in it, and the op itself."""
    known = _cases(indices)
    passes: NDArray[np.bool_] | np.bool_ = np.True_
    for outer, inner in itertools.pairwise(nest):
        if outer.name == "scf.if":
            is_then = inner.block == outer.regions[0].blocks[0]
            passes = passes & _may_be(is_then, outer.operands[0], known)
        elif outer.name == "scf.for":
            start, end = (evaluate(outer.operands[at], known) for at in (0, 1))
            if start is not None and end is not None:
                passes = passes & (start < end)
    return bool(np.any(passes))


def evaluate(value: Value, known: _Known) -> Cases | None:
    """An integer's value in every case, or None. `known` grows by what is worked out."""
    for other, cases in known:
        if other == value:
            return cases
    op = getattr(value.owner, "operation", None)
    if op is None or not isinstance(value.type, ir.IntegerType):
        return None
    if op.name == "arith.constant":
        attribute = op.attributes["value"]
        is_flag = value.type.width == 1
        return np.int64(bool(attribute.value) if is_flag else attribute.value)
    rule = _ARITHMETIC.get(op.name)
    if op.name == "arith.cmpi":
        rule = _COMPARISONS.get(ir.IntegerAttr(op.attributes["predicate"]).value)
    operands = [evaluate(each, known) for each in op.operands] if rule else [None]
    cases = None
    if rule and all(operand is not None for operand in operands):
        with np.errstate(all="ignore"):
            cases = np.asarray(rule(*operands), np.int64)
    known.append((value, cases))
    return cases


def _cases(indices: Indices) -> _Known:
    """Puts each index along an axis of its own, innermost first, while there is room."""
    known: _Known = []
    size = 1
    for index, values in reversed(indices):
        if values is not None and size * len(values) <= _MOST_CASES:
            size *= len(values)
            along = np.arange(values.start, values.stop, values.step)
            known.append((index, along.reshape(-1, *[1] * len(known))))
    return known


def _may_be(wanted: bool, flag: Value, known: _Known) -> NDArray[np.bool_] | np.bool_:
    cases = evaluate(flag, known)
    if cases is not None:
        return cases == wanted
    # One known half can settle a condition whose other half is not known.
    op = getattr(flag.owner, "operation", None)
    if op is not None and op.name == ("arith.andi" if wanted else "arith.ori"):
        left, right = (_may_be(wanted, half, known) for half in op.operands)
        return left & right
    return np.True_
