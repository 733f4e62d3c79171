"""Runs the user's program as Python would, with JAX hooked when it is imported."""

from __future__ import annotations

import atexit
import importlib.abc
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import platform
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType

from . import paths
from .events import Events
from .request import Request


def main(request_path: str) -> None:
    request = Request.read(request_path)
    paths.set_root(request.root)
    _end_with_parent()
    events = Events(request.events)
    events.emit("started", versions=_versions())
    for package in ("jax", "libtpu"):
        if importlib.util.find_spec(package) is None:
            events.fail(f"no-{package}")

    drains: list[Callable[[], None]] = []

    def hook_jax() -> None:
        try:
            from . import session

            drains.append(session.install(request, events))
        except Exception as error:
            events.fail("cannot-hook", f"{type(error).__name__}: {error}")

    # JAX reads its environment variables on import, and programs often set them
    # just before, so the hooks wait until the program imports JAX itself.
    if "jax" in sys.modules:
        hook_jax()
    else:
        sys.meta_path.insert(0, _AfterJaxImport(hook_jax))
    _run_program(request, events)
    for drain in drains:
        drain()
    # Tearing down JAX and libtpu takes longer than compiling a small kernel, so
    # only the program's own clean-up runs.
    atexit._run_exitfuncs()
    events.finish()


def _end_with_parent() -> None:
    """cyclelens holds our standard input open. If it is killed, so are we."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("jax", "jaxlib", "libtpu"):
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _run_program(request: Request, events: Events) -> None:
    try:
        if request.module is not None:
            sys.argv = [request.module, *request.args]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(request.module, run_name="__main__", alter_sys=True)
        elif request.script is not None:
            sys.argv = [request.script, *request.args]
            sys.path.insert(0, os.path.dirname(os.path.realpath(request.script)))
            runpy.run_path(request.script, run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (None, 0):
            events.emit("raised", message=f"SystemExit: {stop.code}", stack=[])
    except BaseException as error:
        _report_exception(error, events)


def _report_exception(error: BaseException, events: Events) -> None:
    own = (os.path.dirname(__file__), "<frozen runpy>", runpy.__file__)
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename.startswith(own):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
    if "cyclelens_driver.session" in sys.modules:
        from . import frames

        stack = [frame._asdict() for frame in frames.of_exception(error)]
    else:
        stack = []
    message = f"{type(error).__name__}: {error}".strip().removesuffix(":")
    events.emit("raised", message=message, stack=stack)


class _AfterJaxImport(importlib.abc.MetaPathFinder):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._searching = False

    def find_spec(
        self,
        fullname: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname != "jax" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            os.environ["JAX_PLATFORMS"] = "cpu"
            os.environ.pop("JAX_PLATFORM_NAME", None)
            execute(module)
            sys.meta_path.remove(self)
            self._callback()

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
