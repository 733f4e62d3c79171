"""What the driver needs of an operating system, where Linux, macOS and Windows differ."""

from __future__ import annotations

import contextlib
import mmap
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

IS_POSIX = hasattr(os, "fork")
_SECONDS_BETWEEN_LOOKS = 0.5
# Linux's `MAP_NORESERVE`, which allows a mapping that is larger than the memory.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def after_fork(function: Callable[[], None]) -> None:
    """Has `function` called in each forked child."""
    if IS_POSIX:
        os.register_at_fork(after_in_child=function)


def start_session() -> None:
    """In a session of its own, the program can read from the terminal without being stopped."""
    if IS_POSIX:
        with contextlib.suppress(PermissionError):
            os.setsid()


def untouched_memory() -> dict[str, Any]:
    """Returns the options of `mmap` for pages that take no memory until they are used."""
    if not IS_POSIX:
        return {}
    return {"flags": mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE}


def kill(process: int) -> None:
    # On Windows, a process cannot catch this signal either.
    os.kill(process, signal.SIGKILL if IS_POSIX else signal.SIGTERM)


def end_with_parent() -> None:
    """Kills this process, with its group if it has one, once cyclelens has ended."""
    wait = _parents_end()

    def watch() -> None:
        wait()
        if IS_POSIX:
            os.killpg(0, signal.SIGKILL)
        kill(os.getpid())

    threading.Thread(target=watch, daemon=True).start()


def _parents_end() -> Callable[[], object]:
    """Returns a function that waits for it."""
    parent = os.getppid()
    if sys.platform == "win32":
        import _winapi

        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
        return lambda: _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
    if sys.platform == "linux" and IS_POSIX:
        # This also sees through a wrapper: once cyclelens has ended, no one reads our output.
        output = select.poll()
        output.register(os.dup(1), select.POLLHUP)
        return output.poll

    def until_adopted() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    return until_adopted
