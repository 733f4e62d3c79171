"""Tells cyclelens of each file that the program runs, and each module that it fails to find.

Figures are out of date once any of those changes. Such a file may be anywhere and may
hold secrets, so only a digest of it is reported.
"""

from __future__ import annotations

import hashlib
import importlib.abc
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from cyclelens_driver.host import log, paths
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol import events


def install(reporter: Reporter) -> None:
    sys.addaudithook(_Files(reporter).hear)
    sys.meta_path.append(_LastFinder(reporter))


class _Files:
    """Hears of all code that is run, whichever loader has read it."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._seen: set[str] = set()

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":
            self._note(
                getattr(arguments[0], "co_filename", "<unknown>"), is_written=False
            )
        # After `exec(open(file).read())`, the code does not know its file.
        elif event == "open" and str(arguments[0]).endswith(".py"):
            is_written = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            self._note(str(arguments[0]), is_written)

    def _note(self, file: str, is_written: bool) -> None:
        if file.startswith("<"):
            return
        with log.survive(f"a change to {file} will go unnoticed"):
            path = os.path.join(os.getcwd(), file)
            if path in self._seen:
                return
            self._seen.add(path)
            # What the program generates follows from its other files.
            if not is_written and paths.is_own(path) and os.path.isfile(path):
                digest = hashlib.sha256(Path(path).read_bytes()).hexdigest()
                self._reporter.emit(events.Ran(paths.unresolved(path), digest))


class _LastFinder(importlib.abc.MetaPathFinder):
    """Is asked only for the modules that no other finder has."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def find_spec(
        self,
        fullname: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
    ) -> None:
        with log.survive(f"a new module `{fullname}` will go unnoticed"):
            # Libraries try hundreds of optional imports, and none is meant for the user's code.
            if paths.is_own(_importer()):
                # Python passes over the entries that are not strings.
                folders = sys.path if path is None else path
                for folder in (it for it in folders if isinstance(it, str)):
                    place = os.path.abspath(
                        os.path.join(folder, fullname.split(".")[-1])
                    )
                    if paths.is_own(place):
                        self._reporter.emit(events.NotFound(paths.unresolved(place)))


def _importer() -> str:
    """Returns the file of the code that has asked for an import."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        package = frame.f_globals.get("__name__", "").split(".")[0]
        if package not in ("importlib", __name__.partition(".")[0]):
            return frame.f_code.co_filename
    return "<unknown>"
