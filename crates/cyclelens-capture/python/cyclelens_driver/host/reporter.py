"""Reports to cyclelens for one process, and numbers that process and its kernels."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

from cyclelens_driver.host import system
from cyclelens_driver.host.paths import workspace_modules
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH

# The id of the driver's first process, for its workers.
MAIN_PROCESS = "CYCLELENS_PROCESS"
# Each process numbers its kernels from a multiple of this, and the first from 0.
_NUMBERS_IN_PROCESS = 1_000_000
# Each attempt has other numbers for its workers, since they may start in another order.
_WORKERS_IN_ATTEMPT = 100_000
_exit = os._exit


class Reporter:
    def __init__(self, attempt: int, is_main: bool) -> None:
        self._attempt = attempt
        self.is_main = is_main
        self._worker: int | None = 0 if is_main else None
        self._numbers: dict[str, Iterator[int]] = {}
        self._at_end: list[Callable[[], None]] = []
        system.after_fork(self._become_worker)

    @property
    def worker(self) -> int:
        """This process's number, which no other has."""
        if self._worker is None:
            for number in itertools.count(self._attempt * _WORKERS_IN_ATTEMPT + 1):
                with contextlib.suppress(FileExistsError):
                    (SCRATCH / f"worker-{number}").mkdir()
                    self._worker = number
                    break
        return self._worker or 0

    def next_number(self, kind: str) -> int:
        """Numbers a `kernel`, whichever library launches it, or a `program`."""
        own = next(self._numbers.setdefault(kind, itertools.count()))
        return self.worker * _NUMBERS_IN_PROCESS + own

    def has_numbered_any(self) -> bool:
        return bool(self._numbers)

    def emit(self, event: events.Event) -> None:
        if not events.write(event):
            # cyclelens sees for itself that the folder is full, or it has ended.
            self.leave()

    def warn(self, message: str) -> None:
        self.emit(events.Warning(message))

    def fail(self, reason: events.Reason, detail: str = "") -> NoReturn:
        """Ends the run for a reason that cyclelens turns into advice."""
        self.emit(events.Fatal(reason, detail))
        self.leave()

    def finish(self) -> NoReturn:
        self.report_end()
        self.leave()

    def at_end(self, function: Callable[[], None]) -> None:
        """Has it called when the whole run ends, and not when a worker does."""
        self._at_end.append(function)

    def report_end(self) -> None:
        for function in self._at_end:
            function()
        self.emit(events.Finished(workspace_modules()))

    def leave(self) -> NoReturn:
        """Ends the whole run from any thread or worker, and waits for no other."""
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if not self.is_main:
                with contextlib.suppress(OSError):
                    system.kill(int(os.environ[MAIN_PROCESS]))
            _exit(0)

    def _become_worker(self) -> None:
        self.is_main, self._worker, self._numbers = False, None, {}
