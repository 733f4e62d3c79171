"""The files and folders on which a worker's imports depended, and whether any has changed."""

from __future__ import annotations

import functools
import os
import site
import stat
import sys
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from cyclelens_driver.host import own_bytecode, paths
from cyclelens_driver.protocol.request import SCRATCH
from cyclelens_driver.writes.places import is_within

_NOT_FILES = ("/dev", "/proc", "/sys")
# No audit event tells of these, by which a library asks whether a file exists.
_PROBES = ("stat", "lstat", "access")
_METADATA = (".dist-info", ".egg-info", ".egg-link")
# This is taken before anything hooks it.
_stat = os.stat
_Look = Callable[[str], object]


class Inputs:
    """Notes what is read from its making until `close`."""

    def __init__(self) -> None:
        self._began = time.time_ns()
        # The top-level modules that were searched for, whether or not they were found.
        self.wanted: set[str] = set()
        self._read: set[str] = set()
        self._searched: set[str] = set()
        self._listed: set[str] = set()
        self._probed: set[str] = set()
        self._known: list[tuple[_Look, str, object]] = []
        self._originals = {name: getattr(os, name) for name in _PROBES}
        for name, original in self._originals.items():
            setattr(os, name, hook := functools.partial(self._probe, original))
            for able in (
                os.supports_fd,
                os.supports_dir_fd,
                os.supports_follow_symlinks,
            ):
                able.update([hook] * (original in able))

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Takes Python's audit events."""
        if event == "open":
            _note(self._read, arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            is_search = _is_called_by_importlib()
            _note(self._searched if is_search else self._listed, arguments[0] or ".")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        """As the first of `sys.meta_path`, this hears of every import."""
        self.wanted.add(name.partition(".")[0])
        for folder in sys.path if path is None else path:
            _note(self._searched, folder)

    def close(self) -> None:
        for name, original in self._originals.items():
            setattr(os, name, original)
        self._note_start_up()
        for module in list(sys.modules.values()):
            if issubclass(type(module), ModuleType):
                names = object.__getattribute__(module, "__dict__")
                # `multiprocessing` keeps what stood for the script, which was not read.
                if names.get("__name__") != "__main__":
                    _note(self._read, names.get("__file__"))
        own = set(filter(paths.is_own, self._searched))
        installed = self._searched - own
        probed = (it for it in self._probed if os.path.dirname(it) not in installed)
        looks: list[tuple[_Look, set[str]]] = [
            (_version, {it for it in self._read if ".pyc" not in it} | installed),
            (self._importable, own),
            (_entries, self._listed),
            (_kind, set(probed) - self._read - self._searched),
        ]
        ignored = (*_NOT_FILES, *drivers_folders())
        self._known = [
            (look, path, look(path))
            for look, group in looks
            for path in group
            if not is_within(path, ignored)
        ]

    def first_recent(self) -> str | None:
        """Names a file that has changed while it may have been read."""
        files = (path for _, path, _ in self._known if path in self._read)
        recent = (it for it in files if (_version(it) or [0])[-1] > self._began)
        return next(filter(os.path.isfile, recent), None)

    def first_change(self) -> str | None:
        changed = (path for look, path, found in self._known if look(path) != found)
        return next(changed, None)

    def _probe(
        self, original: Callable[..., object], *args: Any, **options: Any
    ) -> object:
        if not self._known:
            _note(self._probed, args[0] if args else options.get("path"))
        return original(*args, **options)

    def _note_start_up(self) -> None:
        """Python has read these before the driver began."""
        self._read.update([sys.executable, os.path.join(sys.prefix, "pyvenv.cfg")])
        for folder in (*sys.path, site.getusersitepackages()):
            _note(self._searched, folder)
            names = _entries(folder) or ()
            self._read.update(
                os.path.join(folder, it) for it in names if it.endswith(".pth")
            )
        self.wanted.update(name.partition(".")[0] for name in sys.modules)
        self.wanted.update(["sitecustomize", "usercustomize"])

    def _importable(self, folder: str) -> set[str]:
        """Each save changes a folder of the user's, so only the names that matter are compared."""
        return {
            name
            for name in _entries(folder) or ()
            if name.partition(".")[0] in self.wanted or name.endswith(_METADATA)
        }


def drivers_folders() -> list[str]:
    """The run's private folder and the caches of bytecode, whose changes change no result."""
    folders = (str(SCRATCH), os.environ.get(own_bytecode.VARIABLE), sys.pycache_prefix)
    return [it for it in folders if it]


def _note(group: set[str], path: object) -> None:
    if isinstance(path, (str, bytes, os.PathLike)):
        name = os.fsdecode(path)
        group.add(name if name.startswith("/") else os.path.abspath(name))


def _is_called_by_importlib() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(paths.DRIVER):
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "")
    return bool(name.startswith(("importlib._", "importlib.meta", "importlib_meta")))


def _version(path: str) -> tuple[int, ...] | None:
    try:
        found = _stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _kind(path: str) -> int | None:
    try:
        return stat.S_IFMT(_stat(path).st_mode)
    except (OSError, ValueError):
        return None


def _entries(folder: str) -> set[str] | None:
    try:
        return set(os.listdir(folder)) - {"__pycache__"}
    except OSError:
        return None
