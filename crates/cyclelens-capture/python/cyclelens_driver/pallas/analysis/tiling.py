"""Tells how a launch divides its work, and how much of each operand it covers."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

from cyclelens_driver.host import log
from cyclelens_driver.pallas.analysis import grid_traffic
from cyclelens_driver.pallas.analysis.launch_layout import Layout
from cyclelens_driver.pallas.analysis.outline import Work
from cyclelens_driver.pallas.records import Record


def write(record: Record, folder: Path) -> None:
    """Never raises."""
    kernel = record.kernel
    described = kernel.describe(record.number)
    covered: dict[int, int] = {}
    with log.survive(f"what `{kernel.name}` covers is not known", "info"):
        layout, work = Layout(kernel, record.integers.values or {}, 1), Work(50_000)
        steps = layout.every_step(work)
        for index, operand in enumerate(layout.operands):
            if (mapping := operand.mapping) is not None:
                starts = grid_traffic.block_starts(mapping, layout, steps, set(), work)
                corners = np.unique(np.stack(starts), axis=1)
                block = [getattr(it, "block_size", 1) for it in mapping.block_shape]
                room = np.c_[list(mapping.array_aval.shape)] - corners
                covered[index] = int(np.clip(room, 0, np.c_[block]).prod(0).sum())
    operands = [
        {"name": it.name, "dtype": it.dtype, "shape": it.shape, "block": it.block}
        | {"covered": covered.get(index)}
        for index, it in enumerate(described.operands)
    ]
    (folder / "tiling.json").write_text(json.dumps({"operands": operands}))
