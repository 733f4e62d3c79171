"""Gives the program its standard input, and tells cyclelens if it reads any.

What has been read is gone, so such a program is never run a second time.
"""

from __future__ import annotations

import io
import os
import sys
from typing import Any

from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol import events


def install(reporter: Reporter, is_relayed: bool) -> None:
    """Input that `is_relayed` comes through a runner, and only once it is asked for."""
    source = 0
    if is_relayed:
        # Whatever read the descriptor itself, without asking, would wait for ever.
        source = os.dup(0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    stream = io.BufferedReader(_Noticed(source, reporter))
    sys.stdin = io.TextIOWrapper(stream, sys.stdin.encoding, sys.stdin.errors)


class _Noticed(io.RawIOBase):
    name = "<stdin>"

    def __init__(self, source: int, reporter: Reporter) -> None:
        self._source, self._reporter = source, reporter
        self._has_read = False

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def isatty(self) -> bool:
        return os.isatty(0)

    def readinto(self, buffer: Any) -> int:
        if not self._has_read:
            self._has_read = True
            self._reporter.emit(events.ReadsInput())
        read = os.read(self._source, len(buffer))
        buffer[: len(read)] = read
        return len(read)
