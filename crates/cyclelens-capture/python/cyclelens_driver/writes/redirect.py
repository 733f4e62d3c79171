"""Has Python's file functions work on `copies`, where Linux gives no overlay."""

from __future__ import annotations

import builtins
import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from cyclelens_driver.host.patch import Hook, Original
from cyclelens_driver.writes.copies import Copies, outward
from cyclelens_driver.writes.entries import Entry, Scan, like

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# What each function does to the path that it is given first.
_READS = ("stat", "access", "chdir", "getxattr", "listxattr", "statvfs")
_CHANGES = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")
_CREATES = ("mkdir", "mkfifo", "mknod")
_LONGEST_PATH_ON_MACOS = 1024


class _Thread(threading.local):
    # A hook is running, whose own calls must reach the real files.
    is_direct = False


_thread = _Thread()


@contextlib.contextmanager
def direct() -> Iterator[None]:
    """Inside this, the functions of `os` see the real files."""
    before, _thread.is_direct = _thread.is_direct, True
    try:
        yield
    finally:
        _thread.is_direct = before


def install(copies: Copies) -> None:
    hooks = _Hooks(copies)
    table: dict[str, Hook] = {
        **dict.fromkeys(_READS, hooks.on(copies.current)),
        **dict.fromkeys(_CHANGES, hooks.on(copies.to_change)),
        **dict.fromkeys(_CREATES, hooks.on(copies.to_create, follows=False)),
        **dict.fromkeys(("lstat", "readlink"), hooks.on(copies.current, follows=False)),
        **dict.fromkeys(("remove", "unlink", "rmdir"), hooks.remove),
        **dict.fromkeys(("rename", "replace"), hooks.rename),
        "lchown": hooks.on(copies.to_change, follows=False),
        "open": hooks.open,
        "link": hooks.link,
        "symlink": hooks.symlink,
        "listdir": hooks.listdir,
        "scandir": hooks.scandir,
        "getcwd": lambda original: outward(original()),
    }
    replaced = {
        id(getattr(os, name)): _hooked(getattr(os, name), hook)
        for name, hook in table.items()
        if hasattr(os, name)
    }
    replaced[id(builtins.open)] = _hooked(builtins.open, _open_file, is_direct=False)
    # Many modules have these functions under names of their own, and so has `import`.
    for module in list(sys.modules.values()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if id(value) in replaced:
                setattr(module, name, replaced[id(value)])
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        able.update([replaced[id(it)] for it in able if id(it) in replaced])


def _hooked(
    original: Original[object], hook: Hook, is_direct: bool = True
) -> Original[object]:
    def call(*args: object, **kwargs: object) -> object:
        if _thread.is_direct:
            return original(*args, **kwargs)
        _thread.is_direct = is_direct
        try:
            return hook(original, *args, **kwargs)
        except OSError as error:
            if isinstance(error.filename, str):
                error.filename = outward(error.filename)
            raise
        finally:
            _thread.is_direct = False

    # Like the original, and unlike a function, this does not become a method in a class.
    return functools.update_wrapper(functools.partial(call), original)


def _open_file(original: Original[object], *args: object, **kwargs: object) -> object:
    if len(args) < 8 and kwargs.get("opener") is None:
        kwargs["opener"] = lambda path, flags: os.open(path, flags, 0o666)
    return original(*args, **kwargs)


class _Hooks:
    """Their parameters have the names that `os` gives them, since callers may use those."""

    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        # The path of each descriptor that `os.open` has given, in case it is a folder's.
        self._folders: dict[int, str] = {}

    def on(self, locate: Callable[[str], str], follows: bool = True) -> Hook:
        """Makes a hook that passes on what `locate` gives for the path."""

        def hook(
            original: Original[object], path: Any, *args: object, **kwargs: Any
        ) -> object:
            if isinstance(path, int) or not os.fspath(path):
                return original(path, *args, **kwargs)
            is_followed = kwargs.get("follow_symlinks", follows)
            resolved = self._resolve(path, kwargs.get("dir_fd"), is_followed)
            return original(like(path, locate(resolved)), *args, **kwargs)

        return hook

    def open(
        self,
        original: Original[int],
        path: Any,
        flags: int,
        mode: int = 0o777,
        *,
        dir_fd: int | None = None,
    ) -> int:
        is_new = flags & os.O_CREAT and flags & os.O_EXCL
        resolved = self._resolve(path, dir_fd, not (is_new or flags & os.O_NOFOLLOW))
        if is_new:
            real = self._copies.to_create(resolved)
        elif flags & _WRITING:
            real = self._copies.to_change(resolved, not flags & os.O_TRUNC)
        else:
            real = self._copies.current(resolved)
        opened = original(real, flags, mode)
        self._folders[opened] = resolved
        return opened

    def remove(
        self, original: Original[None], path: Any, *, dir_fd: int | None = None
    ) -> None:
        resolved = self._resolve(path, dir_fd, False)
        self._copies.remove(resolved, is_folder=original.__name__ == "rmdir")

    def rename(
        self,
        original: Original[None],
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
    ) -> None:
        self._copies.rename(
            self._resolve(src, src_dir_fd, False), self._resolve(dst, dst_dir_fd, False)
        )

    def link(
        self,
        original: Original[None],
        src: Any,
        dst: Any,
        *,
        src_dir_fd: int | None = None,
        dst_dir_fd: int | None = None,
        follow_symlinks: bool = True,
    ) -> None:
        # A link to the real file would be a way to change it.
        source = self._copies.to_change(self._resolve(src, src_dir_fd, follow_symlinks))
        original(source, self._copies.to_create(self._resolve(dst, dst_dir_fd, False)))

    def symlink(
        self,
        original: Original[None],
        src: Any,
        dst: Any,
        target_is_directory: bool = False,
        *,
        dir_fd: int | None = None,
    ) -> None:
        original(src, self._copies.to_create(self._resolve(dst, dir_fd, False)))

    def listdir(self, original: Original[list[str]], path: Any = None) -> list[Any]:
        folder = self._listed(path)
        if not self._copies.has_changes(folder):
            return original(like(path, folder))
        return [like(path, name) for name in self._copies.entries(folder)]

    def scandir(self, original: Original[object], path: Any = None) -> object:
        folder = self._listed(path)
        is_real = isinstance(path, int) or os.path.isdir(path or ".")
        if is_real and not self._copies.has_changes(folder):
            return original(path)
        return Scan([Entry(path, folder, it) for it in self._copies.entries(folder)])

    def _listed(self, path: Any) -> str:
        if isinstance(path, int):
            return self._resolve(".", path, True)
        return self._resolve(path or ".", None, True)

    def _resolve(self, path: Any, folder: int | None, follows: bool) -> str:
        name = os.fsdecode(path)
        if folder is not None and not os.path.isabs(name):
            name = os.path.join(self._folder(folder), name)
        return self._copies.resolve(name, follows)

    def _folder(self, descriptor: int) -> str:
        known = self._folders.get(descriptor)
        # The number may have been closed, and given out again by something other than `os.open`.
        real = known and self._copies.current(known)
        if (
            known
            and real
            and os.path.exists(real)
            and os.path.samefile(descriptor, real)
        ):
            return known
        if sys.platform == "darwin":
            import fcntl

            path = fcntl.fcntl(
                descriptor, fcntl.F_GETPATH, bytes(_LONGEST_PATH_ON_MACOS)
            )
            return os.fsdecode(path.rstrip(b"\0"))
        return os.readlink(f"/proc/self/fd/{descriptor}")
