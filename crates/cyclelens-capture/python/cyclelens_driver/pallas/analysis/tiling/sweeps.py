"""Finds where a kernel goes through an axis in equal slices, and how far it gets.

Slices of 768 at 0 and 768, on an axis of 2,048, are a sweep that stops short. The count of
distinct elements misses that where another access takes the whole axis, as in a scratch
buffer that is filled at once and then changed in chunks.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np

from cyclelens_driver.pallas import frames
from cyclelens_driver.pallas.analysis.outline import Op, Slot
from cyclelens_driver.pallas.analysis.tiling.accesses import Access
from cyclelens_driver.pallas.analysis.tiling.parts import Span


class Sweep(TypedDict):
    # The name of the ref or of the vector.
    name: str
    axis: int
    length: int
    # The size of a slice, and how many follow each other from 0.
    size: int
    count: int
    # Other slices take the rest of the axis, or that is padding.
    is_finished: bool
    # Each is `FILE:LINE`.
    lines: list[str]


class _Axis(NamedTuple):
    root: Slot
    writes: bool
    number: int
    length: int


@dataclass
class _Slices:
    starts: set[int] = field(default_factory=set)
    ops: set[Op] = field(default_factory=set)


def line_of(op: Op) -> str:
    frame = frames.innermost(op.traceback)
    return f"{frame.file}:{frame.line}" if frame else ""


class Sweeps:
    def __init__(self, in_switches: Container[Op]) -> None:
        """A switch may choose between slices of several sizes, which are no sweeps."""
        self._in_switches = in_switches
        # Other accesses, of unknown place or of dynamic size, may take the rest of these.
        self._irregular: set[_Axis] = set()
        self._slices: dict[_Axis, dict[int, _Slices]] = defaultdict(
            lambda: defaultdict(_Slices)
        )

    def add(self, access: Access, spans: list[Span], shape: tuple[int, ...]) -> None:
        """A slice counts in every lane, since a `pl.when` around it skips it on purpose."""
        part = access.part
        sizes = zip(part.shape, part.origins, strict=True)
        dynamic = {it for size, axes in sizes if isinstance(size, Slot) for it in axes}
        for axis, (span, length) in enumerate(zip(spans, shape, strict=True)):
            key = _Axis(part.root, access.writes, axis, length)
            if span is None or span[1].ndim or axis in dynamic:
                self._irregular.add(key)
            elif 1 < span[1] < length:
                slices = self._slices[key][int(span[1])]
                slices.starts.update(np.unique(span[0]).tolist())
                slices.ops.add(access.op)

    def found(
        self, names: dict[Slot, str], partial: set[tuple[int, int]]
    ) -> Iterator[Sweep]:
        """`partial` has each block that may be partial, as its size and that of its data."""
        for key, by_size in self._slices.items():
            root, _, axis, length = key
            for size, slices in by_size.items():
                count = 0
                while count * size in slices.starts and count * size < length:
                    count += 1
                is_chosen = all(op in self._in_switches for op in slices.ops)
                if count < 2 and (not count or 2 * size <= length or is_chosen):
                    continue
                end = count * size
                has_rest = key in self._irregular or any(
                    start <= end and start + other >= length
                    for other, them in by_size.items()
                    for start in them.starts
                )
                is_padding = any(
                    block == length and end - size < data <= end
                    for block, data in partial
                )
                yield Sweep(
                    name=names.get(root, "a vector"),
                    axis=axis,
                    length=length,
                    size=size,
                    count=count,
                    is_finished=end >= length or has_rest or is_padding,
                    lines=sorted(set(map(line_of, slices.ops))),
                )
