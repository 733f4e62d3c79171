"""Counts the distinct elements of an array that many boxes cover."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cyclelens_driver.pallas.analysis.outline import PerStep

# The most values that one array may hold. It bounds both time and memory.
MOST_LANES = 1 << 20
_MOST_CELLS = 1 << 22

# The lower and the upper corners, each with a row for an axis and a column for a box.
Boxes: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64]]


class TooLarge(Exception):
    """There are too many steps to look at each."""


def joint_shape(*values: PerStep | None) -> tuple[int, ...]:
    """The shape of what is computed from these values."""
    shapes = {value.shape for value in values if value is not None}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    if math.prod(shape) > MOST_LANES:
        raise TooLarge(f"{math.prod(shape)} steps")
    return shape


def of_lanes(lows: Sequence[PerStep], highs: Sequence[PerStep], live: PerStep) -> Boxes:
    """Lists the boxes of the lanes that are `live`, but for those that are empty."""
    shape = joint_shape(*lows, *highs)
    corners = np.empty((2 * len(lows), *shape), np.int64)
    for row, values in enumerate([*lows, *highs]):
        corners[row] = values
    corners = corners.reshape(2, len(lows), math.prod(shape))
    keep = (corners[0] < corners[1]).all(axis=0)
    if live.ndim:
        # Lanes that differ only in whether they run have the same box.
        padded = (1,) * live.ndim + shape
        same = tuple(axis for axis in range(-live.ndim, 0) if padded[axis] == 1)
        keep = (keep.reshape(shape) & live.any(axis=same, keepdims=True)).ravel()
    if not keep.all():
        corners = corners[:, :, keep]
    return corners[0], corners[1]


def hull(boxes: Boxes) -> Boxes:
    """The smallest box that holds them all."""
    lows, highs = boxes
    if not lows.size:
        return boxes
    return lows.min(axis=1, keepdims=True), highs.max(axis=1, keepdims=True)


def elements(groups: Sequence[Boxes], shape: Sequence[int]) -> int:
    """Counts those of an array of this shape that lie in any box.

    The boxes' edges cut the array into cells. Each box marks its corners with +1 and -1,
    so that running sums along the axes tell how many boxes hold each cell.
    """
    if not groups:
        return 0
    lengths = np.array(shape, np.int64).reshape(-1, 1)
    lows, highs = (
        np.clip(np.concatenate(side, axis=1), 0, lengths)
        for side in zip(*groups, strict=True)
    )
    count, common, axes = lows.shape[1], 1, []
    if not count:
        return 0
    for low, high in zip(lows, highs, strict=True):
        edges = np.union1d(np.unique(low), np.unique(high))
        if (low == edges[0]).all() and (high == edges[-1]).all():
            common *= int(edges[-1] - edges[0])
        else:
            axes.append((edges, edges.searchsorted(low), edges.searchsorted(high)))
    cuts = [len(edges) for edges, _, _ in axes]
    if math.prod(cuts) > _MOST_CELLS:
        raise TooLarge(f"{math.prod(cuts)} blocks")
    marks = np.zeros(math.prod(cuts), np.int64)
    for sides in itertools.product((0, 1), repeat=len(axes)):
        cell = np.zeros(count, np.int64)
        for side, (edges, *ends) in zip(sides, axes, strict=True):
            cell = cell * len(edges) + ends[side]
        marks += (-1) ** sum(sides) * np.bincount(cell, minlength=len(marks))
    depth = marks.reshape(cuts)
    for axis in range(len(axes)):
        depth = depth.cumsum(axis)
    covered = (depth > 0).astype(np.int64)
    for edges, _, _ in reversed(axes):
        covered = covered[..., :-1] @ np.diff(edges)
    return common * int(covered)
