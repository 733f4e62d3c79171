"""Finds the plain values that a kernel function was specialized with.

They tell the variants of a kernel apart, in this run and in later ones. So a value is
kept only if it can be written the same way in every run, which rules out `repr`.
"""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

import jax.numpy as jnp
import numpy as np

from cyclelens_driver.pallas import frames

# Names with their values, each written as Python would write it.
Parameters = tuple[tuple[str, str], ...]

# Values are looked for this many levels inside a closure, a dataclass or a list.
_DEEPEST = 3
# A longer list, or a larger table, is data and not a setting.
_MOST_ITEMS = 32


def of_kernel(kernel: Callable[..., object]) -> Parameters:
    """Lists its `partial` arguments, its defaults and the outer variables it reads."""
    found: dict[str, str] = {}
    for name, value in _bindings(kernel, _DEEPEST):
        for path, text in _flattened(name, value, _DEEPEST):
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


def _bindings(kernel: Any, depth: int) -> list[tuple[str, object]]:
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
        return list(bound.items())

    code = kernel.__code__
    names = code.co_varnames[: code.co_argcount]
    given = {**dict(zip(names, positional, strict=False)), **bound}
    defaults = dict(zip(names[::-1], (kernel.__defaults__ or ())[::-1], strict=False))
    cells = dict(_cells(kernel))
    outer = {
        n: kernel.__globals__[n] for n in _globals(code) if n in kernel.__globals__
    }
    values = {**outer, **cells, **defaults, **(kernel.__kwdefaults__ or {}), **given}
    if hasattr(values.get("self"), "__dict__"):
        values["self"] = vars(values["self"])
    # The order in which keywords were passed means nothing.
    found = sorted(values.items(), key=lambda item: item[0])
    # A kernel may be a thin wrapper around the function that has the parameters.
    for _, inner in tuple(found) if depth > 0 else ():
        is_closure = isinstance(inner, FunctionType) and inner.__closure__
        if is_closure or isinstance(inner, functools.partial):
            found += [b for b in _bindings(inner, depth - 1) if b[0] not in values]
    return found


def _is_users_function(value: object) -> bool:
    return isinstance(value, FunctionType) and frames.is_user_file(
        value.__code__.co_filename
    )


def _cells(function: FunctionType) -> Iterator[tuple[str, object]]:
    cells = function.__closure__ or ()
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:
            # The variable has not been assigned yet.
            continue


@functools.cache
def _globals(code: CodeType) -> frozenset[str]:
    """Names the globals that this code reads. One that it also assigns is a counter."""
    instructions = list(dis.get_instructions(code))
    read = {i.argval for i in instructions if i.opname == "LOAD_GLOBAL"}
    read.update(*(_globals(c) for c in code.co_consts if isinstance(c, CodeType)))
    assigned = {i.argval for i in instructions if i.opname == "STORE_GLOBAL"}
    return frozenset(read - assigned)


def _flattened(name: str, value: object, depth: int) -> Iterator[tuple[str, str]]:
    """Yields a value, or else each of its fields, as in `sizes.block_q`."""
    fields = _fields(value)
    if fields is None:
        text = _written(value, depth)
        # A helper that is called by its own name is no setting.
        if text is not None and not (callable(value) and text == name):
            yield name, text
    elif depth > 0 and len(fields) <= _MOST_ITEMS:
        for key, item in sorted(fields.items()):
            yield from _flattened(f"{name}.{key}", item, depth - 1)


def _fields(value: object) -> dict[str, object] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, Mapping):
        return {key: item for key, item in value.items() if isinstance(key, str)}
    return None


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
