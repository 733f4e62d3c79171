"""The blocks of an operand that the grid's pipeline shows the kernel, step after step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.analysis.outline import PerStep, scalar
from cyclelens_driver.pallas.analysis.tiling import boxes
from cyclelens_driver.pallas.analysis.tiling.boxes import Boxes
from cyclelens_driver.pallas.analysis.tiling.partial_blocks import Partial


@dataclass(frozen=True)
class Window:
    mapping: jax_internals.BlockMapping
    # For each axis of the array, where the block starts in each lane, if that is known.
    starts: Sequence[PerStep | None]

    @property
    def known_starts(self) -> list[PerStep] | None:
        known = [it for it in self.starts if it is not None]
        return known if len(known) == len(self.starts) else None

    def at_step(self, step: tuple[int, ...], grid: Sequence[int]) -> Window:
        # Lanes have their axes in the opposite order, and none for an axis of one step.
        shape = [length for length in reversed(grid) if length > 1]
        index = tuple(at for at, length in zip(step, grid, strict=True) if length > 1)
        starts = [
            None if it is None else np.broadcast_to(it, shape)[index[::-1]]
            for it in self.starts
        ]
        return replace(self, starts=starts)

    def outside(self) -> Iterator[tuple[int, int, int, int]]:
        """Yields the axis, start and end of a block that has no data, and the axis's length."""
        for axis, (start, size, length, _) in enumerate(self._axes()):
            for at in () if start is None else (int(start.min()), int(start.max())):
                if at >= length or at + size <= 0:
                    yield axis, at, at + size, length

    def partial(self) -> Iterator[tuple[int, Partial]]:
        """Yields each axis with a block that ends beyond it, after its number in the block."""
        seen_as = -1
        for axis, (start, size, length, is_seen) in enumerate(self._axes()):
            seen_as += is_seen
            if start is not None and 0 < (data := length - int(start.max())) < size:
                share = length / (length - data + size)
                yield seen_as, Partial(axis, size, data, length, share, start.shape)

    def place(
        self, lows: Sequence[PerStep], highs: Sequence[PerStep], live: PerStep
    ) -> Boxes:
        """Turns boxes of the block into those of the array."""
        inner = zip(lows, highs, strict=True)
        outer = []
        for start, size, length, is_seen in self._axes():
            low, high = next(inner) if is_seen else (scalar(0), scalar(1))
            if start is None:
                outer.append((scalar(0), scalar(length)))
            else:
                outer.append((start + low, start + np.minimum(high, size)))
        return boxes.of_lanes([it for it, _ in outer], [it for _, it in outer], live)

    def _axes(self) -> Iterator[tuple[PerStep | None, int, int, bool]]:
        """Yields the block's start and size, the array's length, and whether the block has the axis."""
        kinds, shape = self.mapping.block_shape, self.mapping.array_aval.shape
        for start, kind, length in zip(self.starts, kinds, shape, strict=True):
            size = getattr(kind, "block_size", None)
            yield start, size or 1, length, size is not None
