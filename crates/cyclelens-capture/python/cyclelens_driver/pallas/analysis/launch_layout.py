"""How a launch's operands, grid and cores meet the kernel's jaxpr."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.analysis.outline import CannotCount, PerStep, Slot, Work
from cyclelens_driver.pallas.analysis.ref_views import memory_space
from cyclelens_driver.pallas.analysis.walking import STEPS_PER_UNIT, Position
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.records import Scalars

if TYPE_CHECKING:
    from jax.core import AbstractValue
    from numpy.typing import NDArray


@dataclass
class Operand:
    # What the kernel gets. A dynamic grid bound has none.
    slot: Slot | None
    # None for an operand that the grid's pipeline does not handle.
    mapping: jax_internals.BlockMapping | None
    values: NDArray[np.integer] | None
    is_aliased: bool
    # It is an array of its own in HBM, of the type that the kernel sees.
    is_plain: bool


class Layout:
    def __init__(self, kernel: Kernel, scalars: Scalars, cores: int) -> None:
        (self.jaxpr,) = kernel.jaxprs
        self.arguments = [Slot(variable.aval) for variable in self.jaxpr.invars]
        self.operands = _operands(kernel, scalars, self.arguments)
        mapping = kernel.params.get("grid_mapping")
        # A kernel without a grid mapping runs once on each core of its mesh.
        self.is_on_mesh = mapping is None
        if mapping is None:
            (mesh,) = kernel.params["meshes"]
            # A bound of the grid is None if it is not known.
            self.bounds: list[int | None] = list(mesh.shape.values())
            self._names, self._hidden = list(mesh.shape), ()
            self.prefetched, self.shared_axes = [], []
            return
        bounds = iter(operand.values for operand in self.operands)
        sizes = [next(bounds) if size is None else size for size in kernel.grid]
        self.bounds = [None if size is None else max(int(size), 0) for size in sizes]
        self._names = list(mapping.grid_names or [None] * len(sizes))
        self._hidden = mapping.vmapped_dims
        first = kernel.grid.count(None)
        self.prefetched = self.operands[first : first + mapping.num_index_operands]
        # The axes of the grid that two cores may divide between them.
        self.shared_axes = self._parallel_axes(kernel) if cores > 1 else []

    @functools.cached_property
    def grid(self) -> list[int]:
        if not all(self.bounds):
            raise CannotCount("a grid of unknown size, or with no steps")
        return [size for size in self.bounds if size]

    def every_step(self, work: Work) -> list[PerStep]:
        """For each axis of the grid, its index at each step."""
        steps = math.prod(self.grid)
        work.spend(len(self.grid) * steps // STEPS_PER_UNIT)
        return list(np.indices(self.grid, np.int32).reshape(len(self.grid), steps))

    def position(self, indices: Sequence[PerStep | None]) -> Position:
        """The kernel does not see the axes that `vmap` has added."""
        axes = [axis for axis in range(len(self.bounds)) if axis not in self._hidden]
        names = self._names
        if len(names) == len(self.bounds):
            names = [names[axis] for axis in axes]
        return Position(
            [indices[a] for a in axes], [self.bounds[a] for a in axes], names
        )

    def _parallel_axes(self, kernel: Kernel) -> list[int]:
        params = kernel.params.get("compiler_params")
        given = getattr(params, "dimension_semantics", None)
        axes = [axis for axis in range(len(self.bounds)) if axis not in self._hidden]
        kinds = dict(zip(axes, given, strict=True)) if given else {}
        parallel = [a for a, kind in kinds.items() if "parallel" in str(kind).lower()]
        return [*self._hidden, *parallel]


def _operands(kernel: Kernel, scalars: Scalars, arguments: list[Slot]) -> list[Operand]:
    """Dynamic grid bounds, inputs, then outputs."""
    avals = [*kernel.avals, *kernel.params["out_avals"]]
    first = kernel.grid.count(None)
    mappings = getattr(kernel.params.get("grid_mapping"), "block_mappings", ())
    unmapped = len(avals) - len(mappings)
    aliases = dict(kernel.params["input_output_aliases"])
    aliased = {first + index for index in aliases}
    aliased |= {len(kernel.avals) + index for index in aliases.values()}
    params = kernel.params.get("compiler_params")
    may_be_fused = any(getattr(params, "allow_input_fusion", None) or ())
    return [
        Operand(
            arguments[index - first] if index >= first else None,
            mappings[index - unmapped] if index >= unmapped else None,
            np.asarray(scalars[index], aval.dtype).reshape(aval.shape)
            if index in scalars
            else None,
            index in aliased,
            # An input and the output that aliases it have one address.
            index not in aliased and not may_be_fused and _is_stored_as_it_is(aval),
        )
        for index, aval in enumerate(avals)
    ]


def _is_stored_as_it_is(aval: AbstractValue) -> bool:
    """JAX widens booleans on their way to a kernel, and unpacks random keys."""
    dtype = getattr(aval, "dtype", None)
    is_numeric = isinstance(dtype, np.dtype) and dtype.kind != "b"
    return is_numeric and memory_space(aval) not in ("vmem", "smem")
