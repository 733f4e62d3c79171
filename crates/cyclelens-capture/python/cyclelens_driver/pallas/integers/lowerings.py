"""Remembers, for each jitted program, what JAX lowered and which kernels that met.

JAX lowers a program once and caches it, so the kernels' rule is not called when the
program is run or lowered again. This is how its kernels are found then.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax

from cyclelens_driver.host import log
from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.pallas import equations, jax_internals
from cyclelens_driver.pallas.equations import LaunchKey, Params
from cyclelens_driver.pallas.integers.evaluator import Evaluator
from cyclelens_driver.pallas.program import CompilerOptions
from cyclelens_driver.pallas.records import Record

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr


@dataclass(eq=False)
class Lowering:
    # What JAX lowered: the traced program without its dead code and mutable arrays.
    jaxpr: Jaxpr
    # The indices of the arguments that are still in use there.
    kept: list[int] = field(default_factory=list)
    has_kernels: bool = False
    # The records of its kernels, by `launch_key`. One that is passed over has none.
    records: dict[LaunchKey, set[Record]] = field(default_factory=dict)
    evaluator: Evaluator | None = None

    def inputs(self, arguments: Sequence[T], other: T) -> list[T]:
        """Picks the inputs of `jaxpr`, with `other` for a closed-over mutable array."""
        picked = [arguments[index] for index in self.kept]
        return picked + [other] * (len(self.jaxpr.in_avals) - len(picked))

    @property
    def all_records(self) -> set[Record]:
        return set().union(*self.records.values())


class _Current(threading.local):
    program: Jaxpr | None = None
    lowering: Lowering | None = None
    listener: Callable[[Lowering], None] | None = None


_current = _Current()
_by_program: weakref.WeakKeyDictionary[Jaxpr, dict[CompilerOptions, Lowering]] = (
    weakref.WeakKeyDictionary()
)


def install() -> None:
    @jax_internals.resolve_and_lower.around
    def _(
        original: Original[jax_internals.MeshComputation], *args: object, **kwargs: Any
    ) -> jax_internals.MeshComputation:
        lower = functools.partial(original, *args, **kwargs)
        return _follow(kwargs, lower, lambda it: it) if "jaxpr" in kwargs else lower()

    # From JAX 0.12.2 on, this does not go through the function above.
    @around(jax.stages.Traced, "lower")
    def _(
        original: Original[jax.stages.Lowered],
        traced: jax.stages.Traced,
        *args: object,
        **kwargs: object,
    ) -> jax.stages.Lowered:
        lower = functools.partial(original, traced, *args, **kwargs)
        return _follow(
            jax_internals.parameters_of(traced), lower, jax_internals.computation_of
        )

    @jax_internals.lower_to_module.around
    def _(
        original: Original[T], name: str, jaxpr: Jaxpr, *args: object, **kwargs: object
    ) -> T:
        module = original(name, jaxpr, *args, **kwargs)
        if (lowering := _current.lowering) is not None:
            lowering.has_kernels |= equations.holds_kernel(jaxpr.eqns)
            lowering.jaxpr, lowering.kept, lowering.evaluator = jaxpr, [], None
        return module


def _follow(
    jit: Params,
    lower: Callable[[], T],
    computation_of: Callable[[T], jax_internals.MeshComputation],
) -> T:
    """Calls `lower`, which lowers the function that was jitted with the parameters `jit`."""
    program, options = jit["jaxpr"], jit["compiler_options_kvs"]
    if _current.program is program:
        return lower()
    listener, _current.listener = _current.listener, None
    lowering = _by_program.get(program, {}).get(options) or Lowering(program)
    outer = _current.program, _current.lowering
    _current.program, _current.lowering = program, lowering
    try:
        lowered = lower()
    finally:
        _current.program, _current.lowering = outer
    with log.survive("the values that a program makes are taken for zeros"):
        _complete(lowering, program, computation_of(lowered))
        # Other programs are not remembered, so that JAX can free them.
        if lowering.has_kernels:
            _by_program.setdefault(program, {})[options] = lowering
        if listener is not None:
            listener(lowering)
    return lowered


def _complete(
    lowering: Lowering, program: Jaxpr, computation: jax_internals.MeshComputation
) -> None:
    if not lowering.has_kernels:
        lowering.jaxpr, lowering.kept = program, list(range(len(program.in_avals)))
        return
    if not lowering.kept:
        # On request, JAX passes constants as arguments before the program's own.
        first = len(computation.const_args)
        kept = jax_internals.kept_arguments(computation)
        lowering.kept = [index - first for index in kept if index >= first]


@contextlib.contextmanager
def listening(listener: Callable[[Lowering], None]) -> Iterator[None]:
    """Calls `listener` once the next program is lowered, and before that can run."""
    outer, _current.listener = _current.listener, listener
    try:
        yield
    finally:
        _current.listener = outer


def note_kernel(key: LaunchKey, record: Record | None) -> None:
    """Adds a kernel to the program that is being lowered."""
    if (lowering := _current.lowering) is not None:
        lowering.has_kernels = True
        lowering.records.setdefault(key, set()).update([record] if record else [])
