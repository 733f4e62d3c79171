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
    writable = places.writable(request, estimate, tempfile.gettempdir())
    _make_folders()
    if not system.IS_POSIX:
        _WRITABLE.write_text(json.dumps(writable), "utf-8")
        follow(request, reporter)
        return
    bytecode = held.Bytecode()
    covered = []
    if os.path.exists("/proc/self/mountinfo"):
        covered = overlay.enter(os.path.realpath(request.root), writable)
    _restrict(writable, covered, bytecode)
    follow(request, reporter)
    reporter.at_end(bytecode.save)


def follow(request: Request, reporter: Reporter) -> Copies | None:
    """Hooks one Python. What the system enforces, it has inherited."""
    stores.install()
    if not system.IS_POSIX:
        refusal.install(json.loads(_WRITABLE.read_text("utf-8")))
        return None
    copies = None
    if has_overlay():
        moves.install()
    else:
        copies = Copies(json.loads(_WRITABLE.read_text("utf-8")))
        redirect.install(copies)
        libraries.install(copies)
    root = os.path.realpath(request.root)
    reporter.at_end(lambda: reporter.emit(events.HeldBack(held.changes(root))))
    return copies


def has_overlay() -> bool:
    return not _WRITABLE.exists()


class Prepared:
    """`begin` in two parts, for a warm worker.

    The worker gets Python's hooks, so that the packages which it imports see them. What the
    system enforces cannot be lifted again, so that is left to each run.
    """

    def __init__(self, request: Request, reporter: Reporter, has_overlay: bool) -> None:
        self._reporter, self._temporary = reporter, tempfile.gettempdir()
        _make_folders()
        if not has_overlay:
            writable = [os.path.realpath(SCRATCH), *places.of_the_system()]
            _WRITABLE.write_text(json.dumps(writable), "utf-8")
        self._copies = follow(request, reporter)

    def begin(self, request: Request, estimate: Estimate) -> bool:
        """Returns False if the run cannot have the protection that it was prepared for."""
        with redirect.direct():
            writable = places.writable(request, estimate, self._temporary)
            _make_folders()
            bytecode, covered = held.Bytecode(), []
            if self._copies is None:
                root = os.path.realpath(request.root)
                if not (covered := overlay.enter(root, writable, has_worked=True)):
                    return False
            writable = _restrict(writable, covered, bytecode)
        if self._copies is not None:
            self._copies.writable = writable
        self._reporter.at_end(bytecode.save)
        return True


def _make_folders() -> None:
    for folder in (places.HELD, places.TEMPORARY):
        os.mkdir(folder)
    os.environ["TMPDIR"] = tempfile.tempdir = places.TEMPORARY


def _restrict(own: list[str], covered: list[str], bytecode: held.Bytecode) -> list[str]:
    """Returns all that stays writable besides the folders that an overlay has `covered`."""
    bytecode.start()
    writable = own + places.of_the_system()
    if not covered:
        _WRITABLE.write_text(json.dumps(writable), "utf-8")
    if sys.platform == "linux":
        with log.survive("the system has no Landlock", "info"):
            landlock.restrict([*writable, *covered])
    return writable
