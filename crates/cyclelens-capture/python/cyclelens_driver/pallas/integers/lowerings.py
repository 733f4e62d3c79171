"""Remembers, for each jitted program, what JAX lowered and which kernels that met.

JAX lowers a program once and caches it, so the kernels' rule is not called when the
program is run or lowered again. This is how its kernels are found then.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.extend.core import Jaxpr

from cyclelens_driver.host import log
from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.pallas import equations, jax_internals
from cyclelens_driver.pallas.equations import LaunchKey
from cyclelens_driver.pallas.integers.evaluator import Evaluator
from cyclelens_driver.pallas.program import CompilerOptions
from cyclelens_driver.pallas.records import Record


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
        program = kwargs.get("jaxpr")
        if program is None:
            return original(*args, **kwargs)
        listener, _current.listener = _current.listener, None
        options = kwargs["compiler_options_kvs"]
        lowering = _by_program.get(program, {}).get(options) or Lowering(program)
        outer, _current.lowering = _current.lowering, lowering
        try:
            computation = original(*args, **kwargs)
        finally:
            _current.lowering = outer
        with log.survive("the values that a program makes are taken for zeros"):
            _complete(lowering, program, computation)
            # Other programs are not remembered, so that JAX can free them.
            if lowering.has_kernels:
                _by_program.setdefault(program, {})[options] = lowering
            if listener is not None:
                listener(lowering)
        return computation

    @jax_internals.lower_to_module.around
    def _(
        original: Original[T], name: str, jaxpr: Jaxpr, *args: object, **kwargs: object
    ) -> T:
        module = original(name, jaxpr, *args, **kwargs)
        if (lowering := _current.lowering) is not None:
            lowering.has_kernels |= equations.holds_kernel(jaxpr.eqns)
            lowering.jaxpr, lowering.kept, lowering.evaluator = jaxpr, [], None
        return module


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
