"""A thread that does one job after another.

Python's own executors take no more work once the program's main thread has ended,
and the program's other threads may still launch kernels then.
"""

from __future__ import annotations

import queue
from collections.abc import Callable

from cyclelens_driver.host import system


class Background:
    def __init__(self) -> None:
        self._jobs: queue.Queue[Callable[[], None]] = queue.Queue()
        self._failures: list[BaseException] = []
        system.start_thread(self._work)

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)

    def wait(self) -> None:
        """Waits for all jobs, and raises what the first that failed has raised."""
        self._jobs.join()
        if self._failures:
            raise self._failures[0]

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get()()
            except BaseException as error:
                self._failures.append(error)
            self._jobs.task_done()
