"""Hands `copies` to the libraries that open files in native code, where there is no overlay."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from cyclelens_driver.host import log
from cyclelens_driver.host.imports import on_import
from cyclelens_driver.host.patch import Original, around
from cyclelens_driver.writes import redirect, stores
from cyclelens_driver.writes.copies import Copies


def install(copies: Copies) -> None:
    def rewritten(path: str) -> str:
        return copies.to_change(path, keeps_content=False)

    # A module, its function, the place and the name of the path, and what is done to the file.
    functions = (
        ("torch", "save", 1, "f", rewritten),
        ("torch", "load", 0, "f", copies.current),
        ("safetensors", "serialize_file", 1, "filename", rewritten),
        ("safetensors", "safe_open", 0, "filename", copies.current),
        ("sqlite3", "connect", 0, "database", copies.to_change),
    )
    for module, name, place, keyword, locate in functions:
        hook = functools.partial(_call, copies, locate, place, keyword)
        on_import(module, functools.partial(_hook, module, name, hook))
    in_copies = functools.partial(_open_store, copies)
    on_import("tensorstore", functools.partial(stores.hook_opening, in_copies))


def _hook(module: str, name: str, hook: Callable[..., object]) -> None:
    with log.survive(f"the files of `{module}.{name}` are not diverted"):
        around(sys.modules[module], name)(hook)


def _call(
    copies: Copies,
    locate: Callable[[str], str],
    place: int,
    keyword: str,
    original: Original[object],
    *args: object,
    **kwargs: object,
) -> object:
    def diverted(path: Any) -> object:
        is_path = isinstance(path, (str, os.PathLike))
        # SQLite takes these for a database in memory, or a URI.
        if not is_path or path in ("", ":memory:") or str(path).startswith("file:"):
            return path
        with redirect.direct():
            return locate(copies.resolve(os.fsdecode(path), follows=True))

    if len(args) > place:
        args = (*args[:place], diverted(args[place]), *args[place + 1 :])
    elif keyword in kwargs:
        kwargs[keyword] = diverted(kwargs[keyword])
    return original(*args, **kwargs)


def _open_store(copies: Copies, place: str, may_write: bool) -> str:
    """A store is a folder of files. Orbax makes that folder in Python, before it opens it."""
    if stores.is_remote(place):
        return place
    with redirect.direct():
        path = copies.resolve(place, follows=True)
        real = copies.for_store(path, may_write)
    return os.path.join(real, "") if place.endswith("/") else real
