"""Lets the program rename a file across the borders that our protection has drawn.

A careful program writes a temporary file and then renames it into place. The two may now
be in different mounts, between which the system renames nothing.
"""

from __future__ import annotations

import errno
import os
import shutil
from typing import Any

from cyclelens_driver.host.patch import Original, around


def install() -> None:
    for name in ("rename", "replace"):
        around(os, name)(move)


def move(rename: Original[None], src: Any, dst: Any, **folders: int | None) -> None:
    try:
        rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or any(folders.values()):
            raise
        source, target = os.fsdecode(src), os.fsdecode(dst)
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        # As with a rename, only an empty folder gives way, and only to a folder.
        if os.path.lexists(target):
            (os.rmdir if is_folder else os.unlink)(target)
        if is_folder:
            shutil.copytree(source, target, symlinks=True)
            shutil.rmtree(source)
        else:
            shutil.copy2(source, target, follow_symlinks=False)
            os.unlink(source)
