"""A place in the user's source."""

from __future__ import annotations

from typing import NamedTuple


class Frame(NamedTuple):
    """Lines count from 1. Columns count UTF-8 bytes from 0."""

    file: str
    line: int
    column: int = 0
    end_line: int = 0
    end_column: int = 0
    function: str = ""


# The innermost frame comes first.
Stack = tuple[Frame, ...]
