"""Makes the window of PyTorch's own profiler the capture's, and leaves out Inductor's trials."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import ProfilerActivity

from cyclelens_driver.host.imports import on_import
from cyclelens_driver.host.patch import Original, around
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol.request import Recording, Request
from cyclelens_driver.record.window import Window
from cyclelens_driver.triton.pytorch import torch_internals

if TYPE_CHECKING:
    import torch


def install(
    request: Request, recording: Recording, reporter: Reporter, window: Window
) -> Callable[[], None]:
    torch_internals.FOR_RECORDINGS.require()

    @torch_internals.init_profile.around
    def _(
        original: Original[None],
        profile: torch.profiler.profile,
        *args: object,
        **kwargs: object,
    ) -> None:
        original(profile, *args, **kwargs)
        # Inductor's own timing needs the GPU's events.
        if ProfilerActivity.CUDA in profile.activities and not window.is_in_trial:
            reporter.warn(
                "A GPU takes one profiler at a time, so the program's `torch.profiler` "
                "has recorded only the CPU."
            )
            profile.activities, profile.use_device = {ProfilerActivity.CPU}, None

    @torch_internals.start_trace.around
    def _(original: Original[None], profile: torch.profiler.profile) -> None:
        original(profile)
        # A profiler that is left during its warm-up starts and stops once more, around nothing.
        action = getattr(profile, "current_action", None)
        if not window.is_in_trial and getattr(action, "name", None) != "WARMUP":
            opened.add(id(profile))
            window.open_own()

    @torch_internals.stop_trace.around
    def _(original: Original[None], profile: torch.profiler.profile) -> None:
        original(profile)
        if id(profile) in opened:
            opened.remove(id(profile))
            window.close_own()

    opened: set[int] = set()
    if recording.step == "optimizer.step":
        register_optimizer_step_post_hook(lambda *_: window.note_run("optimizer.step"))
    for module in torch_internals.TRIALS:
        on_import(module, functools.partial(_mark_trials, module, window))
    return lambda: None


def _mark_trials(module: str, window: Window) -> None:
    for name, method in torch_internals.TRIALS[module].items():
        owner = getattr(sys.modules[module], name, None)
        if owner is not None and method in vars(owner):
            around(owner, method)(window.as_trial)
