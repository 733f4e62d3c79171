"""A part of a ref or of a vector, which knows where its elements lie in the whole.

`x_ref.at[256:].reshape(-1, 8, 128)[2]` takes three steps from `x_ref`. Undoing them,
from the last to the first, turns all of the part into the rows 272 to 280.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import numpy as np

from cyclelens_driver.pallas.analysis.outline import CannotCount, PerStep, Slot, scalar
from cyclelens_driver.pallas.analysis.ref_views import Number

# A start and a size along one axis, or None if either is not known.
Span: TypeAlias = "tuple[PerStep, PerStep] | None"
# These change how a ref is accessed, and leave each element where it is.
_IN_PLACE = {"AccessAssumptionTransform", "MemorySpaceCastTransform", "PadTransform"}


@dataclass(frozen=True)
class Index:
    # For each axis: the start, the stride, and whether the axis stays.
    axes: tuple[tuple[Number, int, bool], ...]

    def undo(self, spans: list[Span]) -> list[Span]:
        inner = iter(spans)
        outer: list[Span] = []
        for start, stride, stays in self.axes:
            span = next(inner) if stays else (scalar(0), scalar(1))
            first = _value(start)
            if span is None or first is None:
                outer.append(None)
            else:
                outer.append((first + span[0] * stride, (span[1] - 1) * stride + 1))
        return outer


@dataclass(frozen=True)
class Reshape:
    before: tuple[int, ...]
    after: tuple[int, ...]

    def groups(self) -> Iterator[tuple[range, range]]:
        """The runs of axes, before and after, that hold the same elements."""
        old = new = 0
        while old < len(self.before) or new < len(self.after):
            firsts = old, new
            ones = self.before[old : old + 1] == (1,), self.after[new : new + 1] == (1,)
            old += ones[0] or not any(ones)
            new += ones[1] or not any(ones)
            while (a := math.prod(self.before[:old])) != (
                b := math.prod(self.after[:new])
            ):
                old, new = old + (a < b), new + (b < a)
            yield range(firsts[0], old), range(firsts[1], new)

    def undo(self, spans: list[Span]) -> list[Span]:
        outer: list[Span] = []
        for old, new in self.groups():
            known = [span for axis in new if (span := spans[axis]) is not None]
            if len(known) < len(new):
                outer += [None] * len(old)
                continue
            first = last = scalar(0)
            for axis, (start, size) in zip(new, known, strict=True):
                first = first * self.after[axis] + start
                last = last * self.after[axis] + start + size - 1
            for axis in old:
                row = math.prod(self.before[axis + 1 : old.stop])
                outer.append((first // row, last // row - first // row + 1))
                if axis + 1 < old.stop:
                    # A range that runs into the next row is widened to whole rows.
                    in_one = first // row == last // row
                    first = np.where(in_one, first % row, 0)
                    last = np.where(in_one, last % row, row - 1)
        return outer


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]

    def undo(self, spans: list[Span]) -> list[Span]:
        return [spans[self.order.index(axis)] for axis in range(len(spans))]


@dataclass(frozen=True)
class Bitcast:
    """The second axis from the end takes up the change of width."""

    bits_before: int
    bits_after: int

    def undo(self, spans: list[Span]) -> list[Span]:
        if (rows := spans[-2]) is not None:
            start = rows[0] * self.bits_after // self.bits_before
            end = -(-(rows[0] + rows[1]) * self.bits_after // self.bits_before)
            rows = (start, end - start)
        return [*spans[:-2], rows, spans[-1]]


@dataclass(frozen=True)
class Part:
    root: Slot
    shape: tuple[Number, ...]
    # For each of its axes, the axes of the root that it runs along.
    origins: tuple[frozenset[int], ...]
    steps: tuple[Index | Reshape | Transpose | Bitcast, ...] = ()
    # It lies somewhere in the root, and no more is known.
    is_lost: bool = False

    @property
    def slots(self) -> list[Slot]:
        """The integers that decide where it lies."""
        indices = (step for step in self.steps if isinstance(step, Index))
        starts = (start for index in indices for start, _, _ in index.axes)
        return [it for it in (*starts, *self.shape) if isinstance(it, Slot)]

    @property
    def picks_from_first_axis(self) -> bool:
        first = self.steps[0] if self.steps else None
        return isinstance(first, Index) and any(not it[2] for it in first.axes[:1])

    @property
    def first_start(self) -> Number | None:
        """Where it starts on the root's first axis, if its first step says that."""
        first = self.steps[0] if self.steps else None
        return first.axes[0][0] if isinstance(first, Index) and first.axes else None

    def in_first_slot(self) -> Part:
        """The same part of the first of a ring's buffers."""
        first = self.steps[0] if self.steps else None
        if not isinstance(first, Index):
            return self
        index = Index(((0, *first.axes[0][1:]), *first.axes[1:]))
        return replace(self, steps=(index, *self.steps[1:]))

    def sizes(self) -> list[PerStep | None]:
        return [_value(size) for size in self.shape]

    def spans(self) -> tuple[list[Span], bool]:
        """The box around it in the root, as the slots now stand, and whether it fills that."""
        if self.is_lost:
            return [None] * len(self.root.aval.shape), False
        spans: list[Span] = [n if n is None else (scalar(0), n) for n in self.sizes()]
        is_exact = True
        for step in reversed(self.steps):
            inner, spans = spans, step.undo(spans)
            if isinstance(step, Index):
                is_exact &= all(stride == 1 for _, stride, _ in step.axes)
            elif isinstance(step, Reshape):
                is_exact &= bool(np.all(_volume(inner) == _volume(spans)))
        return spans, is_exact and all(span is not None for span in spans)

    def indexed(self, axes: Sequence[tuple[Number, Number | None, int]]) -> Part:
        """Takes a start, a size and a stride for each axis. A size of None drops the axis."""
        index = Index(tuple((at, stride, n is not None) for at, n, stride in axes))
        kept = [axis for axis, (_, size, _) in enumerate(axes) if size is not None]
        shape = tuple(size for _, size, _ in axes if size is not None)
        return self._then(index, shape, [self.origins[axis] for axis in kept])

    def reshaped(self, shape: tuple[int, ...]) -> Part:
        before = tuple(size for size in self.shape if isinstance(size, int))
        if len(before) < len(self.shape) or 0 in before:
            return replace(whole(self.root), is_lost=True)
        step = Reshape(before, shape)
        origins: list[frozenset[int]] = []
        for old, new in step.groups():
            origins += [frozenset().union(*(self.origins[it] for it in old))] * len(new)
        return self._then(step, shape, origins)

    def transposed(self, order: tuple[int, ...]) -> Part:
        shape = tuple(self.shape[axis] for axis in order)
        return self._then(Transpose(order), shape, [self.origins[it] for it in order])

    def _then(
        self,
        step: Index | Reshape | Transpose | Bitcast,
        shape: tuple[Number, ...],
        origins: Sequence[frozenset[int]],
    ) -> Part:
        return Part(self.root, shape, tuple(origins), (*self.steps, step))


def whole(root: Slot) -> Part:
    shape = tuple(root.aval.shape)
    return Part(root, shape, tuple(frozenset([axis]) for axis in range(len(shape))))


def of_ref(ref: Any, transforms: Sequence[Any] = ()) -> Part:
    """`ref` is a slot, or JAX's `TransformedRef` with slots for its leaves."""
    if not isinstance(ref, Slot):
        if not isinstance(ref.ref, Slot):
            raise CannotCount("a choice between refs")
        return of_ref(ref.ref, [*ref.transforms, *transforms])
    part, dtype = whole(ref), ref.aval.dtype
    for transform in transforms:
        kind = type(transform).__name__
        if kind == "NDIndexer" and all(map(_is_plain, transform.indices)):
            part = part.indexed([_axis(index) for index in transform.indices])
        elif kind == "ReshapeTransform":
            part = part.reshaped(tuple(transform.shape))
        elif kind == "TransposeTransform":
            part = part.transposed(tuple(transform.permutation))
        elif kind == "BitcastTransform" and isinstance(rows := part.shape[-2], int):
            old, new = map(jax.dtypes.itemsize_bits, (dtype, transform.dtype))
            shape = (*part.shape[:-2], rows * old // new, part.shape[-1])
            steps = (*part.steps, Bitcast(old, new))
            part, dtype = replace(part, shape=shape, steps=steps), transform.dtype
        elif kind in _IN_PLACE:
            part = replace(part, shape=tuple(getattr(transform, "shape", part.shape)))
        else:
            part = replace(whole(ref), is_lost=True)
        if part.is_lost:
            break
    return part


def _is_plain(index: object) -> bool:
    """False for an array of indices."""
    return getattr(getattr(index, "aval", index), "shape", ()) == ()


def _axis(index: Any) -> tuple[Number, Number | None, int]:
    def number(value: Any) -> Number:
        return value if isinstance(value, Slot) else int(value)

    if hasattr(index, "stride"):
        return number(index.start), number(index.size), int(index.stride)
    return number(index), None, 1


def _value(number: Number) -> PerStep | None:
    if not isinstance(number, Slot):
        return scalar(number)
    return None if number.value is None else number.value.astype(np.int64)


def _volume(spans: list[Span]) -> PerStep:
    return math.prod((span[1] for span in spans if span is not None), start=scalar(1))
