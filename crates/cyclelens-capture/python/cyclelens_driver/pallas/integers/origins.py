"""Tells which values may derive from the zeros that stand in for a kernel's output.

Every array is clean until the first kernel runs. From then on, only an array that was
seen being made from clean values is, so one that comes by a route which is not watched
counts as zeros.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from cyclelens_driver.pallas import equations, jax_internals
from cyclelens_driver.pallas.equations import KERNELS, LaunchKey

if TYPE_CHECKING:
    from jax.core import Atom


class Origin(enum.IntEnum):
    """A value that is made from several others has the highest of their origins."""

    CLEAN = 0
    # It comes from Python, after Python has read a kernel's output.
    DOUBTFUL = 1
    ZEROS = 2


@dataclass
class Flow:
    """The origins of the values in one call of a program."""

    results: list[Origin] = field(default_factory=list)
    # The origins of each kernel's operands, by its `launch_key`.
    kernels: dict[LaunchKey, list[Origin]] = field(default_factory=dict)
    # The highest origin of anything that enters the program.
    inputs: Origin = Origin.CLEAN


class Origins:
    def __init__(self) -> None:
        self.is_watching = False
        # The origin of every Python number and NumPy array, which cannot be followed.
        self.host = Origin.CLEAN
        # Arrays are not hashable, so they are listed by their ids.
        self._arrays: dict[int, tuple[weakref.ref[object], Origin]] = {}

    def start_watching(self) -> None:
        for array in jax.live_arrays():
            self.mark(array, Origin.CLEAN)
        self.is_watching = True

    def of(self, value: object) -> Origin:
        if not self.is_watching:
            return Origin.CLEAN
        if isinstance(value, jax.Array | jax.Ref):
            _, origin = self._arrays.get(
                id(jax_internals.data_of(value)), (None, Origin.ZEROS)
            )
            return origin
        return self.host

    def highest(self, values: Iterable[object]) -> Origin:
        return max(map(self.of, values), default=Origin.CLEAN)

    def mark(self, array: object, origin: Origin) -> None:
        if isinstance(array, jax.Array) and origin < Origin.ZEROS:
            key, arrays = id(jax_internals.data_of(array)), self._arrays
            forget = weakref.ref(
                jax_internals.data_of(array), lambda _: arrays.pop(key, None)
            )
            arrays[key] = (forget, origin)

    def follow(self, jaxpr: Jaxpr, arguments: list[Origin]) -> Flow:
        flow = Flow(inputs=max([self.host, *arguments]))
        flow.results = _Walk(self, flow).jaxpr(jaxpr, arguments)
        return flow


@dataclass(frozen=True)
class _Walk:
    origins: Origins
    flow: Flow

    def jaxpr(self, closed: Jaxpr, arguments: list[Origin]) -> list[Origin]:
        jaxpr, constants = equations.opened(closed)
        found = dict(zip(jaxpr.invars, arguments, strict=True))
        found.update(zip(jaxpr.constvars, map(self._constant, constants), strict=True))

        def read(atom: Atom) -> Origin:
            if isinstance(atom, Literal):
                return self._constant(atom.val)
            # Anything may have been written to a mutable array.
            is_mutable = hasattr(atom.aval, "inner_aval")
            return Origin.ZEROS if is_mutable else found[atom]

        for equation in jaxpr.eqns:
            results = self._equation(equation, [read(a) for a in equation.invars])
            found.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _constant(self, value: object) -> Origin:
        origin = self.origins.of(value)
        self.flow.inputs = max(self.flow.inputs, origin)
        return origin

    def _equation(self, equation: JaxprEqn, operands: list[Origin]) -> list[Origin]:
        name, params = equation.primitive.name, equation.params
        if equation.primitive in KERNELS:
            key = equations.key_of(equation)
            earlier = self.flow.kernels.get(key, operands)
            self.flow.kernels[key] = _joined(earlier, operands)
            return [Origin.ZEROS] * len(equation.outvars)
        if (callee := equations.callee(equation)) is not None:
            return self.jaxpr(callee, operands)
        if name in equations.IDENTITIES:
            return operands
        if name == "shard_map":
            return self.jaxpr(params["jaxpr"], operands)
        if name == "cond":
            branches = [self.jaxpr(b, operands[1:]) for b in params["branches"]]
            return _joined(*branches, [operands[0]] * len(equation.outvars))
        if name == "scan":
            constants, carry, scanned = equations.split_scan(equation, operands)
            return self._loop(params["jaxpr"], constants, carry, scanned)
        if name == "while":
            for_test, for_body, carry = equations.split_while(equation, operands)
            carry = self._loop(params["body_jaxpr"], for_body, carry, [])
            test = self.jaxpr(params["cond_jaxpr"], for_test + carry)
            return _joined(carry, test * len(carry))
        # An op's own parameters, such as the length of an `arange`, come from Python.
        origin = max([self.origins.host, *operands])
        for inner in equations.inner_jaxprs(equation):
            count = len(equations.opened(inner)[0].invars)
            origin = max([origin, *self.jaxpr(inner, [origin] * count)])
        return [origin] * len(equation.outvars)

    def _loop(
        self,
        body: Jaxpr,
        constants: list[Origin],
        carry: list[Origin],
        scanned: list[Origin],
    ) -> list[Origin]:
        while True:
            results = self.jaxpr(body, constants + carry + scanned)
            widened = _joined(carry, results[: len(carry)])
            if widened == carry:
                return carry + results[len(carry) :]
            carry = widened


def _joined(*rows: Sequence[Origin]) -> list[Origin]:
    return [max(column) for column in zip(*rows, strict=True)]
