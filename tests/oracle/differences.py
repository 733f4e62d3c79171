"""How far our counts may be from Mosaic's, and where they differ on purpose."""

import re
from typing import NamedTuple

# Masks and index patterns are made once for a whole kernel, and not all are counted alike.
_SLACK = {"valu": 3}
_SHARE = 0.1


class Difference(NamedTuple):
    """In the kernels that `pattern` finds, we count from `low` to `high` times Mosaic's."""

    pattern: str
    units: tuple[str, ...]
    low: float
    high: float
    reason: str


def is_close(
    unit: str, ours: int, mosaic: int, low: float = 1, high: float = 1
) -> bool:
    slack = _SLACK.get(unit, 0) + _SHARE * mosaic
    return low * mosaic - slack <= ours <= high * mosaic + slack


def explaining(
    differences: list[Difference], title: str, unit: str, ours: int, mosaic: int
) -> Difference | None:
    for it in differences:
        applies = unit in it.units and re.search(it.pattern, title)
        if applies and is_close(unit, ours, mosaic, it.low, it.high):
            return it
    return None
