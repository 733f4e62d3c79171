"""Follows a kernel's control flow, to tell how often each op of interest runs.

Only integer scalars are worked out. Each is either one value, or an array with one for
each grid step, so that a whole grid is walked at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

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
)
from cyclelens_driver.pallas.analysis.ref_views import View, memory_space, view_of
from cyclelens_driver.pallas.analysis.smem import Memory

# An op on this many grid steps takes about as long as one more op on a scalar.
STEPS_PER_UNIT = 300
# What an op that names part of a ref costs.
_ACCESS = 8
_READERS = {"get", "dma_wait", "semaphore_signal", "semaphore_wait", "semaphore_read"}
_POSITIONS = {"program_id", "num_programs", "axis_index"}
# None stands for a value that is not known.
_Values: TypeAlias = list[PerStep | None]


@dataclass
class Position:
    """Where the walk is in the grid, along the axes that the kernel sees."""

    indices: Sequence[PerStep | None]
    sizes: Sequence[int | None]
    names: Sequence[object]

    def value_of(self, op: Op) -> PerStep | None:
        if op.name == "axis_index":
            name = op.params["axis_name"]
            return self.indices[self.names.index(name)] if name in self.names else None
        values = self.indices if op.name == "program_id" else self.sizes
        value = values[op.params["axis"]]
        return None if value is None else np.asarray(value, np.int32)[()]


def views(op: Op) -> list[View]:
    """What a load or a store names, or a copy's source and target."""
    tree = op.params["tree"]
    if op.name == "dma_start":
        return [view_of(ref) for ref in tree.unflatten(op.ins)[:2]]
    indices = op.ins[1 if op.name == "get" else 2 :]
    return [view_of(op.ins[0], tree.unflatten(indices))]


def written(op: Op) -> list[Slot]:
    """The refs that an op may change."""
    if not op.has_effects or op.name in _READERS:
        return []
    if op.name == "dma_start":
        target = op.params["tree"].unflatten(op.ins)[1]
        if isinstance(target := getattr(target, "ref", target), Slot):
            return [target]
    return [slot for slot in op.ins if hasattr(slot.aval, "inner_aval")]


class Walk:
    def __init__(
        self,
        block: Block,
        watched: dict[Op, list[Slot]],
        follows_stores: bool,
        work: Work,
    ) -> None:
        """`watched` has the ops of interest, and the slots that each wants worked out.

        A walk that follows stores to SMEM can take only one grid step at a time.
        """
        self._watched = watched
        self._follows_stores = follows_stores
        self._work = work
        self._views = functools.cache(views)
        self._written = functools.cache(written)
        self._stores: set[Op] = set()
        self._block = outline.prune(block, self._needs, work)

    @property
    def has_stores(self) -> bool:
        return bool(self._stores)

    def run(
        self,
        position: Position,
        times: PerStep,
        memory: Memory,
        visit: Callable[[Op, PerStep | None], None],
    ) -> _Values:
        """Gives `visit` each watched op with the times that it runs, or with None."""
        self._position, self._memory, self._visit = position, memory, visit
        self._unit = 1 + times.size // STEPS_PER_UNIT + times.ndim
        with np.errstate(all="ignore"):
            return self._run(self._block, times)

    def _needs(self, op: Op, needed: set[Slot]) -> list[Slot] | None:
        own = self._watched.get(op)
        if self._follows_stores and op.has_effects:
            refs = [ref for ref in self._written(op) if ref in needed]
            if any(memory_space(ref.aval) == "smem" for ref in refs):
                self._stores.add(op)
                return op.ins
        if own is not None or needed.isdisjoint(op.outs):
            return own
        is_load = op.name == "get" and scalar_ops.is_integer_scalar(op.outs[0].aval)
        is_known = is_load or op.name in _POSITIONS or scalar_ops.can_evaluate(op)
        return op.ins if is_known else None

    def _run(self, block: Block, times: PerStep) -> _Values:
        self._work.spend(self._unit * (1 + len(block.nodes)))
        for node in block.nodes:
            if isinstance(node, Op):
                self._op(node, times)
            elif isinstance(node, Branch):
                _assign(node.outs, self._branch(node, times))
            else:
                self._loop(node, times)
        return [slot.value for slot in block.results]

    def _op(self, op: Op, times: PerStep) -> None:
        if op in self._watched or op in self._stores:
            self._work.spend(self._unit * _ACCESS)
            if op in self._watched:
                self._visit(op, times)
            if op in self._stores:
                self._store(op)
        elif op.name == "get":
            self._work.spend(self._unit * _ACCESS)
            op.outs[0].value = self._memory.load(self._views(op)[0], times)
        elif op.name in _POSITIONS:
            op.outs[0].value = self._position.value_of(op)
        else:
            op.outs[0].value = scalar_ops.evaluate(op, times)

    def _store(self, op: Op) -> None:
        if op.name == "swap":
            self._memory.store(self._views(op)[0], op.ins[1].value)
        elif op.name == "dma_start" and not is_remote(op):
            self._memory.copy(*self._views(op))
        else:
            for ref in self._written(op):
                self._memory.forget(ref)

    def _branch(self, branch: Branch, times: PerStep) -> _Values:
        index = branch.index.value
        results: _Values = [None] * len(branch.outs)
        if index is None:
            self._give_up(branch, times)
            return results
        if not index.ndim:
            return self._run(branch.bodies[int(index)], times)
        is_first = True
        for number, body in enumerate(branch.bodies):
            taken = times * (index == number)
            if taken.any():
                new = self._run(body, taken)
                results = new if is_first else _merge(index == number, new, results)
                is_first = False
        return results

    def _loop(self, loop: Loop, times: PerStep) -> None:
        _assign(loop.carries, [slot.value for slot in loop.firsts])
        if loop.test is not None:
            self._while(loop, loop.test, times)
        elif loop.carries or not self._stores.isdisjoint(outline.ops(loop.body)):
            for _ in range(loop.length):
                _assign(loop.carries, self._run(loop.body, times))
        elif loop.length:
            # Every trip does the same.
            self._run(loop.body, times * loop.length)

    def _while(self, loop: Loop, test: Block, times: PerStep) -> None:
        while (goes_on := self._run(test, times)[0]) is not None:
            times = times * goes_on
            if not times.any():
                return
            old = [slot.value for slot in loop.carries]
            new = self._run(loop.body, times)
            _assign(loop.carries, _merge(goes_on, new, old) if goes_on.ndim else new)
        self._give_up(loop, times)
        _assign(loop.carries, [None] * len(loop.carries))

    def _give_up(self, node: Branch | Loop, times: PerStep) -> None:
        """Nothing inside may be taken to have run, or not to have run."""
        for body in outline.bodies(node):
            for op in outline.ops(body):
                self._work.spend(1)
                if op in self._watched:
                    self._visit(op, None)
                for ref in self._written(op) if op in self._stores else ():
                    self._memory.forget(ref)


def is_remote(copy: Op) -> bool:
    return copy.params["tree"].unflatten(copy.ins)[4] is not None


def _assign(slots: list[Slot], values: _Values) -> None:
    for slot, value in zip(slots, values, strict=True):
        slot.value = value


def _merge(is_new: PerStep, new: _Values, old: _Values) -> _Values:
    return [
        None if a is None or b is None else np.where(is_new, a, b)
        for a, b in zip(new, old, strict=True)
    ]
