"""Decides which part of the program's run is recorded.

By default that is all of it. A warm-up and a length, each in steps or in time, narrow
it, and the program is stopped at its end. If the program starts a profiler of its
own, the window is the program's instead. cyclelens can ask for the end at any time.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import IO

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH, Length, Recording

# Every process ends its recording once this file is there. cyclelens writes it for Ctrl-C.
STOP = SCRATCH / "stop"
# This file is there once the program has autotuned.
TUNED = SCRATCH / "tuned"
_POLL_SECONDS = 0.05


class Window:
    def __init__(
        self, recording: Recording, reporter: Reporter, run_endings: Callable[[], None]
    ) -> None:
        self._recording, self._reporter = recording, reporter
        self._run_endings = run_endings
        # The profilers put a function here that starts or stops them.
        self.listeners: list[Callable[[], None]] = []
        self.is_open = recording.warm_up is None
        # How often the program has opened a window of its own.
        self.own_windows = 0
        # An autotuner is timing its candidates.
        self.is_in_trial = False
        self._runs = Counter[str]()
        # When the first launch came, and later when the window opened.
        self._since: float | None = None
        # A worker's hold on the recording.
        self._held: IO[bytes] | None = None
        self._start()
        os.register_at_fork(after_in_child=self._start)

    @property
    def counts_steps(self) -> bool:
        lengths = (self._recording.warm_up, self._recording.length)
        return any(length is not None and length.steps for length in lengths)

    def note_work(self) -> None:
        """Is called before each compile or launch. The first starts the clock."""
        self._since = self._since or time.monotonic()
        if not self._reporter.is_main and self._held is None:
            self._held = _hold_recording()

    def note_run(self, function: str) -> None:
        """Is called before each run of a jitted function or a kernel."""
        self.note_work()
        if self.is_in_trial or self._recording.step not in (None, function):
            return
        self._runs[function] += 1
        length = self._length()
        if length and length.steps and self._runs[function] > length.steps:
            self._advance(f"{length.steps} of `{function}`'s runs")
            self._runs[function] = 1

    def open_own(self) -> None:
        if self.own_windows == 0 and (
            self._recording.warm_up or self._recording.length
        ):
            self._reporter.warn(
                "The program profiles itself, so its own window was recorded, and not "
                "the one that was asked for."
            )
        if self.own_windows == 1:
            self._reporter.warn(
                "The program profiles itself several times. The last is shown."
            )
        self.own_windows += 1
        self.set_open(True)

    def close_own(self) -> None:
        self.set_open(False)
        self._say("recorded the program's own window; Ctrl-C ends the rest of it")

    def set_open(self, is_open: bool) -> None:
        with self._lock:
            self.is_open = is_open
            for listener in self.listeners:
                listener()

    def as_trial(self, original: Original[T], *args: object, **kwargs: object) -> T:
        """Calls `original`, which times one of an autotuner's candidates."""
        if self.is_in_trial:
            return original(*args, **kwargs)
        TUNED.touch()
        self.is_in_trial = True
        self.set_open(self.is_open)
        try:
            return original(*args, **kwargs)
        finally:
            self.is_in_trial = False
            self.set_open(self.is_open)

    def check_reached(self) -> None:
        """Is called at the program's end."""
        if not self.is_open and not self.own_windows and self._since is not None:
            runs = self._runs.most_common(1)
            most = f", after {runs[0][1]} of `{runs[0][0]}`'s runs" if runs else ""
            self._reporter.emit(events.MissedWindow(most))

    def _start(self) -> None:
        """Runs in each process, since a forked one has no threads and has done no work."""
        self._lock = threading.RLock()
        self._ending = threading.Lock()
        self._since = self._held = None
        threading.Thread(target=self._watch, daemon=True).start()

    def _length(self) -> Length | None:
        """Returns how long the present part of the run is to last."""
        if self.own_windows:
            return None
        return self._recording.length if self.is_open else self._recording.warm_up

    def _watch(self) -> None:
        while not STOP.exists():
            time.sleep(_POLL_SECONDS)
            length, since = self._length(), self._since
            if length and length.milliseconds and since is not None:
                seconds = length.milliseconds / 1000
                if time.monotonic() - since >= seconds:
                    self._advance(f"{seconds:g} s")
        self._reporter.emit(events.Stopping())
        if self._reporter.is_main or self._held is not None:
            self._end()

    def _advance(self, reached: str) -> None:
        if self.is_open:
            self._say(f"recorded {reached}")
            self._end()
            return
        self._say(f"recording, after {reached}")
        self._runs.clear()
        self._since = time.monotonic()
        self.set_open(True)

    def _end(self) -> None:
        # Only one thread ends the process, and any other stops here.
        self._ending.acquire()
        self._run_endings()
        # The first process to reach the end has all the others stop too.
        STOP.touch()
        if self._held is not None:
            fcntl.flock(self._held, fcntl.LOCK_UN)
        if self._reporter.is_main:
            _wait_for_workers()
            self._reporter.report_end()
        if self._recording.profiler in ("ncu", "rocprofv3"):
            # These write their files in the handlers that a real exit runs.
            sys.stdout.flush()
            ctypes.CDLL(None).exit(0)
        if self._reporter.is_main:
            self._reporter.leave()

    def _say(self, message: str) -> None:
        self._reporter.emit(events.Progress(message))


def _hold_recording() -> IO[bytes]:
    """A worker holds this lock until it has written its profile, or has died."""
    file = (SCRATCH / "recording").open("ab")
    fcntl.flock(file, fcntl.LOCK_SH)
    return file


def _wait_for_workers() -> None:
    with (SCRATCH / "recording").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
