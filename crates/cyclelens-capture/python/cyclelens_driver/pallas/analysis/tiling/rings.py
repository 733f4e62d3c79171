"""Finds the buffers whose slots take turns, as those of `emit_pipeline` do.

Which slot a step uses follows from all the steps before it, and does not change what the
kernel reads or writes. So all slots are taken for the first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable

from cyclelens_driver.pallas.analysis import outline
from cyclelens_driver.pallas.analysis.outline import Block, Op, Slot
from cyclelens_driver.pallas.analysis.ref_views import Number
from cyclelens_driver.pallas.analysis.tiling.accesses import Access

# Python's `%` takes this many ops to mend the sign of a remainder.
_DEPTH = 3


def fold(
    kernel: Block, accesses: Iterable[Access], operands: Container[Slot]
) -> dict[Slot, int]:
    """Moves each access of a ring to its first slot.

    Returns each ring, with how much of its first axis one slot takes.
    """
    makers = {slot: op for op in outline.ops(kernel) for slot in op.outs}
    by_root: dict[Slot, list[Access]] = defaultdict(list)
    for access in accesses:
        by_root[access.part.root].append(access)
    rings = {}
    for root, own in by_root.items():
        copies = [it.part for it in own if it.other is not None]
        if root in operands or not copies:
            continue
        if all(it.picks_from_first_axis for it in copies):
            rings[root] = 1
        else:
            # A pipeline lays the slots of a buffer with one axis end to end.
            sizes = {_slot_size(it.part.first_start, makers) for it in own}
            if (
                len(sizes) == 1
                and (size := sizes.pop())
                and root.aval.shape[0] % size == 0
            ):
                rings[root] = size
        for access in own if root in rings else ():
            access.part = access.part.in_first_slot()
    return rings


def _slot_size(start: Number | None, makers: dict[Slot, Op]) -> int | None:
    """If `start` is `(step % slots) * size`, that size."""
    op = makers.get(start) if isinstance(start, Slot) else None
    if op is None:
        return None
    constant = None if op.ins[-1] in makers else op.ins[-1].value
    if op.name in ("convert_element_type", "multiple_of") or (
        op.name == "add" and constant == 0
    ):
        return _slot_size(op.ins[0], makers)
    is_turn = op.name == "mul" and _is_remainder(op.ins[0], makers, _DEPTH)
    return int(constant) if is_turn and constant is not None else None


def _is_remainder(slot: Slot, makers: dict[Slot, Op], depth: int) -> bool:
    op = makers.get(slot)
    if op is None or not depth:
        return False
    return op.name == "rem" or any(
        _is_remainder(it, makers, depth - 1) for it in op.ins
    )
