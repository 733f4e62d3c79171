"""Finds the p-state that a program asks for, which sets the clock rate of some TPUs."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NAME = "xla_tpu_dvfs_p_state"


def asked_for(
    flags: Iterable[str], options: Iterable[tuple[str, object]]
) -> str | None:
    """The last value counts, and a compile's options come after libtpu's flags."""
    given = re.findall(rf"(?<!\S)--?{_NAME}[= ](\S+)", " ".join(flags))
    given += [str(value) for name, value in options if name == _NAME]
    return given[-1] if given else None
