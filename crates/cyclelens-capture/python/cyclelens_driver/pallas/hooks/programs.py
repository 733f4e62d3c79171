"""The jitted programs that JAX lowers for the CPU.

XLA decides for each program which operands it keeps in VMEM, and a kernel has no copies
of those. So a kernel is compiled inside its own program. On request, every program is
compiled, and all of its ops are kept.
"""

from __future__ import annotations

import dataclasses
import re
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from jax.interpreters import mlir

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.host.paths import portable
from cyclelens_driver.pallas import equations, frames, jax_internals
from cyclelens_driver.pallas.hooks import interpreting
from cyclelens_driver.pallas.program import CompilerOptions
from cyclelens_driver.pallas.records import ProgramRecord
from cyclelens_driver.protocol.frame import Frame, Stack
from cyclelens_driver.protocol.request import OWN_CODE

if TYPE_CHECKING:
    from jax.extend.core import DebugInfo, Jaxpr
    from jax.extend.mlir import ir

# The attribute in which a `MeshComputation` keeps its `ProgramRecord`.
_PROGRAM = "_cyclelens_program"
# An integer argument may decide how long these take.
_STEERED = ("cond", "while", "dynamic_slice", "dynamic_update_slice")
# The most frames between `jax.jit` and our hook inside it.
_JIT_FRAMES = 6


# It lowers a program again, for a TPU.
LowerForTpu: TypeAlias = Callable[[], mlir.LoweringResult]


class Listener(Protocol):
    def lowered(self, program: ProgramRecord, lower: LowerForTpu) -> None:
        """JAX has lowered the program for the CPU."""

    def placed(
        self, program: ProgramRecord, computation: jax_internals.MeshComputation
    ) -> None:
        """JAX has chosen the program's devices. It says so again at every lowering."""


class _Current(threading.local):
    program: ProgramRecord | None = None


_current = _Current()
_by_module: weakref.WeakKeyDictionary[ir.Module, ProgramRecord] = (
    weakref.WeakKeyDictionary()
)
# Where the user has jitted each of JAX's own functions, by the function's name.
_jitted_at: dict[str, Frame] = {}


@dataclass(frozen=True)
class _WithOptions(mlir.LoweringParameters):
    """JAX caches a lowering by its parameters, so other options now make another program."""

    compiler_options: CompilerOptions = ()


def install(listener: Listener) -> None:
    @jax_internals.lower_computation.around
    def _(original: Original[T], *args: object, **kwargs: Any) -> T:
        if options := kwargs["compiler_options_kvs"]:
            given = kwargs["lowering_parameters"]
            fields = {
                it.name: getattr(given, it.name) for it in dataclasses.fields(given)
            }
            kwargs["lowering_parameters"] = _WithOptions(
                **fields | {"compiler_options": options}
            )
        return original(*args, **kwargs)

    @jax_internals.lower_to_module.around
    def _(
        original: Original[mlir.LoweringResult],
        name: str,
        jaxpr: Jaxpr,
        **arguments: Any,
    ) -> mlir.LoweringResult:
        if tuple(arguments["platforms"]) != ("cpu",):
            return original(name, jaxpr, **arguments)
        effects = arguments["ordered_effects"]
        interpreters = interpreting.own_effects(jaxpr) if effects else frozenset()
        on_tpu = {
            "platforms": ("tpu",),
            "ordered_effects": [it for it in effects if it not in interpreters],
        }

        def lower_for_tpu() -> mlir.LoweringResult:
            with interpreting.unordered(interpreters):
                return original(name, jaxpr, **arguments | on_tpu)

        program = ProgramRecord(
            _module_name(name),
            jaxpr,
            arguments,
            _definition(jaxpr),
            getattr(arguments["lowering_parameters"], "compiler_options", ()),
            tokens=len(on_tpu["ordered_effects"]),
            is_steered=any(
                it.primitive.name in _STEERED for it in equations.within(jaxpr.eqns)
            ),
        )
        # On the CPU nothing is donated, so a computation that is put off keeps its inputs.
        undonated = [False] * len(arguments["donated_args"])
        outer, _current.program = _current.program, program
        try:
            result = original(name, jaxpr, **arguments | {"donated_args": undonated})
        finally:
            _current.program = outer
        _by_module[result.module] = program
        listener.lowered(program, lower_for_tpu)
        if not program.is_kept:
            del program.jaxpr
        return result

    @jax_internals.init_computation.around
    def _(
        original: Original[None],
        computation: jax_internals.MeshComputation,
        *args: object,
        **kwargs: object,
    ) -> None:
        original(computation, *args, **kwargs)
        if (program := _by_module.get(computation.stablehlo())) is not None:
            setattr(computation, _PROGRAM, program)
            program.kept = jax_internals.kept_arguments(computation)
            program.is_steered &= not computation.const_args
            listener.placed(program, computation)

    @jax_internals.make_jit.around
    def _(
        original: Original[T], function: object, *args: object, **kwargs: object
    ) -> T:
        for caller in _user_caller():
            name = getattr(function, "__name__", "")
            _jitted_at[name] = caller._replace(function=name)
        return original(function, *args, **kwargs)


def current() -> ProgramRecord | None:
    """Returns the program that is being lowered."""
    return _current.program


def of(computation: jax_internals.MeshComputation) -> ProgramRecord | None:
    return getattr(computation, _PROGRAM, None)


def leave_alone(computation: jax_internals.MeshComputation) -> None:
    """Has it compiled with its own options, and run, as if there were no driver."""
    delattr(computation, _PROGRAM)


def is_drivers(jaxpr: Jaxpr) -> bool:
    """Whether this driver has made the program for itself."""
    return (_debug_info(jaxpr).func_filename or "").startswith(OWN_CODE)


def _module_name(name: str) -> str:
    return "jit_" + re.sub(r"^jit(?:_|\((.*)\)$)", r"\1", name)


def _debug_info(jaxpr: Jaxpr) -> DebugInfo:
    return equations.opened(jaxpr)[0].debug_info


def _definition(jaxpr: Jaxpr) -> Frame | None:
    info = _debug_info(jaxpr)
    if info.func_filename and frames.is_user_file(info.func_filename):
        path = portable(info.func_filename)
        return Frame(path, info.func_lineno or 0, function=info.func_name)
    return _jitted_at.get(info.func_name)


def _user_caller() -> Stack:
    """Returns the user's frame, if the `jax.jit` that is running was called from there."""
    caller = sys._getframe(1)
    for _ in range(_JIT_FRAMES):
        caller = caller.f_back or caller
        if caller.f_code.co_name == "jit" and caller.f_back is not None:
            return frames.of_frame(caller.f_back)
    return ()
