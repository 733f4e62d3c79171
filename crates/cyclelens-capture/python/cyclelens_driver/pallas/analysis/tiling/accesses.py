"""Lists what each block of a kernel reads, writes and copies.

A load counts where its vector is used, and only as far as that is used. So
`x_ref[...].astype(float)[:, :128]` reads 128 columns, and nothing if it is used only in a
loop with no trips.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace

from cyclelens_driver.pallas.analysis import outline
from cyclelens_driver.pallas.analysis.outline import Block, Loop, Op, Slot
from cyclelens_driver.pallas.analysis.ref_views import memory_space
from cyclelens_driver.pallas.analysis.tiling import parts
from cyclelens_driver.pallas.analysis.tiling.parts import Part

COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_LOADS, _STORES = {"get", "masked_load"}, {"swap", "masked_swap", "addupdate"}
# Kernels apply these to a whole block, and then slice the result.
_ELEMENTWISE = {"convert_element_type", "select_n", "add", "sub", "mul", "div"}
_RESHAPES = {"reshape", "squeeze", "expand_dims", "broadcast_in_dim"}


@dataclass(eq=False)
class Access:
    part: Part
    writes: bool
    # The load, store, copy or slice that has chosen the part.
    op: Op
    # The other end, if it is one end of a copy.
    other: Access | None = None
    # The axes of the root that the op which uses it reduces.
    reduced: frozenset[int] = frozenset()
    # The vector is only tested, and its values reach no result.
    is_mask: bool = False
    # A test of scalars decides whether the whole vector is used or dropped.
    is_optional: bool = False


@dataclass
class Accesses:
    # Those of each block's own ops, without its inner blocks.
    by_block: dict[Block, list[Access]] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Access]:
        for accesses in self.by_block.values():
            yield from accesses


def find(kernel: Block, operands: Container[Slot]) -> Accesses:
    found = Accesses()
    _Finder(found, operands).visit(kernel)
    return found


def is_ref(slot: Slot) -> bool:
    """False for a semaphore too."""
    return hasattr(slot.aval, "inner_aval") and "sem" not in str(slot.aval.dtype)


def is_table(slot: Slot) -> bool:
    """Whether it holds integers in SMEM, which steer a kernel."""
    kind = getattr(slot.aval.dtype, "kind", "V")
    return memory_space(slot.aval) == "smem" and kind in "iub"


class _Finder:
    def __init__(self, found: Accesses, operands: Container[Slot]) -> None:
        self._found, self._operands = found, operands
        # The vectors that are parts of refs or of other vectors.
        self._vectors: dict[Slot, Access] = {}
        # The vectors that hold one scalar many times.
        self._splats: set[Slot] = set()

    def visit(self, block: Block) -> None:
        own = self._found.by_block[block] = []
        for node in block.nodes:
            if isinstance(node, Op):
                own += self._of_op(node)
                continue
            if isinstance(node, Loop):
                own += self._uses(node.firsts)
            for body in outline.bodies(node):
                self.visit(body)
        own += self._uses(block.results)

    def _of_op(self, op: Op) -> list[Access]:
        if op.name in _LOADS | _STORES:
            return self._of_load_or_store(op)
        if op.name == "dma_start":
            ends = op.params["tree"].unflatten(op.ins)[:2]
            source = Access(parts.of_ref(ends[0]), False, op)
            target = source.other = Access(parts.of_ref(ends[1]), True, op, source)
            return [source, target]
        if op.name in ("dma_wait", "touch"):
            return []
        if op.name == "broadcast_in_dim" and not op.ins[0].aval.shape:
            self._splats.add(op.outs[0])
        if (passed := self._passed_on(op)) is not None:
            slot, self._vectors[op.outs[0]] = passed
            return self._uses([it for it in op.ins if it is not slot], op)
        lost = [replace(parts.whole(it), is_lost=True) for it in op.ins if is_ref(it)]
        unknown = [Access(it, writes, op) for it in lost for writes in (False, True)]
        return unknown + self._uses(op.ins, op)

    def _of_load_or_store(self, op: Op) -> list[Access]:
        root, is_load = op.ins[0], op.name in _LOADS
        if is_table(root) and (is_load or root not in self._operands):
            return []
        if "args_tree" in op.params:
            transforms = op.params["args_tree"].unflatten(op.ins)[1]
        else:
            transforms = op.params["tree"].unflatten(op.ins[1 if is_load else 2 :])
        part = parts.of_ref(root, transforms)
        read = Access(part, False, op)
        found = [] if is_load else [Access(part, True, op)]
        if op.name == "addupdate" or (is_load and part.is_lost):
            found.append(read)
        elif not part.is_lost:
            self._vectors[op.outs[0]] = read
        return found + self._uses(op.ins[1:])

    def _passed_on(self, op: Op) -> tuple[Slot, Access] | None:
        """If the op's result is still a part of one operand, that operand and the part."""
        if len(op.outs) != 1 or not op.ins:
            return None
        slot, shape = op.ins[0], tuple(getattr(op.outs[0].aval, "shape", ()))
        if op.name in _ELEMENTWISE:
            given = op.ins[1:] if op.name == "select_n" else op.ins
            known = {it for it in given if it in self._vectors}
            known = {it for it in known if it.aval.shape == shape}
            if len(known) != 1:
                return None
            (slot,) = known
            return slot, self._chosen(self._vectors[slot], op)
        source = self._vectors.get(slot)
        if op.name == "slice":
            part = source.part if source else parts.whole(slot)
            starts = op.params["start_indices"]
            strides = op.params["strides"] or [1] * len(shape)
            part = part.indexed(list(zip(starts, shape, strides, strict=True)))
            return slot, Access(part, False, op)
        if source is None:
            return None
        if op.name == "transpose":
            part = source.part.transposed(tuple(op.params["permutation"]))
        elif op.name in _RESHAPES and math.prod(shape) == math.prod(slot.aval.shape):
            part = source.part.reshaped(shape)
        else:
            return None
        return None if part.is_lost else (slot, replace(source, part=part))

    def _uses(self, slots: list[Slot], op: Op | None = None) -> list[Access]:
        uses = []
        for position, slot in enumerate(slots):
            if (source := self._vectors.get(slot)) is None:
                continue
            axes = (source.part.origins[axis] for axis in _reduced(op, position))
            is_tested = op is not None and op.name in COMPARISONS
            is_mask = is_tested or str(slot.aval.dtype) == "bool"
            reduced = frozenset[int]().union(*axes)
            uses.append(
                self._chosen(replace(source, reduced=reduced, is_mask=is_mask), op)
            )
        return uses

    def _chosen(self, access: Access, op: Op | None) -> Access:
        if op is None or op.name != "select_n":
            return access
        is_whole = op.ins[0] in self._splats or not op.ins[0].aval.shape
        return replace(access, is_optional=True) if is_whole else access


def _reduced(op: Op | None, position: int) -> tuple[int, ...]:
    """The axes of an operand that the op sums over, or the like."""
    if op is not None and op.name == "dot_general":
        return tuple(op.params["dimension_numbers"][0][position])
    if op is not None and op.name.startswith(("reduce_", "argm")):
        return tuple(op.params.get("axes", ()))
    return ()
