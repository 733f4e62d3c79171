"""Sets up the best protection that the system offers, for a program and all that it starts."""

from __future__ import annotations

import json
import os
import sys
import tempfile

from cyclelens_driver.host import log, system
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH, Estimate, Request
from cyclelens_driver.writes import (
    held,
    landlock,
    libraries,
    moves,
    overlay,
    places,
    redirect,
    refusal,
    stores,
)
from cyclelens_driver.writes.copies import Copies

# The folders that Python may write to directly. With an overlay, there is no such file.
_WRITABLE = SCRATCH / "writable.json"


def begin(request: Request, estimate: Estimate, reporter: Reporter) -> None:
    """Call this before the process has a second thread."""
    writable = places.writable(request, estimate)
    for folder in (places.HELD, places.TEMPORARY):
        os.mkdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = places.TEMPORARY
    if not system.IS_POSIX:
        _WRITABLE.write_text(json.dumps(writable), "utf-8")
        follow(request, reporter)
        return
    bytecode = held.Bytecode()
    covered = []
    if os.path.exists("/proc/self/mountinfo"):
        covered = overlay.enter(os.path.realpath(request.root), writable)
    bytecode.start()
    writable += places.of_the_system()
    if not covered:
        _WRITABLE.write_text(json.dumps(writable), "utf-8")
    if sys.platform == "linux":
        with log.survive("the system has no Landlock", "info"):
            landlock.restrict([*writable, *covered])
    follow(request, reporter)
    reporter.at_end(bytecode.save)


def follow(request: Request, reporter: Reporter) -> None:
    """Hooks one Python. What the system enforces, it has inherited."""
    stores.install()
    if not system.IS_POSIX:
        refusal.install(json.loads(_WRITABLE.read_text("utf-8")))
        return
    if _WRITABLE.exists():
        copies = Copies(json.loads(_WRITABLE.read_text("utf-8")))
        redirect.install(copies)
        libraries.install(copies)
    else:
        moves.install()
    root = os.path.realpath(request.root)
    reporter.at_end(lambda: reporter.emit(events.HeldBack(held.changes(root))))
