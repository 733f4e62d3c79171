"""Has a trial run other texts in place of some files, which stay as they are on disk.

Whatever opens such a file for reading gets the text: Python's loaders, `runpy`, pytest,
`linecache` and the program itself. Its bytecode can be neither read nor written.
"""

from __future__ import annotations

import _io
import builtins
import io
import os
import runpy
import sys
import tokenize
from collections.abc import Mapping
from typing import IO, Any

from cyclelens_driver.host import reads
from cyclelens_driver.host.patch import Original, around
from cyclelens_driver.host.reporter import Reporter

_OPENERS = (
    (builtins, "open"),
    (io, "open"),
    (io, "open_code"),
    (_io, "open_code"),
    (tokenize, "_builtin_open"),
)


def install(root: str, texts: Mapping[str, str], reporter: Reporter) -> None:
    """`texts` is keyed by the names that a capture gives files."""
    # cyclelens has put a notebook's text in the request's cells.
    names = {
        _identity(os.path.join(root, name)): name
        for name in texts
        if not name.endswith(".ipynb")
    }
    if not names:
        return

    endings = tuple(map(os.path.basename, names))

    def name_of(file: object) -> str | None:
        if not isinstance(file, (str, bytes, os.PathLike)):
            return None
        path = os.path.normcase(os.fsdecode(file))
        # Resolving the path of each of JAX's modules would slow its import.
        may_be = path.endswith(endings) or os.path.islink(path)
        return names.get(_identity(path)) if may_be else None

    def open_text(original: Original[IO[Any]], *args: Any, **options: Any) -> IO[Any]:
        opened = original(*args, **options)
        name = name_of(getattr(opened, "name", None))
        if name is None or opened.writable():
            return opened
        opened.close()
        content = _encoded(texts[name])
        reads.report(reporter, name, content)
        replaced = _NamedBytes(content)
        replaced.name = opened.name
        if not isinstance(opened, io.TextIOWrapper):
            return replaced
        newline = args[5] if len(args) > 5 else options.get("newline")
        return io.TextIOWrapper(replaced, opened.encoding, opened.errors, newline)

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and name_of(_source_of_bytecode(str(arguments[0]))):
            raise PermissionError(f"a trial has no bytecode for {arguments[0]}")
        # Python reads the script that it is started with in C, where no hook reaches.
        if event == "cpython.run_file" and name_of(arguments[0]):
            _run_as_main(arguments[0])

    for owner, function in _OPENERS:
        around(owner, function)(open_text)
    sys.addaudithook(hear)


class _NamedBytes(io.BytesIO):
    name: str


def _identity(path: str) -> str:
    return os.path.normcase(os.path.realpath(path))


def _encoded(text: str) -> bytes:
    """In the encoding that the text's first lines declare, by which Python will read it."""
    declared, _ = tokenize.detect_encoding(
        io.BytesIO(text.encode("ascii", "replace")).readline
    )
    return text.encode(declared)


def _source_of_bytecode(path: str) -> str | None:
    """Python and pytest name a cache `MODULE.TAG.pyc`, and write it under a longer name."""
    folder, name = os.path.split(path)
    if ".pyc" not in name:
        return None
    if sys.pycache_prefix and folder.startswith(sys.pycache_prefix):
        folder = os.sep + folder.removeprefix(sys.pycache_prefix).lstrip(os.sep)
    module = name.partition(".")[0]
    return os.path.join(folder.removesuffix("__pycache__"), f"{module}.py")


def _run_as_main(script: str) -> None:
    runpy.run_path(script, run_name="__main__")
    sys.exit()
