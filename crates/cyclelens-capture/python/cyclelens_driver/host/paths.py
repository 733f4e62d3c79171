"""Names files so that a capture still finds them after its workspace has moved."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterable
from types import FrameType

from cyclelens_driver.protocol.frame import Frame, Stack
from cyclelens_driver.protocol.request import OWN_CODE

# The driver's own files start with this.
DRIVER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_FOREIGN = ("<", DRIVER, *OWN_CODE, os.path.dirname(os.__file__))
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})
_root = ""


def set_root(root: str) -> None:
    global _root
    _root = os.path.join(os.path.realpath(root), "")


@functools.cache
def portable(path: str) -> str:
    """Relative to the workspace for a file inside it, and absolute otherwise."""
    if os.path.exists(os.path.join(_root, path)):
        path = os.path.join(_root, path)
    folder, name = os.path.split(path)
    # JAX alone has hundreds of files, in few folders.
    is_plain = os.path.isabs(path) and name.endswith(".py") and not os.path.islink(path)
    real = os.path.join(_real(folder), name) if is_plain else os.path.realpath(path)
    return with_slashes(real.removeprefix(_root))


@functools.cache
def _real(folder: str) -> str:
    return os.path.realpath(folder)


def with_slashes(path: str) -> str:
    """A capture spells its paths alike on every system."""
    return path.replace(os.sep, "/")


def workspace_modules() -> list[str]:
    """The workspace's own files that the program has imported."""
    files = (
        getattr(m, "__dict__", {}).get("__file__") for m in sys.modules.copy().values()
    )
    own = {workspace_module(file) for file in files if isinstance(file, str)}
    return sorted(name for name in own if name is not None)


def workspace_module(file: str) -> str | None:
    """The portable name of a Python file, if it is one of the workspace's own."""
    if not file.endswith(".py") or not is_own(file):
        return None
    name = portable(file)
    return None if os.path.isabs(name) else name


def unresolved(path: str) -> str:
    """Like `portable`, for an absolute path whose symbolic links are to stay in it."""
    plain = os.path.normpath(path)
    # After a link, `..` does not lead back to where the link is.
    is_same = os.path.realpath(plain) == os.path.realpath(path)
    return with_slashes((plain if is_same else path).removeprefix(_root))


def is_installed(file: str) -> bool:
    """Whether the path is that of a file in an installed package."""
    return not _PACKAGE_FOLDERS.isdisjoint(with_slashes(file).split("/"))


@functools.cache
def is_own(file: str) -> bool:
    """Whether the file is the user's: not in a package, in Python itself or in this driver."""
    if file.startswith(_FOREIGN):
        return False
    name = portable(file)
    # A link may lead out of the packages into the workspace, or the other way.
    return not is_installed(name) and not (is_installed(file) and os.path.isabs(name))


def caller(frames: Iterable[tuple[FrameType, int]]) -> Stack:
    """Keeps the innermost frame outside this driver and PyTorch, even in a package."""
    for frame, line in frames:
        if frame.f_globals.get("__name__", "").split(".")[0] not in (
            __name__.partition(".")[0],
            "torch",
        ):
            return (Frame(portable(frame.f_code.co_filename), line),)
    return ()


def own_frames(frames: Iterable[tuple[FrameType, int]]) -> Stack:
    """Keeps the frames that are not in a package, in Python itself or in this driver."""
    return own_places((frame.f_code.co_filename, line) for frame, line in frames)


def own_places(named: Iterable[tuple[str, int]]) -> Stack:
    """Like `own_frames`, for pairs of a file and a line."""
    return tuple(Frame(portable(file), line) for file, line in named if is_own(file))
