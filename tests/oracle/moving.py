"""Kernels that only move data: reshapes, transposes, broadcasts, slices and gathers."""

from collections.abc import Iterator
from random import Random

from oracle.case import Case
from oracle.differences import Difference


def transposes(draw: Random) -> Iterator[Case]:
    for dtype in ("float32", "bfloat16"):
        for _ in range(3):
            shape = (draw.choice([16, 100, 128, 256]), draw.choice([64, 128, 384]))
            yield Case("transpose", "x.T", ((shape, dtype),))


FAMILIES = [transposes]

DIFFERENCES: list[Difference] = []
