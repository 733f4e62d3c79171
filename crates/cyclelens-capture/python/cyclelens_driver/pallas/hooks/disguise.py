"""Makes the CPU answer a program's checks for a TPU as the target would."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from typing import Any

import jax
import jaxlib
from jax.experimental.pallas import tpu as pltpu

from cyclelens_driver.host.imports import on_import
from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.protocol.request import Tpu

_JAX_INTERNALS = (
    os.path.join(os.path.dirname(jax.__file__), "_src"),
    os.path.dirname(jaxlib.__file__),
)
# The program cannot change these settings. It must stay on the CPU, and a compile that
# came from the cache would leave no dump.
_PINNED = {
    "jax_platforms": "cpu",
    "jax_platform_name": "",
    "jax_enable_compilation_cache": False,
}


def is_known_to_jax(tpu: Tpu) -> bool:
    known = [version.value for version in getattr(pltpu, "ChipVersion", ())]
    return tpu.new_version is None or tpu.new_version in known


def install(tpu: Tpu, libtpu_version: str | None) -> None:
    _pin_configuration(tpu.devices)
    _disguise_devices(tpu)
    on_import(jax_internals.TEST_HELPERS, _disguise_for_tests)
    if libtpu_version is not None:
        _tell_libtpu_version(libtpu_version)

    def on_cpu(backend: object) -> object:
        return "cpu" if backend == "tpu" else backend

    def with_cpu_backend(original: Original[T], backend: object = None) -> T:
        return original(on_cpu(backend))

    for name in ("devices", "device_count", "local_device_count"):
        around(jax, name)(with_cpu_backend)

    @around(jax, "local_devices")
    def _(
        original: Original[T], process_index: int | None = None, backend: object = None
    ) -> T:
        return original(process_index, on_cpu(backend))

    @around(jax, "default_backend")
    def _(original: Original[str]) -> str:
        return "tpu"

    @around(jax.lax, "platform_dependent")
    def _(
        original: Original[T],
        *args: object,
        default: Callable[..., T] | None = None,
        **branches: Callable[..., T],
    ) -> T:
        branch = branches.get("tpu", default)
        return branch(*args) if branch else original(*args, **branches)


def _tell_libtpu_version(installed: str) -> None:
    """Off a TPU machine, JAX assumes the newest libtpu, and writes IR that ours may not read."""

    def numbers(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)]

    if jax_internals.is_libtpu_at_least.exists():
        jax_internals.is_libtpu_at_least.set(
            lambda version: numbers(installed) >= numbers(version)
        )


def _disguise_for_tests() -> None:
    jax_internals.device_under_test.around(lambda _: "tpu")


def _pin_configuration(devices: int) -> None:
    for name, value in _PINNED.items():
        jax.config.update(name, value)
    forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not forced and "JAX_NUM_CPU_DEVICES" not in os.environ:
        jax.config.update("jax_num_cpu_devices", devices)

    @around(jax.config, "update")
    def _(original: Original[None], name: str, val: object) -> None:
        original(name, _PINNED.get(name, val))


def _disguise_devices(tpu: Tpu) -> None:
    device_class: Any = jax.Device
    real_platform = device_class.platform

    def platform(device: jax.Device) -> str:
        # JAX's own code gets the true answer, because it has to run on the CPU.
        if sys._getframe(1).f_code.co_filename.startswith(_JAX_INTERNALS):
            return str(real_platform.__get__(device))
        return "tpu"

    device_class.platform = property(platform)
    device_class.device_kind = property(lambda _: tpu.device_kind)
    device_class.num_cores = property(lambda _: tpu.cores_per_device)
