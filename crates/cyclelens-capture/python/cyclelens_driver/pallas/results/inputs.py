"""Chooses a kernel's operands, alike for the original and for each candidate.

A program's own data is often all ones, which hides most mistakes. So data is replaced
by seeded random numbers. Integers that steer the kernel keep the program's values.
"""

from __future__ import annotations

import itertools
import random
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.pallas.integers import evaluator
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.records import Record
from cyclelens_driver.pallas.results.obstacle import Obstacle

if TYPE_CHECKING:
    from jax.core import ShapedArray

Array: TypeAlias = NDArray[Any]
# The standard deviation of the logarithm of the data's scale, along each axis.
_DRIFT = 0.4
# A table of the tiling, or a list of lengths, may well have this many equal entries.
_FEW = 64


class KernelWithIntegers(Kernel):
    """The driver finds all of its integer operands, and not only those in SMEM."""

    @property
    def scalar_operands(self) -> list[int]:
        return [
            index
            for index, aval in enumerate(self.avals)
            if _is_integer(aval) and evaluator.is_small(aval)
        ]


@dataclass(frozen=True)
class Inputs:
    avals: tuple[ShapedArray, ...]
    # The operands that keep the program's values, by their index.
    kept: dict[int, Array]

    @staticmethod
    def of(record: Record) -> Inputs:
        kernel, known = record.kernel, record.integers.values or {}
        if any(jnp.issubdtype(a.dtype, jax.dtypes.extended) for a in kernel.avals):
            raise Obstacle("the kernel takes a random key or a semaphore")
        integers = [at for at, aval in enumerate(kernel.avals) if _is_integer(aval)]
        steering = [at for at in integers if _may_steer(kernel, at, known.get(at))]
        if len(steering) == len(kernel.avals):
            # These integers are all that the kernel has, so some of them are its data.
            steering = [at for at in steering if _is_scalar(kernel, at)]
        if any(at not in known for at in steering):
            raise Obstacle("the values of the kernel's integer operands are not known")
        if steering and record.integers.follow_a_kernel:
            raise Obstacle("the kernel's integer operands come from another kernel")
        return Inputs(kernel.avals, {at: known[at] for at in steering})

    @property
    def data(self) -> list[ShapedArray]:
        return [aval for at, aval in enumerate(self.avals) if at not in self.kept]

    @property
    def has_placeholder(self) -> bool:
        """Whether many integers that are kept are all zeros or all ones, as made-up labels are."""
        many = (it for it in self.kept.values() if it.size > _FEW)
        return any((it == 0).all() or (it == 1).all() for it in many)

    def draw(self, seed: int, is_positive: bool) -> list[Array]:
        """Positive floats suit a kernel that takes their roots or logarithms."""
        generator = np.random.default_rng(seed)
        return [
            self.kept[at].astype(aval.dtype)
            if at in self.kept
            else _random(generator, aval, is_positive).astype(aval.dtype)
            for at, aval in enumerate(self.avals)
        ]


def seed_the_program() -> None:
    """Has a program that draws its labels or group sizes draw the same in each trial."""
    random.seed(0)
    np.random.seed(0)
    seeds = itertools.count()

    @around(np.random, "default_rng")
    def _(original: Original[T], seed: object = None) -> T:
        return original(next(seeds) if seed is None else seed)


def _is_integer(aval: ShapedArray) -> bool:
    return aval.dtype.kind == "b" or bool(jnp.issubdtype(aval.dtype, jnp.integer))


def _may_steer(kernel: Kernel, index: int, value: Array | None) -> bool:
    dtype = kernel.avals[index].dtype
    if _is_scalar(kernel, index) or dtype.kind == "b" or dtype.itemsize >= 4:
        return True
    # Narrow integers are quantized data, unless they are a mask.
    return value is not None and value.size > 0 and (value.min(), value.max()) == (0, 1)


def _is_scalar(kernel: Kernel, index: int) -> bool:
    """Whether an operand is a bound of the grid, is prefetched, or is in SMEM."""
    mapping = kernel.params.get("grid_mapping")
    if mapping is None:
        return len(kernel.avals[index].shape) < 2
    blocked = index - (len(kernel.avals) - mapping.num_inputs)
    if blocked < 0:
        return True
    return (
        "smem" in str(mapping.block_mappings[blocked].block_aval.memory_space).lower()
    )


def _random(
    generator: np.random.Generator, aval: ShapedArray, is_positive: bool
) -> Array:
    if aval.dtype.kind == "b":
        return np.asarray(generator.integers(0, 2, aval.shape, np.int8))
    if _is_integer(aval):
        limits = jnp.iinfo(aval.dtype)
        least = max(limits.min, -128) if aval.dtype.itemsize < 4 else 0
        most = min(limits.max, 127)
        return np.asarray(generator.integers(least, most + 1, aval.shape, np.int16))
    normal = np.asarray(generator.standard_normal(aval.shape, np.float32))
    if is_positive:
        normal = np.asarray(np.exp(normal - 2))
    # If all parts were alike, a block's own mean or norm would not depend on its size.
    for axis, length in enumerate(aval.shape):
        scales = _drift(generator, length)
        normal *= scales.reshape(-1, *[1] * (normal.ndim - axis - 1))
    return normal


def _drift(generator: np.random.Generator, length: int) -> Array:
    """Returns factors near 1 that change in stretches of every size, up to half the length."""
    logarithms = np.zeros(length)
    levels = range(max(length.bit_length() - 1, 0))
    for level in levels:
        signs = generator.permuted(np.tile([-1, 1], (length, 1)), axis=1).ravel()
        logarithms += signs[np.arange(length) >> level]
    return np.asarray(
        np.exp(logarithms * _DRIFT / max(len(levels), 1) ** 0.5), np.float32
    )
