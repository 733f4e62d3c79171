"""Adds up what a launch computes: its FLOPs, and the elements of each kind of vector op."""

from __future__ import annotations

import math
from collections import Counter
from typing import TypedDict

import numpy as np

from cyclelens_driver.pallas.analysis.outline import Block, Op, PerStep, scalar
from cyclelens_driver.pallas.analysis.tiling.lanes import Axis, Lanes


class Computed(TypedDict):
    flops: float
    # The blocks decide how much is skipped, as under a causal `pl.when` or a dynamic bound.
    skips: bool
    # The elements of each primitive.
    ops: dict[str, float]
    # Of those, the ones in a loop or along a grid's axis that goes over the same data again.
    repeated: dict[str, float]


def size_of(op: Op) -> int:
    """The elements of the op's first result, or 0 for a scalar."""
    shape = getattr(op.outs[0].aval, "shape", ()) if op.outs else ()
    return math.prod(shape) if shape and all(type(n) is int for n in shape) else 0


class Effort:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._is_known, self._skips = True, False
        self._runs: list[tuple[Block, float, tuple[Axis, ...]]] = []
        # For each nest of loops, the FLOPs of each lane.
        self._flops: dict[tuple[Axis, ...], PerStep] = {}
        self._sums: dict[Block, tuple[int, Counter[str], Counter[str]]] = {}

    def add(self, block: Block, live: PerStep) -> None:
        if block not in self._sums:
            self._sums[block] = _sums(block)
        flops, ops, _ = self._sums[block]
        lanes, axes = self._lanes, tuple(self._lanes.axes)
        if not ops:
            return
        if lanes.uncounted or lanes.is_sampled:
            self._is_known = False
            return
        runs = np.count_nonzero(live) * (lanes.count // live.size)
        self._runs.append((block, float(runs), axes))
        if flops:
            self._skips |= bool(lanes.irregular)
            self._flops[axes] = self._flops.get(axes, scalar(0)) + flops * live

    def total(self) -> Computed | None:
        if not self._is_known:
            return None
        skips = self._skips or any(it.min() < it.max() for it in self._flops.values())
        total = Computed(flops=0.0, skips=bool(skips), ops={}, repeated={})
        for block, runs, axes in self._runs:
            flops, ops, largest = self._sums[block]
            total["flops"] += runs * flops
            repeated = Counter[str]() if all(it.steers for it in axes) else largest
            for sums, counts in ((total["ops"], ops), (total["repeated"], repeated)):
                for name, count in counts.items():
                    sums[name] = sums.get(name, 0.0) + runs * count
        return total


def _sums(block: Block) -> tuple[int, Counter[str], Counter[str]]:
    """The FLOPs of a block's own ops, their elements, and those of its largest vectors.

    The smaller vectors, such as each row's maximum, need not add up alike with other blocks.
    """
    own = [(it, size_of(it)) for it in block.nodes if isinstance(it, Op)]
    most = max((size for _, size in own), default=0)
    flops, ops, largest = 0, Counter[str](), Counter[str]()
    for op, size in own:
        if size:
            ops[op.name] += size
        if size and size == most and op.name != "dot_general":
            largest[op.name] += size
        if op.name == "dot_general":
            (contracted, _), _ = op.params["dimension_numbers"]
            flops += 2 * size * math.prod(op.ins[0].aval.shape[it] for it in contracted)
    return flops, ops, largest
