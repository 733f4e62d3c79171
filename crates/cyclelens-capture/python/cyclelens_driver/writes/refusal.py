"""Refuses Python's changes to files, on Windows, where the driver cannot hold them back."""

from __future__ import annotations

import errno
import os
import sys
from collections.abc import Sequence
from typing import Any

from cyclelens_driver.host.paths import with_slashes
from cyclelens_driver.writes.places import is_within

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Python's audit events, each with the places of the arguments that name what it changes.
_CHANGES = {
    "open": (0,),
    "os.chmod": (0,),
    "os.link": (0, 1),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "os.utime": (0,),
    "_winapi.CopyFile2": (1,),
    "_winapi.CreateJunction": (1,),
}
# Devices and pipes are not the user's files.
_DEVICES = "//./"


def install(writable: Sequence[str]) -> None:
    folders = [_spelled(it) for it in writable]

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if (path := refused(event, arguments, folders)) is not None:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    sys.addaudithook(hear)


def refused(event: str, arguments: tuple[Any, ...], folders: list[str]) -> Any:
    """Returns the path outside `folders` that an audit event is about to change, or None."""
    if event not in _CHANGES or (event == "open" and not arguments[2] & _WRITING):
        return None
    for path in (arguments[place] for place in _CHANGES[event]):
        if not (isinstance(path, int) or _may_change(os.fsdecode(path), folders)):
            return path
    return None


def _may_change(path: str, folders: list[str]) -> bool:
    spelled = _spelled(path)
    return (
        path == os.devnull
        or spelled.startswith(_DEVICES)
        # Without its bytecode, each estimate would compile its imports again.
        or "__pycache__" in spelled.split("/")
        or is_within(spelled, folders)
    )


def _spelled(path: str) -> str:
    return with_slashes(os.path.normcase(os.path.realpath(path)))
