"""The slice of TPUs that is compiled for, and the flags that libtpu is loaded with."""

from __future__ import annotations

import itertools
import math
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import jax

from cyclelens_driver.host import log
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas.compile import libtpu
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import SCRATCH, Estimate, Tpu

# The name of every kernel's op starts with this and a dot. libtpu can dump only the ops
# whose names have one given part before their first dot.
KERNEL_OP = "pallas"


class Slice:
    """The smallest slice of the target that has as many devices as the program sees."""

    def __init__(self, estimate: Estimate, reporter: Reporter) -> None:
        self._estimate = estimate
        self._reporter = reporter
        self._lock = threading.Lock()
        self._devices: list[jax.Device] = []
        # The number of chips along each axis. It is known once the devices are.
        self.shape: list[int] = []
        self.flags: list[str] = []

    @property
    def dump(self) -> Path:
        """The folder that libtpu writes in. Each process has its own."""
        return SCRATCH / f"dump-{self._reporter.worker}"

    @property
    def topology(self) -> str:
        return f"{self._estimate.tpu.family}:{'x'.join(map(str, self.shape))}"

    def devices(self, ids: list[int]) -> list[jax.Device]:
        """Returns the compile-only devices that the CPU devices with these ids stand for."""
        with self._lock:
            self._devices = self._devices or self._load()
        if max(ids) >= len(self._devices):
            raise ValueError(
                f"it runs on {max(len(ids), max(ids) + 1)} devices, and the estimate is "
                f"for at most {len(self._devices)}. Ask for more with `--devices`, or "
                "estimate it with a smaller mesh."
            )
        return [self._devices[index] for index in ids]

    def _load(self) -> list[jax.Device]:
        """Loads libtpu as late as possible, when the program has set its own flags."""
        tpu = self._estimate.tpu
        self.shape = _smallest_shape(tpu)
        self.dump.mkdir(exist_ok=True)
        flags = [
            f"--xla_jf_dump_to={self.dump}",
            f"--xla_sc_dump_bundles_to={self.dump}",
        ]
        if not self._estimate.wants_programs:
            # libtpu schedules an op twice more to dump it, which triples a matmul's compile.
            flags.append(f"--xla_jf_dump_only_matching_hlo={KERNEL_OP}*")
        flags += self._estimate.libtpu_flags
        # A worker inherits what its parent has added, which names the parent's folder.
        own = [
            flag
            for flag in os.environ.get("LIBTPU_INIT_ARGS", "").split()
            if flag not in flags and f"={SCRATCH}/dump-" not in flag
        ]
        self.flags = [*own, *flags]
        self._reporter.emit(events.Loading())
        try:
            devices = libtpu.load(self.topology, tpu.accelerator_type, self.flags)
        except Exception as error:
            self._reporter.fail("no-target", log.summary(error))
        self._reporter.emit(events.Loaded())
        return devices


class DescribedSlice(Slice):
    """The same slice, worked out from the target's description and without libtpu."""

    def _load(self) -> list[jax.Device]:
        tpu = self._estimate.tpu
        self.shape = _smallest_shape(tpu)
        self.flags = os.environ.get("LIBTPU_INIT_ARGS", "").split()
        # Devices are numbered along the cores of a chip, then along x, y and z.
        sizes = [*self.shape, 1][:3]
        places = itertools.product(*map(range, [*sizes[::-1], tpu.devices_per_chip]))
        devices = [
            _DescribedDevice(number, [x, y, z], core, tpu.device_kind)
            for number, (z, y, x, core) in enumerate(places)
        ]
        return cast("list[jax.Device]", devices)


class _DescribedBackend:
    """JAX takes a backend that gives no date of its build for a current one."""

    platform = "tpu"
    platform_version = runtime_type = "cyclelens"


@dataclass(frozen=True, eq=False)
class _DescribedDevice:
    """It has what JAX asks of a device to order a mesh and to lower a kernel."""

    id: int
    coords: list[int]
    core_on_chip: int
    device_kind: str
    platform = "tpu"
    process_index = slice_index = 0
    client = _DescribedBackend()


def _smallest_shape(tpu: Tpu) -> list[int]:
    chips = math.ceil(jax.device_count() / tpu.devices_per_chip)
    fitting = (shape for shape in tpu.slices if math.prod(shape) >= chips)
    return next(fitting, tpu.slices[-1])
