"""Fits the TPU's flags and profiler options to the chip and to the installed libtpu.

It also reports the p-states that they ask for, since a trace does not record its clock.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import jax
from jaxlib.mlir import ir

from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas import p_state
from cyclelens_driver.pallas.compile import libtpu
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import Recording

if TYPE_CHECKING:
    from jaxlib.xla_client import CompileOptions

_SETS = "tpu_perf_counter_sets"


def add_flags(recording: Recording, reporter: Reporter) -> None:
    """libtpu ends the process if it is given a flag that it does not know."""
    flags = os.environ.get("LIBTPU_INIT_ARGS", "").split()
    for flag in (it for it in recording.libtpu_flags if it not in flags):
        if libtpu.knows(flag.removeprefix("--").partition("=")[0]):
            flags.append(flag)
        else:
            reporter.warn(
                f"The installed libtpu has no `{flag}`, so the capture was made without it. "
                "Upgrade it with `pip install -U 'jax[tpu]'`."
            )
    os.environ["LIBTPU_INIT_ARGS"] = " ".join(flags)


def report_flags(reporter: Reporter) -> None:
    flags = os.environ.get("LIBTPU_INIT_ARGS", "").split()
    reporter.emit(events.PState(None, p_state.asked_for(flags, ())))


def report_options(
    module: ir.Module, options: CompileOptions, reporter: Reporter
) -> None:
    name = ir.StringAttr(module.operation.attributes["sym_name"]).value
    asked = p_state.asked_for((), options.env_option_overrides)
    reporter.emit(events.PState(name, asked))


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
