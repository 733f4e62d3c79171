"""Fits the constants of predictions to timed kernels, and tests them on the rest.

A time is close to linear in each constant, so one pricing for each constant gives the
slopes that every fit shares. Each fit's errors then come from pricing it in full.
"""

import json
import math
import re
import subprocess
import tomllib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize  # type: ignore[import-untyped]

# The constants of `core.overhead` that are fitted, and the step that gives each slope.
STEPS = {"condition": 4.0, "unhidden": 20.0, "spill": 0.1}
# An error beyond this counts for more than its square, since it would mislead.
LARGE = 0.1
# A range holds this share of the kernels of its kind, and takes at least this many.
HELD, FEWEST = 0.9, 10


@dataclass(frozen=True)
class Priced:
    time_us: float
    kind: str


@dataclass(frozen=True)
class Rows:
    """The timed kernels, as captures that hold their op graphs."""

    reprice: str
    captures: Sequence[Path]
    measured: Sequence[float]
    families: Sequence[str]

    def price(self, constants: Mapping[str, float], family: str = "") -> list[Priced]:
        changes = {f"core.overhead.{name}": it for name, it in constants.items()}
        rows = zip(self.captures, self.families, strict=True)
        captures = [capture for capture, own in rows if family in ("", own)]
        printed = subprocess.check_output(
            [self.reprice, json.dumps(changes), *captures]
        )
        return [Priced(**json.loads(line)) for line in printed.splitlines()]

    def errors(self, constants: Mapping[str, float]) -> NDArray[np.float64]:
        times = np.array([priced.time_us for priced in self.price(constants)])
        return np.log(times / np.array(self.measured))


class Fit:
    def __init__(self, rows: Rows, chips: Path) -> None:
        """It starts from the constants in `chips`, which the binary was built with."""
        overheads = tomllib.loads(chips.read_text())["tpu_base"]["core"]["overhead"]
        self._rows = rows
        self._start = {name: float(overheads[name]["value"]) for name in STEPS}
        tried = [{name: self._start[name] + step} for name, step in STEPS.items()]
        with ThreadPoolExecutor() as pool:
            self._errors, *stepped = pool.map(rows.errors, [{}, *tried])
        self._slopes = (np.array(stepped) - self._errors).T

    def constants(self, without: str = "") -> dict[str, float]:
        """Gives the constants of least loss, of which none is negative."""
        kept = np.array(self._rows.families) != without
        start, steps = (
            np.array(list(self._start.values())),
            np.array(list(STEPS.values())),
        )

        def loss(moves: NDArray[np.float64]) -> float:
            errors = (self._errors[kept] + self._slopes[kept] @ moves) / LARGE
            return float(np.sum(errors**2 + errors**4))

        bounds = [(least, None) for least in -start / steps]
        found = start + steps * minimize(loss, 0 * steps, bounds=bounds).x
        return {
            name: float(f"{round(value, 2):.2g}") + 0.0
            for name, value in zip(STEPS, found, strict=True)
        }

    def left_out(self) -> list[Priced]:
        """Prices each row with the constants that the other families give."""
        families = self._rows.families
        priced = {
            family: iter(self._rows.price(self.constants(without=family), family))
            for family in set(families)
        }
        return [next(priced[family]) for family in families]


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
        pattern = rf"(?m)^(core\.overhead\.{name} = {{ value = )[^,]+"
        text = re.sub(pattern, rf"\g<1>{value}", text, count=1)
    chips.write_text(text)
