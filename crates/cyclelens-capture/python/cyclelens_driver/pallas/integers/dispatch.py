"""Watches programs run, to follow kernels' stand-in zeros from one to the next.

If a step here fails, the arrays that it made stay unmarked, and so count as zeros.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax

from cyclelens_driver.host import log
from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.integers import host_reads, lowerings
from cyclelens_driver.pallas.integers.lowerings import Lowering
from cyclelens_driver.pallas.integers.origins import Flow, Origin, Origins
from cyclelens_driver.pallas.records import Record

# A call that is watched cannot take JAX's fast path. After so many, calls take it again.
_MOST_CALLS = 2000
# The attribute in which a `Lowered` or a `Compiled` keeps its `Lowering`.
_LOWERING = "_cyclelens_lowering"
_LOSS = "the values that a program makes are taken for zeros"


class _Current(threading.local):
    # Whether the next call of the program that has just run has to be seen too.
    must_see_again = False


_current = _Current()


@dataclass
class _Call:
    origins: Origins
    arguments: Sequence[object]
    results: list[Origin] = field(default_factory=list)
    awaiting: list[Record] = field(default_factory=list)

    def start(self, lowering: Lowering) -> None:
        if lowering.has_kernels and not self.origins.is_watching:
            self.origins.start_watching()
            forget_fast_paths()
        if not self.origins.is_watching:
            return
        self.awaiting = [r for r in lowering.all_records if r.awaits_integers]
        for record in self.awaiting:
            record.will_follow_a_kernel = True
        given = [self.origins.of(argument) for argument in self.arguments]
        flow = self.origins.follow(lowering.jaxpr, lowering.inputs(given, Origin.ZEROS))
        for record in self.awaiting:
            record.will_follow_a_kernel = _follows_a_kernel(record, lowering, flow)
        self.results = flow.results

    def finish(self, results: Sequence[object]) -> None:
        with log.survive(_LOSS):
            for result, origin in zip(results, self.results, strict=False):
                self.origins.mark(result, origin)
            if self.awaiting:
                # The launch has to be recorded before a later program is judged.
                jax.block_until_ready(results)
                jax.effects_barrier()
        for record in self.awaiting:
            record.will_follow_a_kernel = None


def install(origins: Origins) -> None:
    host_reads.install(origins)
    _watch_jitted_calls(origins)
    _watch_compiled_calls(origins)
    _watch_transfers(origins)


def _follows_a_kernel(record: Record, lowering: Lowering, flow: Flow) -> bool:
    for key, records in lowering.records.items():
        if record not in records:
            continue
        if key in flow.kernels:
            if any(flow.kernels[key][i] for i in record.kernel.scalar_operands):
                return True
        # A kernel that only appears while another op is lowered may get any value.
        elif flow.inputs > Origin.CLEAN or len(lowering.records) > 1:
            return True
    return False


def _watch_jitted_calls(origins: Origins) -> None:
    calls = 0

    @jax_internals.call_jitted.around
    def _(
        original: Original[tuple[list[object], ...]],
        *arguments: object,
        **params: object,
    ) -> object:
        nonlocal calls
        call = _Call(origins, arguments)
        with lowerings.listening(call.start):
            returned = original(*arguments, **params)
        call.finish(returned[0])
        calls += origins.is_watching
        _current.must_see_again = origins.is_watching and (
            calls < _MOST_CALLS or any(r.awaits_integers for r in call.awaiting)
        )
        return returned

    # JAX asks this after each such call, and installs no fast path if it is true.
    @jax_internals.must_avoid_fast_path.around
    def _(original: Original[bool], profiler: object) -> bool:
        return _current.must_see_again or original(profiler)


def forget_fast_paths() -> None:
    """Nothing is compiled again, because JAX's slow path has caches of its own."""
    for clear in jax_internals.clear_fast_paths:
        clear()


def remember(lowered: jax.stages.Lowered, lowering: Lowering) -> None:
    """Lets the calls of `lowered.compile()` be watched."""
    setattr(lowered, _LOWERING, lowering)


def _watch_compiled_calls(origins: Origins) -> None:
    @around(jax.stages.Lowered, "compile")
    def _(
        original: Original[T],
        lowered: jax.stages.Lowered,
        *args: object,
        **kwargs: object,
    ) -> T:
        compiled = original(lowered, *args, **kwargs)
        setattr(compiled, _LOWERING, getattr(lowered, _LOWERING, None))
        return compiled

    @around(jax.stages.Compiled, "__call__")
    def _(
        original: Original[T],
        compiled: jax.stages.Compiled,
        /,
        *args: object,
        **kwargs: object,
    ) -> T:
        call = _Call(origins, jax.tree.leaves((args, kwargs)))
        if (lowering := getattr(compiled, _LOWERING, None)) is not None:
            with log.survive(_LOSS):
                call.start(lowering)
        results = original(compiled, *args, **kwargs)
        call.finish(jax.tree.leaves(results))
        return results


def _watch_transfers(origins: Origins) -> None:
    @jax_internals.put_arrays.around
    def _(original: Original[list[T]], *values: object, **kwargs: object) -> list[T]:
        copies = original(*values, **kwargs)
        if origins.is_watching:
            for copy, value in zip(copies, values, strict=False):
                origins.mark(copy, origins.of(value))
        return copies

    @jax_internals.put_shards.around
    def _(
        original: Original[T],
        aval: object,
        sharding: object,
        *args: Sequence[object],
        **kwargs: object,
    ) -> T:
        array = original(aval, sharding, *args, **kwargs)
        if origins.is_watching and args:
            origins.mark(array, origins.highest(args[0]))
        return array
