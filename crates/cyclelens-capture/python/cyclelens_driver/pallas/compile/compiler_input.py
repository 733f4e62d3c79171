"""All that one compile hands to libtpu, apart from libtpu's flags."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.hooks.locations import MosaicNotes
from cyclelens_driver.pallas.program import CompilerOptions

if TYPE_CHECKING:
    import jax
    from jax.extend.mlir import ir

# A constant with more elements than this is not printed. Its values reach no schedule.
_LARGEST_CONSTANT = 1 << 16


@dataclass(frozen=True)
class CompilerInput:
    name: str
    # The program in StableHLO. Each kernel is in it as an encoded Mosaic module.
    module: ir.Module
    host_callbacks: tuple[object, ...]
    # Those Mosaic modules, in a form that can be read.
    kernels: list[MosaicNotes]
    topology: str
    devices: list[jax.Device]
    placement: jax_internals.Placement
    options: CompilerOptions

    def text(self) -> str:
        """Describes all but the kernels' code and the source locations."""
        return (
            f"topology: {self.topology}\n"
            f"devices: {[device.id for device in self.devices]}\n"
            f"options: {dict(self.options)}\n"
            f"tuple arguments: {self.placement.has_tuple_arguments}\n"
            f"open shardings: {self.placement.open_inputs} -> {self.placement.open_outputs}\n"
            f"{self.module_text(has_locations=False)}"
        )

    def module_text(self, has_locations: bool) -> str:
        """A kernel's encoded body holds its locations, so it is left out."""
        text = self.module.operation.get_asm(
            enable_debug_info=has_locations, large_elements_limit=_LARGEST_CONSTANT
        )
        return re.sub(r"((?:body|debug_locations)\\22: ?\\22)[^\\]*", r"\1", str(text))

    def digest(self) -> str:
        """Is equal for two inputs that differ only in where their source is."""
        kernels = [[notes.code, notes.numbered_stacks()] for notes in self.kernels]
        return hashlib.sha256(json.dumps([self.text(), kernels]).encode()).hexdigest()
