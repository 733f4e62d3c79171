"""Takes a plan's steps in a worker, and gives up on one that a fork cannot share.

No guard protects the user's files here, since a child could not leave it. So a step is in a
plan only if it wrote nothing in a guarded run, and it is stopped here before it would.
"""

from __future__ import annotations

import importlib
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

from cyclelens_driver.host import log, paths, system
from cyclelens_driver.host.imports import no_collections
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH, Request
from cyclelens_driver.warm import harmless
from cyclelens_driver.warm.changes import Changes, Snapshot
from cyclelens_driver.warm.inputs import Inputs, drivers_folders
from cyclelens_driver.warm.plan import Step
from cyclelens_driver.writes import held, refusal

# After these audit events, an import's result may depend on more than files.
_REACHES_OUT = {
    *("os.exec", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"),
    *("socket.connect", "socket.getaddrinfo", "socket.sendto", "sqlite3.connect"),
    "subprocess.Popen",
}
# A thread that has been joined may still be listed for a moment.
_SECONDS_FOR_THREADS_TO_END = 0.2


@dataclass(frozen=True)
class Taken:
    """A step that the worker has taken and hidden."""

    step: Step
    changes: Changes
    # What the import printed, and the objects that stood in `sys.modules` as the step's stubs.
    output: bytes
    stubs: dict[str, object]
    # What stood for `__main__`.
    main: ModuleType
    # The top-level modules that were searched for until then.
    wanted: frozenset[str]


class Preloader:
    """It hears what is read from its making on. `give_up` gets a reason, and ends the worker."""

    def __init__(self, request: Request, give_up: Callable[[str], NoReturn]) -> None:
        self._request, self._give_up = request, give_up
        self.inputs = Inputs()
        self._is_listening = True
        self._undoing: list[Changes] = []
        self._output = SCRATCH / "output"
        self._random_state = random.getstate()
        self._may_fork = False
        self._writable = list(map(os.path.realpath, drivers_folders()))
        sys.addaudithook(self._hear)
        for stream in (1, 2):
            opened = os.open(self._output, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(opened, stream)
            os.close(opened)
        own = [it for name, it in sys.modules.items() if name != "__main__"]
        if any(type(it) is ModuleType and harmless.is_own(it) for it in own):
            give_up("Python runs one of the user's modules as it starts")
        # The driver's own hooks depend on which packages it finds.
        sys.meta_path.insert(0, self.inputs)

    def take_all(
        self, steps: list[Step], announce: Callable[[int], None]
    ) -> list[Taken]:
        """Takes the steps and hides them. `announce` is told the number of each beforehand."""
        sys.meta_path.remove(self.inputs)
        taken = []
        for number, step in enumerate(steps):
            announce(number)
            taken.append(self._take(step))
        self._hide()
        return taken

    def _take(self, step: Step) -> Taken:
        printed, files = self._output.stat().st_size, _open_files()
        drivers_main, main = sys.modules["__main__"], self._main(step)
        sys.modules["__main__"] = main
        with no_collections():
            before = Snapshot()
            step.prepare()
            self._undoing.append(before.changes())
            stubs: dict[str, object] = {name: sys.modules[name] for name in step.stubs}
            before = Snapshot()
            sys.meta_path.insert(0, self.inputs)
            importlib.import_module(step.module)
            sys.meta_path.remove(self.inputs)
            self._undoing.append(changes := before.changes())
        sys.modules["__main__"] = drivers_main
        output = self._output.read_bytes()[printed:]
        if os.getcwd() != step.folder:
            self._give_up("it changes the working folder")
        if _open_files() != files:
            self._give_up("it leaves a file open")
        if self._has_threads():
            self._give_up("it starts a thread")
        if held.has_files() or events.FILE.stat().st_size:
            self._give_up("it leaves something in the run's folder")
        return Taken(step, changes, output, stubs, main, frozenset(self.inputs.wanted))

    def _hide(self) -> None:
        self._is_listening = False
        self.inputs.close()
        self._keep_randomness()
        for changes in reversed(self._undoing):
            changes.undo()
        for folder in list(sys.path_importer_cache):
            if paths.is_own(os.path.abspath(folder)):
                del sys.path_importer_cache[folder]

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_listening:
            return
        self.inputs.hear(event, arguments)
        if event in _REACHES_OUT and not self._may_fork:
            self._give_up(f"it calls `{event}`")
        elif event == "exec" and paths.is_own(
            getattr(arguments[0], "co_filename", "<")
        ):
            self._give_up("it runs one of the user's files")
        elif path := refusal.refused(event, arguments, self._writable):
            # Libraries make sure of their folders each time.
            is_needless = event == "os.mkdir" and os.path.isdir(path)
            if not is_needless:
                self._give_up(f"it changes {path}")

    def _main(self, step: Step) -> ModuleType:
        """Stands for the program's own module, whose names only a run can give."""

        def look_up(name: str) -> object:
            if not self._is_listening:
                return getattr(sys.modules["__main__"], name)
            if not name.startswith("__"):
                self._give_up(f"it reads the program's `{name}`")
            raise AttributeError(name)

        main = ModuleType("__main__")
        vars(main)["__getattr__"] = look_up
        if self._request.notebook is None:
            main.__file__ = step.argv[0]
        return main

    def _has_threads(self) -> bool:
        def count() -> int:
            return len(os.listdir("/proc/self/task"))

        if threading.active_count() == 1 and count() > 1:
            # OpenBLAS ends its threads at a fork, and starts them again when it needs them.
            self._may_fork = True
            if not (child := system.fork_plainly()):
                system.exit_at_once()
            self._may_fork = False
            os.waitpid(child, 0)
            deadline = time.monotonic() + _SECONDS_FOR_THREADS_TO_END
            while count() > 1 and time.monotonic() < deadline:
                time.sleep(0.001)
        return count() > 1

    def _keep_randomness(self) -> None:
        """Each run gets new random numbers, unless an import has chosen a seed."""
        # A fork gives `random` a new seed, and NumPy none.
        if (state := random.getstate()) != self._random_state:
            system.at_start_of_run(lambda: random.setstate(state))
        if numpy_random := sys.modules.get("numpy.random"):
            with log.survive("NumPy's random numbers repeat in each run"):
                generator = numpy_random.get_bit_generator()
                if generator.seed_seq is not None:

                    def renew() -> None:
                        generator.state = type(generator)().state

                    system.at_start_of_run(renew)


def _open_files() -> set[str]:
    return set(os.listdir("/proc/self/fd"))
