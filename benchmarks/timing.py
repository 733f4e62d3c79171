"""Whole processes, timed in turns."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float = 0
    megabytes: float = 0


def run(*command: object, cwd: object = None) -> Usage:
    start = time.perf_counter()
    process = subprocess.Popen(
        [str(word) for word in command],
        cwd=None if cwd is None else str(cwd),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = status
    if status != 0:
        raise SystemExit(f"failed: {' '.join(map(str, command))}")
    seconds = time.perf_counter() - start
    return Usage(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)


def timed(work: Callable[[], object]) -> Usage:
    start = time.perf_counter()
    result = work()
    return result if isinstance(result, Usage) else Usage(time.perf_counter() - start)


def in_turns(runs: int, *works: Callable[[], object]) -> list[Usage]:
    """The median run of each."""
    turns = [[timed(work) for work in works] for _ in range(runs)]
    medians = []
    for own in zip(*turns, strict=True):
        median = statistics.median_low(usage.seconds for usage in own)
        medians.append(next(usage for usage in own if usage.seconds == median))
    return medians
