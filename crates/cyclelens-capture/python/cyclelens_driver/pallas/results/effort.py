"""Tells beforehand what interpreting a kernel would take, and how finely it rounds."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from cyclelens_driver.pallas import equations
from cyclelens_driver.pallas.equations import array_type
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.results.inputs import Inputs

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr, JaxprEqn

# These are round figures for two cores of a server's CPU.
_FLOPS_PER_SECOND = 60e9
_ELEMENTS_PER_SECOND = 3e9
_DRAWS_PER_SECOND = 60e6
_SECONDS_PER_STEP = 5e-6
# The TPU's interpreter calls back into Python for each access to memory.
_SECONDS_PER_CALLBACK = 3e-4
_CALLBACKS = ("get", "swap", "masked_", "dma_", "semaphore_")
# Only the run tells how often a loop with computed bounds goes round.
_USUAL_TRIPS = 4
# A TPU has no wider float.
_FINEST = float(np.finfo(np.float32).eps)
# The results of these may be rounded. Other ops move values, or come with one of these.
_ROUNDING = {"add", "sub", "mul", "div", "dot_general", "reduce_sum", "exp", "cumsum"}


def operand_bytes(kernel: Kernel) -> int:
    avals = [*kernel.avals, *kernel.params["out_avals"]]
    return sum(_size(aval) * getattr(aval.dtype, "itemsize", 0) for aval in avals)


def seconds(kernel: Kernel, inputs: Inputs, is_plain: bool) -> float:
    """`is_plain` says which of the two interpreters runs it."""
    bounds = (int(value) for value in inputs.kept.values())
    steps = math.prod(next(bounds) if it is None else it for it in kernel.grid)
    step = _SECONDS_PER_STEP
    for equation, times in _weighted(kernel):
        made = sum(_size(variable.aval) for variable in equation.outvars)
        step += times * made / _ELEMENTS_PER_SECOND
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            shape = array_type(equation.invars[0].aval).shape
            flops = 2 * made * math.prod(shape[axis] for axis in contracted)
            step += times * flops / _FLOPS_PER_SECOND
        if not is_plain and equation.primitive.name.startswith(_CALLBACKS):
            step += times * _SECONDS_PER_CALLBACK
    return steps * step + sum(map(_size, inputs.data)) / _DRAWS_PER_SECOND


def epsilon(kernel: Kernel) -> float:
    """Returns that of the narrowest float type that the kernel rounds to.

    It is 0 for a kernel that has no floats.
    """
    found = [0.0]
    for equation, _ in _weighted(kernel):
        name = equation.primitive.name
        given = max((_epsilon(it.aval) for it in equation.invars), default=0.0)
        for made in (_epsilon(it.aval) for it in equation.outvars):
            is_narrowed = name == "convert_element_type" and made > given
            found.append(
                made if name in _ROUNDING or is_narrowed else min(made, _FINEST)
            )
    return max(found)


def draws_numbers(kernel: Kernel) -> bool:
    return any(it.primitive.name.startswith("prng_") for it, _ in _weighted(kernel))


def _weighted(kernel: Kernel) -> Iterator[tuple[JaxprEqn, float]]:
    """Yields each op, with about how often it runs in a step of the grid."""
    pending: list[tuple[Jaxpr, float]] = [(jaxpr, 1) for jaxpr in kernel.jaxprs]
    while pending:
        jaxpr, times = pending.pop()
        for equation in equations.opened(jaxpr)[0].eqns:
            inner = list(equations.inner_jaxprs(equation))
            pending += [(it, times * _trips(equation)) for it in inner]
            if not inner:
                yield equation, times


def _trips(equation: JaxprEqn) -> float:
    if (mapping := equation.params.get("grid_mapping")) is not None:
        return math.prod(
            it if isinstance(it, int) else _USUAL_TRIPS for it in mapping.grid
        )
    if equation.primitive.name == "cond":
        return 1 / len(equation.params["branches"])
    if equation.primitive.name == "while":
        return _USUAL_TRIPS
    return int(equation.params.get("length", 1))


def _size(aval: object) -> int:
    return math.prod(aval.shape) if isinstance(aval, ShapedArray) else 0


def _epsilon(aval: object) -> float:
    dtype = getattr(aval, "dtype", None)
    is_float = isinstance(dtype, np.dtype) and jnp.issubdtype(dtype, jnp.floating)
    return float(jnp.finfo(dtype).eps) if is_float else 0.0
