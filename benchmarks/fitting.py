"""Fits the constants of predictions to timed kernels, and tests them on the rest.

Every combination of the constants' possible values is priced once. A fit is then the
combination with the least loss over some of the rows.
"""

import itertools
import json
import math
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# The fitted constants, as `chips.toml` names them. The whole numbers are those that
# other chips have. The others go from nothing up to about what recorded schedules show.
CHOICES: dict[str, list[float]] = {
    "core.interval.eup": [1, 2],
    "core.interval.lane_reduce": [4, 8],
    "core.least_split_rows": [32, 64, 128, 256],
    "core.overhead.condition": [0.0, 4.0, 8.0],
    "core.overhead.spill": [0.0, 0.3, 0.6],
}
# An error beyond this counts for more than its square, since it would mislead.
LARGE = 0.1
# A range holds this share of the kernels of its kind, and takes at least this many.
HELD, FEWEST = 0.9, 10


@dataclass(frozen=True)
class Priced:
    time_us: float
    kind: str


class Fit:
    def __init__(
        self,
        reprice: str,
        captures: Sequence[Path],
        measured: Sequence[float],
        families: Sequence[str],
    ) -> None:
        """Each row is a capture that holds its op graph, its time and its family."""

        def price(constants: Mapping[str, float]) -> list[Priced]:
            printed = subprocess.check_output(
                [reprice, json.dumps(constants), *captures]
            )
            return [Priced(**json.loads(line)) for line in printed.splitlines()]

        self._measured, self._families = measured, families
        self._tried = [
            dict(zip(CHOICES, values, strict=True))
            for values in itertools.product(*CHOICES.values())
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            self._priced = list(pool.map(price, self._tried))

    def constants(self) -> dict[str, float]:
        return self._tried[self._best(without=None)]

    def left_out(self) -> list[Priced]:
        """Gives each row's price with the constants that the other families choose."""
        best = {family: self._best(family) for family in set(self._families)}
        return [self._priced[best[it]][row] for row, it in enumerate(self._families)]

    def _best(self, without: str | None) -> int:
        def loss(index: int) -> float:
            rows = zip(self._priced[index], self._measured, self._families, strict=True)
            errors = [
                math.log(priced.time_us / time) / LARGE
                for priced, time, family in rows
                if family != without
            ]
            return sum(error**2 + error**4 for error in errors)

        return min(range(len(self._tried)), key=loss)


def ranges(priced: Sequence[Priced], measured: Sequence[float]) -> dict[str, float]:
    """For each kind, the share of a prediction within which `HELD` of the times lay."""
    misses: dict[str, list[float]] = {}
    for prediction, time in zip(priced, measured, strict=True):
        misses.setdefault(prediction.kind, []).append(
            abs(time / prediction.time_us - 1)
        )
    return {
        kind: math.ceil(100 * sorted(own)[math.ceil(HELD * len(own)) - 1]) / 100
        for kind, own in sorted(misses.items())
        if len(own) >= FEWEST
    }


def write_constants(chips: Path, constants: Mapping[str, float]) -> None:
    """Replaces the values of the base, which is the first place that names each."""
    text = chips.read_text()
    for name, value in constants.items():
        pattern = rf"(?m)^({re.escape(name)} = {{ value = )[^,]+"
        text = re.sub(pattern, rf"\g<1>{value}", text, count=1)
    chips.write_text(text)
