"""Counts a launch's FLOPs and HBM bytes from the jaxpr, the block specs and the integers.

cyclelens checks its replay of the compiler's output against this count, so nothing
here may come from that output. A wrong count would be a false alarm: whatever cannot
be told is None.
"""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias, TypedDict

import numpy as np
from numpy.typing import NDArray

from cyclelens_driver.host import log
from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.analysis import (
    dots,
    grid_traffic,
    launch_memory,
    outline,
    walking,
)
from cyclelens_driver.pallas.analysis.launch_layout import Layout, Operand
from cyclelens_driver.pallas.analysis.launch_memory import is_window
from cyclelens_driver.pallas.analysis.outline import (
    CannotCount,
    Op,
    PerStep,
    Slot,
    Work,
    scalar,
)
from cyclelens_driver.pallas.analysis.ref_views import (
    View,
    logical_bytes,
    memory_space,
    padded_bytes,
)
from cyclelens_driver.pallas.analysis.smem import Memory
from cyclelens_driver.pallas.analysis.walking import Walk
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.records import Scalars

# About a quarter of a second.
_WORK_LIMIT = 50_000

# What one run of an op adds to some totals, or None for unknown.
_Amounts: TypeAlias = Callable[[Op], int | tuple[PerStep, PerStep] | None]
# For each op that may run, those totals over the launch, or None for unknown.
_Totals: TypeAlias = dict[Op, NDArray[np.float64] | None]


class Counted(TypedDict):
    """The content of `counted.json`."""

    matmuls: list[dict[str, object]] | None
    operands: list[dict[str, int] | None]


def write(kernel: Kernel, scalars: Scalars, cores: int, folder: Path) -> None:
    """`scalars` has the values of those integer operands that are known. Never raises."""
    with _or_unknown(f"the work of `{kernel.name}`"):
        (folder / "counted.json").write_text(json.dumps(count(kernel, scalars, cores)))


def count(kernel: Kernel, scalars: Scalars, cores: int) -> Counted:
    size = len(kernel.avals) + len(kernel.params["out_avals"])
    counted: Counted = {"matmuls": None, "operands": [None] * size}
    if kernel.backend != "tensorcore":
        return counted
    # Each part stands alone.
    with _or_unknown(f"the work of `{kernel.name}`"):
        launch = _Launch(Layout(kernel, scalars, cores))
        moved: dict[int, tuple[int, int]] = {}
        for index, operand in enumerate(launch.operands):
            if (mapping := operand.mapping) is not None and _is_pipelined(mapping):
                with _or_unknown(f"the bytes of operand {index} of `{kernel.name}`"):
                    moved[index] = launch.pipelined_bytes(mapping)
        with _or_unknown(f"the FLOPs of `{kernel.name}`"):
            counted["matmuls"] = launch.matmuls()
        with _or_unknown(f"the bytes that `{kernel.name}` copies"):
            moved |= launch.copied_bytes()
        for index, (least, most) in moved.items():
            if launch.operands[index].is_plain:
                counted["operands"][index] = {"least": least, "most": most}
    return counted


@contextmanager
def _or_unknown(what: str) -> Iterator[None]:
    loss = f"the physics check does not know {what}"
    # Any other error means that JAX has something new in it.
    with log.survive(loss):
        try:
            yield
        except CannotCount as reason:
            log.exception(loss, reason, "info")


class _Launch:
    def __init__(self, layout: Layout) -> None:
        self.operands = layout.operands
        self._layout = layout
        self._work = Work(_WORK_LIMIT)
        self._steps = layout.every_step(self._work)
        self._block = outline.build(layout.jaxpr, layout.arguments, self._work)
        self._ops = list(outline.ops(self._block))
        self._changed = {ref for op in self._ops for ref in walking.written(op)}

    def pipelined_bytes(self, mapping: jax_internals.BlockMapping) -> tuple[int, int]:
        starts = self._block_starts(mapping)
        return grid_traffic.moved_bytes(
            mapping, starts, self._layout, self._steps, self._work
        )

    def matmuls(self) -> list[dict[str, object]]:
        flops = {dot: dots.flops(dot) for dot in dots.used(self._block, self._work)}
        totals = self._totals({dot: [] for dot in flops}, flops.get)
        by_types: dict[tuple[str, ...], float] = {}
        for dot, total in totals.items():
            if total is None:
                raise CannotCount("a dot that runs an unknown number of times")
            types = tuple(slot.aval.dtype.name for slot in dot.ins)
            by_types[types] = by_types.get(types, 0.0) + float(total[0])
        return [
            {"dtypes": list(types), "flops": n} for types, n in by_types.items() if n
        ]

    def copied_bytes(self) -> dict[int, tuple[int, int]]:
        """Of the operands that stay in HBM, for the kernel itself to copy."""
        in_hbm = {
            operand.slot: index
            for index, operand in enumerate(self.operands)
            if operand.slot is not None and memory_space(operand.slot.aval) == "hbm"
        }
        moved = {ref: np.zeros(2) for ref in in_hbm}
        ends: dict[Op, list[View]] = {}
        for op in self._ops:
            refs = [slot for slot in op.ins if slot in in_hbm]
            if refs and op.name != "dma_wait":
                if (views := _local_ends(op)) is not None:
                    ends[op] = views
                else:
                    moved = {ref: n for ref, n in moved.items() if ref not in refs}
        watched = {op: a.size_slots + b.size_slots for op, (a, b) in ends.items()}
        for op, total in self._totals(watched, lambda op: _copied(*ends[op])).items():
            for ref in moved.keys() & op.ins:
                if total is None:
                    del moved[ref]
                else:
                    moved[ref] += total
        return {in_hbm[ref]: (int(n[0]), int(n[1])) for ref, n in moved.items()}

    def _block_starts(self, mapping: jax_internals.BlockMapping) -> list[PerStep]:
        return grid_traffic.block_starts(
            mapping, self._layout, self._steps, self._changed, self._work
        )

    def _totals(self, watched: dict[Op, list[Slot]], amounts: _Amounts) -> _Totals:
        if not watched:
            return {}
        totals = self._all_steps_at_once(watched, amounts)
        # What a core finds in its SMEM depends on which steps it was given.
        if any(t is None for t in totals.values()) and not self._layout.shared_axes:
            with _or_unknown("what steers the kernel from step to step"):
                return self._step_by_step(watched, amounts)
        return totals

    def _all_steps_at_once(
        self, watched: dict[Op, list[Slot]], amounts: _Amounts
    ) -> _Totals:
        """Quick, but knows nothing of the refs that the kernel writes."""
        tally = _Tally(amounts)
        times: PerStep = np.ones(math.prod(self._layout.grid), np.int64)
        steps, memory = self._steps, self._memory(knows_changed=False)
        if times.size == 1:
            times, steps = times[0], [index[0] for index in steps]
        for operand in self.operands:
            if is_window(operand) and operand.slot not in self._changed:
                with _or_unknown("a block of integers in SMEM"):
                    self._show_window(operand, memory)
        walk = Walk(self._block, watched, False, self._work)
        walk.run(self._layout.position(steps), times, memory, tally.add)
        return tally.totals

    def _step_by_step(
        self, watched: dict[Op, list[Slot]], amounts: _Amounts
    ) -> _Totals:
        walk = Walk(self._block, watched, True, self._work)
        windows = {operand.slot for operand in self.operands if is_window(operand)}
        if not walk.has_stores or windows & self._changed:
            raise CannotCount("nothing more can be told this way")
        tally, memory = _Tally(amounts), self._memory(knows_changed=True)
        for step in itertools.product(*map(range, self._layout.grid)):
            if self._layout.is_on_mesh:
                memory = self._memory(knows_changed=True)
            position = self._layout.position(
                [scalar(index, np.int32) for index in step]
            )
            walk.run(position, scalar(1), memory, tally.add)
        return tally.totals

    def _memory(self, knows_changed: bool) -> Memory:
        return launch_memory.at_start(self._layout, self._changed, knows_changed)

    def _show_window(self, operand: Operand, memory: Memory) -> None:
        if operand.mapping is None or operand.values is None:
            return
        starts = self._block_starts(operand.mapping)
        if math.prod(self._layout.grid) == 1:
            starts = [start[0] for start in starts]
        launch_memory.show_window(operand, starts, memory)


class _Tally:
    def __init__(self, amounts: _Amounts) -> None:
        self._amounts = amounts
        self.totals: _Totals = {}

    def add(self, op: Op, times: PerStep | None) -> None:
        before = self.totals.get(op, 0)
        amounts = None if times is None else self._amounts(op)
        if times is None or before is None or amounts is None:
            self.totals[op] = None
            return
        each = amounts if isinstance(amounts, tuple) else (amounts,)
        self.totals[op] = before + np.array([np.sum(times * 1.0 * n) for n in each])


def _is_pipelined(mapping: jax_internals.BlockMapping) -> bool:
    return memory_space(mapping.block_aval) in ("default", "vmem")


def _local_ends(op: Op) -> list[View] | None:
    """The source and target of a copy between HBM and the core's own memory."""
    if op.name != "dma_start" or walking.is_remote(op):
        return None
    with _or_unknown("the ends of a copy"):
        views = walking.views(op)
        spaces = sorted(memory_space(view.ref.aval) for view in views)
        if spaces in (["hbm", "smem"], ["hbm", "vmem"], ["default", "hbm"]):
            return views
    return None


def _copied(source: View, target: View) -> tuple[PerStep, PerStep] | None:
    """The least and the most bytes of one copy."""
    here, there = source.shape(), target.shape()
    if here is None or there is None:
        return None
    least = logical_bytes(here, source.dtype), logical_bytes(there, target.dtype)
    most = padded_bytes(here, source.dtype), padded_bytes(there, target.dtype)
    return np.minimum(*least), np.maximum(*most)
