"""Ties each Pallas call to its kernel function, and to the line that launches it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TypeAlias

from jax.extend import source_info_util

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.host.paths import portable
from cyclelens_driver.pallas import frames, jax_internals, parameters, sites
from cyclelens_driver.pallas.equations import Params
from cyclelens_driver.pallas.hooks import locations
from cyclelens_driver.protocol.frame import Frame

# The most library frames between a user's `pl.pallas_call` or `pl.kernel` and us.
_LIBRARY_FRAMES = 6
_Function: TypeAlias = Callable[..., object]


def install() -> None:
    @jax_internals.pallas_call.around
    def _(
        original: Original[T], kernel: _Function, *args: object, **kwargs: object
    ) -> T:
        return original(kernel, *args, **_tagged(kernel, kwargs))

    @jax_internals.mpmd_map.around
    def _(
        original: Original[_Function],
        bodies: Sequence[tuple[object, _Function]],
        /,
        *args: object,
        **kwargs: object,
    ) -> _Function:
        call = original(bodies, *args, **_tagged(bodies[0][1], kwargs))

        def with_real_traceback(*operands: object) -> object:
            with locations.traced_at(()):
                return call(*operands)

        return with_real_traceback


def _tagged(kernel: _Function, kwargs: Params) -> Params:
    launch = frames.callers(within=_LIBRARY_FRAMES) or frames.of_traceback(
        source_info_util.current().traceback
    )
    site = sites.Site(_definition(kernel), launch, parameters.of_kernel(kernel))
    return {**kwargs, "metadata": sites.tie(site, kwargs.get("metadata"))}


def _definition(kernel: _Function) -> Frame | None:
    kernel = inspect.unwrap(kernel)
    while isinstance(kernel, functools.partial):
        kernel = inspect.unwrap(kernel.func)
    code = getattr(kernel, "__code__", None)
    if code is None:
        code = getattr(type(kernel).__call__, "__code__", None)
    if code is None or not frames.is_user_file(code.co_filename):
        return None
    name = code.co_qualname.replace(".<locals>", "")
    return Frame(portable(code.co_filename), code.co_firstlineno, function=name)
