"""Works out kernels' integer operands in a program that is never run.

The program's jaxpr is traced again with None for each value that is not known: an
abstract argument, a kernel's output, a large array, and whatever depends on those.
Each kernel is replaced by a callback that receives its known integers. JAX then drops
all that the callbacks do not need, and runs the little that is left on the CPU.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import AbstractValue, Atom, ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from cyclelens_driver.pallas import equations, jax_internals
from cyclelens_driver.pallas.equations import KERNELS, LaunchKey
from cyclelens_driver.pallas.records import Scalars

# None stands for a value that is not known.
_Values = list[Any]

# No larger array is read or computed.
_MOST_BYTES = 16 << 20
# Of a longer scan around a kernel, only the first iteration is followed.
_MOST_ITERATIONS = 1024
# These give what happens to be in memory, or run code that is not JAX's.
_NEVER_RUN = {"empty", "empty2", "ffi_call", "pure_callback"}


def is_small(aval: AbstractValue) -> bool:
    return (
        isinstance(aval, ShapedArray)
        and jax_internals.is_constant_shape(aval.shape)
        and math.prod(aval.shape) * getattr(aval.dtype, "itemsize", 0) <= _MOST_BYTES
    )


class Evaluator:
    """Evaluates one program, and compiles once however often it is asked."""

    def __init__(
        self,
        jaxpr: Jaxpr,
        wanted: Mapping[LaunchKey, list[int]],
        is_usable: Callable[[object], bool],
    ) -> None:
        """`wanted` lists each kernel's integer operands, by its `launch_key`.

        A constant is taken as unknown unless `is_usable` accepts it.
        """
        self._heard: list[tuple[list[int], LaunchKey, Scalars]] = []
        walk = _Walk(wanted, is_usable, self._hear)

        def integers(arguments: _Values) -> None:
            walk.jaxpr(jaxpr, arguments)

        self._run = jax.jit(integers)

    def launches(self, arguments: _Values) -> list[tuple[LaunchKey, Scalars]]:
        """Returns each launch's kernel and known integers, in the program's order."""
        self._heard = []
        with jax.core.eval_context(), jax.disable_jit(False):
            self._run(arguments)
        jax.effects_barrier()
        self._heard.sort(key=lambda launch: launch[0])
        return [(key, scalars) for _, key, scalars in self._heard]

    def _hear(self, key: LaunchKey, position: _Values, values: Scalars) -> None:
        scalars = {index: np.array(value) for index, value in values.items()}
        self._heard.append(([int(step) for step in position], key, scalars))


@dataclass(frozen=True)
class _Walk:
    wanted: Mapping[LaunchKey, list[int]]
    is_usable: Callable[[object], bool]
    hear: Callable[[LaunchKey, _Values, Scalars], None]
    # Callbacks arrive in any order, so each says where it is: the numbers of the
    # equations, iterations and devices that lead to it, outermost first.
    position: tuple[object, ...] = ()

    def at(self, *steps: object) -> _Walk:
        return replace(self, position=(*self.position, *steps))

    def jaxpr(self, closed: Jaxpr, arguments: _Values) -> _Values:
        jaxpr, constants = equations.opened(closed)
        known: dict[Var, object] = {}

        def write(variables: Sequence[Var], values: _Values) -> None:
            for variable, value in zip(variables, values, strict=True):
                known[variable] = value if is_small(variable.aval) else None

        def usable(constant: object) -> object:
            return constant if self.is_usable(constant) else None

        def read(atoms: Sequence[Atom]) -> _Values:
            return [
                usable(atom.val) if isinstance(atom, Literal) else known[atom]
                for atom in atoms
            ]

        write(jaxpr.constvars, [usable(constant) for constant in constants])
        write(jaxpr.invars, arguments)
        for number, equation in enumerate(jaxpr.eqns):
            with equation.ctx.manager:
                results = self.at(number).equation(equation, read(equation.invars))
            write(equation.outvars, results or [None] * len(equation.outvars))
        return read(jaxpr.outvars)

    def equation(self, equation: JaxprEqn, operands: _Values) -> _Values | None:
        """Returns None if no result is known."""
        name = equation.primitive.name
        if equation.primitive in KERNELS:
            self._launch(equations.key_of(equation), operands)
            return None
        if (callee := equations.callee(equation)) is not None:
            return self.jaxpr(callee, operands)
        if name in equations.IDENTITIES:
            return operands
        rules = {
            "cond": self._cond,
            "scan": self._scan,
            "shard_map": self._shard_map,
            "while": self._while,
        }
        return rules.get(name, _bind)(equation, operands)

    def _launch(self, key: LaunchKey, operands: _Values) -> None:
        if indices := self.wanted.get(key):
            known = {i: operands[i] for i in indices if operands[i] is not None}
            hear = functools.partial(self.hear, key)
            jax.debug.callback(hear, list(self.position), known)

    def _cond(self, equation: JaxprEqn, operands: _Values) -> _Values | None:
        index, *arguments = operands
        branches = [
            functools.partial(self.at(number).jaxpr, branch, arguments)
            for number, branch in enumerate(equation.params["branches"])
        ]
        if index is None:
            # Any branch may run, and if it does, its kernels get these integers.
            for branch in branches:
                branch()
            return None
        in_all = [all(ks) for ks in zip(*map(_known_results, branches), strict=True)]

        def run(branch: Callable[[], _Values]) -> _Values:
            return _only(branch(), in_all)

        return list(
            jax.lax.switch(index, [functools.partial(run, b) for b in branches])
        )

    def _scan(self, equation: JaxprEqn, operands: _Values) -> _Values | None:
        constants, carry, scanned = equations.split_scan(equation, operands)
        length, is_reversed = equation.params["length"], equation.params["reverse"]
        if length == 0:
            return None

        def step(walk: _Walk, carry: _Values, items: _Values) -> _Values:
            return walk.jaxpr(equation.params["jaxpr"], [*constants, *carry, *items])

        end = length - 1 if is_reversed else 0
        first = jax.tree.map(
            lambda array: jax.lax.index_in_dim(array, end, keepdims=False), scanned
        )
        has_kernel = equations.holds_kernel([equation])
        if has_kernel and length > _MOST_ITERATIONS:
            step(self.at(0), carry, first)
            step(self.at(1), [None] * len(carry), [None] * len(scanned))
            return None
        lasting = _lasting(carry, lambda carry: step(self, carry, first))
        if has_kernel and lasting != [value is not None for value in carry]:
            # The first iteration knows more than the later ones.
            step(self.at(-1), carry, first)

        def body(
            carry: _Values, each: tuple[jax.Array, _Values]
        ) -> tuple[_Values, _Values]:
            number, items = each
            results = step(self.at(number), carry, items)
            return _only(results[: len(carry)], lasting), results[len(carry) :]

        numbers = jnp.arange(length)[:: -1 if is_reversed else 1]
        carry, stacked = jax.lax.scan(
            body, _only(carry, lasting), (numbers, scanned), reverse=is_reversed
        )
        return [*carry, *stacked]

    def _while(self, equation: JaxprEqn, operands: _Values) -> _Values | None:
        for_test, for_body, carry = equations.split_while(equation, operands)

        def test(carry: _Values) -> _Values:
            return self.jaxpr(equation.params["cond_jaxpr"], [*for_test, *carry])

        def step(walk: _Walk, carry: _Values) -> _Values:
            return walk.jaxpr(equation.params["body_jaxpr"], [*for_body, *carry])

        if not equations.holds_kernel([equation]):
            lasting = _lasting(carry, functools.partial(step, self))
            carry = _only(carry, lasting)
            if not all(_known_results(lambda: test(carry))):
                return None
            results = jax.lax.while_loop(
                lambda carry: test(carry)[0],
                lambda carry: _only(step(self, carry), lasting),
                carry,
            )
            return list(results)

        # A loop around a kernel may never end, so only its first iteration is followed.
        # One more, with an unknown carry, stands for the rest.
        def iterate() -> None:
            step(self.at(0), carry)
            step(self.at(1), [None] * len(carry))

        (starts,) = test(carry)
        if starts is None:
            iterate()
        else:
            jax.lax.cond(jnp.any(starts), iterate, lambda: None)
        return None

    def _shard_map(self, equation: JaxprEqn, operands: _Values) -> _Values | None:
        params = equation.params
        axes = [
            a for a in params["mesh"].axis_names if a in params["newly_manual_axes"]
        ]

        def on_each_device(*shards: object) -> tuple[object, ...]:
            walk = self.at(*map(jax.lax.axis_index, axes))
            return tuple(walk.jaxpr(params["jaxpr"], list(shards)))

        mapped = jax.shard_map(
            on_each_device,
            mesh=_with_devices(params["mesh"]),
            in_specs=tuple(params["in_specs"]),
            out_specs=tuple(params["out_specs"]),
            axis_names=set(axes),
            check_vma=params["check_vma"],
        )
        return list(mapped(*operands))


def _bind(equation: JaxprEqn, operands: _Values) -> _Values | None:
    """Applies an ordinary op, if its operands are known and it does nothing else."""
    if (
        any(operand is None for operand in operands)
        or not all(is_small(result.aval) for result in equation.outvars)
        or not all(
            isinstance(e, jax_internals.named_axis_effect.get())
            for e in equation.effects
        )
        or any(
            inner.primitive in KERNELS or inner.primitive.name in _NEVER_RUN
            for inner in equations.within([equation])
        )
    ):
        return None
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return list(results) if primitive.multiple_results else [results]


def _with_devices(
    mesh: jax.sharding.Mesh | jax.sharding.AbstractMesh,
) -> jax.sharding.Mesh | jax.sharding.AbstractMesh:
    """An abstract mesh may have had its devices from an argument that is now unknown."""
    if (
        isinstance(mesh, jax.sharding.Mesh)
        or not jax.sharding.get_abstract_mesh().empty
    ):
        return mesh
    devices = np.array(jax.devices()[: mesh.size]).reshape(mesh.axis_sizes)
    return jax.sharding.Mesh(devices, mesh.axis_names, axis_types=mesh.axis_types)


def _known_results(function: Callable[[], _Values]) -> list[bool]:
    """Tells which results would be known, and adds nothing to the program."""
    return [result is not None for result in jax.eval_shape(lambda: function())]


def _only(values: _Values, kept: list[bool]) -> _Values:
    return [value if keep else None for value, keep in zip(values, kept, strict=True)]


def _lasting(carry: _Values, step: Callable[[_Values], _Values]) -> list[bool]:
    """Tells which parts of a loop's carry are known in every iteration."""
    lasting = [value is not None for value in carry]
    while True:
        after = _known_results(functools.partial(step, _only(carry, lasting)))
        narrowed = [a and b for a, b in zip(lasting, after, strict=False)]
        if narrowed == lasting:
            return lasting
        lasting = narrowed
