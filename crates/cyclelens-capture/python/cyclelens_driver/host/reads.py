"""Reports the text of each of the workspace's files, as Python reads it.

The user may save a file again at any moment, so no copy made later can be trusted.
"""

from __future__ import annotations

import base64
import importlib.util
import marshal
import os
import stat
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from cyclelens_driver.host import paths
from cyclelens_driver.host.patch import Original, around
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH

# These flags of a `.pyc` have Python check it by its source's hash (PEP 552).
_CHECKED_BY_HASH = (0b11).to_bytes(4, "little")


def follow_imports(reporter: Reporter) -> None:
    @around(SourceFileLoader, "get_code")
    def _(original: Original[object], loader: SourceFileLoader, name: str) -> object:
        text = _read(loader.path) if paths.is_own(loader.path) else None
        if text is None:
            return original(loader, name)
        # The text is reported even if it does not parse, for the error to stand on.
        try:
            return _code(loader, text)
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


def _code(loader: SourceFileLoader, text: bytes) -> CodeType:
    """Trusts only a `.pyc` with the text's hash, and writes such a one.

    Python's usual check is by whole seconds, so it can miss a quick second save.
    """
    # A library's own loader may rewrite the code, which then is not for Python's cache.
    if type(loader) is not SourceFileLoader:
        return loader.source_to_code(text, loader.path)
    cache = importlib.util.cache_from_source(loader.path)
    header = importlib.util.MAGIC_NUMBER + _CHECKED_BY_HASH
    header += importlib.util.source_hash(text)
    if (cached := _read(cache) or b"").startswith(header):
        code: CodeType = marshal.loads(cached.removeprefix(header))
        if code.co_filename == loader.path:
            return code
    code = loader.source_to_code(text, loader.path)
    if not sys.dont_write_bytecode:
        # A private file's bytecode is private too.
        mode = os.stat(loader.path).st_mode | stat.S_IWUSR
        loader.set_data(cache, header + marshal.dumps(code), _mode=mode)
    return code
