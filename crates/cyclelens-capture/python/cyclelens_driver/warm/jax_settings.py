"""JAX's settings, which programs often change between two imports. This does not import JAX."""

from __future__ import annotations

import sys
from typing import Any


def config() -> Any:
    """Returns `jax.config`, or None before JAX is imported."""
    return getattr(sys.modules.get("jax"), "config", None)


def read() -> dict[str, Any]:
    return dict(getattr(config(), "values", {}))


def changed_since(before: dict[str, Any]) -> dict[str, Any]:
    """A setting that an import has added meanwhile does not count."""
    now = read()
    return {name: now[name] for name, old in before.items() if now[name] != old}


def write(values: dict[str, Any]) -> None:
    for name, value in values.items():
        config().update(name, value)
