"""Launches a row of the table of v4's transfers and streams, on one core.

Usage: v4_rows.py KERNEL CONFIG REPEATS. The table gives the time of one tile or of one
pass, so the kernel repeats that, as the measured ones did. We wrote the kernels, with
the same order of starts and waits.
"""

import re
import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

ROWS, LANES = 32768, 128
ROWS_IN = {"256 KiB": 512, "1 MiB": 2048}
# Each inner list is started together, and then awaited.
PATTERNS = {
    "read": [["read"]],
    "write": [["write"]],
    "read then write": [["read"], ["write"]],
    "read and write together": [["read", "write"]],
    "two reads together": [["read", "read"]],
}


class Tiles:
    """Copies tiles between HBM and two pairs of buffers."""

    def __init__(
        self, x: Any, y: Any, inputs: Any, outputs: Any, semaphores: Any
    ) -> None:
        self.x, self.y, self.inputs, self.outputs = x, y, inputs, outputs
        self.semaphores, self.rows = semaphores, inputs.shape[1]
        self.count = ROWS // self.rows

    def read(self, tile: Any, slot: Any) -> Any:
        source = self.x.at[pl.ds(tile * self.rows, self.rows)]
        semaphore = self.semaphores.at[0, slot]
        return pltpu.make_async_copy(source, self.inputs.at[slot], semaphore)

    def write(self, tile: Any, slot: Any) -> Any:
        target = self.y.at[pl.ds(tile * self.rows, self.rows)]
        semaphore = self.semaphores.at[1, slot]
        return pltpu.make_async_copy(self.outputs.at[slot], target, semaphore)

    def compute(self, source: Any, target: Any) -> None:
        self.outputs[target] = 2 * self.inputs[source] + 1


def transfer(tiles: Tiles, style: str, repeat: Any) -> None:
    for together in PATTERNS[style]:
        copies = [
            getattr(tiles, direction)(repeat % tiles.count, slot)
            for slot, direction in enumerate(together)
        ]
        for copy in copies:
            copy.start()
        for copy in copies:
            copy.wait()


def stream(tiles: Tiles, style: str, repeat: Any) -> None:
    reads_ahead, writes_behind = style != "serial", style.startswith("both")
    if reads_ahead:
        tiles.read(0, 0).start()

    @pl.loop(0, tiles.count)
    def _(tile: Any) -> None:
        source = tile % 2 if reads_ahead else 0
        target = tile % 2 if writes_behind else 0
        if not reads_ahead:
            tiles.read(tile, source).start()
        tiles.read(tile, source).wait()
        if reads_ahead:
            pl.when(tile + 1 < tiles.count)(tiles.read(tile + 1, 1 - source).start)
        if writes_behind:
            pl.when(tile >= 2)(tiles.write(tile, target).wait)
        tiles.compute(source, target)
        tiles.write(tile, target).start()
        if not writes_behind:
            tiles.write(tile, target).wait()

    for slot in range(2 * writes_behind):
        tiles.write(0, slot).wait()


def launch(kernel: str, config: str, repeats: str) -> None:
    if found := re.fullmatch(r"(.+), (.+) each", config):
        once, style, rows = transfer, found[1], ROWS_IN[found[2]]
    elif found := re.fullmatch(r"\S+ (.+), tile (\d+) rows", config):
        once, style, rows = stream, found[1], int(found[2])
    else:
        raise SystemExit(f"{kernel} {config}: no kernel is written for this row")

    def repeated(*refs: Any) -> None:
        pl.loop(0, int(repeats))(lambda repeat: once(Tiles(*refs), style, repeat))

    x = jnp.zeros((ROWS, LANES))
    buffers, hbm = (
        pltpu.VMEM((2, rows, LANES), x.dtype),
        pl.BlockSpec(memory_space=pl.ANY),
    )
    scratch = [buffers, buffers, pltpu.SemaphoreType.DMA((2, 2))]
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    pl.pallas_call(
        repeated, shape, in_specs=[hbm], out_specs=hbm, scratch_shapes=scratch
    )(x)


if __name__ == "__main__":
    launch(*sys.argv[1:])
