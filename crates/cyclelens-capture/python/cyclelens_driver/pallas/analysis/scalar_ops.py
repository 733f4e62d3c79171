"""JAX's primitives on integer and boolean scalars, in NumPy.

An operand is one value, or an array with one for each grid step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cyclelens_driver.pallas.analysis.outline import Op, PerStep

if TYPE_CHECKING:
    from jax.core import ShapedArray


def _shift_right_logical(value: PerStep, by: PerStep) -> PerStep:
    unsigned = f"u{value.dtype.itemsize}"
    return value.astype(unsigned) >> by.astype(unsigned)


def _select(which: PerStep, *cases: PerStep) -> PerStep:
    if len(cases) == 2:
        return np.where(which, cases[1], cases[0])[()]
    return np.choose(which.astype(np.intp), cases, mode="clip")


def _same(value: PerStep) -> PerStep:
    return value


_RULES: dict[str, Callable[..., PerStep]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    # JAX rounds towards zero, and NumPy's `//` rounds down.
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "clamp": lambda low, value, high: np.minimum(np.maximum(value, low), high),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": _shift_right_logical,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "select_n": _select,
    "convert_element_type": _same,
    "multiple_of": _same,
    "stop_gradient": _same,
}


def is_integer_scalar(aval: ShapedArray) -> bool:
    dtype = getattr(aval, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "iub" and aval.shape == ()


def can_evaluate(op: Op) -> bool:
    slots = [*op.ins, *op.outs]
    return op.name in _RULES and all(is_integer_scalar(slot.aval) for slot in slots)


def evaluate(op: Op, times: PerStep) -> PerStep | None:
    """None for unknown. `times` is zero for the grid steps that do not run the op."""
    values = [slot.value for slot in op.ins]
    if op.name == "select_n" and values[0] is not None and not values[0].ndim:
        return values[1 + int(values[0])]
    if any(value is None for value in values):
        return None
    may_fail = op.name in ("div", "rem") and not np.all(values[1])
    if may_fail and ((values[1] == 0) & (times != 0)).any():
        return None
    result, dtype = _RULES[op.name](*values), op.outs[0].aval.dtype
    return result if result.dtype == dtype else result.astype(dtype)
