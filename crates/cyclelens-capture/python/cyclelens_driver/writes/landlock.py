"""Has Linux refuse writes outside some folders, for this thread and all that it starts."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable

from cyclelens_driver.writes import linux

_WRITE_FILE, _MOVE, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
# The rights to remove a file or a folder, and to make each kind of file.
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
# The rights that each version of Landlock has added.
_SINCE = {1: _WRITE_FILE | _REMOVE_AND_MAKE, 2: _MOVE, 3: _TRUNCATE}
_ASK_FOR_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVS = 38


def restrict(writable: Iterable[str]) -> None:
    """Raises an `OSError` where there is no Landlock."""
    version = linux.call("landlock_create_ruleset", None, 0, _ASK_FOR_VERSION)
    rights = sum(bits for since, bits in _SINCE.items() if since <= version)
    ruleset = linux.call("landlock_create_ruleset", struct.pack("=Q", rights), 8, 0)
    try:
        for path in filter(os.path.exists, writable):
            allowed = (
                rights if os.path.isdir(path) else rights & (_WRITE_FILE | _TRUNCATE)
            )
            opened = os.open(path, os.O_PATH)
            try:
                rule = struct.pack("=Qi", allowed, opened)
                linux.call("landlock_add_rule", ruleset, _PATH_BENEATH, rule, 0)
            finally:
                os.close(opened)
        linux.call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        linux.call("landlock_restrict_self", ruleset, 0)
    finally:
        os.close(ruleset)
