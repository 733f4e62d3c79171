"""Marks in JAX's trace which of the user's lines was running, and which one compiled.

JAX's own Python tracer records every call. That slows tracing down several times over,
swells the trace, and still tells only a function's first line. Here a thread looks at
each thread's stack every few milliseconds, and writes one event for as long as it stays
the same. The events are named as that tracer's are: `$path:line function`.

An event can be written only on the thread that writes it. So a sampled thread writes one
of its own, by which the trace's reader finds out whether that thread launches work.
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
        # The threads to sample, and whether each has written its own event.
        self._followed: dict[int | None, bool] = {threading.main_thread().ident: False}
        self.follow()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        # This is the one hook that Python runs on each new thread.
        if threading.getprofile() is None:
            threading.setprofile(self._follow_new)

    def follow(self) -> None:
        """Samples the calling thread from now on."""
        thread = threading.get_ident()
        if not self._followed.get(thread):
            self._followed[thread] = True
            with TraceAnnotation("cyclelens_thread", sampled_thread=thread):
                pass

    def stop(self) -> None:
        if threading.getprofile() == self._follow_new:
            threading.setprofile(None)
        self.follow()
        self._stopped.set()
        self._thread.join()

    @contextlib.contextmanager
    def compiling(self, function: str) -> Iterator[None]:
        """Marks a compile with its function, and with the user's line that caused it."""
        self.follow()
        with contextlib.ExitStack() as marks:
            line = _sample(sys._getframe())[:1]
            for name in (*line, f"cyclelens_compile({function})"):
                marks.enter_context(TraceAnnotation(name))
            yield

    def _follow_new(self, *_: object) -> None:
        sys.setprofile(None)
        self.follow()

    def _run(self) -> None:
        # Each thread's sample, and when that began.
        current: dict[int, tuple[Sample, int]] = {}
        ended = time.monotonic_ns()
        while not self._stopped.wait(_PERIOD_NS / 1e9):
            seen = {
                thread: _sample(frame)
                for thread, frame in sys._current_frames().items()
                if thread in self._followed
            }
            for thread, (sample, began) in list(current.items()):
                if seen.get(thread) != sample:
                    _write(thread, sample, began, ended)
                    del current[thread]
            # A call that keeps Python's lock delays a sample until its own end, so
            # the time since the last sample belongs to this one.
            for thread, sample in seen.items():
                current.setdefault(thread, (sample, ended))
            ended = time.monotonic_ns()
        for thread, (sample, began) in current.items():
            _write(thread, sample, began, ended)


def _write(thread: int, sample: Sample, began: int, ended: int) -> None:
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
            sampled_thread=thread,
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
