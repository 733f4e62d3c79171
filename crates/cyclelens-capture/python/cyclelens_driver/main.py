"""Runs the user's program as Python would, with its libraries hooked on import."""

from __future__ import annotations

import atexit
import importlib
import importlib.metadata
import importlib.util
import os
import platform
import runpy
import signal
import sys
import threading
import traceback
from collections.abc import Callable

from . import paths
from .events import Events
from .imports import on_import
from .request import SCRATCH, Request


def main(is_wrapped: bool) -> None:
    """`is_wrapped` says that the driver has started itself again, under a profiler."""
    request = Request.read()
    paths.set_root(request.root)
    os.chdir(os.path.join(request.root, request.directory))
    events = Events(SCRATCH / "events.jsonl")
    if not is_wrapped:
        _end_with_parent()
        events.emit(
            "started", versions=_versions(), root=os.path.realpath(request.root)
        )
    if request.profiler in ("ncu", "rocprofv3") and not is_wrapped:
        from . import gpu_profilers

        gpu_profilers.wrap(request, events)

    endings: list[Callable[[], None]] = []

    def hook(module: str, failure: str) -> Callable[[], None]:
        def install() -> None:
            try:
                hooks = importlib.import_module(f".{module}", __package__)
                endings.append(hooks.install(request, events))
            except Exception as error:
                events.fail(failure, f"{type(error).__name__}: {error}")

        return install

    # Triton's cache ignores a kernel's path, so a shared one can name another file.
    os.environ["TRITON_CACHE_DIR"] = str(SCRATCH / "triton")
    os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
    if request.profiler is None:
        on_import("jax", hook("session", "cannot-hook"), _keep_jax_on_the_cpu)
        on_import("triton", hook("triton_compiler", "cannot-hook-triton"))
        if importlib.util.find_spec("triton") is not None:
            on_import("torch", hook("torch_disguise", "cannot-hook-triton"))
        _keep_jax_on_the_cpu()
    else:
        if request.profiler in ("auto", "jax"):
            on_import("jax", hook("jax_profiler", "cannot-hook"))
        if request.profiler != "jax":
            _keep_generated_kernels(request)
            on_import("triton", hook("gpu_profilers", "cannot-hook-triton"))
    _run_program(request, events)
    for ending in endings:
        ending()
    # Tearing down JAX and libtpu takes longer than compiling a small kernel, so
    # only the program's own clean-up runs. A profiler around us needs a real exit.
    if not is_wrapped:
        atexit._run_exitfuncs()
    events.finish(at_once=not is_wrapped)


def _keep_jax_on_the_cpu() -> None:
    os.environ.pop("JAX_PLATFORM_NAME", None)
    # Without the second, libtpu asks the cloud's metadata address where it runs.
    os.environ.update(
        JAX_PLATFORMS="cpu", TPU_SKIP_MDS_QUERY="1", TPU_LOG_DIR=str(SCRATCH / "logs")
    )


def _keep_generated_kernels(request: Request) -> None:
    """Has `torch.compile` write where the user can look, and compile in this process."""
    os.environ.update(
        TORCHINDUCTOR_CACHE_DIR=os.path.join(request.root, request.generated),
        TORCHINDUCTOR_COMPILE_THREADS="1",
        TORCHINDUCTOR_FX_GRAPH_CACHE="0",
        TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER="0",
    )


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
    for package in ("jax", "jaxlib", "libtpu", "triton", "torch"):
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
            script = os.path.join(request.root, request.script)
            sys.argv = [script, *request.args]
            sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
            runpy.run_path(script, run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (None, 0):
            events.emit("raised", message=f"SystemExit: {stop.code}", stack=[])
    except BaseException as error:
        _report_exception(error, events)


def _report_exception(error: BaseException, events: Events) -> None:
    if isinstance(error, ModuleNotFoundError) and error.name == "jax":
        events.fail("no-jax")
    own = (os.path.dirname(__file__), "<frozen runpy>", runpy.__file__)
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename.startswith(own):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
    stack = paths.own_frames(reversed(list(traceback.walk_tb(trace))))
    message = f"{type(error).__name__}: {error}".strip().removesuffix(":")
    events.emit("raised", message=message, stack=stack)
