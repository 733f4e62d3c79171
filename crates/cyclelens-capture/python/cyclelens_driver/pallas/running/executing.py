"""Watches programs run on the CPU: counts their launches, and puts off the large ones."""

from __future__ import annotations

import functools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
from jax.core import ShapedArray

from cyclelens_driver.host import log
from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.pallas import equations, jax_internals
from cyclelens_driver.pallas.equations import LaunchKey, array_type
from cyclelens_driver.pallas.hooks import programs
from cyclelens_driver.pallas.integers import dispatch
from cyclelens_driver.pallas.integers.evaluator import Evaluator
from cyclelens_driver.pallas.records import ProgramRecord, Record
from cyclelens_driver.pallas.running.deferred import Deferred

if TYPE_CHECKING:
    from jax.extend.core import Jaxpr

# A program is large if its ops make this many bytes, or its matmuls have this many FLOPs.
_MANY_BYTES = 64 << 20
_MANY_FLOPS = 4e9
# The program is compiling something by itself, which it may never run.
_is_ahead_of_time = ContextVar("is_ahead_of_time", default=False)
_Execute: TypeAlias = Original[list[jax.Array]]


@dataclass
class _Plan:
    """What is known of a program before it runs."""

    is_large: bool = False
    # How often it launches each kernel, by `launch_key`. With None, it cannot be put off:
    # it has effects, or only its data tells which kernels run.
    launches: Counter[LaunchKey] | None = None
    evaluator: Evaluator | None = None


class Executions:
    def __init__(
        self,
        deferred: Deferred,
        is_usable: Callable[[object], bool],
        ran: Callable[..., None],
        choose_options: Callable[[ProgramRecord, Mapping[str, object]], None],
    ) -> None:
        """`ran` is told of each launch of a kernel, with the kernel's integer operands."""
        self._deferred = deferred
        self._is_usable = is_usable
        self._ran = ran
        self._choose_options = choose_options
        self._plans: weakref.WeakKeyDictionary[ProgramRecord, _Plan] = (
            weakref.WeakKeyDictionary()
        )
        self._running: weakref.WeakKeyDictionary[
            jax_internals.ExecuteReplicated, ProgramRecord
        ] = weakref.WeakKeyDictionary()
        self._must_see_again = False

    def plan(self, program: ProgramRecord) -> None:
        """Looks at a program that has just been lowered, while it has its jaxpr."""
        plan = self._plans[program] = _Plan()
        launches: Counter[LaunchKey] = Counter()
        size, flops, is_fixed = _measure(program.jaxpr, 1, launches)
        plan.is_large = size >= _MANY_BYTES or flops >= _MANY_FLOPS
        # A kernel may also appear only while another op is lowered.
        is_listed = all(
            k in launches and len(r) < 2 for k, r in program.records.items()
        )
        plan.launches = launches if is_fixed and is_listed else None

    def install(self) -> None:
        @jax_internals.compile_computation.around
        def _(
            original: Original[Any],
            computation: jax_internals.MeshComputation,
            *args: Any,
            **kwargs: Any,
        ) -> object:
            if (program := programs.of(computation)) is None:
                return original(computation, *args, **kwargs)
            # The options are meant for the TPU's compiler, and the CPU's would refuse them.
            options = kwargs.pop("compiler_options", None) or (
                args[0] if args else None
            )
            self._choose_options(program, options or {})
            jax_internals.drop_compiler_options(computation)

            def compile_for_cpu() -> object:
                executable = original(computation, **kwargs)
                self._running[executable.unsafe_call] = program
                return executable

            return (
                _Lazy(compile_for_cpu) if _is_ahead_of_time.get() else compile_for_cpu()
            )

        @around(jax.stages.Lowered, "compile")
        def _(
            original: Original[T],
            lowered: jax.stages.Lowered,
            *args: object,
            **kwargs: object,
        ) -> T:
            token = _is_ahead_of_time.set(True)
            try:
                return original(lowered, *args, **kwargs)
            finally:
                _is_ahead_of_time.reset(token)

        @jax_internals.execute.around
        def _(
            original: _Execute,
            executor: jax_internals.ExecuteReplicated,
            *arguments: object,
        ) -> list[jax.Array]:
            return self._execute(original, executor, arguments)

        # JAX's fast paths would pass by the hook above.
        jax_internals.create_fast_path.around(lambda *_, **__: None)

        @jax_internals.must_avoid_fast_path.around
        def _(original: Original[bool], profiler: object) -> bool:
            return (
                self._must_see_again or self._deferred.is_waiting or original(profiler)
            )

    def _execute(
        self,
        original: _Execute,
        executor: jax_internals.ExecuteReplicated,
        arguments: Sequence[object],
    ) -> list[jax.Array]:
        deferred, program = self._deferred, self._running.get(executor)
        results = None
        if program is not None:
            self._count(program, arguments)
            results = self._put_off(program, original, executor, arguments)
        if results is None:
            if executor.mut or any(isinstance(a, jax.Ref) for a in arguments):
                deferred.compute_all()
            deferred.compute(
                a for i, a in enumerate(arguments) if i in executor.kept_var_idx
            )
            results = original(executor, *arguments)
        self._must_see_again = program is not None and (
            program.number is not None or self._plans[program].is_large
        )
        return results

    def _count(self, program: ProgramRecord, arguments: Sequence[object]) -> None:
        is_first = program.launches.count == 0
        program.launches.count += 1
        if program.is_steered and program.number is not None:
            # Only the first launch's integers are worth computing.
            known = [
                a
                if self._is_usable(a) and (is_first or not self._deferred.awaits([a]))
                else None
                for a in arguments
            ]
            program.note_arguments(known, is_first)

    def _put_off(
        self,
        program: ProgramRecord,
        original: _Execute,
        executor: jax_internals.ExecuteReplicated,
        arguments: Sequence[object],
    ) -> list[jax.Array] | None:
        plan, deferred = self._plans[program], self._deferred
        if plan.launches is None or executor.mut or executor.ordered_effects:
            return None
        if not plan.is_large and not deferred.awaits(arguments):
            return None
        launches = self._launches(program, plan, plan.launches, arguments)
        if launches is None:
            return None
        was_waiting = deferred.is_waiting
        run = functools.partial(original, executor)
        results = deferred.put_off(run, arguments, executor.out_handler)
        if results is not None:
            if not was_waiting:
                dispatch.forget_fast_paths()
            for record, integers in launches:
                self._ran(record, *integers)
        return results

    def _launches(
        self,
        program: ProgramRecord,
        plan: _Plan,
        counts: Counter[LaunchKey],
        arguments: Sequence[object],
    ) -> list[tuple[Record, list[object]]] | None:
        """Lists the launches on all devices, if their integers can be told without a run."""
        records = {key: found[0] for key, found in program.records.items() if found}
        wanted = {k: r.kernel.scalar_operands for k, r in records.items()}
        launches: list[tuple[Record, list[object]]] = []
        for key, record in records.items():
            if not wanted[key]:
                devices = math.prod(record.kernel.mesh_axes.values())
                launches += [(record, [])] * (counts[key] * devices)
        if not any(wanted.values()):
            return launches

        def is_at_hand(value: object) -> bool:
            return self._is_usable(value) and not self._deferred.awaits([value])

        plan.evaluator = plan.evaluator or Evaluator(program.jaxpr, wanted, is_at_hand)
        inputs = [
            arguments[i] if is_at_hand(arguments[i]) else None for i in program.kept
        ]
        try:
            heard = plan.evaluator.launches(inputs)
        except Exception as error:
            log.exception("a large program has to run, for its integers", error, "info")
            return None
        heard_of = Counter(
            key for key, known in heard if len(known) == len(wanted[key])
        )
        for key, record in records.items():
            devices = math.prod(record.kernel.mesh_axes.values())
            if wanted[key] and heard_of[key] != counts[key] * devices:
                return None
        for key, known in heard:
            launches.append((records[key], [known[index] for index in wanted[key]]))
        return launches


class _Lazy:
    """An executable for the CPU, which is compiled only if the program uses it."""

    def __init__(self, compile_for_cpu: Callable[[], object]) -> None:
        self._executable = functools.cache(compile_for_cpu)

    def __getattr__(self, name: str) -> object:
        return getattr(self._executable(), name)


def _measure(
    jaxpr: Jaxpr, times: int | None, launches: Counter[LaunchKey]
) -> tuple[float, float, bool]:
    """Returns the bytes and the FLOPs of a jaxpr, and whether it can be put off.

    It runs so many `times`, or None if only its data tells. Its kernels go in `launches`.
    """
    size, flops, is_fixed = 0.0, 0.0, True
    for equation in equations.opened(jaxpr)[0].eqns:
        name, params = equation.primitive.name, equation.params
        made = (v.aval for v in equation.outvars if isinstance(v.aval, ShapedArray))
        # A semaphore and a random key have a size only in this form.
        arrays = [jax_internals.physical_aval(aval) for aval in made]
        elements = [math.prod(aval.shape) * (times or 1) for aval in arrays]
        size += sum(n * a.dtype.itemsize for n, a in zip(elements, arrays, strict=True))
        if equation.primitive in equations.KERNELS:
            launches[equations.key_of(equation)] += times or 0
            is_fixed &= times is not None
            continue
        if name == "dot_general":
            ((contracted, _), _) = params["dimension_numbers"]
            shape = array_type(equation.invars[0].aval).shape
            flops += 2 * elements[0] * math.prod(shape[axis] for axis in contracted)
        is_fixed &= not any(
            word in name for word in ("callback", "debug", "check", "ref")
        )
        inner_times = times
        if name == "scan" and times is not None:
            inner_times = times * params["length"]
        elif name not in ("shard_map", "scan") and equations.callee(equation) is None:
            inner_times = None
        for inner in equations.inner_jaxprs(equation):
            more = _measure(inner, inner_times, launches)
            size, flops, is_fixed = (
                size + more[0],
                flops + more[1],
                is_fixed and more[2],
            )
    return size, flops, is_fixed
