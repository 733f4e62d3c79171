"""The integers that a kernel can branch on: its recorded operands and what it stores."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from cyclelens_driver.pallas.analysis.outline import PerStep, Slot, scalar
from cyclelens_driver.pallas.analysis.ref_views import View

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Memory:
    def __init__(self) -> None:
        # The values of a ref, and which of them are known.
        self._refs: dict[Slot, tuple[NDArray[np.integer], NDArray[np.bool_]]] = {}
        # Where the current block starts, in the refs that show one block of an array.
        self.windows: dict[Slot, list[PerStep]] = {}

    def fill(self, ref: Slot, values: NDArray[np.integer]) -> None:
        self._refs[ref] = (np.array(values), np.ones(np.shape(values), bool))

    def forget(self, ref: Slot) -> None:
        self._refs.pop(ref, None)

    def load(self, view: View, times: PerStep) -> PerStep | None:
        """One element. `times` is zero for the grid steps that do not load it."""
        corner = view.corner()
        if corner is None or view.ref not in self._refs:
            return None
        values, known = self._refs[view.ref]
        if (window := self.windows.get(view.ref)) is not None:
            corner = [
                a + b for a, b in zip_longest(window, corner, fillvalue=scalar(0))
            ]
        index = []
        for at, size in zip(corner, values.shape, strict=True):
            at = at * (times != 0)
            if ((at < 0) | (at >= size)).any():
                return None
            index.append(at)
        return values[tuple(index)] if known[tuple(index)].all() else None

    def store(self, view: View, value: PerStep | None) -> None:
        """Only for one grid step at a time. A value of None is unknown."""
        box = _box(view)
        if box is None:
            self.forget(view.ref)
            return
        if view.ref not in self._refs:
            shape, dtype = view.ref.aval.shape, view.ref.aval.dtype
            self._refs[view.ref] = (np.zeros(shape, dtype), np.zeros(shape, bool))
        values, known = self._refs[view.ref]
        known[box] = value is not None
        if value is not None:
            values[box] = np.reshape(value, np.shape(values[box]))

    def copy(self, source: View, target: View) -> None:
        box, value = _box(source), None
        if box is not None and source.ref in self._refs:
            values, known = self._refs[source.ref]
            is_known = known[box].all() and source.ref not in self.windows
            value = values[box] if is_known else None
        self.store(target, value)


def _box(view: View) -> tuple[slice, ...] | None:
    corner, shape = view.corner(), view.shape()
    if corner is None or shape is None:
        return None
    box = tuple(slice(at, at + n) for at, n in zip(corner, shape, strict=True))
    ends = zip(box, view.ref.aval.shape, strict=True)
    return box if all(0 <= s.start <= s.stop <= end for s, end in ends) else None
