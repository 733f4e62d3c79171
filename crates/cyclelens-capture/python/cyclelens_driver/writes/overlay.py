"""Gives this process, and all that it starts, a view of the files in which writes are diverted.

In a mount namespace of its own, everything is made read-only. Each folder, such as `/home`,
is then covered by an overlay file system, which reads from the real folder and writes to
`HELD/home`. Last, the folders that may really be changed are mounted on top.

A user without privileges cannot cover a folder that has another mount inside it. Its
subfolders are covered in its place, and the files directly in it stay read-only.
"""

from __future__ import annotations

import collections
import os
import re
import stat
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from cyclelens_driver.host import log
from cyclelens_driver.protocol.request import SCRATCH
from cyclelens_driver.writes import linux
from cyclelens_driver.writes.places import HELD, is_within, open_up

_NEW_MOUNTS, _NEW_USER = 0x20000, 0x10000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_AT_CURRENT_FOLDER, _AT_RECURSIVE, _READ_ONLY = -100, 0x8000, 1
_CAPABILITY_VERSION = 0x20080522
# A socket cannot be reached through an overlay, and `/run` has those of the system.
_NOT_COVERED = ("/dev", "/proc", "/run", "/sys")
# A host of containers has thousands of folders beside its mounts.
_MOST_OVERLAYS = 128


def enter(root: str, writable: Sequence[str], has_worked: bool = False) -> list[str]:
    """Returns the folders that are covered, or none if the workspace `root` cannot be.

    Where it `has_worked` before, it is not tried first.
    """
    mounts = _mounts()
    folders = [it for it in _to_cover(root, mounts) if not is_within(it, writable)]
    if not is_within(root, folders):
        return []
    if not has_worked and not _is_allowed(folders[0], root):
        return []
    view = _View()
    # Only this user's folders can be copied to take a change, so the way to them is laid now.
    for folder in (root, os.getcwd(), os.path.realpath(os.path.expanduser("~"))):
        if not view.is_privileged and is_within(folder, folders):
            os.makedirs(HELD + folder, exist_ok=True)
    kept = {it: os.open(it, os.O_PATH) for it in writable}
    refused = {}
    for number, folder in enumerate(folders):
        try:
            view.cover(folder, os.path.basename(HELD) + folder, f"work/{number}")
        except OSError as error:
            refused[folder] = error
    for folder, opened in kept.items():
        _mount(_by_number(opened), folder, _BIND | _RECURSIVE)
        os.close(opened)
    inner = [it for it in mounts if mounts[it] and is_within(it, [*writable, "/proc"])]
    for point in (*writable, *inner):
        try:
            _set_read_only(point, False)
        except OSError as error:
            refused[point] = error
    view.finish()
    # The log could not be reached while the private folder was covered.
    for folder, reason in refused.items():
        log.exception(f"{folder} is read-only for the program", reason, "info")
    return [it for it in folders if it not in refused]


class _View:
    """Making one leaves the system's view of the files, for one that is read-only."""

    def __init__(self) -> None:
        user, group = os.geteuid(), os.getegid()
        try:
            linux.call("unshare", _NEW_MOUNTS)
            self.is_privileged = True
        except PermissionError:
            linux.call("unshare", _NEW_MOUNTS | _NEW_USER)
            self.is_privileged = False
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        # Our mounts never reach the system, and those that it makes on demand still reach us.
        _mount(None, "/", _RECURSIVE | _SLAVE)
        _mount(str(SCRATCH), str(SCRATCH), _BIND)
        _set_read_only("/", True)
        _set_read_only(str(SCRATCH), False)
        # This leads to the private folder even while an overlay covers it.
        self._scratch = os.open(SCRATCH, os.O_PATH)

    def cover(self, folder: str, upper: str, work: str) -> None:
        """`upper` gets the changes, and the overlay needs `work`. Both are in `SCRATCH`."""
        scratch = _by_number(self._scratch)
        upper, work = f"{scratch}/{upper}", f"{scratch}/{work}"
        for own in (upper, work):
            os.makedirs(own, exist_ok=True)
        os.chmod(upper, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)
        # Numbers spare us from escaping a path's commas and colons.
        layers = [os.open(it, os.O_PATH) for it in (folder, upper, work)]
        options = "lowerdir={},upperdir={},workdir={}".format(*map(_by_number, layers))
        # `volatile` spares the disk a sync at the end.
        options += ",volatile," + (
            "redirect_dir=on" if self.is_privileged else "userxattr"
        )
        try:
            linux.call("mount", "overlay", folder, "overlay", 0, options)
        finally:
            for layer in layers:
                os.close(layer)
            # The overlay makes folders that nobody may enter, and they must be removed later.
            open_up(work)

    def finish(self) -> None:
        os.close(self._scratch)
        if not self.is_privileged:
            # A user namespace grants every privilege within it, and the program must have none.
            linux.call("capset", struct.pack("=Ii", _CAPABILITY_VERSION, 0), bytes(24))
        os.chdir(os.getcwd())


def _mounts() -> dict[str, bool]:
    """Tells of each mount point whether it can be written to."""
    mounts = {}
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).splitlines():
        fields = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda it: chr(int(it[1], 8)), fields[4])
        # Looking into an `autofs` would mount what is behind it.
        mounts[point] = fields[5].startswith("rw") and " - autofs " not in line
    return mounts


def _to_cover(root: str, mounts: dict[str, bool]) -> list[str]:
    """Chooses the largest folders with no mount inside, beginning with the workspace's."""
    parents = {str(parent) for point in mounts for parent in Path(point).parents}
    chosen, waiting = [], collections.deque([("/", True)])
    while waiting:
        folder, is_writable = waiting.popleft()
        is_writable = mounts.get(folder, is_writable)
        if folder in parents:
            waiting.extend((it, is_writable) for it in _subfolders(folder, mounts))
        elif is_writable:
            chosen.append(folder)
    return sorted(chosen, key=lambda it: not is_within(root, [it]))[:_MOST_OVERLAYS]


def _subfolders(folder: str, mounts: dict[str, bool]) -> Iterator[str]:
    with log.survive(f"{folder} is read-only for the program", "info"):
        for entry in list(os.scandir(folder)):
            if entry.path not in _NOT_COVERED and entry.is_dir(follow_symlinks=False):
                yield entry.path


def _is_allowed(folder: str, root: str) -> bool:
    """Tries it in a child, because a process cannot return from a namespace that is no use."""
    # The other threads would stay in the system's view.
    if len(os.listdir("/proc/self/task")) > 1:
        return False
    owner = os.stat(root)
    is_own = (owner.st_uid, owner.st_gid) == (os.geteuid(), os.getegid())
    # A user namespace knows one user and one group. It can take changes only to their
    # files, and root would lose its access to everyone else's.
    suits_a_user_namespace = is_own and os.geteuid() != 0
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        with log.survive("the system allows no overlay", "info"):
            view = _View()
            if view.is_privileged or suits_a_user_namespace:
                view.cover(folder, "work/trial-upper", "work/trial")
                os._exit(0)
    finally:
        os._exit(1)


def _mount(source: str | None, target: str, flags: int) -> None:
    linux.call("mount", source, target, None, flags, None)


def _set_read_only(point: str, is_read_only: bool) -> None:
    """Only making it read-only reaches the mounts inside it."""
    changes = (_READ_ONLY, 0) if is_read_only else (0, _READ_ONLY)
    attributes = struct.pack("=4Q", *changes, 0, 0)
    flags = _AT_RECURSIVE if is_read_only else 0
    linux.call("mount_setattr", _AT_CURRENT_FOLDER, point, flags, attributes, 32)


def _by_number(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"
