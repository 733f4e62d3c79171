"""The part of a ref that a load, a store or a copy names, and its size in bytes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np

from cyclelens_driver.pallas.analysis.outline import CannotCount, PerStep, Slot, scalar

if TYPE_CHECKING:
    from jax.core import AbstractValue
    from jax.typing import DTypeLike

# A tile has 8 rows of 128 words of 32 bits. Narrower types pack more rows into it.
_ROWS, _LANES, _WORD_BITS = 8, 128, 32

Number = int | Slot


@dataclass
class View:
    ref: Slot
    # An axis that an integer index has removed is None.
    sizes: list[Number | None]
    dtype: DTypeLike
    # For each axis of the ref, what adds up to the view's start. None if the view is
    # not a plain box of it, as after a reshape.
    starts: list[list[Number]] | None

    @property
    def size_slots(self) -> list[Slot]:
        return [size for size in self.sizes if isinstance(size, Slot)]

    def shape(self) -> list[PerStep] | None:
        """As the slots now stand, with 1 for a removed axis."""
        return _values([1 if size is None else size for size in self.sizes])

    def corner(self) -> list[PerStep] | None:
        axes = [_values(axis) for axis in self.starts or ()]
        if self.starts is None or any(axis is None for axis in axes):
            return None
        return [sum(axis or (), scalar(0)) for axis in axes]


def memory_space(aval: AbstractValue) -> str:
    """`hbm`, `vmem` or `smem`, `default` where none is named, or else `other`."""
    name = str(getattr(aval, "memory_space", "")).lower()
    names = {"any": "hbm", "hbm": "hbm", "vmem": "vmem", "smem": "smem"}
    names |= {"none": "default", "default": "default"}
    return names.get(name, "other")


def view_of(ref: Any, transforms: Sequence[object] = ()) -> View:
    """`ref` is a slot, or JAX's `TransformedRef` with slots for its leaves."""
    if not isinstance(ref, Slot):
        if not isinstance(ref.ref, Slot):
            raise CannotCount("a choice between refs")
        return view_of(ref.ref, [*ref.transforms, *transforms])
    shape = ref.aval.shape
    view = View(ref, list(shape), ref.aval.dtype, [[] for _ in shape])
    for transform in transforms:
        _RULES.get(type(transform).__name__, _refuse)(view, transform)
    return view


def logical_bytes(shape: Sequence[int | PerStep], dtype: DTypeLike) -> PerStep:
    return cast(PerStep, math.prod(shape) * jax.dtypes.itemsize_bits(dtype) // 8)


def padded_bytes(shape: Sequence[int | PerStep], dtype: DTypeLike) -> PerStep:
    """In whole tiles."""
    tile = tile_of(len(shape), dtype)
    shape = list(shape) or [1]
    tiled = [-(-n // t) * t for n, t in zip(shape[-len(tile) :], tile, strict=True)]
    return logical_bytes([*shape[: -len(tile)], *tiled], dtype)


def tile_of(rank: int, dtype: DTypeLike) -> list[int]:
    """The largest that a layout uses for the type, along an array's last axes."""
    rows = _ROWS * max(1, _WORD_BITS // jax.dtypes.itemsize_bits(dtype))
    return [rows, _LANES] if rank > 1 else [rows * _LANES]


def _values(numbers: Sequence[Number]) -> list[PerStep] | None:
    values = [n.value if isinstance(n, Slot) else scalar(n) for n in numbers]
    known = [value.astype(np.int64) for value in values if value is not None]
    return known if len(known) == len(values) else None


def _index(view: View, indexer: Any) -> None:
    axes = [axis for axis, size in enumerate(view.sizes) if size is not None]
    for axis, index in zip(axes, indexer.indices, strict=True):
        is_slice = hasattr(index, "stride")
        if isinstance(index, Slot) and index.aval.shape != ():
            raise CannotCount("an array of indices")
        view.sizes[axis] = index.size if is_slice else None
        if is_slice and index.stride != 1:
            view.starts = None
        if view.starts is not None:
            view.starts[axis].append(index.start if is_slice else index)


def _reshape(view: View, transform: Any) -> None:
    view.sizes, view.starts = list(transform.shape), None


def _bitcast(view: View, transform: Any) -> None:
    """The second axis from the end takes up the change of width."""
    axis = [axis for axis, size in enumerate(view.sizes) if size is not None][-2]
    rows = view.sizes[axis]
    if not isinstance(rows, int):
        raise CannotCount("a bitcast of a dynamic size")
    old, new = map(jax.dtypes.itemsize_bits, (view.dtype, transform.dtype))
    view.sizes[axis], view.dtype, view.starts = rows * old // new, transform.dtype, None


def _refuse(view: View, transform: object) -> None:
    raise CannotCount(type(transform).__name__)


_RULES = {"NDIndexer": _index, "ReshapeTransform": _reshape}
_RULES |= {"BitcastTransform": _bitcast}
