"""The bytes that the grid's pipeline moves: a block is copied when its index changes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from jax.experimental import pallas as pl

from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.analysis import outline
from cyclelens_driver.pallas.analysis.launch_layout import Layout
from cyclelens_driver.pallas.analysis.outline import (
    CannotCount,
    PerStep,
    Slot,
    Work,
    scalar,
)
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
    starts = known_starts(mapping, layout, steps, changed, work)
    each = np.ones(len(steps[0]) if steps else 1, np.int64)
    known = [each * start for start in starts if start is not None]
    is_padded = any(any(getattr(it, "padding", ())) for it in mapping.block_shape)
    if is_padded or len(known) < len(starts):
        raise CannotCount("a block whose place is not known")
    return known


def known_starts(
    mapping: jax_internals.BlockMapping,
    layout: Layout,
    steps: Sequence[PerStep | None],
    changed: set[Slot],
    work: Work,
) -> list[PerStep | None]:
    """Like `block_starts`, with None for what is not known. `steps` need only broadcast."""
    jaxpr = mapping.index_map_jaxpr
    slots = [Slot(aval) for aval in jaxpr.in_avals]
    memory = Memory()
    for slot, index in zip(slots, steps, strict=False):
        slot.value = index
    for slot, operand in zip(slots[len(steps) :], layout.prefetched, strict=True):
        if operand.values is not None and operand.slot not in changed:
            memory.fill(slot, operand.values)
    walk = Walk(outline.build(jaxpr, slots, work), {}, False, work)
    lanes = max((index.size for index in steps if index is not None), default=1)
    work.spend(len(jaxpr.eqns) * lanes // STEPS_PER_UNIT)
    # What `program_id` means in an index map differs between versions of JAX.
    indices = walk.run(Position([], [], []), scalar(1), memory, lambda *_: None)
    kinds = mapping.block_shape
    if not all(isinstance(it, pl.Element | pl.Blocked | pl.Squeezed) for it in kinds):
        return [None] * len(kinds)
    return [
        None
        if index is None
        else index.astype(np.int64)
        * (kind.block_size if isinstance(kind, pl.Blocked) else 1)
        - getattr(kind, "padding", (0, 0))[0]
        for index, kind in zip(indices, kinds, strict=True)
    ]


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
