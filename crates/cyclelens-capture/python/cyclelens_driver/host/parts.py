"""Names the private parts of a library, so that the missing ones can be listed.

    parts = Parts()
    resolve_and_lower = parts.add("jax._src.pjit:_resolve_and_lower")

    @resolve_and_lower.around
    def _(original, *args, **kwargs): ...

Nothing is imported until a part is used.
"""

from __future__ import annotations

import functools
import pkgutil
import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from cyclelens_driver.host.patch import Hook, wrapped


class MissingParts(Exception):
    """The installed version of a library lacks these."""

    def __init__(self, parts: list[Part]) -> None:
        super().__init__(f"it has no {', '.join(f'`{it.path}`' for it in parts)}")


@dataclass(frozen=True)
class Part:
    # A module, a colon, and a name that may have dots.
    path: str
    # Some supported versions lack it, so its users ask whether it `exists`.
    is_optional: bool = False

    def get(self) -> Any:
        try:
            return getattr(self._owner, self._name)
        except (ImportError, AttributeError) as error:
            raise MissingParts([self]) from error

    def __call__(self, *args: object, **kwargs: object) -> Any:
        return self.get()(*args, **kwargs)

    def exists(self) -> bool:
        try:
            self.get()
        except MissingParts:
            return False
        return True

    def around(self, hook: Hook) -> None:
        self.set(wrapped(self.get(), hook))

    def set(self, value: object) -> None:
        """Also reaches the library's modules that have imported the part by its name."""
        if isinstance(self._owner, ModuleType) and self.exists():
            old, library = self.get(), self._owner.__name__.partition(".")[0]
            for name, module in sys.modules.copy().items():
                is_within = name.partition(".")[0] == library
                if is_within and getattr(module, "__dict__", {}).get(self._name) is old:
                    setattr(module, self._name, value)
        self.set_alone(value)

    def set_alone(self, value: object) -> None:
        setattr(self._owner, self._name, value)

    @functools.cached_property
    def _name(self) -> str:
        return self.path.partition(":")[2].rpartition(".")[2]

    @functools.cached_property
    def _owner(self) -> object:
        return pkgutil.resolve_name(self.path.removesuffix(self._name).rstrip("."))


class Parts:
    def __init__(self) -> None:
        self.all: list[Part] = []

    def add(self, path: str, is_optional: bool = False) -> Part:
        self.all.append(Part(path, is_optional))
        return self.all[-1]

    def missing(self) -> list[Part]:
        return [it for it in self.all if not it.is_optional and not it.exists()]

    def require(self) -> None:
        """Fails before anything is patched, and names all that is missing."""
        if missing := self.missing():
            raise MissingParts(missing)
