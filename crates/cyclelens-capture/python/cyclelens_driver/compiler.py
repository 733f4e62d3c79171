"""Compiles kernels with libtpu for a device that is not there."""

from __future__ import annotations

import functools
import math
import os
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from . import frames, locations, reuse
from .events import Events
from .kernel import Kernel
from .request import SCRATCH, Request

# The dump's files are named after the jitted function or the call's name.
_PROGRAM = "cyclelens_kernel"
_DUMP = SCRATCH / "dump"


class Compiler:
    def __init__(self, request: Request, events: Events) -> None:
        self._request = request
        self._events = events

    def compile(self, number: int, kernel: Kernel) -> None:
        """Leaves the dump in the folder `number`, or reports why there is none."""
        devices = self._devices
        self._events.emit("compiling", number=number)
        folder = self._request.kernel_folder(number)
        with locations.watch_lowering() as seen, jax.enable_x64(kernel.x64):
            try:
                lowered = _lower(kernel, devices)
                key = reuse.key(seen, lowered.as_text(), str(self._request.topology))
                earlier = self._request.compiled.get(key)
                is_reused = bool(earlier and reuse.restore(seen, Path(earlier), folder))
                hlo = "" if is_reused else lowered.compile().as_text()
            except Exception as error:
                self._collect_dump(None)
                # JAX gives an error of Mosaic's the traceback of the op that failed.
                stack = seen.failed_at or frames.of_exception(error)
                self._events.emit(
                    "failed",
                    number=number,
                    message=f"{type(error).__name__}: {error}",
                    stack=[frame._asdict() for frame in stack],
                )
                return
        if not is_reused:
            self._collect_dump(folder)
            (folder / "hlo.txt").write_text(_without_frames(hlo), encoding="utf-8")
            reuse.remember(seen, folder)
        (folder / "mlir.txt").write_text(seen.mlir, encoding="utf-8")
        files = sorted({f.file for tags in seen.tags.values() for s in tags for f in s})
        self._events.emit(
            "compiled",
            number=number,
            matmuls=seen.matmuls,
            files=files,
            key=key,
            is_reused=is_reused,
        )

    @functools.cached_property
    def _devices(self) -> list[Any]:
        """Loads libtpu: as late as can be, so that the program's own flags count."""
        request = self._request
        own = os.environ.get("LIBTPU_INIT_ARGS", "").split()
        _DUMP.mkdir(exist_ok=True)
        dumps = [f"--xla_jf_dump_to={_DUMP}", f"--xla_sc_dump_bundles_to={_DUMP}"]
        os.environ.update(
            LIBTPU_INIT_ARGS=" ".join([*own, *dumps, *request.libtpu_flags]),
            TPU_SKIP_MDS_QUERY="1",
            ALLOW_MULTIPLE_LIBTPU_LOAD="1",
            TPU_WORKER_HOSTNAMES="localhost",
            TPU_ACCELERATOR_TYPE=request.accelerator_type,
        )
        self._events.emit("loading")
        try:
            return list(
                topologies.get_topology_desc(str(request.topology), "tpu").devices
            )
        except Exception as error:
            self._events.fail("no-target", f"{type(error).__name__}: {error}")

    def _collect_dump(self, folder: Path | None) -> None:
        """Empties libtpu's folder, keeping the kernel's own files in `folder`."""
        for path in _DUMP.iterdir():
            if folder is not None and _PROGRAM in path.name:
                shutil.move(path, folder / path.name)
            elif path.is_file():
                path.unlink()


def _without_frames(hlo: str) -> str:
    """Drops the module's table of stack frames, which are all this driver's."""
    head, _, rest = hlo.partition("\n")
    starts = [at for at in (rest.find("\n%"), rest.find("\nENTRY")) if at >= 0]
    return f"{head}\n{rest[min(starts, default=0) :]}"


def _lower(kernel: Kernel, devices: list[Any]) -> Any:
    params = {**kernel.params, "interpret": False, "debug": False}
    params["out_avals"] = tuple(_unsharded(aval) for aval in params["out_avals"])

    def launch(*operands: Any) -> Any:
        with jax.named_scope(_PROGRAM):
            return kernel.primitive.bind(*operands, **params)

    sizes = tuple(kernel.mesh_axes.values())
    if math.prod(sizes) > len(devices):
        raise ValueError(
            f"the kernel runs on {math.prod(sizes)} devices, and cyclelens compiles "
            f"for at most {len(devices)}. Estimate it with a smaller mesh."
        )
    if sizes:
        grid = np.array(devices[: math.prod(sizes)]).reshape(sizes)
        mesh = Mesh(grid, tuple(kernel.mesh_axes))
        whole = PartitionSpec()
        sharding: Any = NamedSharding(mesh, whole)
        program = jax.shard_map(
            launch, mesh=mesh, in_specs=whole, out_specs=whole, check_vma=False
        )
    else:
        sharding = jax.sharding.SingleDeviceSharding(devices[0])
        program = launch
    operands = [
        jax.ShapeDtypeStruct(aval.shape, aval.dtype, sharding=sharding)
        for aval in kernel.avals
    ]
    return jax.jit(program, keep_unused=True).lower(*operands)


def _unsharded(aval: Any) -> Any:
    """Drops what ties a type to the program's mesh of CPU devices."""
    if type(aval) is not jax.core.ShapedArray:
        return aval
    return jax.core.ShapedArray(aval.shape, aval.dtype, memory_space=aval.memory_space)
