"""Follows a program's opening: writes its plan, and shows the steps that a worker has taken."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, FrameType, ModuleType
from typing import Any

from cyclelens_driver.host import log, paths, system
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH
from cyclelens_driver.warm import harmless, jax_settings
from cyclelens_driver.warm.changes import ABSENT, differences
from cyclelens_driver.warm.plan import MOCKS, Plan, Step
from cyclelens_driver.warm.preloading import Taken
from cyclelens_driver.writes import guard, held

# Once this exists, a warm run is as a cold one would be. Until then cyclelens shows nothing of it.
_MATCHED = SCRATCH / "matched"


def follow(taken: Sequence[Taken]) -> AbstractContextManager[None]:
    """The program is to run inside this."""
    if harmless.is_possible():
        return _Opening(taken)
    return system.exit_at_once() if taken else nullcontext()


class _Opening:
    """It is the first of `sys.meta_path`, and the loader of the steps that are `taken`."""

    def __init__(self, taken: Sequence[Taken]) -> None:
        self._hidden = list(taken)
        self._steps: list[Step] = []
        # The step that is under way, the frame of its import, and whether a worker took it.
        self._importing: tuple[Step, FrameType, bool] | None = None
        self._is_open, self._is_searching = True, False
        self._watch = harmless.Watch(self._before_own_code, self._end)

    def __enter__(self) -> None:
        self._remember()
        sys.addaudithook(self._hear)
        if not self._hidden:
            _MATCHED.touch()

    def __exit__(self, *_: object) -> None:
        """A program that ends within its opening, as by a syntax error, leaves no plan."""
        self._close()

    def _close(self) -> None:
        if not self._is_open:
            return
        if self._hidden:
            system.exit_at_once()
        self._is_open = False
        self._watch.close()
        sys.meta_path[:] = [it for it in sys.meta_path if it is not self]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_searching or self._is_within_step():
            return None
        self._finish_step()
        spec: ModuleSpec | None
        if self._hidden and self._hidden[0].step.module == name:
            spec = ModuleSpec(name, self)  # type: ignore[arg-type]
        else:
            # Ending the opening shifts the list that Python is going through, so this searches it all.
            spec = self._search(name, path, target)
        if spec is not None and self._is_open:
            with log.survive("the program's opening ends early", "info"):
                if self._may_import(spec):
                    return spec
            self._end(f"the import of `{name}`")
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """Python returns whatever this leaves in `sys.modules`."""
        taken = self._hidden.pop(0)
        for name, stub in taken.stubs.items():
            # The packages hold the worker's mock, so the program's becomes a second name for it.
            if stub is not None:
                object.__setattr__(sys.modules[name], "__dict__", vars(stub))
        taken.changes.redo(taken.main)
        output = taken.output
        while output:
            output = output[os.write(1, output) :]
        if not self._hidden:
            _MATCHED.touch()
        self._remember()

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "exec" or not self._is_open:
            return
        code = arguments[0]
        if isinstance(code, CodeType) and not code.co_filename.startswith("<"):
            if paths.is_own(code.co_filename):
                self._watch.add(code)
            elif not self._is_within_step():
                self._end(f"{code.co_filename}, which is run and not imported")

    def _may_import(self, spec: ModuleSpec) -> bool:
        """Begins a step, unless the module is the user's."""
        if _is_own(spec):
            # Only Python's own code can be watched.
            return spec.origin is None or isinstance(spec.loader, SourceFileLoader)
        step, frame = self._step(spec.name), _frame_of_import()
        if step is None or frame is None:
            return False
        self._importing = step, frame, bool(self._hidden)
        return not self._hidden or self._hidden[0].step == step

    def _before_own_code(self) -> bool:
        if self._is_within_step():
            self._end("a library that runs the user's code")
        return self._finish_step()

    def _is_within_step(self) -> bool:
        if self._importing is None:
            return False
        # Only a library can have started another thread.
        if threading.get_ident() != threading.main_thread().ident:
            return True
        frames = traceback.walk_stack(sys._getframe())
        return any(frame is self._importing[1] for frame, _ in frames)

    def _finish_step(self) -> bool:
        """Adds the step that has just been taken to the plan. Returns whether the opening goes on."""
        if self._is_open and self._importing is not None:
            (step, _, was_taken), self._importing = self._importing, None
            if step.module not in sys.modules:
                self._end(f"`{step.module}`, which cannot be imported")
            elif not was_taken and held.has_files():
                self._end(f"`{step.module}`, which writes a file")
            else:
                self._steps.append(step)
                self._remember()
        return self._is_open

    def _remember(self) -> None:
        self._variables, self._modules = dict(os.environ), dict(sys.modules)
        self._settings = jax_settings.read()
        sys.meta_path[:] = [self, *(it for it in sys.meta_path if it is not self)]

    def _search(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        self._is_searching = True
        try:
            finders = (it for it in sys.meta_path if hasattr(it, "find_spec"))
            specs = (it.find_spec(name, path, target) for it in finders)
            return next(filter(None, specs), None)
        finally:
            self._is_searching = False

    def _step(self, name: str) -> Step | None:
        """Returns None if the program has done what a worker cannot repeat."""
        changed = differences(self._variables, os.environ)
        variables = {key: None if it is ABSENT else it for key, it in changed}
        mock = sys.modules.get("unittest.mock")
        stubs: dict[str, str | None] = {}
        for key, value in differences(self._modules, sys.modules):
            # Each mock has a class of its own, which derives from the public one.
            kind = type(value).__name__
            if value is None:
                stubs[key] = None
            elif kind in MOCKS and type(value).__base__ is getattr(mock, kind, None):
                if any(sys.modules[it] is value for it in stubs):
                    return None
                stubs[key] = kind
            elif not self._is_unseen_by_libraries(key, value):
                return None
        step = Step(name, variables, stubs, jax_settings.changed_since(self._settings))
        return step if step.can_be_stored() else None

    def _is_unseen_by_libraries(self, name: str, module: object) -> bool:
        """Whether it is one of the user's modules, and no hidden step has looked for its name."""
        is_own = type(module) is ModuleType and harmless.is_own(module)
        return is_own and not any(name in it.wanted for it in self._hidden)

    def _end(self, place: str) -> None:
        if not self._is_open:
            return
        events.write(events.Log("info", f"the program's opening ends at {place}"))
        self._close()
        with log.survive("the next run will be cold", "info"):
            python = os.path.realpath("/proc/self/exe")
            Plan(python, guard.has_overlay(), self._steps).write()


def _is_own(spec: ModuleSpec) -> bool:
    if spec.has_location:
        return paths.is_own(spec.origin or "<")
    # A namespace package has only folders.
    return any(map(paths.is_own, spec.submodule_search_locations or ()))


def _frame_of_import() -> FrameType | None:
    """It is on the stack for as long as the import that is asking lasts."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((it for it in frames if it.f_code.co_name == "_find_and_load"), None)
