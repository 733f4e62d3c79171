"""Marks in JAX's trace which of the user's lines was running, and which one compiled.

JAX's own Python tracer records every call. That slows tracing down several times over,
swells the trace, and still tells only a function's first line. Here a thread looks at
the stack every few milliseconds, and writes one event for as long as it stays the same.
The events are named as that tracer's are: `$path:line function`.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import itertools
import linecache
import sys
import threading
import time
from collections.abc import Iterator
from types import CodeType, FrameType

from jax.profiler import TraceAnnotation

from cyclelens_driver.host.paths import DRIVER, portable
from cyclelens_driver.pallas.frames import is_user_file

# Python lets a thread keep its lock for this long, so a shorter period would gain nothing.
_PERIOD_NS = 5_000_000
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")
# The user's line, and what that line has called.
Sample = tuple[str, ...]


class Sampler:
    """Runs from its creation until `stop`."""

    def __init__(self) -> None:
        self._followed = threading.get_ident()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    @contextlib.contextmanager
    def compiling(self, function: str) -> Iterator[None]:
        """Marks a compile with its function, and with the user's line that caused it."""
        # The thread that compiles is the one that launches. The main one is the likeliest.
        if self._followed != threading.main_thread().ident:
            self._followed = threading.get_ident()
        with contextlib.ExitStack() as marks:
            line = _sample(sys._getframe())[:1]
            for name in (*line, f"cyclelens_compile({function})"):
                marks.enter_context(TraceAnnotation(name))
            yield

    def _run(self) -> None:
        sample: Sample = ()
        began = ended = time.monotonic_ns()
        while not self._stopped.wait(_PERIOD_NS / 1e9):
            seen = _sample(sys._current_frames().get(self._followed))
            # A call that keeps Python's lock delays a sample until its own end, so
            # the time since the last sample belongs to this one.
            if seen != sample:
                _write(sample, began, ended)
                sample, began = seen, ended
            ended = time.monotonic_ns()
        _write(sample, began, ended)


def _write(sample: Sample, began: int, ended: int) -> None:
    # One sample alone says little of the time around it.
    if ended - began < 2 * _PERIOD_NS:
        return
    for depth, name in enumerate(sample):
        now = time.monotonic_ns()
        # The reader nests events by their starts, so a callee starts a little later.
        with TraceAnnotation(
            name,
            began_ns_ago=now - began - depth * _PERIOD_NS // 10,
            ended_ns_ago=now - ended,
            sampled_every_ns=_PERIOD_NS,
        ):
            pass


def _sample(frame: FrameType | None) -> Sample:
    called: CodeType | None = None
    while frame is not None:
        code = frame.f_code
        # A comprehension is part of the line that it is on.
        if code.co_name in _COMPREHENSIONS:
            frame = frame.f_back
            continue
        if _is_users(code.co_filename):
            path = portable(code.co_filename)
            line = f"${path if '/' in path else './' + path}:{frame.f_lineno} {code.co_name}"
            callee = _name_of(called) if called else _callee(code, frame.f_lasti)
            return (line, callee) if callee else (line,)
        if not code.co_filename.startswith(DRIVER):
            called = code
        frame = frame.f_back
    return ()


@functools.cache
def _is_users(file: str) -> bool:
    return is_user_file(file) and not file.startswith(DRIVER)


def _name_of(code: CodeType) -> str:
    file = code.co_filename.rpartition("/")[2]
    return f"${file}:{code.co_firstlineno} {code.co_name}"


@functools.lru_cache(maxsize=4096)
def _callee(code: CodeType, instruction: int) -> str | None:
    """A function in C has no frame, so its name is read from the call's text."""
    # Python has known the columns of its instructions since 3.11.
    if not hasattr(code, "co_positions") or instruction < 0:
        return None
    positions = itertools.islice(code.co_positions(), instruction // 2, None)
    line, end_line, column, end_column = next(positions, (None,) * 4)
    is_call = "CALL" in dis.opname[code.co_code[instruction]]
    if not is_call or line is None or line != end_line:
        return None
    text = linecache.getline(code.co_filename, line).encode()[column:end_column]
    try:
        call = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    if not isinstance(call, ast.Call):
        return None
    if isinstance(call.func, ast.Attribute):
        owner = ast.unparse(call.func.value)
        is_dotted = all(part.isidentifier() for part in owner.split("."))
        return f"${owner if is_dotted else '<unknown>'} {call.func.attr}"
    return f"$<unknown> {call.func.id}" if isinstance(call.func, ast.Name) else None
