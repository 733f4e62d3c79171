"""Refuses writes to cloud storage by Orbax's two libraries, since those cannot be diverted."""

from __future__ import annotations

import errno
import functools
import sys
from collections.abc import Callable
from typing import Any

from cyclelens_driver.host import log
from cyclelens_driver.host.imports import on_import
from cyclelens_driver.host.patch import Hook, Original, around

# Gets a path or a URL, and whether it may be written to. Returns the one to use.
Locate = Callable[[str, bool], str]

_SCHEMES = {"gcs": "gs", "gcs_grpc": "gs", "s3": "s3"}
# Making a folder is allowed, since Orbax does so even to read, and that loses nothing.
_EPATH_CHANGES = ("rmdir", "rmtree", "unlink", "rename", "replace", "touch")


def install() -> None:
    on_import("tensorstore", functools.partial(hook_opening, _refuse_remote_writes))
    on_import("etils.epath", _hook_paths)


def is_remote(place: str) -> bool:
    return "://" in place and not place.startswith("file://")


def hook_opening(locate: Locate) -> None:
    """Has TensorStore pass each place in a specification through `locate`, as it opens it."""
    tensorstore = sys.modules["tensorstore"]

    def hook(original: Original[object], spec: Any, **options: Any) -> object:
        fields = spec.to_json() if hasattr(spec, "to_json") else spec
        asked = {**(fields if isinstance(fields, dict) else {}), **options}
        may_write = any(map(asked.get, ("create", "write", "delete_existing")))
        located = _located(fields, lambda place: locate(place, may_write))
        return original(spec if located == fields else located, **options)

    around(tensorstore, "open")(hook)
    around(tensorstore.KvStore, "open")(hook)


def _located(field: object, locate: Callable[[str], str]) -> object:
    if isinstance(field, list):
        return [_located(item, locate) for item in field]
    if isinstance(field, str) and field.startswith("file://"):
        return "file://" + locate(field.removeprefix("file://"))
    if isinstance(field, str) and is_remote(field):
        return locate(field)
    if not isinstance(field, dict):
        return field
    if field.get("driver") == "file":
        return {**field, "path": locate(field.get("path", ""))}
    if scheme := _SCHEMES.get(field.get("driver", "")):
        locate(f"{scheme}://{field.get('bucket')}/{field.get('path', '')}")
    return {name: _located(item, locate) for name, item in field.items()}


def _hook_paths() -> None:
    def change(
        original: Original[object], path: object, *args: object, **kwargs: object
    ) -> object:
        _refuse_remote_writes(str(path), True)
        return original(path, *args, **kwargs)

    def open_file(
        original: Original[object], path: object, mode: str = "r", **kwargs: object
    ) -> object:
        _refuse_remote_writes(str(path), any(letter in mode for letter in "wax+"))
        return original(path, mode, **kwargs)

    def copy(
        original: Original[object],
        path: object,
        dst: object,
        *args: object,
        **kwargs: object,
    ) -> object:
        _refuse_remote_writes(str(dst), True)
        return original(path, dst, *args, **kwargs)

    with log.survive("writes to cloud storage through `etils.epath` are not refused"):
        kind = type(sys.modules["etils.epath"].Path("."))
        hooks: dict[str, Hook] = {
            **dict.fromkeys(_EPATH_CHANGES, change),
            "open": open_file,
            "copy": copy,
        }
        for name, hook in hooks.items():
            around(kind, name)(hook)


def _refuse_remote_writes(place: str, may_write: bool) -> str:
    if may_write and is_remote(place) and not place.startswith("memory://"):
        reason = (
            "an estimate's results are stand-ins, so cyclelens refuses to write them to"
        )
        raise PermissionError(errno.EACCES, reason, place)
    return place
