"""Reports the text of each of the workspace's files, as Python reads it.

The user may save a file again at any moment, so no copy made later can be trusted.
"""

from __future__ import annotations

import base64
import importlib.util
import os
from importlib.machinery import SourceFileLoader
from pathlib import Path

from cyclelens_driver.host import paths
from cyclelens_driver.host.patch import Original, around
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH


def follow_imports(reporter: Reporter) -> None:
    @around(SourceFileLoader, "get_code")
    def _(original: Original[object], loader: SourceFileLoader, name: str) -> object:
        text = _read(loader.path) if paths.is_own(loader.path) else None
        if text is None:
            return original(loader, name)
        # The text is reported even if it does not parse, for the error to stand on.
        try:
            if _is_newer_than_its_cache(loader.path):
                return loader.source_to_code(text, loader.path)
            code = original(loader, name)
            text = text if text == _read(loader.path) else None
            return code
        finally:
            if file := paths.workspace_module(loader.path):
                report(reporter, file, text)
            # The program has generated it in its temporary folder, which will be gone.
            elif loader.path.startswith(str(SCRATCH)):
                report(reporter, paths.portable(loader.path), text)


def note_script(reporter: Reporter, file: str, path: str) -> None:
    """`file` is the capture's name for the script, which is about to be run."""
    report(reporter, file, _read(path))


def report(reporter: Reporter, file: str, text: bytes | None) -> None:
    encoded = None if text is None else base64.b64encode(text).decode()
    reporter.emit(events.Read(file, encoded))


def _read(path: str) -> bytes | None:
    try:
        return Path(path).read_bytes()
    except OSError:
        return None


def _is_newer_than_its_cache(path: str) -> bool:
    """Python checks a `.pyc` by whole seconds, so it can miss a quick second save."""
    try:
        cache = importlib.util.cache_from_source(path)
        return os.path.getmtime(path) >= os.path.getmtime(cache)
    except (OSError, NotImplementedError):
        return False
