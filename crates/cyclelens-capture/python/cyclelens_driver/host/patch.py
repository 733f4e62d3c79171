"""Wraps a library's function in one of ours."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
# The function that a hook has replaced, by the type of its result.
Original = Callable[..., T]
# It gets the original as its first argument, and then the call's own.
Hook = Callable[..., object]


def around(owner: object, name: str) -> Callable[[Hook], None]:
    """Replaces `owner.name` by the decorated hook, and no other name for it.

    This is for public names. A private one is a `Part`.
    """
    original = getattr(owner, name)
    return lambda hook: setattr(owner, name, wrapped(original, hook))


def wrapped(original: Original[object], hook: Hook) -> Callable[..., object]:
    # A method that is written in C++ may have None for a name, which no function accepts.
    names = [n for n in functools.WRAPPER_ASSIGNMENTS if getattr(original, n, None)]

    @functools.wraps(original, assigned=names)
    def patched(*args: object, **kwargs: object) -> object:
        return hook(original, *args, **kwargs)

    return patched
