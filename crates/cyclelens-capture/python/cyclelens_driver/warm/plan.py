"""The steps of a program's opening, and the conditions under which each was taken."""

from __future__ import annotations

import builtins
import dataclasses
import json
import os
import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

from cyclelens_driver.protocol.request import SCRATCH
from cyclelens_driver.warm import jax_settings

# A run leaves its own plan here. A worker finds the one that it is to follow.
_FILE = SCRATCH / "plan.json"
# Each run has another private folder, so a stored plan names it by this.
_SCRATCH_MARK = "<cyclelens-scratch>"
# The classes of `unittest.mock` that may stand in `sys.modules` for a package.
MOCKS = ("Mock", "MagicMock")


@dataclass(frozen=True)
class Step:
    """One import of a library, with all that the program has done to prepare it."""

    module: str
    # What the program has changed since the last step. A removed variable is None.
    variables: dict[str, str | None]
    # What it has put in `sys.modules` since then: None, or the name of one of `MOCKS`.
    stubs: dict[str, str | None]
    # The settings of JAX that it has changed since then.
    settings: dict[str, Any]
    # The rest is as it is now, unless it is given.
    folder: str = field(default_factory=lambda: os.getcwd())
    path: list[str] = field(default_factory=lambda: [*sys.path])
    argv: list[str] = field(default_factory=lambda: [*sys.argv])
    warning_filters: list[list[Any]] = field(default_factory=lambda: _filters())

    def can_be_stored(self) -> bool:
        values = (*self.path, *self.argv, *self.settings.values())
        return all(type(it) in (str, int, float, bool, type(None)) for it in values)

    def prepare(self) -> None:
        """Does in a worker what the program did. It fails if that cannot be done."""
        for name, value in self.variables.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        for name, kind in self.stubs.items():
            stub: Any = kind and getattr(sys.modules["unittest.mock"], kind)()
            sys.modules[name] = stub
        jax_settings.write(self.settings)
        os.chdir(self.folder)
        sys.path[:], sys.argv[:] = self.path, self.argv
        known = _filters()
        for added in reversed([it for it in self.warning_filters if it not in known]):
            action, message, category, module, line = added
            kind_of_warning = getattr(builtins, category.removeprefix("builtins."))
            warnings.filterwarnings(action, message, kind_of_warning, module, line)
        if Step(self.module, self.variables, self.stubs, self.settings) != self:
            raise ValueError("its conditions cannot be made again")


@dataclass(frozen=True)
class Plan:
    # The file that this process runs. It is another than cyclelens started if that is a wrapper.
    python: str
    # Whether Linux held back the run's writes, and not Python.
    has_overlay: bool
    steps: list[Step]

    @staticmethod
    def read() -> Plan:
        text = _FILE.read_text("utf-8").replace(_SCRATCH_MARK, _scratch_in_json())
        fields = json.loads(text)
        return Plan(steps=[Step(**it) for it in fields.pop("steps")], **fields)

    def write(self) -> None:
        fields = {**vars(self), "steps": list(map(dataclasses.asdict, self.steps))}
        text = json.dumps(fields).replace(_scratch_in_json(), _SCRATCH_MARK)
        # cyclelens may look at any moment.
        (unfinished := _FILE.with_suffix(".part")).write_text(text, "utf-8")
        os.replace(unfinished, _FILE)


def _scratch_in_json() -> str:
    return json.dumps(str(SCRATCH))[1:-1]


def _filters() -> list[list[Any]]:
    return list(map(_describe_filter, warnings.filters))


def _describe_filter(entry: tuple[Any, ...]) -> list[Any]:
    action, message, category, module, line = entry
    message, module = (getattr(it, "pattern", it) or "" for it in (message, module))
    return [action, message, f"{category.__module__}.{category.__name__}", module, line]
