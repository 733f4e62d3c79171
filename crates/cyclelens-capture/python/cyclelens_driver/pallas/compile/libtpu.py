"""The one module that talks to libtpu, the TPU compiler.

It gives a version and devices, and compiles a lowered program into a folder. All that
comes before it runs on plain JAX, and all that comes after it reads files.

CI has no libtpu, so whatever changes here has not run. Tests replace these functions by
recordings. Importing this module does not import JAX.
"""

from __future__ import annotations

import importlib.metadata
import importlib.util
import mmap
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cyclelens_driver.pallas import jax_internals

if TYPE_CHECKING:
    import jax

    from cyclelens_driver.pallas.compile.compiler_input import CompilerInput


@dataclass(frozen=True)
class Output:
    """What a compile gives besides its dump, which is in the folder that the flags name."""

    # The optimized module as text, with its table of stack frames.
    hlo: str
    # It returns the bytes of HBM that the program needs, by their use.
    memory: Callable[[], dict[str, int]]


def is_installed() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def version() -> str | None:
    return next(
        (it.version for it in importlib.metadata.distributions(name="libtpu")), None
    )


def knows(flag: str) -> bool:
    """Looks for the name in the library itself. Without a library, nothing can refuse it."""
    path = jax_internals.libtpu_path()
    if path is None:
        return True
    with (
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as library,
    ):
        return library.find(flag.encode()) >= 0


def load(topology: str, accelerator_type: str, flags: list[str]) -> list[jax.Device]:
    """Returns the devices of a slice that is not there. A process can call this only once."""
    from jax.experimental import topologies  # noqa: TID251

    os.environ.update(
        LIBTPU_INIT_ARGS=" ".join(flags),
        # Without this, libtpu asks the cloud's metadata server where it runs.
        TPU_SKIP_MDS_QUERY="1",
        ALLOW_MULTIPLE_LIBTPU_LOAD="1",
        TPU_WORKER_HOSTNAMES="localhost",
        TPU_ACCELERATOR_TYPE=accelerator_type,
    )
    devices = topologies.get_topology_desc(topology, "tpu").devices
    return sorted(devices, key=lambda device: device.id)


def compile(given: CompilerInput) -> Output:
    """Compiles as JAX would have, had the program's devices been these."""
    executable = jax_internals.compile_module(
        given.module,
        given.name,
        given.placement.has_tuple_arguments,
        given.placement.open_inputs,
        given.placement.open_outputs,
        given.host_callbacks,
        given.devices[0].client,
        jax_internals.device_list(tuple(given.devices)),
        given.options,
        None,
    )

    def memory() -> dict[str, int]:
        sizes = executable.get_compiled_memory_stats()
        uses = ("argument", "output", "alias", "temp", "generated_code")
        return {use: getattr(sizes, f"{use}_size_in_bytes") for use in uses}

    return Output(executable.hlo_modules()[0].to_string(), memory)
