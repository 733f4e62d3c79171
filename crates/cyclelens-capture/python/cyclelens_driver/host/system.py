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
from typing import Any, NoReturn

IS_POSIX = hasattr(os, "fork")
_SECONDS_BETWEEN_LOOKS = 0.5
# Linux's `MAP_NORESERVE`, which allows a mapping that is larger than the memory.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
# This is taken before the driver hooks it.
_exit = os._exit
_is_forking_plainly = False
# In a warm worker, this has what is left for each of its runs to do.
_for_each_run: list[Callable[[], None]] | None = None


def after_fork(function: Callable[[], None]) -> None:
    """Has `function` called in each child that the program forks."""
    if IS_POSIX:
        os.register_at_fork(
            after_in_child=lambda: None if _is_forking_plainly else function()
        )


def fork_plainly() -> int:
    """The child carries on in this process's place, and is not one of the program's workers."""
    global _is_forking_plainly
    _is_forking_plainly = True
    try:
        return os.fork()
    finally:
        _is_forking_plainly = False


def exit_at_once() -> NoReturn:
    """Ends this process, with no report and no clean-up."""
    _exit(0)


def put_off_runs() -> None:
    """From now until `start_run`, this process only prepares runs that will be forked from it."""
    global _for_each_run
    _for_each_run = []


def at_start_of_run(function: Callable[[], None]) -> None:
    """Calls it now, unless the run is put off."""
    if _for_each_run is None:
        function()
    else:
        _for_each_run.append(function)


def start_run() -> None:
    global _for_each_run
    functions, _for_each_run = _for_each_run or [], None
    for function in functions:
        function()


def start_thread(work: Callable[[], None]) -> None:
    """A fork copies no threads, so in a warm worker each run starts its own."""
    at_start_of_run(lambda: threading.Thread(target=work, daemon=True).start())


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

    start_thread(watch)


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
