"""The bytes that the grid's pipeline moves: a block is copied when its index changes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from jax.experimental import pallas as pl

from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.analysis import outline
from cyclelens_driver.pallas.analysis.launch_layout import Layout
from cyclelens_driver.pallas.analysis.outline import CannotCount, PerStep, Slot, Work
from cyclelens_driver.pallas.analysis.ref_views import logical_bytes, padded_bytes
from cyclelens_driver.pallas.analysis.smem import Memory
from cyclelens_driver.pallas.analysis.walking import STEPS_PER_UNIT, Position, Walk


def block_starts(
    mapping: jax_internals.BlockMapping,
    layout: Layout,
    steps: list[PerStep],
    changed: set[Slot],
    work: Work,
) -> list[PerStep]:
    """For each axis of an operand, where its block starts at each step.

    `changed` has the refs that the kernel may write.
    """
    jaxpr = mapping.index_map_jaxpr
    slots = [Slot(aval) for aval in jaxpr.in_avals]
    memory = Memory()
    for slot, index in zip(slots, steps, strict=False):
        slot.value = index
    for slot, operand in zip(slots[len(steps) :], layout.prefetched, strict=True):
        if operand.values is not None and operand.slot not in changed:
            memory.fill(slot, operand.values)
    times = np.ones(len(steps[0]) if steps else 1, np.int64)
    walk = Walk(outline.build(jaxpr, slots, work), {}, False, work)
    # What `program_id` means in an index map differs between versions of JAX.
    indices = walk.run(Position([], [], []), times, memory, lambda *_: None)
    starts = []
    for block, axis in zip(indices, mapping.block_shape, strict=True):
        is_plain = isinstance(axis, pl.Element) and tuple(axis.padding) == (0, 0)
        if block is None or not (
            is_plain or isinstance(axis, pl.Blocked | pl.Squeezed)
        ):
            raise CannotCount("a block whose place is not known")
        starts.append(
            times * block * (axis.block_size if isinstance(axis, pl.Blocked) else 1)
        )
    return starts


def moved_bytes(
    mapping: jax_internals.BlockMapping,
    starts: list[PerStep],
    layout: Layout,
    steps: list[PerStep],
    work: Work,
) -> tuple[int, int]:
    """The least and the most."""
    revisit = getattr(mapping.pipeline_mode, "revisit", None)
    if revisit is not None and revisit.name != "IMMEDIATE":
        raise CannotCount("an output that is read back")
    array = mapping.array_aval
    block = [getattr(axis, "block_size", 1) for axis in mapping.block_shape]
    corners = np.stack(starts)
    inside = np.minimum(np.c_[block], np.c_[list(array.shape)] - corners)
    if (corners < 0).any() or (inside <= 0).any():
        raise CannotCount("a block outside its array")
    sizes = logical_bytes(list(inside), array.dtype)

    def copied(share: slice | PerStep) -> PerStep:
        """The size of each block that a core copies in its share of the steps."""
        work.spend(10 + corners.size // STEPS_PER_UNIT)
        own = corners[:, share]
        return sizes[share][np.r_[True, (own[:, 1:] != own[:, :-1]).any(axis=0)]]

    alone = copied(slice(None))
    totals = [alone.sum()]
    totals += [
        copied(half).sum() + copied(~half).sum() for half in _halves(layout, steps)
    ]
    # However two cores share the steps, neither copies more than one alone would.
    cores = 2 if layout.shared_axes else 1
    return int(min(totals)), int(cores * len(alone) * padded_bytes(block, array.dtype))


def _halves(layout: Layout, steps: list[PerStep]) -> Iterator[PerStep]:
    """The first core's steps, for each way in which two can divide the grid."""
    for axis in layout.shared_axes:
        size = layout.grid[axis]
        for middle in {size // 2, (size + 1) // 2} - {0, size}:
            yield steps[axis] < middle
