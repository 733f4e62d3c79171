"""Notices when Python reads an array that may hold a kernel's stand-in zeros.

Numbers cannot be followed through Python and NumPy. So after such a read, every value
that Python hands to JAX is doubtful. A read that only prints or checks is harmless.
"""

from __future__ import annotations

import ast
import ctypes
import functools
import linecache
import os
import sys
from collections.abc import Callable
from types import FrameType

import jax
import numpy as np

from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.host.paths import DRIVER
from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.integers.origins import Origin, Origins

_LIBRARIES = tuple(os.path.dirname(m.__file__ or "") + os.sep for m in (jax, np))
# JAX's functions that turn an array into text.
_FORMATTERS = {"__format__", "__repr__", "__str__", "_format_print_callback"}
# In Python 3.11's `PyTypeObject`, this many pointers come before `tp_as_buffer`.
_BUFFER_SLOT = 20


def install(origins: Origins) -> None:
    def note(array: jax.Array) -> None:
        is_news = origins.host is Origin.CLEAN and origins.of(array) > Origin.CLEAN
        if is_news and not _is_harmless(sys._getframe(1)):
            origins.host = Origin.DOUBTFUL

    before_each(note)


def before_each(note: Callable[[jax.Array], None]) -> None:
    """Has `note` called with each array that Python is about to read."""
    # Every conversion to a number, a list or a NumPy array goes through this property.
    array_class, value = (
        jax_internals.array_class.get(),
        jax_internals.array_value.get(),
    )

    def read(array: jax.Array) -> object:
        note(array)
        return value.__get__(array)

    jax_internals.array_value.set(property(read))

    def export(
        original: Original[T], array: jax.Array, *args: object, **kwargs: object
    ) -> T:
        note(array)
        return original(array, *args, **kwargs)

    around(array_class, "__dlpack__")(export)
    # On the CPU, NumPy takes a short cut through the buffer protocol.
    if sys.version_info >= (3, 12):
        around(array_class, "__buffer__")(export)
    else:
        _remove_buffer_protocol(array_class)


def _remove_buffer_protocol(array_class: type) -> None:
    """Python 3.11 cannot wrap the protocol. A TPU's arrays do not offer it anyway."""
    slots = ctypes.cast(id(array_class), ctypes.POINTER(ctypes.c_void_p))
    if functions := slots[_BUFFER_SLOT]:
        ctypes.c_void_p.from_address(functions).value = None


def _is_harmless(reader: FrameType) -> bool:
    """Whether the value that is being read cannot reach the program's variables."""
    frame: FrameType | None = reader
    while frame is not None and _is_this_hook(frame):
        frame = frame.f_back
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        if frame.f_code.co_name in _FORMATTERS:
            return True
        frame = frame.f_back
    if frame is None:
        return False
    # Under the driver's hooks, JAX reads arrays to move them or to compile them in.
    file = frame.f_code.co_filename
    return file.startswith(DRIVER) or frame.f_lineno in _discarding_lines(file)


def _is_this_hook(frame: FrameType) -> bool:
    return frame.f_code.co_filename in (__file__, around.__code__.co_filename)


@functools.cache
def _discarding_lines(file: str) -> set[int]:
    """Returns the lines that hold nothing but a check or a `print`."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return set()
    discarding: set[int] = set()
    others: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.stmt) and _discards(node):
            discarding.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
        elif isinstance(node, ast.stmt | ast.NamedExpr):
            others.add(node.lineno)
    return discarding - others


def _discards(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name == "print" or name.startswith("assert")
    return isinstance(statement, ast.Assert)
