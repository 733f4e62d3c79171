"""The integers that a kernel finds in its operands when it starts."""

from __future__ import annotations

from collections.abc import Container, Sequence

from cyclelens_driver.pallas.analysis.launch_layout import Layout, Operand
from cyclelens_driver.pallas.analysis.outline import PerStep, Slot
from cyclelens_driver.pallas.analysis.ref_views import memory_space
from cyclelens_driver.pallas.analysis.smem import Memory


def at_start(layout: Layout, changed: Container[Slot], knows_changed: bool) -> Memory:
    """As the kernel finds it, but for the operands that it sees a block at a time.

    `changed` has the refs that the kernel may write.
    """
    memory = Memory()
    for operand in layout.operands:
        slot, values = operand.slot, operand.values
        if slot is None or values is None or operand.is_aliased or is_window(operand):
            continue
        is_followed = knows_changed and memory_space(slot.aval) == "smem"
        if not hasattr(slot.aval, "inner_aval"):
            slot.value = values[()] if values.ndim == 0 else None
        elif is_followed or slot not in changed:
            memory.fill(slot, values)
    return memory


def show_window(operand: Operand, starts: Sequence[PerStep], memory: Memory) -> None:
    """`starts` tells where the operand's block starts, on each axis."""
    mapping, slot, values = operand.mapping, operand.slot, operand.values
    if mapping is None or slot is None or values is None or operand.is_aliased:
        return
    # The kernel's indices skip the squeezed axes, so those go last.
    kinds = [type(axis).__name__ for axis in mapping.block_shape]
    order = sorted(range(len(kinds)), key=lambda axis: kinds[axis] == "Squeezed")
    memory.fill(slot, values.transpose(order))
    memory.windows[slot] = [starts[axis] for axis in order]


def is_window(operand: Operand) -> bool:
    """Whether the kernel sees one block of it at a time, in SMEM."""
    mapping = operand.mapping
    return (
        mapping is not None
        and memory_space(mapping.block_aval) == "smem"
        and mapping.block_aval.shape != mapping.array_aval.shape
    )
