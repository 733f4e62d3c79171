"""Fits the TPU's flags and profiler options to the chip and to the installed libtpu."""

from __future__ import annotations

import os

import jax

from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas.compile import libtpu
from cyclelens_driver.protocol.request import Recording

_SETS = "tpu_perf_counter_sets"


def add_flags(recording: Recording, reporter: Reporter) -> None:
    """libtpu ends the process if it is given a flag that it does not know."""
    flags = os.environ.get("LIBTPU_INIT_ARGS", "").split()
    for flag in recording.libtpu_flags:
        if libtpu.knows(flag.removeprefix("--").partition("=")[0]):
            flags.append(flag)
        else:
            reporter.warn(
                f"The installed libtpu has no `{flag}`, so the capture was made without it. "
                "Upgrade it with `pip install -U 'jax[tpu]'`."
            )
    os.environ["LIBTPU_INIT_ARGS"] = " ".join(dict.fromkeys(flags))


def configuration(recording: Recording, reporter: Reporter) -> dict[str, str | bool]:
    """A GPU's tracer records nothing if it is given a key that it does not know."""
    device = jax.local_devices()[0]
    counters = dict(recording.counters)
    if counters and device.device_kind not in recording.sampling_chips:
        reporter.warn(
            f"Sampling counters needs {' or '.join(recording.sampling_chips).lower()}, and this is "
            f"a {device.device_kind}, so none were sampled."
        )
        counters = {}
    if _SETS in counters and not libtpu.knows(_SETS):
        reporter.warn(
            "The installed libtpu has no sets of counters, so those were not sampled. Name "
            "single counters, or upgrade it with `pip install -U 'jax[tpu]'`."
        )
        del counters[_SETS]
    return recording.configuration | counters if device.platform == "tpu" else {}
