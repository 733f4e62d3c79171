"""What `os.scandir` gives for a folder in which changes are held back."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any


def like(path: Any, text: str) -> Any:
    """Functions that are given bytes answer in bytes."""
    is_bytes = isinstance(path, (bytes, os.PathLike)) and isinstance(
        os.fspath(path), bytes
    )
    return os.fsencode(text) if is_bytes else text


class Entry:
    """Stands for an `os.DirEntry`, which Python code cannot make."""

    def __init__(self, given: Any, folder: str, name: str) -> None:
        """`given` is what `scandir` was called with, and `folder` is its absolute path."""
        self.name: Any = like(given, name)
        is_open = isinstance(given, int)
        self.path: Any = self.name if is_open else os.path.join(given or ".", self.name)
        self._absolute = os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._absolute)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._absolute) and (
            follow_symlinks or not self.is_symlink()
        )

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._absolute) and (
            follow_symlinks or not self.is_symlink()
        )


class Scan(Iterator[Entry], contextlib.AbstractContextManager["Scan"]):
    """Stands for what `os.scandir` returns."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> Entry:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        pass

    close = __exit__
