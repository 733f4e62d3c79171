"""Finds kernels, and their integers, in programs that are only traced or lowered.

A program that is lowered is evaluated at once. One that is only traced, as by
`jax.eval_shape`, is lowered when the user's program has ended. Only then can it be
told whether its kernels were launched after all, perhaps under `vmap` or `grad`.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FrameType
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax.core import Tracer

from cyclelens_driver.host import log, paths
from cyclelens_driver.host.patch import Original, around
from cyclelens_driver.host.paths import DRIVER
from cyclelens_driver.pallas import equations, jax_internals
from cyclelens_driver.pallas.equations import LaunchKey
from cyclelens_driver.pallas.hooks import programs
from cyclelens_driver.pallas.integers import dispatch, evaluator, lowerings
from cyclelens_driver.pallas.integers.evaluator import Evaluator
from cyclelens_driver.pallas.integers.lowerings import Lowering
from cyclelens_driver.pallas.integers.origins import Origin, Origins
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.program import is_integer
from cyclelens_driver.pallas.records import Record, Scalars

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn

_JAX = os.path.dirname(jax.__file__) + os.sep
# JAX's functions that lie between a caller who asks for a trace and `jit_trace`.
_ENTRIES = {
    "do_export",
    "eval_shape",
    "jit_eval_shape",
    "jit_lower",
    "make_jaxpr_f",
    "reraise_with_filtered_traceback",
}
# The attribute in which a `Traced` keeps its `_Arguments`.
_ARGUMENTS = "_cyclelens_arguments"


@dataclass(frozen=True)
class _Arguments:
    # None stands for an argument that is abstract, large, or made from zeros.
    values: list[object]
    origins: list[Origin]


@dataclass(frozen=True)
class Trace:
    """A program with kernels that was traced and has not been lowered."""

    traced: jax.stages.Traced
    # Whether JAX or an installed package asked for it, and not the user's own code.
    is_internal: bool
    x64: bool

    def kernels(self) -> list[JaxprEqn]:
        return list(equations.kernels(self.traced.jaxpr.eqns))

    def lower(self) -> None:
        mesh = jax_internals.mesh_of(self.traced)
        with contextlib.ExitStack() as contexts:
            if isinstance(mesh, jax.sharding.Mesh) and not mesh.empty:
                contexts.enter_context(jax.set_mesh(mesh))
            contexts.enter_context(jax.enable_x64(self.x64))
            # With an abstract mesh, JAX cannot tell the platform by itself.
            self.traced.lower(lowering_platforms=("cpu",))


# It is given a kernel's record, the launches that one program would make of it, and
# whether their integers may derive from a kernel's zeros.
Listener = Callable[[Record, list[Scalars], bool], None]


class Unlaunched:
    def __init__(self, origins: Origins, listener: Listener) -> None:
        self._origins = origins
        self._listener = listener
        self._traces: dict[int, Trace] = {}

    def install(self) -> None:
        @jax_internals.trace_jitted.around
        def _(
            original: Original[jax.stages.Traced],
            function: object,
            /,
            *args: object,
            **kwargs: object,
        ) -> jax.stages.Traced:
            traced = original(function, *args, **kwargs)
            with log.survive("the kernels of a program that is only traced are missed"):
                # The frame in between is that of `around`.
                self._note_trace(traced, function, args, kwargs, sys._getframe(2))
            return traced

        jax_internals.trace_method.set(jax_internals.trace_jitted.get())

        @around(jax.stages.Traced, "lower")
        def _(
            original: Original[jax.stages.Lowered],
            traced: jax.stages.Traced,
            *args: object,
            **kwargs: object,
        ) -> jax.stages.Lowered:
            seen: list[Lowering] = []
            with lowerings.listening(seen.append):
                lowered = original(traced, *args, **kwargs)
            for lowering in seen:
                with log.survive(
                    "the integers of a program that is only lowered are unknown"
                ):
                    self._note_lowering(traced, lowered, lowering)
            return lowered

    def take_traces(self) -> list[Trace]:
        traces, self._traces = self._traces, {}
        return list(traces.values())

    def _note_trace(
        self,
        traced: jax.stages.Traced,
        function: object,
        args: tuple[object, ...],
        kwargs: dict[str, object],
        caller: FrameType,
    ) -> None:
        file = _file_that_asked(caller)
        is_nested = not jax_internals.is_outside_trace()
        if file.startswith(DRIVER) or (is_nested and file.startswith(_JAX)):
            return
        has_kernel = equations.holds_kernel(traced.jaxpr.eqns)
        flat = [
            *jax_internals.constants_of(traced),
            *jax_internals.dynamic_arguments(function, args, kwargs),
        ]
        values = [
            self._kept_value(argument) if has_kernel or is_integer(argument) else None
            for argument in flat
        ]
        origins = [self._origins.of(argument) for argument in flat]
        setattr(traced, _ARGUMENTS, _Arguments(values, origins))
        # Inside another trace, the kernel has yet to be transformed into its last form.
        if has_kernel and not is_nested:
            is_internal = file.startswith(_JAX) or paths.is_installed(file)
            x64 = bool(jax.config.jax_enable_x64)
            self._traces[id(traced)] = Trace(traced, is_internal, x64)

    def _note_lowering(
        self, traced: jax.stages.Traced, lowered: jax.stages.Lowered, lowering: Lowering
    ) -> None:
        dispatch.remember(lowered, lowering)
        # The driver's own traces have none.
        if (arguments := getattr(traced, _ARGUMENTS, None)) is None:
            return
        program = programs.of(jax_internals.computation_of(lowered))
        if program and program.number is not None and not program.launches.count:
            program.note_arguments(arguments.values, True)
        if lowering.records:
            self._traces.pop(id(traced), None)
            self._evaluate(lowering, arguments)

    def _kept_value(self, argument: object) -> object:
        if not self.is_usable(argument):
            return None
        # The program may change a NumPy array before it is evaluated.
        return argument.copy() if type(argument) is np.ndarray else argument

    def is_usable(self, value: object) -> bool:
        return (
            isinstance(value, jax.Array | np.ndarray | np.generic | int | float)
            and not isinstance(value, Tracer)
            and evaluator.is_small(jax.typeof(value))
            and self._origins.of(value) < Origin.ZEROS
        )

    def _evaluate(self, lowering: Lowering, arguments: _Arguments) -> None:
        # One equation has several records if its program was lowered for several meshes.
        records = {
            key: record
            for key, found in lowering.records.items()
            for record in found
            if len(found) == 1 and record.kernel.scalar_operands
        }
        if not any(record.awaits_integers for record in records.values()):
            return
        if lowering.evaluator is None:
            wanted = {key: r.kernel.scalar_operands for key, r in records.items()}
            lowering.evaluator = Evaluator(lowering.jaxpr, wanted, self.is_usable)
        values = [None if _is_donated(v) else v for v in arguments.values]
        heard = lowering.evaluator.launches(lowering.inputs(values, None))
        origins = lowering.inputs(arguments.origins, Origin.ZEROS)
        flow = self._origins.follow(lowering.jaxpr, origins)
        by_record: dict[Record, list[tuple[LaunchKey, Scalars]]] = {}
        for key, scalars in heard:
            by_record.setdefault(records[key], []).append((key, scalars))
        for record, launches in by_record.items():
            # What is evaluated is never made from zeros, but Python may have read some.
            is_doubtful = self._origins.host > Origin.CLEAN and any(
                flow.kernels[key][index] for key, known in launches for index in known
            )
            self._listener(record, [known for _, known in launches], is_doubtful)


def is_form_of(traced: Kernel, launched: Kernel) -> bool:
    """Whether `launched` may be `traced` itself, or what `vmap` or `grad` made of it."""
    if traced.definition != launched.definition:
        return False
    # Only differentiation, which adds results, can bring another name or more operands.
    gains_results = len(launched.params["out_avals"]) > len(traced.params["out_avals"])
    is_alike = (traced.name, len(traced.avals)) == (launched.name, len(launched.avals))
    if not gains_results and not is_alike:
        return False
    if _types(traced) == _types(launched):
        # Nothing has transformed the kernel, so other code is another variant.
        return replace(traced, mesh_axes=launched.mesh_axes).code == launched.code
    return _is_within(traced.grid, launched.grid) and all(
        any(a.dtype == b.dtype and _is_within(a.shape, b.shape) for b in launched.avals)
        for a in traced.avals
    )


def _types(kernel: Kernel) -> list[tuple[object, tuple[int, ...]]]:
    avals = [*kernel.avals, *kernel.params["out_avals"]]
    return [(aval.dtype, aval.shape) for aval in avals]


def _is_within(sizes: Sequence[int | None], larger: Sequence[int | None]) -> bool:
    """Whether `larger` is `sizes` with more dimensions put in, or with none."""
    rest = iter(larger)
    return all(size in rest for size in sizes)


def _file_that_asked(frame: FrameType) -> str:
    while (
        frame.f_back is not None
        and frame.f_code.co_name in _ENTRIES
        and frame.f_code.co_filename.startswith(_JAX)
    ):
        frame = frame.f_back
    return frame.f_code.co_filename


def _is_donated(value: object) -> bool:
    return isinstance(value, jax.Array) and value.is_deleted()
