"""Goes through what was held back, once the program has ended."""

from __future__ import annotations

import os
import queue
import shutil
import threading
import time
from collections.abc import Iterator

from cyclelens_driver.host import log
from cyclelens_driver.writes import copies, redirect
from cyclelens_driver.writes.places import HELD, TEMPORARY, open_up

# Nobody misses these. pytest's cache would remember failures that the stand-ins have caused.
_TOOLS_CACHES = {"__pycache__", ".pytest_cache", ".hypothesis"}


def changes(root: str) -> list[str]:
    """Names what the program believes it has written or removed, from the workspace `root`."""
    with redirect.direct():
        open_up(HELD)
        changed = _worth_telling()
    return sorted(it.removeprefix(os.path.join(root, "")) for it in changed)


def has_files() -> bool:
    """Whether the program has changed any file so far, or has one in its temporary folder."""
    with redirect.direct():
        return bool(_worth_telling() or os.listdir(TEMPORARY))


def _worth_telling() -> set[str]:
    changed = {*_files(), *copies.removed()}
    return {it for it in changed if _TOOLS_CACHES.isdisjoint(it.split("/"))}


class Bytecode:
    """Saves the `.pyc` files, without which each estimate would compile its imports again.

    Make it before the protection begins. It keeps a way to the real files: a descriptor
    that no overlay covers, and a thread that Landlock does not restrict.
    """

    def __init__(self) -> None:
        self._top = os.open("/", os.O_RDONLY)
        self._process = os.getpid()
        self._asked: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._wait_and_save, daemon=True)

    def start(self) -> None:
        """Call this between the overlay, which allows no threads, and Landlock."""
        self._thread.start()

    def save(self) -> None:
        if os.getpid() == self._process:
            self._asked.put(None)
            self._thread.join()

    def _wait_and_save(self) -> None:
        began = time.time()
        self._asked.get()
        with redirect.direct():
            files = set(_files())
            for path in files:
                folder, name = os.path.split(path)
                source = f"{os.path.dirname(folder)}/{name.partition('.')[0]}.py"
                is_bytecode = folder.endswith("/__pycache__") and name.endswith(".pyc")
                # A removed file is a device in an overlay.
                if is_bytecode and source not in files and os.path.isfile(HELD + path):
                    with log.survive(f"{path} is not saved", "info"):
                        # A check by whole seconds, such as pytest's, can miss a second save.
                        if os.path.getmtime(source) < began:
                            self._copy(path)

    def _copy(self, path: str) -> None:
        real = (
            f"/proc/self/fd/{self._top}{path}" if os.path.isdir("/proc/self") else path
        )
        if not os.path.isdir(os.path.dirname(real)):
            os.mkdir(os.path.dirname(real))
        # Another Python may be reading it.
        shutil.copy(HELD + path, unfinished := f"{real}.{self._process}")
        os.replace(unfinished, real)


def _files() -> Iterator[str]:
    for folder, subfolders, names in os.walk(HELD):
        links = [it for it in subfolders if os.path.islink(os.path.join(folder, it))]
        yield from (copies.outward(os.path.join(folder, it)) for it in names + links)
