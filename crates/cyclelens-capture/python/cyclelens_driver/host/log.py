"""Writes to cyclelens's log, which `CYCLELENS_LOG` filters.

Python's own `logging` belongs to the user's program, which may silence or redirect it.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from cyclelens_driver.protocol import events


@contextmanager
def survive(loss: str, level: events.Level = "warn") -> Iterator[None]:
    """Logs any exception, and goes on after the block. `loss` says what that has cost."""
    try:
        yield
    except Exception as error:
        exception(loss, error, level)


def exception(loss: str, error: BaseException, level: events.Level = "warn") -> None:
    places = traceback.extract_tb(error.__traceback__)[-1:]
    where = "".join(f" ({os.path.basename(it.filename)}:{it.lineno})" for it in places)
    events.write(events.Log(level, f"{loss}: {summary(error)}{where}"))


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
