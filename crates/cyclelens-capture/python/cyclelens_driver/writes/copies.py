"""Says which real file stands for a path, where Python must divert the writes by itself.

A file that the program changes is first copied into `HELD`. One that it removes is only
noted in a list. Both are on disk, so that the program's other Pythons see the same files.

Everything here takes absolute paths from `resolve`, and calls `os` as it was before
`redirect` changed it.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Sequence

from cyclelens_driver.protocol.request import SCRATCH
from cyclelens_driver.writes.moves import move
from cyclelens_driver.writes.places import HELD, is_within

_REMOVED = SCRATCH / "removed"
_MOST_LINKS = 40


class Copies:
    def __init__(self, writable: Sequence[str]) -> None:
        self.writable = writable
        # The size of the list when it was last read, and what it held.
        self._removed: tuple[int, frozenset[str]] = 0, frozenset()

    def is_held(self, path: str) -> bool:
        """Whether changes to it are held back."""
        return not is_within(path, self.writable)

    def resolve(self, path: str, follows: bool) -> str:
        """Follows the links that the program sees. It `follows` the last one or not."""
        path = os.path.join(os.getcwd(), path) if not os.path.isabs(path) else path
        waiting, done, links = _parts(outward(path)), "", 0
        while waiting:
            name = waiting.pop()
            if name == "..":
                done = done.rpartition("/")[0]
                continue
            step = f"{done}/{name}"
            # What `/proc/self/fd/1` names is no path.
            is_followed = (follows or bool(waiting)) and not step.startswith("/proc/")
            if not (is_followed and os.path.islink(real := self.current(step))):
                done = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                raise error(errno.ELOOP, path)
            target = outward(os.readlink(real))
            waiting += _parts(target)
            done = "" if os.path.isabs(target) else done
        return done or "/"

    def current(self, path: str) -> str:
        """Returns what to read. That does not exist if the program has removed it."""
        copy = HELD + path
        if self._is_removed(path):
            return copy
        if not os.path.lexists(copy) or not self.is_held(path):
            return path
        return path if _is_folder(copy) and _is_folder(path) else copy

    def has_changes(self, folder: str) -> bool:
        """Whether its entries may differ from the real folder's."""
        return self._is_removed(folder) or os.path.isdir(HELD + folder)

    def entries(self, folder: str) -> list[str]:
        names = os.listdir(self.current(folder))
        if self.is_held(folder) and os.path.isdir(HELD + folder):
            names += os.listdir(HELD + folder)
        paths = {name: self.current(os.path.join(folder, name)) for name in names}
        return [name for name, path in paths.items() if os.path.lexists(path)]

    def to_create(self, path: str) -> str:
        """Returns where to make it, which fails if it exists."""
        if self.is_held(path) and os.path.lexists(self.current(path)):
            raise error(errno.EEXIST, path)
        return self._place(path)

    def to_change(self, path: str, keeps_content: bool = True) -> str:
        """Returns what to write to."""
        place, current = self._place(path), self.current(path)
        if current == place or not os.path.lexists(current):
            return place
        mode = os.lstat(current).st_mode
        if stat.S_ISDIR(mode):
            os.makedirs(place, exist_ok=True)
        elif stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and keeps_content):
            shutil.copy2(current, place, follow_symlinks=False)
        elif stat.S_ISREG(mode):
            os.close(os.open(place, os.O_CREAT, stat.S_IMODE(mode)))
        else:
            # Writing to a pipe or a device changes no file.
            return current
        return place

    def for_store(self, path: str, may_write: bool) -> str:
        """Returns what to give to native code that uses, or makes, a whole folder."""
        if not self.is_held(path) or not (
            may_write or self.has_changes(path) or self._is_new(path)
        ):
            return path
        if os.path.lexists(self.current(path)):
            return self._copy_whole(path)
        return HELD + path

    def remove(self, path: str, is_folder: bool) -> None:
        if not self.is_held(path):
            return os.rmdir(path) if is_folder else os.unlink(path)
        if stat.S_ISDIR(os.lstat(self.current(path)).st_mode) != is_folder:
            raise error(errno.ENOTDIR if is_folder else errno.EISDIR, path)
        if is_folder and self.entries(path):
            raise error(errno.ENOTEMPTY, path)
        if _is_folder(copy := HELD + path):
            os.rmdir(copy)
        elif os.path.lexists(copy):
            os.unlink(copy)
        self._hide(path)
        return None

    def rename(self, source: str, target: str) -> None:
        os.lstat(self.current(source))
        if source == target:
            return
        is_folder = _is_folder(self.current(source))
        if self.is_held(target) and os.path.lexists(self.current(target)):
            self.remove(target, is_folder)
        move(os.replace, self._copy_whole(source), self._place(target))
        if self.is_held(source):
            self._hide(source)

    def _is_new(self, path: str) -> bool:
        """Whether it, or the nearest folder around it that exists, was made by the program."""
        while not os.path.lexists(self.current(path)):
            path = os.path.dirname(path)
        return self.current(path) != path

    def _copy_whole(self, path: str) -> str:
        if self.is_held(path) and _is_folder(self.current(path)):
            for name in self.entries(path):
                self._copy_whole(os.path.join(path, name))
        return self.to_change(path)

    def _place(self, path: str) -> str:
        if not self.is_held(path):
            return path
        folder = os.path.dirname(path)
        if not os.path.isdir(self.current(folder)):
            raise error(errno.ENOENT, path)
        os.makedirs(HELD + folder, exist_ok=True)
        return HELD + path

    def _hide(self, path: str) -> None:
        if os.path.lexists(path):
            os.makedirs(HELD + os.path.dirname(path), exist_ok=True)
            with open(_REMOVED, "ab", buffering=0) as file:
                file.write(os.fsencode(path) + b"\0")

    def _is_removed(self, path: str) -> bool:
        size = os.path.getsize(_REMOVED) if os.path.exists(_REMOVED) else 0
        if size != self._removed[0]:
            self._removed = size, frozenset(removed())
        while size and path:
            if path in self._removed[1]:
                return True
            path = path.rpartition("/")[0]
        return False


def removed() -> list[str]:
    """Lists the real files and folders that the program believes it has removed."""
    listed = _REMOVED.read_bytes() if _REMOVED.exists() else b""
    return os.fsdecode(listed).split("\0")[:-1]


def outward(path: str) -> str:
    """Returns the path by which the program knows a copy."""
    return path.removeprefix(HELD) or "/" if is_within(path, [HELD]) else path


def error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _parts(path: str) -> list[str]:
    """Lists them from the last to the first."""
    return [it for it in reversed(path.split("/")) if it not in ("", ".")]


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
