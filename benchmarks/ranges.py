"""Works out the range that each kind of kernel has earned on each chip."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from fitting import Priced
from timed_rows import Role, Row

# A range holds this share of the rows of its kind, and takes at least this many.
HELD, FEWEST = 0.9, 5
# This chip has four times as many families as any other, so it shows best how far off
# a new family can be. No other chip's range is narrower.
BROADEST = "v5e"


def within(errors: Sequence[float]) -> float:
    """Returns the error that nine in ten rows keep to."""
    return sorted(map(abs, errors))[math.ceil(HELD * len(errors)) - 1]


def earned(unfitted: Mapping[Row, Priced]) -> dict[str, dict[str, float]]:
    """Returns each chip's ranges, as shares of a prediction.

    A ceiling that lies below a range widens it, and one that lies inside counts as a row.
    One that lies above says nothing, since its other ops may make the difference.
    """
    misses: dict[tuple[str, str, Role], list[float]] = defaultdict(list)
    for row, priced in unfitted.items():
        if row.role is Role.KERNEL or not priced.is_uncertain:
            miss = row.measured_us / priced.time_us - 1
            misses[row.chip, priced.kind, row.role].append(miss)
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for chip, kind in sorted({key[:2] for key in misses}):
        own, broadest = (misses[it, kind, Role.KERNEL] for it in (chip, BROADEST))
        ceilings = misses[chip, kind, Role.CEILING]
        below = [min(miss, 0.0) for miss in ceilings]
        if len(broadest) >= FEWEST:
            share = max(within(it) for it in (own, broadest, below) if it)
            share = math.ceil(100 * share) / 100
            inside = sum(abs(miss) <= share for miss in ceilings)
            if len(own) + inside >= FEWEST:
                found[chip][kind] = share
    return found
