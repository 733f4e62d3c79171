"""What has changed in the interpreter, kept so that it can be undone and done again.

That covers which modules there are, the names in each, the environment, JAX's settings,
and the lists that steer imports and warnings. It is all that a program's opening can see.
"""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from cyclelens_driver.warm import jax_settings

ABSENT: Any = object()
_Names = MutableMapping[str, Any]


@dataclass(frozen=True)
class Changes:
    # A table, a name in it, and that name's values before and after.
    names: list[tuple[_Names, str, object, object]]
    # The contents of `_lists()`, before and after.
    lists: tuple[list[list[Any]], list[list[Any]]]
    # The settings that have changed, before and after.
    settings: tuple[dict[str, Any], dict[str, Any]]

    def undo(self) -> None:
        jax_settings.write(self.settings[0])
        for table, name, before, _ in self.names:
            _put(table, name, before)
        _fill_lists(self.lists[0])

    def redo(self, main: ModuleType) -> None:
        """`main` has stood for `__main__`, which now takes its place."""
        for table, name, _, after in self.names:
            _put(table, name, sys.modules["__main__"] if after is main else after)
        _fill_lists(self.lists[1])
        jax_settings.write(self.settings[1])


class Snapshot:
    def __init__(self) -> None:
        modules = [
            it for it in sys.modules.values() if issubclass(type(it), ModuleType)
        ]
        # Asking a module that loads lazily for its names in the usual way would load it.
        names = [object.__getattribute__(it, "__dict__") for it in modules]
        self._tables = [(it, dict(it)) for it in (sys.modules, os.environ, *names)]
        self._lists = [list(it) for it in _lists()]
        self._settings = jax_settings.read()

    def changes(self) -> Changes:
        names = [
            (table, name, before.get(name, ABSENT), after)
            for table, before in self._tables
            for name, after in differences(before, table)
        ]
        settings = jax_settings.changed_since(self._settings)
        return Changes(
            names,
            (self._lists, [list(it) for it in _lists()]),
            ({name: self._settings[name] for name in settings}, settings),
        )


def differences(before: _Names, now: _Names) -> Iterator[tuple[str, Any]]:
    """Gives each name that has changed, with its value now or `ABSENT`."""
    for name, value in list(now.items()):
        old = before.get(name, ABSENT)
        # The environment makes its strings anew each time.
        if old is not value and not (now is os.environ and old == value):
            yield name, value
    yield from ((name, ABSENT) for name in before.keys() - now.keys())


def _put(table: _Names, name: str, value: object) -> None:
    if value is ABSENT:
        table.pop(name, None)
    else:
        table[name] = value


def _lists() -> list[Any]:
    return [sys.path, sys.argv, sys.meta_path, sys.path_hooks, warnings.filters]


def _fill_lists(contents: list[list[Any]]) -> None:
    for live, content in zip(_lists(), contents, strict=True):
        live[:] = content
    # Python remembers what it has decided of each warning until the filters are set again.
    with warnings.catch_warnings():
        pass
