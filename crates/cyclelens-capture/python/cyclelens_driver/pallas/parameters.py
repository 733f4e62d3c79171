"""Finds the plain values that a kernel function was specialized with.

They tell the variants of a kernel apart, in this run and in later ones. So a value is
kept only if it can be written the same way in every run, which rules out `repr`.

Only what the kernel reads is kept. Where that cannot be told, the value is left out, and a
digest of the kernel's code tells the variants apart.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Container, Iterator
from types import FunctionType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from cyclelens_driver.host import field_use
from cyclelens_driver.host.field_use import WHOLE, Use
from cyclelens_driver.pallas import frames

# Names with their values, each written as Python would write it.
Parameters = tuple[tuple[str, str], ...]

# Values are looked for this many levels inside a closure, a dataclass or a list.
_DEEPEST = 3
# A longer list, or a larger table, is data and not a setting.
_MOST_ITEMS = 32


class _Binding(NamedTuple):
    name: str
    value: object
    use: Use
    # The attributes and strings in the code that may get the value.
    mentions: Container[str]


def of_kernel(kernel: Callable[..., object]) -> Parameters:
    """Lists what it reads of its `partial` arguments, its defaults and outer variables."""
    found: dict[str, str] = {}
    for binding in _bindings(kernel, _DEEPEST):
        for path, text in _read(binding, _DEEPEST):
            found.setdefault(path, text)
    return tuple(found.items())


def of_options(options: object) -> Parameters:
    """Lists those of a kernel's compiler parameters that are not at their defaults."""
    if not dataclasses.is_dataclass(options):
        return ()
    return tuple(
        parameter
        for field in dataclasses.fields(options)
        if (value := getattr(options, field.name, None)) is not None
        and _written(value, _DEEPEST) != _written(field.default, _DEEPEST)
        for parameter in _flattened(field.name, value, _DEEPEST)
    )


def _bindings(kernel: Any, depth: int) -> list[_Binding]:
    positional: tuple[object, ...] = ()
    bound: dict[str, object] = {}
    kernel = inspect.unwrap(kernel)
    while isinstance(kernel, functools.partial):
        positional, bound = kernel.args + positional, {**kernel.keywords, **bound}
        kernel = inspect.unwrap(kernel.func)
    if inspect.ismethod(kernel):
        positional, kernel = (kernel.__self__, *positional), kernel.__func__
    elif not isinstance(kernel, FunctionType):
        positional, kernel = (kernel, *positional), type(kernel).__call__
    if not _is_users_function(kernel):
        return [_Binding(name, it, WHOLE, ()) for name, it in bound.items()]

    code = kernel.__code__
    names = code.co_varnames[: code.co_argcount]
    given = {**dict(zip(names, positional, strict=False)), **bound}
    defaults = dict(zip(names[::-1], (kernel.__defaults__ or ())[::-1], strict=False))
    outer = field_use.outer_variables(kernel)
    values = {**outer, **defaults, **(kernel.__kwdefaults__ or {}), **given}
    uses, mentions = (
        field_use.uses(code),
        field_use.mentions(kernel, values.values(), frames.is_user_file),
    )
    if hasattr(values.get("self"), "__dict__"):
        values["self"] = vars(values["self"])
    declared = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    collector = inspect.getargs(code).varkw
    if collector in uses:
        rest = {name: it for name, it in bound.items() if name not in declared}
        collected = field_use.fields_read(rest, uses[collector], mentions)
        uses = {**{name: use for name, _, use in collected}, **uses}
    # The order in which keywords were passed means nothing.
    found = [
        _Binding(it, values[it], uses[it], mentions)
        for it in sorted(values)
        if it in uses
    ]
    # A kernel may be a thin wrapper around the function that has the parameters.
    for _, inner, *_ in tuple(found) if depth > 0 else ():
        is_closure = isinstance(inner, FunctionType) and inner.__closure__
        if is_closure or isinstance(inner, functools.partial):
            found += [it for it in _bindings(inner, depth - 1) if it.name not in values]
    return found


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and frames.is_user_file(
        value.__code__.co_filename
    )


def _read(binding: _Binding, depth: int) -> Iterator[tuple[str, str]]:
    """Yields a value, or else those of its fields that the kernel reads."""
    name, value, use, mentions = binding
    fields = field_use.fields(value)
    if fields is None:
        # Of a list that has text in it, only the items that are taken are safe to keep.
        if (
            isinstance(value, tuple | list)
            and not use.is_whole
            and field_use.texts(value)
        ):
            for at in use.parts:
                if isinstance(at, int) and -len(value) <= at < len(value):
                    yield from _flattened(f"{name}[{at}]", value[at], 0)
        else:
            yield from _flattened(name, value, depth)
        return
    for key, item, inner in (
        field_use.fields_read(fields, use, mentions) if depth > 0 else ()
    ):
        yield from _read(_Binding(f"{name}.{key}", item, inner, mentions), depth - 1)


def _flattened(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Yields a value, or else each of its fields, as in `sizes.block_q`."""
    fields = field_use.fields(value)
    if fields is None:
        text = _written(value, depth)
        # A helper that is called by its own name is no setting.
        if text is not None and not (callable(value) and text == name):
            yield name, text
    elif depth > 0 and len(fields) <= _MOST_ITEMS:
        for key, item in sorted(fields.items()):
            yield from _flattened(f"{name}.{key}", item, depth - 1)


def _written(value: object, depth: int) -> str | None:
    """Returns None for a value that is not plain, such as an array."""
    if isinstance(value, enum.Enum):
        return str(value.name)
    if value is None or isinstance(value, int | float | str | np.number | np.bool_):
        return str(value)
    if isinstance(value, np.dtype | type(jnp.float32)):
        return np.dtype(value).name
    if isinstance(value, tuple | list) and depth > 0 and len(value) <= _MOST_ITEMS:
        items = [_written(item, depth - 1) for item in value]
        return None if None in items else f"({','.join(map(str, items))})"
    if isinstance(value, functools.partial):
        return _written(value.func, depth)
    name = getattr(value, "__name__", None) if callable(value) else None
    return name if isinstance(name, str) else None
