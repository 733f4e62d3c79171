"""Places each access of a launch in its array, and counts the distinct elements."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from cyclelens_driver.pallas.analysis import grid_traffic, launch_memory, outline
from cyclelens_driver.pallas.analysis.launch_layout import Layout
from cyclelens_driver.pallas.analysis.outline import (
    Block,
    Branch,
    CannotCount,
    Op,
    PerStep,
    Slot,
    Work,
    scalar,
)
from cyclelens_driver.pallas.analysis.ref_views import memory_space, tile_of
from cyclelens_driver.pallas.analysis.smem import Memory
from cyclelens_driver.pallas.analysis.tiling import boxes
from cyclelens_driver.pallas.analysis.tiling.accesses import Access, Accesses, is_ref
from cyclelens_driver.pallas.analysis.tiling.boxes import Boxes
from cyclelens_driver.pallas.analysis.tiling.effort import Effort
from cyclelens_driver.pallas.analysis.tiling.lanes import Lanes, LaneWalk
from cyclelens_driver.pallas.analysis.tiling.partial_blocks import (
    PartialBlocks,
)
from cyclelens_driver.pallas.analysis.tiling.sweeps import Sweeps
from cyclelens_driver.pallas.analysis.tiling.windows import Window
from cyclelens_driver.pallas.analysis.walking import written

# About a second, for each core of a mesh.
_WORK_LIMIT = 600_000
# An index map may depend on all axes of a grid, and then has a value for each step.
_MOST_STEPS = 1 << 24
# A grid whose steps pass integers to each other in SMEM is walked one step at a time.
_MOST_STEPS_IN_TURN = 512
# What placing one access costs, in scalar ops.
_ACCESS = 30


class Count(TypedDict):
    elements: int
    # If it is not exact, it is the most that the launch may reach.
    is_exact: bool


@dataclass(frozen=True)
class Outside:
    """A block or a slice that an array does not hold."""

    ref: Slot
    axis: int
    start: int
    end: int
    length: int


@dataclass
class _Reach:
    """What some accesses of one array cover."""

    sure: list[Boxes] = field(default_factory=list)
    # The accesses may not run, or may take only some of these.
    possible: list[Boxes] = field(default_factory=list)


def mark(accesses: Accesses) -> dict[Op, Block]:
    """Ends each block with an op that stands for all its work, for a walk to watch."""
    marks = {}
    for block, own in accesses.by_block.items():
        slots = list({slot: None for it in own for slot in it.part.slots})
        block.nodes.append(op := Op("end", slots, [], {}, False))
        marks[op] = block
    return marks


class Coverage:
    def __init__(
        self,
        layout: Layout,
        kernel: Block,
        accesses: Accesses,
        rings: dict[Slot, int],
        marks: dict[Op, Block],
        follows_stores: bool,
        samples: bool,
    ) -> None:
        """Walks the launch. Raises `TooLarge` or `CannotCount` if that is too much."""
        self._layout, self._accesses, self._marks = layout, accesses, marks
        cores = math.prod(layout.grid) if layout.is_on_mesh else 1
        self._work, self._lanes = Work(cores * _WORK_LIMIT), Lanes(samples)
        self._rings, self._samples = rings, samples
        self._operands = {it.slot for it in layout.operands if it.slot is not None}
        self._windows: dict[Slot, Window] = {}
        # By the ref, whether it is written, and the operand that it is copied from or to.
        self._reaches: dict[tuple[Slot, bool, Slot | None], _Reach] = defaultdict(
            _Reach
        )
        self.outside: list[Outside] = []
        self.partial_blocks = PartialBlocks(accesses)
        self.effort = Effort(self._lanes)
        self.sweeps = Sweeps(_in_switches(kernel))
        self._walk(kernel, follows_stores)

    def count(self, operand: Slot, writes: bool, shape: Sequence[int]) -> Count:
        """Counts only as far as `shape` goes."""
        reach = self._reaches[operand, writes, None]
        most = self._elements([reach], shape)
        is_exact = not reach.possible or boxes.elements(reach.sure, shape) == most
        return Count(elements=most, is_exact=is_exact)

    def unused(self, operand: Slot, writes: bool) -> tuple[int, int]:
        """Of the buffers that an operand is copied to, the elements that nothing loads.

        With `writes`, those that nothing stores. The second number is all that are copied.
        """
        unused = copied = 0
        for (buffer, is_filled, end), reach in list(self._reaches.items()):
            if end is operand and is_filled != writes:
                shape = self._shape(buffer)
                uses = [
                    it
                    for key, it in self._reaches.items()
                    if key[:2] == (buffer, writes)
                ]
                unused += self._elements([reach, *uses], shape)
                unused -= self._elements(uses, shape)
                copied += self._elements([reach], shape)
        return unused, copied

    def _walk(self, kernel: Block, follows_stores: bool) -> None:
        layout, lanes = self._layout, self._lanes
        if 0 in layout.bounds:
            return
        changed = {ref for op in outline.ops(kernel) for ref in written(op)}
        watched = {op: op.ins for op in self._marks}
        count = math.prod(it or math.inf for it in layout.bounds)
        follows_stores &= count <= _MOST_STEPS_IN_TURN
        walk = LaneWalk(kernel, watched, follows_stores, lanes, self._work)
        memory = launch_memory.at_start(layout, changed, follows_stores)

        def run(steps: Sequence[PerStep | None], memory: Memory) -> None:
            for operand in filter(launch_memory.is_window, layout.operands):
                slot = operand.slot
                starts = self._windows[slot].known_starts if slot else None
                if starts is not None and slot not in changed:
                    launch_memory.show_window(operand, starts, memory)
            walk.run_all(layout.position(steps), memory, self._visit)

        lanes.doubts = lanes.uncounted = layout.bounds.count(None)
        # A dynamic bound is the one operand that the kernel does not get.
        lanes.irregular = sum(it.slot is None for it in layout.operands)
        with lanes.within([it or 1 for it in layout.bounds]) as indices:
            steps = [
                None if bound is None else index
                for bound, index in zip(layout.bounds, indices, strict=True)
            ]
            windows = self._windows = dict(self._find_windows(steps, changed))
            is_in_turn = walk.has_stores and count > 1
            if not layout.is_on_mesh and not is_in_turn:
                run(steps, memory)
                return
            if windows and lanes.is_sampled:
                raise CannotCount("a sample of steps that depend on each other")
        # Each core has its own share of a pipeline's grid, and each step finds in SMEM what
        # the one before has stored.
        lanes.irregular += not layout.is_on_mesh
        for step in itertools.product(*map(range, layout.grid)):
            if layout.is_on_mesh:
                memory = launch_memory.at_start(layout, changed, follows_stores)
            self._windows = {
                ref: it.at_step(step, layout.grid) for ref, it in windows.items()
            }
            run([scalar(it, np.int32) for it in step], memory)

    def _find_windows(
        self, steps: list[PerStep | None], changed: set[Slot]
    ) -> Iterator[tuple[Slot, Window]]:
        if self._lanes.count > _MOST_STEPS and not self._samples:
            raise boxes.TooLarge(f"{self._lanes.count} steps")
        for operand in self._layout.operands:
            if (mapping := operand.mapping) is None or (ref := operand.slot) is None:
                continue
            starts = grid_traffic.known_starts(
                mapping, self._layout, steps, changed, self._work
            )
            self._lanes.note_steering(*starts)
            window = Window(mapping, starts)
            self.outside += [Outside(ref, *it) for it in window.outside()]
            for seen_as, partial in window.partial():
                self.partial_blocks.add_window(ref, seen_as, partial)
            yield ref, window

    def _visit(self, mark: Op, live: PerStep) -> None:
        block = self._marks[mark]
        self.effort.add(block, live)
        if live.ndim and live.all():
            live = live.all()  # type: ignore[assignment]
        placed = set()
        for access in self._accesses.by_block[block]:
            # Many ops may use one load.
            key = (access.part, access.writes, access.op, access.is_optional)
            if key not in placed:
                placed.add(key)
                self._work.spend(_ACCESS)
                self._place(access, live)

    def _place(self, access: Access, live: PerStep) -> None:
        root, lanes = access.part.root, self._lanes
        spans, is_exact = access.part.spans()
        self.sweeps.add(access, spans, self._shape(root))
        if not is_ref(root):
            return
        shape = self._shape(root)
        if self._rings.get(root) == 1:
            spans[0] = (scalar(0), scalar(1))
        lanes.note_steering(live, *(None if it is None else it[0] for it in spans))
        lows = [scalar(0) if it is None else it[0] for it in spans]
        highs = [
            scalar(length) if it is None else it[0] + it[1]
            for it, length in zip(spans, shape, strict=True)
        ]
        placed = boxes.of_lanes(lows, highs, live)
        # A kernel may load one slice too many, and then drop it.
        if not access.is_optional or root in self._operands:
            self._check_bounds(access, placed)
        other = access.other.part if access.other else None
        if other and root in self._operands and other.root not in self._operands:
            self.partial_blocks.add_copy(
                access, other, spans, self._shape(other.root), live
            )
        elif not other and not access.writes:
            self.partial_blocks.add_load(
                root, placed[1].max(axis=1, initial=0).tolist()
            )
        if (window := self._windows.get(root)) is not None:
            placed = window.place(lows, highs, live)
            is_exact &= window.known_starts is not None
        self._work.spend(placed[0].size // 300)
        end = other.root if other and root not in self._operands else None
        reach = self._reaches[
            root, access.writes, end if end in self._operands else None
        ]
        if self._samples:
            reach.possible.append(boxes.hull(placed))
        else:
            (reach.sure if is_exact and not lanes.doubts else reach.possible).append(
                placed
            )

    def _check_bounds(self, access: Access, placed: Boxes) -> None:
        root, (lows, highs) = access.part.root, placed
        if not lows.size:
            return
        shape = self._shape(root)
        # An array in HBM is stored in whole tiles, and a pipeline copies the last one whole.
        tile = tile_of(len(shape), root.aval.dtype) if access.other else []
        tile = [1] * (len(shape) - len(tile)) + tile
        for axis, length in enumerate(shape):
            room = -(-length // tile[axis]) * tile[axis]
            room = room if memory_space(root.aval) == "hbm" else length
            is_outside = (lows[axis] < 0) | (highs[axis] > room)
            if is_outside.any():
                at = int(is_outside.argmax())
                start, end = int(lows[axis, at]), int(highs[axis, at])
                self.outside.append(Outside(root, axis, start, end, length))

    def _shape(self, ref: Slot) -> tuple[int, ...]:
        """A ring counts as one of its slots."""
        shape = tuple(ref.aval.shape)
        return (self._rings[ref], *shape[1:]) if ref in self._rings else shape

    def _elements(self, reaches: Sequence[_Reach], shape: Sequence[int]) -> int:
        return boxes.elements(
            [it for reach in reaches for it in reach.sure + reach.possible], shape
        )


def _in_switches(block: Block) -> set[Op]:
    """The ops under a branch that has more than two bodies."""
    found: set[Op] = set()
    for node in block.nodes:
        for body in () if isinstance(node, Op) else outline.bodies(node):
            is_switch = isinstance(node, Branch) and len(node.bodies) > 2
            found |= set(outline.ops(body)) if is_switch else _in_switches(body)
    return found
