"""Answers the program's questions to `torch.cuda` as the target GPU would."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable

import torch

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.protocol.request import Gpu
from cyclelens_driver.triton.pytorch import torch_internals
from cyclelens_driver.triton.stand_in import StandIn

_DO_NOTHING = (
    "init",
    "synchronize",
    "set_device",
    "set_stream",
    "empty_cache",
    "reset_peak_memory_stats",
    "reset_max_memory_allocated",
)
# Nothing is allocated on a GPU, so these have no figure.
_UNKNOWN_SIZES = (
    "memory_allocated",
    "memory_reserved",
    "max_memory_allocated",
    "max_memory_reserved",
)


def install(gpu: Gpu) -> None:
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": gpu.device_name,
        "get_device_capability": (gpu.major, gpu.minor),
        "get_device_properties": _properties(gpu),
        "mem_get_info": (gpu.hbm, gpu.hbm),
        "current_stream": _Stream(),
        "default_stream": _Stream(),
        "stream": contextlib.nullcontext(),
    }
    answers |= dict.fromkeys(_DO_NOTHING) | dict.fromkeys(_UNKNOWN_SIZES, float("nan"))
    for name, answer in answers.items():
        setattr(torch.cuda, name, for_the_program(getattr(torch.cuda, name), answer))
    # The modules that have imported this do need a GPU, and must go on saying so.
    torch_internals.start_cuda.set_alone(lambda: None)
    # `torch.compile` wants a different function for each name.
    torch_internals.exchange_device.set(lambda _: -1)
    torch_internals.maybe_exchange_device.set(lambda _: -1)
    torch.cuda.Event, torch.cuda.Stream = _Event, _Stream
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, lambda *_: None)
    # Programs tell the two vendors apart by these.
    if gpu.backend == "hip":
        torch.version.hip, torch.version.cuda = torch.version.hip or "7.0.0", None
    else:
        torch.version.hip = None


def for_the_program(original: Original[T], answer: T) -> Callable[..., T]:
    """Gives `answer` to the program, and the true answer to PyTorch's own code."""

    def disguised(*args: object, **kwargs: object) -> T:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_pytorch = caller.split(".")[0] == "torch"
        if is_pytorch and not caller.startswith(torch_internals.SEE_THE_GPU):
            return original(*args, **kwargs)
        return answer

    disguised.__name__ = disguised.__qualname__ = getattr(original, "__name__", "")
    return disguised


def _properties(gpu: Gpu) -> StandIn:
    return StandIn(
        name=gpu.device_name,
        major=gpu.major,
        minor=gpu.minor,
        gcnArchName=gpu.name if gpu.backend == "hip" else gpu.device_name,
        total_memory=gpu.hbm,
        L2_cache_size=gpu.l2_cache,
        multi_processor_count=gpu.multiprocessors,
        max_threads_per_block=gpu.threads_per_block,
        max_threads_per_multi_processor=gpu.threads_per_multiprocessor,
        regs_per_multiprocessor=gpu.registers,
        shared_memory_per_block_optin=gpu.shared_memory,
        shared_memory_per_multiprocessor=gpu.shared_memory_per_multiprocessor,
        warp_size=gpu.warp_size,
    )


class _Event(StandIn):
    def __init__(self, *_: object, **__: object) -> None:
        pass

    record = wait = synchronize = __init__

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: _Event) -> float:
        """Nothing runs on a GPU, so every time is NaN."""
        return float("nan")


class _Stream(StandIn):
    cuda_stream = 0

    def __init__(self, *_: object, **__: object) -> None:
        pass

    wait_event = wait_stream = synchronize = __enter__ = __exit__ = __init__

    def record_event(self, event: _Event | None = None) -> _Event:
        return event or _Event()
