"""The folders that an estimated program may really change, and those that hold the rest."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from cyclelens_driver.host import log, own_bytecode
from cyclelens_driver.protocol.request import SCRATCH, Estimate, Request

# What the program writes to `/a/b` is kept as `a/b` in here.
HELD = os.path.realpath(SCRATCH / "held")

# The program's own temporary folder.
TEMPORARY = str(SCRATCH / "tmp")

_CACHE_VARIABLES = (
    own_bytecode.VARIABLE,
    "CUDA_CACHE_PATH",
    "HF_DATASETS_CACHE",
    "HF_HOME",
    "HF_HUB_CACHE",
    "JAX_COMPILATION_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
    "TORCH_EXTENSIONS_DIR",
    "TORCH_HOME",
)


def is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{it.rstrip('/')}/") for it in folders)


def writable(request: Request, estimate: Estimate, temporary: str) -> list[str]:
    """Lists them with their links resolved, and creates those that are missing.

    `temporary` is the user's own folder for temporary files.
    """
    own = (
        str(SCRATCH),
        request.output,
        request.generated,
        *map(os.path.expanduser, estimate.writable),
    )
    folders = [os.path.realpath(os.path.join(request.root, it)) for it in own]
    # A variable may name any folder as a cache, even one that has the user's work in it.
    precious = (request.root, os.path.expanduser("~"), temporary)
    for cache in map(os.path.realpath, _caches()):
        if not any(Path(it).resolve().is_relative_to(cache) for it in precious):
            folders.append(cache)
    for folder in folders:
        with log.survive(f"the program cannot write in {folder}", "info"):
            os.makedirs(folder, exist_ok=True)
    return sorted(set(filter(os.path.isdir, folders)))


def of_the_system() -> list[str]:
    """Devices, and a process's own settings, are not the user's files."""
    devices = [it for it in os.scandir("/dev") if not it.is_symlink()]
    return ["/proc", *(it.path for it in devices if it.name != "shm")]


def open_up(folder: str) -> None:
    """Lets this user read and remove all of a private folder, whatever modes it was given."""
    for parent, names, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                os.chmod(path, stat.S_IRWXU)


def _caches() -> Iterator[str]:
    usual = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    yield usual
    # People move a large cache to another disk, and leave a link to it.
    with log.survive("links in the cache folder are not followed", "info"):
        yield from [it.path for it in os.scandir(usual) if it.is_symlink()]
    for name in _CACHE_VARIABLES:
        if (folder := os.environ.get(name)) and "://" not in folder:
            yield folder
    # `multiprocessing` keeps its locks and its shared memory here.
    if os.path.isdir("/dev/shm"):
        yield "/dev/shm"
