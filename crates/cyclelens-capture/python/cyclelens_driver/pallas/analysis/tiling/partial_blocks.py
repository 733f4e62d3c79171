"""Finds the blocks that end beyond their array, and whose padding may reach a result.

Padding does no harm if it only leads to padding, which is so where every output has a
partial block of the same size, and nothing reduces that axis. It does none either if the
kernel masks it, by comparing an iota as long as the block with the length of the data.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cyclelens_driver.pallas.analysis import outline
from cyclelens_driver.pallas.analysis.outline import Block, PerStep, Slot
from cyclelens_driver.pallas.analysis.tiling.accesses import (
    COMPARISONS,
    Access,
    Accesses,
)
from cyclelens_driver.pallas.analysis.tiling.parts import Part, Span

_ARITHMETIC = {"add", "sub", "min", "max", "select_n", "convert_element_type"}
_ARITHMETIC |= {"broadcast_in_dim", "reshape", "transpose", "squeeze", "slice"}


@dataclass(frozen=True)
class Partial:
    """One axis of an operand, on which some block has fewer elements than room."""

    axis: int
    block: int
    # The fewest elements that a block has, and those of the whole axis.
    data: int
    length: int
    # The least share of the blocks that is data.
    share: float
    # It is equal for two windows that are partial in the same steps.
    when: tuple[int, ...] = ()
    is_reduced: bool = False


class PartialBlocks:
    """Hears of each window and each copy of a launch."""

    def __init__(self, accesses: Accesses) -> None:
        self._reduced = {(it.part.root, axis) for it in accesses for axis in it.reduced}
        # By the ref that the kernel sees, and an axis of that.
        self._blocks: dict[
            tuple[Slot, int], list[tuple[Slot, bool | None, Partial]]
        ] = defaultdict(list)
        self._loaded: dict[tuple[Slot, int], int] = defaultdict(int)
        # Pieces that are copied side by side into a buffer are no blocks.
        self._in_pieces: set[tuple[Slot, int]] = set()

    @property
    def sizes(self) -> set[tuple[int, int]]:
        """Each block's size, with the least data that it holds."""
        return {
            (it.block, it.data) for own in self._blocks.values() for _, _, it in own
        }

    def add_window(self, operand: Slot, seen_as: int, partial: Partial) -> None:
        """The kernel sees the operand's axis as the axis `seen_as` of its ref."""
        self._blocks[operand, seen_as].append((operand, None, partial))

    def add_load(self, ref: Slot, ends: Sequence[int]) -> None:
        for axis, end in enumerate(ends):
            self._loaded[ref, axis] = max(self._loaded[ref, axis], end)

    def add_copy(
        self,
        access: Access,
        buffer: Part,
        spans: Sequence[Span],
        room: Sequence[int],
        live: PerStep,
    ) -> None:
        """`access` is the copy's end in an operand, at `spans`. `room` is the buffer's shape."""
        operand, (inner, _) = access.part.root, buffer.spans()
        for own, theirs in zip(access.part.origins, buffer.origins, strict=False):
            if not own or len(theirs) != 1:
                continue
            axis, (seen_as,) = min(own), theirs
            span, taken = spans[axis], inner[seen_as]
            if span is None or taken is None or taken[0].any():
                self._in_pieces.add((buffer.root, seen_as))
                continue
            block, length = room[seen_as], operand.aval.shape[axis]
            data = taken[1] - np.maximum(span[0] + span[1] - length, 0)
            least = int(np.where(live & (data > 0), data, block).min())
            if least < block:
                partial = Partial(axis, block, least, length, least / block)
                self._blocks[buffer.root, seen_as].append(
                    (operand, access.writes, partial)
                )

    def of(self, operand: Slot, writes: bool) -> list[Partial]:
        """The axes on which the kernel loads, or writes, a block that is not all data."""
        found: dict[int, Partial] = {}
        for key, own in self._blocks.items():
            for ref, is_written, it in () if key in self._in_pieces else own:
                is_ours = ref is operand and is_written in (None, writes)
                is_seen = writes or it.data < self._loaded[key]
                if is_ours and is_seen and it.data <= found.get(it.axis, it).data:
                    found[it.axis] = replace(it, is_reduced=key in self._reduced)
        return [found[axis] for axis in sorted(found)]


def unmasked(
    own: Sequence[Partial],
    outputs: Sequence[Sequence[Partial]],
    masks: set[tuple[int, int]],
) -> list[Partial]:
    """Takes one input's partial axes, and those of each output."""

    def counts(partials: Sequence[Partial]) -> Counter[tuple[int, tuple[int, ...]]]:
        return Counter((it.block, it.when) for it in partials)

    def is_harmless(it: Partial) -> bool:
        key = (it.block, it.when)
        is_kept = all(counts(output)[key] >= counts(own)[key] for output in outputs)
        bounds = (it.length, it.length % it.block)
        # `i < n` may be written `i <= n - 1`.
        is_masked = any(
            (it.block, n - less) in masks for n in bounds for less in (0, 1)
        )
        return is_masked or (is_kept and not it.is_reduced)

    return [it for it in own if not is_harmless(it)]


def masks_in(kernel: Block) -> set[tuple[int, int]]:
    """Lists each iota that is compared with a constant, as its length and that constant."""
    lengths: dict[Slot, set[int]] = {}
    constants: dict[Slot, set[int]] = {}
    made: set[Slot] = set()
    masks: set[tuple[int, int]] = set()
    for op in outline.ops(kernel):
        made.update(op.outs)
        if op.name == "iota":
            lengths[op.outs[0]] = {op.params["shape"][op.params["dimension"]]}
        elif op.name in _ARITHMETIC or op.name in COMPARISONS:
            if getattr(op.ins[-1].aval.dtype, "kind", "V") not in "iu":
                continue
            iotas = set[int]().union(*(lengths.get(it, ()) for it in op.ins))
            numbers = set[int]().union(*(constants.get(it, ()) for it in op.ins))
            literals = (it.value for it in op.ins if it not in made)
            numbers |= {int(it) for it in literals if it is not None and not it.ndim}
            if op.name in COMPARISONS:
                masks |= {(length, n) for length in iotas for n in numbers if n > 0}
            else:
                lengths[op.outs[0]], constants[op.outs[0]] = iotas, numbers
    return masks
