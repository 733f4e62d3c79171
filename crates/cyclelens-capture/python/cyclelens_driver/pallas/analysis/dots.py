"""The dots of a kernel that the MXU really runs, and the FLOPs of each."""

from __future__ import annotations

import math

from cyclelens_driver.pallas.analysis import outline, walking
from cyclelens_driver.pallas.analysis.matmuls import OTHER_MXU_PRIMITIVES
from cyclelens_driver.pallas.analysis.outline import (
    Block,
    Branch,
    CannotCount,
    Op,
    Slot,
    Work,
)


def used(block: Block, work: Work) -> list[Op]:
    """Those whose results are used."""
    names = {op.name for op in outline.ops(block)}
    if names & OTHER_MXU_PRIMITIVES:
        raise CannotCount("another use of the MXU")
    if "dot_general" not in names:
        return []
    live = outline.without_unused(block, work)
    _Repeats(work).refuse_in(live, set())
    return [op for op in outline.ops(live) if op.name == "dot_general"]


def flops(dot: Op) -> int:
    (contracted, other), (_, batch) = dot.params["dimension_numbers"]
    left, right = (slot.aval.shape for slot in dot.ins)
    columns = [n for axis, n in enumerate(right) if axis not in (*other, *batch)]
    depth = math.prod(left[axis] for axis in contracted)
    if math.prod(columns) == 1 or depth == 1:
        raise CannotCount("a product with a vector, which may not use the MXU")
    return int(2 * math.prod(dot.outs[0].aval.shape) * depth)


class _Repeats:
    """Finds a dot that repeats another's work, since the compiler may run only one."""

    def __init__(self, work: Work) -> None:
        self._work = work
        # Slots that must hold the same value have the same number.
        self._numbers: dict[Slot, object] = {}
        self._by_origin: dict[object, object] = {}
        # Two loads are the same only with no store between them.
        self._stores = 0

    def refuse_in(self, block: Block, earlier: set[object]) -> None:
        self._work.spend(len(block.nodes))
        for node in block.nodes:
            if isinstance(node, Op):
                self._number(node, earlier)
            elif isinstance(node, Branch):
                for body in node.bodies:
                    self.refuse_in(body, set(earlier))
            else:
                inside = set(earlier)
                for _ in range(2 if node.unroll > 1 and node.length > 1 else 1):
                    self._numbers.update((slot, object()) for slot in node.carries)
                    self.refuse_in(node.body, inside)

    def _number(self, op: Op, earlier: set[object]) -> None:
        self._stores += bool(walking.written(op)) or op.name == "dma_wait"
        ins = tuple(self._number_of(slot) for slot in op.ins)
        moment = self._stores if op.has_effects else None
        origin = (op.name, ins, tuple(op.params.items()), moment)
        number = self._by_origin.setdefault(origin, object())
        self._numbers.update((slot, (number, at)) for at, slot in enumerate(op.outs))
        if op.name == "dot_general":
            if number in earlier:
                raise CannotCount("a dot that repeats another")
            earlier.add(number)

    def _number_of(self, slot: Slot) -> object:
        if slot in self._numbers:
            return self._numbers[slot]
        return slot if slot.value is None else (slot.value.dtype, slot.value.tobytes())
