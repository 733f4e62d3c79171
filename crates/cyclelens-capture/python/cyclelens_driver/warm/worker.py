"""A process that takes a plan's steps once, and then forks one run after another.

It hears cyclelens on its standard input, and answers on its standard output, a line at a time.
`src/warm/worker.rs` is the other side.

| cyclelens says | the worker answers |
|---|---|
| | `taking N` before each step, and then `ready`, `refused REASON` or `changed PATH` |
| `run` | `changed PATH`; or `started PID` and later `ended STATUS` |

It ends when its input does, which the system sees to however cyclelens ends.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import signal
from typing import NoReturn

from cyclelens_driver.host import log, system
from cyclelens_driver.protocol.request import SCRATCH, Request
from cyclelens_driver.warm.plan import Plan
from cyclelens_driver.warm.preloading import Preloader, Taken
from cyclelens_driver.writes import redirect

# cyclelens makes this pipe for each run's output.
_OUTPUT = SCRATCH / "pipe"


class Worker:
    def __init__(self, request: Request, plan: Plan) -> None:
        self._plan = plan
        self._orders, self._answers = os.dup(0), os.dup(1)
        os.dup2(nothing := os.open(os.devnull, os.O_RDONLY), 0)
        os.close(nothing)
        # Nothing reads the input during the imports, so its end is to kill this process.
        fcntl.fcntl(self._orders, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(self._orders, fcntl.F_SETFL, os.O_ASYNC)
        system.put_off_runs()
        self._preloader = Preloader(request, self._give_up)

    def serve(self) -> list[Taken]:
        """Returns only in the process of a run."""
        try:
            taken = self._preloader.take_all(
                self._plan.steps, lambda number: self._say(f"taking {number}")
            )
        except BaseException as error:
            self._give_up(log.summary(error))
        self._end_if_changed(self._preloader.inputs.first_recent())
        fcntl.fcntl(self._orders, fcntl.F_SETFL, 0)
        self._say("ready")
        with redirect.direct():
            self._fork_runs()
        return taken

    def _fork_runs(self) -> None:
        child = None
        while os.read(self._orders, len("run\n")):
            if child is not None:
                os.waitpid(child, 0)
            self._end_if_changed(self._preloader.inputs.first_change())
            output = os.open(_OUTPUT, os.O_WRONLY)
            if not (child := system.fork_plainly()):
                for stream in (1, 2):
                    os.dup2(output, stream)
                for descriptor in (output, self._orders, self._answers):
                    os.close(descriptor)
                return
            os.close(output)
            self._say(f"started {child}")
            self._say(f"ended {_wait_for(child)}")
        _end_alone()

    def _end_if_changed(self, path: str | None) -> None:
        if path is not None:
            self._say(f"changed {path!r}")
            system.exit_at_once()

    def _give_up(self, reason: str) -> NoReturn:
        self._say(f"refused {reason!r}")
        system.exit_at_once()

    def _say(self, line: str) -> None:
        try:
            os.write(self._answers, f"{line}\n".encode(errors="replace"))
        except BrokenPipeError:
            _end_alone()


def _end_alone() -> NoReturn:
    """cyclelens has ended, and so cannot remove the folder."""
    with redirect.direct():
        shutil.rmtree(SCRATCH, ignore_errors=True)
    system.exit_at_once()


def _wait_for(child: int) -> int:
    """Returns its status as `wait` gives it, and kills what it has left running.

    The child is not reaped yet, so no other process can get its id while cyclelens knows it.
    """
    end = os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    assert end is not None
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child, signal.SIGKILL)
    return end.si_status << 8 if end.si_code == os.CLD_EXITED else end.si_status
