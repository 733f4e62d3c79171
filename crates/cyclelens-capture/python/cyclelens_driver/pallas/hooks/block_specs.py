"""Remembers where each `BlockSpec` was written, so that its waits can go there."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.pallas import frames, jax_internals, sites
from cyclelens_driver.pallas.hooks import locations
from cyclelens_driver.protocol import events

if TYPE_CHECKING:
    from jax.experimental import pallas as pl

_SITE = "_cyclelens_site"


def install() -> None:
    @jax_internals.init_block_spec.around
    def _(original: Original[None], spec: pl.BlockSpec) -> None:
        original(spec)
        # This function, its wrapper and `__init__` lie between here and the user's code.
        setattr(spec, _SITE, frames.callers(within=3)[:1])

    @jax_internals.replace_block_spec.around
    def _(original: Original[T], spec: pl.BlockSpec, **changes: object) -> T:
        copy = original(spec, **changes)
        setattr(copy, _SITE, getattr(spec, _SITE, ()))
        return copy

    @jax_internals.to_block_mapping.around
    def _(
        original: Original[T],
        spec: pl.BlockSpec,
        origin: str,
        *args: object,
        **kwargs: object,
    ) -> T:
        name = sites.OperandName(origin)
        name.block_spec = getattr(spec, _SITE, ())
        return original(spec, name, *args, **kwargs)

    if jax_internals.to_block_spec.exists():

        @jax_internals.to_block_spec.around
        def _(original: Original[T], mapping: jax_internals.BlockMapping) -> T:
            spec = original(mapping)
            setattr(spec, _SITE, sites.of_block_spec(mapping))
            return spec

    jax_internals.wait_for_input.around(_wait_at_spec)
    jax_internals.wait_for_output.around(_wait_at_spec)


def _wait_at_spec(original: Original[T], buffer: Any, *args: object) -> T:
    site = getattr(buffer.spec, _SITE, ())
    if not site:
        return original(buffer, *args)
    window = buffer.window_ref
    if window is None or not buffer.is_buffered:
        return original(buffer, *args)
    size = math.prod(window.shape) * window.dtype.itemsize
    count = buffer.buffer_count
    operand = events.Pipelined(site[0], count, size // count, bool(buffer.is_output))
    with locations.traced_at(site, operand):
        return original(buffer, *args)
