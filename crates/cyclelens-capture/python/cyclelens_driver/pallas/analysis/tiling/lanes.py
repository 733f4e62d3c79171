"""Walks all steps of a grid and all trips of its loops at once.

Each axis of the grid, and each loop that only counts, is an axis of NumPy's arrays. One
combination of their indices is a lane. A value has only the axes that it depends on, so
in a grid of 100 by 100 by 100, `256 * program_id(0)` is 100 numbers.

`emit_pipeline` makes one loop whose indices wrap like the digits of a number. Each of
those becomes an axis too, which gives its grid back.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from cyclelens_driver.pallas.analysis import outline, scalar_ops
from cyclelens_driver.pallas.analysis.outline import (
    Block,
    Branch,
    Loop,
    Op,
    PerStep,
    Slot,
    Work,
    scalar,
)
from cyclelens_driver.pallas.analysis.smem import Memory
from cyclelens_driver.pallas.analysis.tiling import boxes
from cyclelens_driver.pallas.analysis.walking import Position, Walk

# A sampled axis keeps this many indices at each end, more than a pipeline looks ahead.
_SAMPLE = 8
# A loop with other state than counters is run trip by trip, if it has no more than these.
_MOST_TRIPS = 256
# An op on this many lanes takes about as long as one more op on a scalar.
_LANES_PER_UNIT = 3000
_ALWAYS: PerStep = np.ones((), bool)[()]  # type: ignore[assignment]


@dataclass(eq=False)
class Axis:
    length: int
    # Its index, shaped so that it broadcasts against the axes around it.
    index: PerStep
    # Some access falls elsewhere from one index to the next.
    steers: bool = False


class Lanes:
    """Where the walk now is."""

    def __init__(self, samples: bool) -> None:
        """A walk that `samples` looks only at both ends of each long axis."""
        self._samples = samples
        # From the outermost, which is the last axis of an array.
        self.axes: list[Axis] = []
        # How many branches and loops around it may or may not run their bodies.
        self.doubts = 0
        # How many loops around it make an unknown number of trips.
        self.uncounted = 0
        # How many loops around it are run trip by trip, or have a bound that is worked out
        # as the kernel runs. Such a loop may round the data up to whole blocks.
        self.irregular = 0

    @property
    def count(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def is_sampled(self) -> bool:
        return any(axis.index.size < axis.length for axis in self.axes)

    @contextmanager
    def within(self, lengths: Sequence[int]) -> Iterator[list[PerStep]]:
        """Adds axes, and gives their indices."""
        depth = len(self.axes)
        try:
            yield [self._add(length) for length in lengths]
        finally:
            del self.axes[depth:]

    def note_steering(self, *values: PerStep | None) -> None:
        """An access depends on these values. One that is not known may vary in any way."""
        for depth, axis in enumerate(self.axes, 1):
            axis.steers = axis.steers or any(
                it is None or (it.ndim >= depth and it.shape[-depth] > 1)
                for it in values
            )

    def _add(self, length: int) -> PerStep:
        if length == 1:
            return scalar(0, np.int32)
        if self._samples and length > 2 * _SAMPLE:
            index = np.r_[:_SAMPLE, length - _SAMPLE : length]
        elif length > boxes.MOST_LANES:
            raise boxes.TooLarge(f"{length} steps")
        else:
            index = np.arange(length)
        shaped = index.astype(np.int32).reshape(-1, *[1] * len(self.axes))
        self.axes.append(Axis(length, shaped))
        return shaped


class LaneWalk(Walk):
    """Where it cannot tell whether something runs, it goes on as if that did."""

    def __init__(
        self,
        block: Block,
        watched: dict[Op, list[Slot]],
        follows_stores: bool,
        lanes: Lanes,
        work: Work,
    ) -> None:
        super().__init__(block, watched, follows_stores, work)
        self._lanes = lanes
        self._counters: dict[Loop, _Counters] = {}

    def run_all(
        self, position: Position, memory: Memory, visit: Callable[[Op, PerStep], None]
    ) -> None:
        """Gives `visit` each watched op, and tells in which lanes that runs."""
        self.run(position, _ALWAYS, memory, visit)  # type: ignore[arg-type]

    def _op(self, op: Op, times: PerStep) -> None:
        if self._lanes.axes and op not in self._watched:
            shape = boxes.joint_shape(*(slot.value for slot in op.ins))
            self._work.spend(math.prod(shape) // _LANES_PER_UNIT)
        super()._op(op, times)

    def _store(self, op: Op) -> None:
        if self._lanes.doubts:
            self._forget([op])
        else:
            super()._store(op)

    def _branch(self, branch: Branch, times: PerStep) -> list[PerStep | None]:
        boxes.joint_shape(times, branch.index.value)
        return super()._branch(branch, times)

    def _give_up(self, node: Branch | Loop, times: PerStep) -> None:
        is_loop = isinstance(node, Loop)
        if isinstance(node, Loop):
            self._forget(list(outline.ops(node.body)))
            for carry in node.carries:
                carry.value = None
        self._lanes.doubts += 1
        self._lanes.uncounted += is_loop
        for body in outline.bodies(node):
            self._run(body, times)
        self._lanes.doubts -= 1
        self._lanes.uncounted -= is_loop

    def _forget(self, ops: list[Op]) -> None:
        for op in self._stores.intersection(ops):
            for ref in self._written(op):
                self._memory.forget(ref)

    def _loop(self, loop: Loop, times: PerStep) -> None:
        if loop not in self._counters:
            has_stores = not self._stores.isdisjoint(outline.ops(loop.body))
            self._counters[loop] = _Counters(loop, has_stores)
        counters = self._counters[loop]
        is_dynamic = loop.test is not None
        self._lanes.irregular += is_dynamic
        if not self._at_once(counters, times):
            self._lanes.irregular += 1
            super()._loop(loop, times)
            self._lanes.irregular -= 1
        self._lanes.irregular -= is_dynamic

    def _at_once(self, counters: _Counters, times: PerStep) -> bool:
        """Returns False, and visits nothing, if the loop has to be run trip by trip."""
        trips = counters.trips()
        if trips is None or counters.has_stores:
            return False
        trips = trips * times if trips.ndim else trips
        most = int(trips.max())
        digits = counters.digits(most) if (trips == most).all() else []
        is_solved = len(counters.steps()) + len(digits) == len(counters.loop.carries)
        if not is_solved and most <= _MOST_TRIPS:
            return False
        return self._all_trips(counters, trips, digits, times)

    def _all_trips(
        self,
        counters: _Counters,
        trips: PerStep,
        digits: list[tuple[Slot, int]],
        times: PerStep,
    ) -> bool:
        """Returns False, and visits nothing, if the digits do not count as digits do."""
        loop, most = counters.loop, int(trips.max())
        firsts = dict(zip(loop.carries, (it.value for it in loop.firsts), strict=True))
        steps = counters.steps()

        def advance(trip: PerStep) -> None:
            for carry, first in firsts.items():
                step = steps.get(carry)
                carry.value = None
                if first is not None and step is not None:
                    moved = first + trip * step if step.any() else first
                    carry.value = moved.astype(carry.aval.dtype)

        bases = [base for _, base in digits]
        if most:
            with self._lanes.within([most // math.prod(bases), *bases]) as indices:
                trip = indices[0].astype(np.int64)
                boxes.joint_shape(trips, *indices)
                for index, base in zip(indices[1:], bases, strict=True):
                    trip = trip * base + index
                advance(trip)
                for (carry, _), index in zip(digits, indices[1:], strict=True):
                    carry.value = index.astype(carry.aval.dtype)
                if not counters.do_count(digits):
                    return False
                self._run(loop.body, times & (trip < trips) if trips.ndim else times)
        advance(trips)
        for carry, _ in digits:
            carry.value = firsts[carry]
        return True


class _Counters:
    """Finds the carries of a loop whose values at each trip have a formula."""

    def __init__(self, loop: Loop, has_stores: bool) -> None:
        self.loop, self.has_stores = loop, has_stores
        self._ops = [node for node in loop.body.nodes if isinstance(node, Op)]
        tests = loop.test.nodes if loop.test is not None else []
        self._makers: dict[Slot, outline.Node] = {
            slot: node
            for node in [*loop.body.nodes, *tests]
            for slot in (node.carries if isinstance(node, Loop) else node.outs)
        }
        self._firsts = dict(zip(loop.carries, loop.firsts, strict=True))
        self._results = dict(zip(loop.carries, loop.body.results, strict=True))

    def steps(self) -> dict[Slot, PerStep]:
        """The carries to which each trip adds the same, with what it adds."""
        steps = {}
        for carry, result in self._results.items():
            step: PerStep | None = None
            if self._fixed(carry) is not None:
                step = scalar(0)
            elif carry in (terms := self._operands(result, "add")):
                step = self._fixed(terms[1] if terms[0] is carry else terms[0])
            if step is not None:
                steps[carry] = step.astype(np.int64)
        return steps

    def trips(self) -> PerStep | None:
        if self.loop.test is None:
            return scalar(self.loop.length)
        compared = self._operands(self.loop.test.results[0], "lt")
        if not compared or compared[0] not in self._firsts:
            return None
        counter, bound = compared
        step, end = self.steps().get(counter), self._fixed(bound)
        first = self._firsts[counter].value
        if step is None or end is None or first is None or (step <= 0).any():
            return None
        return np.maximum(-((first.astype(np.int64) - end) // step), 0)

    def digits(self, trips: int) -> list[tuple[Slot, int]]:
        """The carries that wrap to 0, each with the value at which it does, slowest first."""
        found = []
        for carry, result in self._results.items():
            choice = self._operands(result, "select_n")
            compared = self._operands(choice[0], "eq") if choice else []
            base = self._fixed(compared[1]) if compared else None
            first = self._firsts[carry].value
            if base is None or first is None or base.ndim or base < 1 or first.any():
                continue
            # A digit is worked out after the faster ones, whose wrapping it needs.
            order = self._ops.index(self._makers[self._source(result)])  # type: ignore[arg-type]
            found.append((order, carry, int(base)))
        digits = [(carry, base) for _, carry, base in sorted(found, reverse=True)]
        return [] if trips % math.prod(base for _, base in digits) else digits

    def do_count(self, digits: list[tuple[Slot, int]]) -> bool:
        """Checks, in every lane, that a trip takes the digits to the next number."""
        needed = {self._results[carry] for carry, _ in digits}
        ops = []
        for op in reversed(self._ops):
            if not needed.isdisjoint(op.outs):
                ops.append(op)
                needed.update(op.ins)
        inner = {self._makers[slot] for slot in needed if slot in self._makers}
        if inner != set(ops) or not all(map(scalar_ops.can_evaluate, ops)):
            return False
        for op in reversed(ops):
            op.outs[0].value = scalar_ops.evaluate(op, _ALWAYS)
        wraps = _ALWAYS
        for carry, base in reversed(digits):
            now, then = carry.value, self._results[carry].value
            if now is None or then is None:
                return False
            expected = now + wraps
            wraps = expected == base
            if (then != np.where(wraps, 0, expected)).any():
                return False
        return True

    def _source(self, slot: Slot) -> Slot:
        """JAX converts between weak and strong types of one width."""
        op = self._makers.get(slot)
        if (
            isinstance(op, Op)
            and op.name == "convert_element_type"
            and op.ins[0].aval.dtype == slot.aval.dtype
        ):
            return self._source(op.ins[0])
        return slot

    def _operands(self, slot: Slot, name: str) -> list[Slot]:
        """Those of the op that makes `slot`, if that is in the loop and has this name."""
        op = self._makers.get(self._source(slot))
        is_named = isinstance(op, Op) and op.name == name
        return [self._source(it) for it in op.ins] if is_named else []  # type: ignore[union-attr]

    def _fixed(self, slot: Slot) -> PerStep | None:
        """Its value, if that is known and the same in every trip."""
        if slot not in self._firsts:
            return None if slot in self._makers else slot.value
        first, result = self._firsts[slot].value, self._source(self._results[slot])
        if result is slot:
            return first
        value = None if result in self._firsts else self._fixed(result)
        is_same = first is not None and value is not None and (first == value).all()
        return first if is_same else None
