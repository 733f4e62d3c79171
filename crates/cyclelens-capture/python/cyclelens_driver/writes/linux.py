"""Calls Linux's C library, for what Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os

# These have the same numbers on every architecture.
_NUMBERS = {
    "mount_setattr": 442,
    "landlock_create_ruleset": 444,
    "landlock_add_rule": 445,
    "landlock_restrict_self": 446,
}


def call(name: str, *arguments: int | str | bytes | None) -> int:
    """Raises an `OSError` if the call fails. A structure is passed as its bytes."""
    library = ctypes.CDLL(None, use_errno=True)
    passed = [_in_c(it) for it in arguments]
    if name in _NUMBERS:
        result = library.syscall(_in_c(_NUMBERS[name]), *passed)
    else:
        result = getattr(library, name)(*passed)
    if result < 0:
        error = ctypes.get_errno()
        raise OSError(error, f"{name}: {os.strerror(error)}")
    return int(result)


def _in_c(value: int | str | bytes | None) -> ctypes.c_long | bytes | None:
    if isinstance(value, int):
        return ctypes.c_long(value)
    return os.fsencode(value) if isinstance(value, str) else value
