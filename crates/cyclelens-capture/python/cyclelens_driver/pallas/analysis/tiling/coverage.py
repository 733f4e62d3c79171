"""Places each access of a launch in its array, and counts the distinct elements."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np

from cyclelens_driver.pallas.analysis import grid_traffic, launch_memory, outline
from cyclelens_driver.pallas.analysis.launch_layout import Layout, Operand
from cyclelens_driver.pallas.analysis.outline import (
    Block,
    Branch,
    Op,
    PerStep,
    Slot,
    Work,
    scalar,
)
from cyclelens_driver.pallas.analysis.ref_views import memory_space, tile_of
from cyclelens_driver.pallas.analysis.tiling import boxes
from cyclelens_driver.pallas.analysis.tiling.accesses import Access, Accesses, is_ref
from cyclelens_driver.pallas.analysis.tiling.boxes import Boxes
from cyclelens_driver.pallas.analysis.tiling.effort import Effort
from cyclelens_driver.pallas.analysis.tiling.lanes import Lanes, LaneWalk
from cyclelens_driver.pallas.analysis.tiling.partial_blocks import (
    Partial,
    PartialBlocks,
)
from cyclelens_driver.pallas.analysis.tiling.sweeps import Sweeps
from cyclelens_driver.pallas.analysis.walking import written

# About a second, for each core of a mesh.
_WORK_LIMIT = 600_000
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


@dataclass
class _Window:
    # For each axis of the array: where the block starts, its size, and whether the kernel sees it.
    axes: list[tuple[PerStep | None, int, bool]]
    shape: tuple[int, ...]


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
        self._windows: dict[Slot, _Window] = {}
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
        changed = {ref for op in outline.ops(kernel) for ref in written(op)}
        watched = {op: op.ins for op in self._marks}
        is_one_step = layout.is_on_mesh or all(it == 1 for it in layout.bounds)
        follows_stores &= is_one_step
        walk = LaneWalk(kernel, watched, follows_stores, lanes, self._work)
        if 0 in layout.bounds:
            return
        if layout.is_on_mesh:
            # Each core has an SMEM of its own, and its own share of a pipeline's grid.
            for core in itertools.product(*map(range, layout.grid)):
                position = layout.position([scalar(it, np.int32) for it in core])
                memory = launch_memory.at_start(layout, changed, follows_stores)
                walk.run_all(position, memory, self._visit)
            return
        lanes.doubts = lanes.uncounted = layout.bounds.count(None)
        # A dynamic bound is the one operand that the kernel does not get.
        lanes.irregular = sum(it.slot is None for it in layout.operands)
        with lanes.within([it or 1 for it in layout.bounds]) as indices:
            steps = [
                None if bound is None else index
                for bound, index in zip(layout.bounds, indices, strict=True)
            ]
            memory = launch_memory.at_start(layout, changed, follows_stores)
            for operand in layout.operands:
                starts = self._place_window(operand, steps, changed)
                known = [it for it in starts if it is not None]
                is_known = len(known) == len(starts) and operand.slot not in changed
                if is_known and launch_memory.is_window(operand):
                    launch_memory.show_window(operand, known, memory)
            walk.run_all(layout.position(steps), memory, self._visit)

    def _place_window(
        self, operand: Operand, steps: list[PerStep | None], changed: set[Slot]
    ) -> list[PerStep | None]:
        mapping, slot = operand.mapping, operand.slot
        if mapping is None or slot is None:
            return []
        starts = grid_traffic.known_starts(
            mapping, self._layout, steps, changed, self._work
        )
        self._lanes.note_steering(*starts)
        window = self._windows[slot] = _Window([], tuple(mapping.array_aval.shape))
        for axis, (start, kind) in enumerate(
            zip(starts, mapping.block_shape, strict=True)
        ):
            size, length = getattr(kind, "block_size", 1), window.shape[axis]
            window.axes.append((start, size, hasattr(kind, "block_size")))
            if start is None:
                continue
            first, last = int(start.min()), int(start.max())
            if last >= length or first + size <= 0:
                at = last if last >= length else first
                self.outside.append(Outside(slot, axis, at, at + size, length))
            elif last + size > length:
                share = length / (last + size)
                partial = Partial(axis, size, length - last, length, share, start.shape)
                seen_as = sum(is_seen for _, _, is_seen in window.axes) - 1
                self.partial_blocks.add_window(slot, seen_as, partial)
        return starts

    def _visit(self, mark: Op, live: PerStep) -> None:
        block = self._marks[mark]
        self.effort.add(block, live)
        if live.ndim and live.all():
            live = live.all()  # type: ignore[assignment]
        placed = set()
        for access in self._accesses.by_block[block]:
            # Many ops may use one load.
            if (
                key := (access.part, access.writes, access.op, access.is_optional)
            ) not in placed:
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
        window = self._windows.get(root)
        if window is not None and not all(
            start is not None and not start.any() and is_seen
            for start, _, is_seen in window.axes
        ):
            placed = self._through(window, lows, highs, live)
            is_exact &= all(start is not None for start, _, _ in window.axes)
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

    def _through(
        self,
        window: _Window,
        lows: list[PerStep],
        highs: list[PerStep],
        live: PerStep,
    ) -> Boxes:
        """Turns boxes of a block into those of its array."""
        inner = zip(lows, highs, strict=True)
        outer = []
        for (start, size, is_seen), length in zip(
            window.axes, window.shape, strict=True
        ):
            low, high = next(inner) if is_seen else (scalar(0), scalar(1))
            if start is None:
                outer.append((scalar(0), scalar(length)))
            else:
                outer.append((start + low, start + np.minimum(high, size)))
        return boxes.of_lanes([it for it, _ in outer], [it for _, it in outer], live)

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
