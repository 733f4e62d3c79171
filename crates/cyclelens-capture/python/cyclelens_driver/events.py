"""The driver's report to cyclelens: one JSON object a line, flushed at once."""

from __future__ import annotations

import itertools
import json
import os
import sys
import threading
from pathlib import Path
from typing import NoReturn

from .paths import workspace_modules


class Events:
    def __init__(self, path: Path) -> None:
        self._path = path
        # Each kernel takes the next, whichever library launches it.
        self.numbers = itertools.count()
        self._lock = threading.Lock()

    def emit(self, event: str, **fields: object) -> None:
        line = json.dumps({"event": event, **fields}) + "\n"
        with self._lock, self._path.open("a", encoding="utf-8") as file:
            file.write(line)

    def fail(self, reason: str, detail: str = "") -> NoReturn:
        """Ends the run for a reason that cyclelens turns into advice."""
        self.emit("fatal", reason=reason, detail=detail)
        leave()

    def finish(self, at_once: bool = True) -> NoReturn:
        self.emit("finished", modules=workspace_modules())
        if at_once:
            leave()
        sys.exit(0)


def leave() -> NoReturn:
    """Exits from any thread, without waiting for the program's other threads."""
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)
