"""Calls back once the program has imported a package.

Libraries read their environment variables on import, and programs often set them
just before, so the driver imports none of them first.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType


def on_import(
    name: str, after: Callable[[], None], before: Callable[[], None] = lambda: None
) -> None:
    if name in sys.modules:
        after()
    else:
        sys.meta_path.insert(0, _Finder(name, before, after))


@contextlib.contextmanager
def no_collections() -> Iterator[None]:
    """What an import makes lives on, so it is searched for garbage neither now nor later."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(
        self, name: str, before: Callable[[], None], after: Callable[[], None]
    ) -> None:
        self._name, self._before, self._after = name, before, after
        self._searching = False

    def find_spec(
        self,
        fullname: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            # One loader may serve many modules, as pytest's does.
            if module.__name__ != self._name or self not in sys.meta_path:
                execute(module)
                return
            with no_collections():
                self._before()
                execute(module)
                sys.meta_path.remove(self)
                self._after()

        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
