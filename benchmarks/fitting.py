"""Fits the constants of predictions to timed kernels, and tests them on the rest.

A fit starts from each constant's first choice, which owes nothing to these timings. It
then changes one constant at a time, until none lessens the loss. Kernels are not lowered
again: their stored op graphs are repriced, each only once for the same constants.
"""

import json
import math
import os
import re
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from timed_rows import Role, Row

# Parameters, as `chips.toml` names them, with their values.
Settings = dict[str, float]


@dataclass(frozen=True, eq=False)
class Constant:
    """What these chips have in common. A choice may set several parameters."""

    chips: tuple[str, ...]
    choices: list[Settings]


def one_of(name: str, values: Sequence[float], *chips: str) -> Constant:
    return Constant(chips, [{name: value} for value in values])


def start_ups(*nanoseconds: float) -> Settings:
    names = ("small_read_start", "read_start", "write_start", "read_pause")
    return {f"dma.{name}": it for name, it in zip(names, nanoseconds, strict=True)}


def speeds(read: float, write: float) -> Settings:
    return {"hbm.read": read, "hbm.write": write}


def reads(start_up: float, speed: float) -> Settings:
    return {"dma.read_start": start_up, "hbm.read": speed}


NARROW, WIDE = ("v5e", "v5p"), ("v6e", "tpu7x")
# The first choice is nothing, or what other timings have shown.
CONSTANTS = [
    one_of("core.interval.eup", [2, 1], *NARROW),
    one_of("core.interval.lane_reduce", [8, 4], *NARROW),
    one_of("core.least_split_rows", [256, 128, 64, 32], *NARROW),
    one_of("core.overhead.unhidden", [28.0, 0.0, 56.0], *NARROW),
    one_of("core.overhead.condition", [0.0, 4.0, 8.0], *NARROW, *WIDE),
    one_of("core.overhead.spill", [0.0, 0.3, 0.6], *NARROW, *WIDE),
    one_of("core.interval.transpose", [8, 4], *WIDE),
    one_of("dma.write_share", [1.0, 0.75, 0.5], "v5p", *WIDE),
    one_of("dma.turnaround", [0.131, 0.0], "v5p"),
    Constant(("v6e",), [start_ups(300, 404, 230, 400), start_ups(660, 890, 510, 880)]),
    one_of("mxu.loss", [0.0, 0.03], *WIDE),
    Constant(("tpu7x",), [speeds(3200, 3200), speeds(3390, 3030)]),
    Constant(("v4",), [reads(461, 973), reads(505, 955)]),
    one_of("dma.read_pause", [400, 1000], "v4"),
    one_of("dma.turnaround", [0.131, 0.065, 0.0], "v4"),
]
# An error beyond this counts for more than its square, since it would mislead.
LARGE = 0.1

# For each constant, the index of its choice.
Chosen = Mapping[Constant, int]


@dataclass(frozen=True)
class Priced:
    time_us: float
    kind: str
    # It is a guess or a lower bound, so users see no range.
    is_uncertain: bool


class Fitter:
    def __init__(self, reprice: str, captures: Mapping[Row, Path]) -> None:
        self._reprice, self._captures = reprice, captures
        self._known: dict[tuple[Row, str], Priced] = {}

    def fit(self, leaves_out: Callable[[Row], bool] = lambda row: False) -> Chosen:
        roles = (Role.KERNEL, Role.MICROBENCHMARK)
        rows = [it for it in self._captures if it.role in roles and not leaves_out(it)]
        chosen = dict.fromkeys(CONSTANTS, 0)
        before: Chosen = {}
        while chosen != before:
            before = dict(chosen)
            for constant in CONSTANTS:
                own = [row for row in rows if row.chip in constant.chips]
                losses = [
                    self._loss(own, chosen | {constant: index})
                    for index in range(len(constant.choices))
                ]
                chosen[constant] = losses.index(min(losses))
        return chosen

    def cross_validate(self, group: Callable[[Row], str]) -> dict[Row, Priced]:
        """Prices each group of rows with the constants that the other groups choose."""
        priced: dict[Row, Priced] = {}
        for name in {group(row) for row in self._captures}:
            rows = [row for row in self._captures if group(row) == name]
            priced |= self.price(rows, self.fit(leaves_out=rows.__contains__))
        return priced

    def price(self, rows: Sequence[Row], chosen: Chosen) -> dict[Row, Priced]:
        keys = [(row, json.dumps(settings(chosen, row.chip))) for row in rows]
        missing = [key for key in keys if key not in self._known]
        count = min(os.cpu_count() or 1, len(missing))
        if count:
            with ThreadPoolExecutor(count) as pool:
                list(pool.map(self._learn, [missing[i::count] for i in range(count)]))
        return {key[0]: self._known[key] for key in keys}

    def _learn(self, keys: Sequence[tuple[Row, str]]) -> None:
        requests = "".join(
            json.dumps({"capture": str(self._captures[row]), "changes": json.loads(it)})
            + "\n"
            for row, it in keys
        )
        printed = subprocess.check_output([self._reprice], input=requests, text=True)
        for key, line in zip(keys, printed.splitlines(), strict=True):
            answer = json.loads(line)
            answer["time_us"] /= key[0].repeats
            self._known[key] = Priced(**answer)

    def _loss(self, rows: Sequence[Row], chosen: Chosen) -> float:
        priced = self.price(rows, chosen).items()
        errors = [math.log(it.time_us / row.measured_us) / LARGE for row, it in priced]
        return sum(error**2 + error**4 for error in errors)


def settings(chosen: Chosen, chip: str) -> Settings:
    own = (it.choices[index] for it, index in chosen.items() if chip in it.chips)
    return {name: value for choice in own for name, value in choice.items()}


def with_constants(text: str, chosen: Chosen) -> str:
    """Rewrites `chips.toml`: in a chip's entry if that names a parameter, or in the base."""
    base, *entries = re.split(r"(?m)^(?=\[\[tpu\]\])", text)
    for index, entry in enumerate(entries):
        for name, value in settings(chosen, entry.split('"')[1]).items():
            pattern = rf"(?m)^({re.escape(name)} = {{ value = )[^,]+"
            entries[index], count = re.subn(pattern, rf"\g<1>{value}", entries[index])
            if count == 0:
                base = re.sub(pattern, rf"\g<1>{value}", base)
    return "".join([base, *entries])
