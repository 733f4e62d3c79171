"""Describes a launch for the tuner, as `cyclelens-tune/src/tiling` reads it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclelens_driver.host import log
from cyclelens_driver.host.imports import no_collections
from cyclelens_driver.pallas import surroundings
from cyclelens_driver.pallas.analysis import outline
from cyclelens_driver.pallas.analysis.launch_layout import Layout, Operand
from cyclelens_driver.pallas.analysis.outline import (
    Block,
    CannotCount,
    Loop,
    Op,
    Slot,
    Work,
)
from cyclelens_driver.pallas.analysis.ref_views import memory_space
from cyclelens_driver.pallas.analysis.tiling import (
    accesses,
    coverage,
    effort,
    partial_blocks,
    rings,
    sweeps,
)
from cyclelens_driver.pallas.analysis.tiling.accesses import Accesses
from cyclelens_driver.pallas.analysis.tiling.boxes import TooLarge
from cyclelens_driver.pallas.analysis.tiling.coverage import Coverage
from cyclelens_driver.pallas.records import Record

FILE = "tiling.json"
# The most ops of a kernel that are looked at.
_MOST_OPS = 1_000_000

# A pipeline has this many for a window that names no number.
_DEFAULT_BUFFERS = 2

_Json = dict[str, Any]


def write(record: Record, folder: Path) -> None:
    (folder / FILE).write_text(json.dumps(describe(record)))


def describe(record: Record) -> _Json:
    """Whatever cannot be told is left out. Never raises."""
    kernel, program = record.kernel, record.kernel.program
    operands = kernel.describe(record.number).operands
    described: _Json = {
        "operands": [
            {"name": it.name, "dtype": it.dtype, "shape": it.shape}
            | {"is_output": it.is_output}
            for it in operands
        ],
        "blocks": [it.block for it in operands if it.block not in (None, it.shape)],
        "buffers": [it.buffers or _DEFAULT_BUFFERS for it in operands],
    }
    with log.survive(f"the tuner does not know all the work of `{kernel.name}`"):
        if program is not None:
            described["program"] = str(
                [program.jaxpr.in_avals, program.jaxpr.out_avals]
            )
            unpadded = surroundings.unpadded(program.jaxpr, record.launch_keys)
            for index, shape in unpadded.items():
                described["operands"][index]["unpadded"] = shape
        if kernel.backend == "tensorcore" and len(kernel.jaxprs) == 1:
            # A search of JAX's heap for garbage would take longer than all of this.
            with no_collections():
                _describe(Layout(kernel, record.integers.values or {}, 1), described)
    return described


def _describe(layout: Layout, described: _Json) -> None:
    work = Work(_MOST_OPS)
    try:
        kernel = outline.build(layout.jaxpr, layout.arguments, work)
        _Launch(layout, outline.without_unused(kernel, work), described).describe()
    except (TooLarge, CannotCount) as reason:
        log.exception("the tuner knows only a kernel's windows", reason, "info")
        # This op may do anything with any ref.
        unknown = Op("unknown", layout.arguments, [], {}, True)
        _Launch(layout, Block([unknown]), described).describe()
        described["work"]["computed"] = None


class _Launch:
    def __init__(self, layout: Layout, kernel: Block, described: _Json) -> None:
        self._layout, self._kernel, self._described = layout, kernel, described
        self._operands = list(zip(layout.operands, described["operands"], strict=True))
        for operand, entry in self._operands:
            slot = operand.slot
            entry["is_table"] = not entry["is_output"] and (
                slot is None or accesses.is_table(slot)
            )
        self._slots = {it.slot for it in layout.operands if it.slot is not None}
        self._accesses = accesses.find(self._kernel, self._slots)
        self._rings = rings.fold(self._kernel, self._accesses, self._slots)
        self._masks = partial_blocks.masks_in(self._kernel)

    def describe(self) -> None:
        for operand, entry in self._operands:
            if not entry["is_output"] and _is_looked_up(operand, self._accesses):
                entry["is_table"] = True
        marks = coverage.mark(self._accesses)

        def walk(follows_stores: bool, samples: bool) -> _Json:
            accesses, kernel = self._accesses, self._kernel
            return self._work(
                Coverage(
                    self._layout,
                    kernel,
                    accesses,
                    self._rings,
                    marks,
                    follows_stores,
                    samples,
                )
            )

        follows_stores, samples = True, False
        while "work" not in self._described:
            try:
                self._described["work"] = walk(follows_stores, samples)
            except (TooLarge, CannotCount) as reason:
                if follows_stores and (samples or isinstance(reason, CannotCount)):
                    follows_stores = False
                elif not samples:
                    samples = True
                else:
                    raise
                log.exception("the tuner follows less of a kernel", reason, "info")
        self._describe_division()

    def _describe_division(self) -> None:
        blocks, buffers = self._described["blocks"], self._described["buffers"]
        for ref in {it.part.root: None for it in self._accesses}:
            is_scratch = accesses.is_ref(ref) and ref not in self._slots
            if is_scratch and memory_space(ref.aval) != "smem":
                shape, rows = list(ref.aval.shape), self._rings.get(ref)
                blocks.append(shape if rows is None else [rows, *shape[1:]])
                buffers.append(None if rows is None else shape[0] // rows)
        for access in self._accesses:
            part = access.part
            is_sliced = part.shape and part.shape != part.root.aval.shape
            if is_sliced and access.op.name != "slice" and not part.is_lost:
                blocks.append([0 if isinstance(n, Slot) else n for n in part.shape])
        self._described["blocks"] = sorted(set(map(tuple, blocks)))
        slices = (it for it in outline.ops(self._kernel) if it.name == "slice")
        self._described["slices"] = sorted(
            {
                size
                for op in slices
                for size, length in zip(
                    op.outs[0].aval.shape, op.ins[0].aval.shape, strict=True
                )
                if size < length
            }
        )
        self._described["loops"] = [
            {"trips": it.length, "unroll": it.unroll}
            | {"elements": sum(map(effort.size_of, outline.ops(it.body)))}
            for it in _loops(self._kernel)
        ]

    def _work(self, walked: Coverage) -> _Json:
        data = [
            (operand.slot, entry)
            for operand, entry in self._operands
            if operand.slot is not None and not entry["is_table"]
        ]
        partials = {
            slot: walked.partial_blocks.of(slot, entry["is_output"])
            for slot, entry in data
        }
        outputs = [partials[slot] for slot, entry in data if entry["is_output"]]
        uses = []
        for slot, entry in data:
            shape = entry.get("unpadded", entry["shape"])
            own = [] if entry["is_output"] else partials[slot]
            unmasked = partial_blocks.unmasked(own, outputs, self._masks)
            uses.append(
                {
                    "read": walked.count(slot, False, shape),
                    "written": walked.count(slot, True, shape),
                    "unused": walked.unused(slot, entry["is_output"]),
                    "partial": [
                        {"axis": it.axis, "block": it.block, "share": it.share}
                        | {"is_harmless": it not in unmasked}
                        for it in own
                    ],
                }
            )
        names = self._names()
        never = {
            op
            for loop in _loops(self._kernel)
            if not loop.length
            for op in outline.ops(loop.body)
        }
        ops = {it.op for it in self._accesses if it.op.name != "slice"} - never
        return {
            "operands": uses,
            "outside": [
                {"name": names[it.ref], "axis": it.axis, "length": it.length}
                | {"start": it.start, "end": it.end}
                for it in {it.ref: it for it in walked.outside}.values()
            ],
            "sweeps": list(walked.sweeps.found(names, walked.partial_blocks.sizes)),
            "lines": sorted(set(map(sweeps.line_of, ops))),
            "computed": walked.effort.total(),
        }

    def _names(self) -> dict[Slot, str]:
        """How a sentence names each ref."""
        refs = (it.part.root for it in self._accesses)
        names = {ref: "a scratch buffer" for ref in refs if accesses.is_ref(ref)}
        given = self._layout.jaxpr.debug_info.arg_names or ()
        for slot, name in zip(self._layout.arguments, given, strict=False):
            names[slot] = f"`{name}`" if name else "an operand"
        for slot in self._layout.arguments:
            names.setdefault(slot, "an operand")
        for access in self._accesses:
            other = access.other.part.root if access.other else None
            if other in self._slots and access.part.root not in self._layout.arguments:
                names[access.part.root] = f"the buffer of {names[other]}"
        return names


def _is_looked_up(operand: Operand, found: Accesses) -> bool:
    """Whether it is a table of whole masks, like splash attention's, or is copied to SMEM."""
    own = [it for it in found if it.part.root is operand.slot]
    if own and all(it.other and accesses.is_table(it.other.part.root) for it in own):
        return True
    mapping = operand.mapping
    if mapping is None or not all(it.is_mask for it in own):
        return False
    array, block = mapping.array_aval, mapping.block_aval
    index_map = outline.build(
        mapping.index_map_jaxpr,
        [Slot(aval) for aval in mapping.index_map_jaxpr.in_avals],
        Work(_MOST_OPS),
    )
    return (
        getattr(array.dtype, "kind", "V") in "iub"
        and tuple(array.shape[1:]) == tuple(block.shape)
        and any(op.name == "get" for op in outline.ops(index_map))
    )


def _loops(block: Block) -> Iterator[Loop]:
    """Those whose trips are counted before the kernel runs."""
    for node in block.nodes:
        if isinstance(node, Loop) and node.test is None:
            yield node
        for body in () if isinstance(node, Op) else outline.bodies(node):
            yield from _loops(body)
