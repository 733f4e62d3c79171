"""Lets a PyTorch program that asks for a GPU run on the CPU."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cyclelens_driver.host.patch import Original, T, around
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol.request import Estimate, Request
from cyclelens_driver.triton import uncomputed
from cyclelens_driver.triton.pytorch import autocast, cuda, torch_internals

GPU = torch.device("cuda", 0)


def install(
    request: Request, estimate: Estimate, reporter: Reporter
) -> Callable[[], None]:
    torch_internals.FOR_ESTIMATES.require()
    cuda.install(estimate.gpu)
    for name, answer in (("is_cuda", True), ("device", GPU)):
        setattr(torch.Tensor, name, _on_the_gpu(getattr(torch.Tensor, name), answer))
    torch_internals.init_device_context.around(_with_the_cpu)
    autocast.install()
    torch.Generator = _Generator
    # PyTorch leaves our mode while it runs a call, which may call the program back.
    torch_internals.run_backward.around(_in_our_mode)
    around(threading.Thread, "_bootstrap_inner")(_in_our_mode)
    torch_internals.register_kernel.around(_register_for_the_cpu)
    _OnCpu().__enter__()
    return lambda: None


class _OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """`torch.compile` traces through this too, so it stays simple."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name in ("cuda", "pin_memory", "record_stream"):
            return args[0]
        if kwargs.get("device") is not None:
            kwargs["device"] = _moved(kwargs["device"])
        if name == "to":
            args = (args[0], *map(_moved, args[1:2]), *args[2:])
        kwargs.pop("pin_memory", None)
        result = function(*args, **kwargs)
        if not torch.compiler.is_compiling():
            with torch_internals.disable_torch_function():
                uncomputed.follow(name, (args, tuple(kwargs.values())), result)
        return result


class _GeneratorType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch_internals.generator.get())


class _Generator(metaclass=_GeneratorType):
    def __new__(cls, device: object = "cpu") -> torch.Generator:
        return torch_internals.generator(_moved(device))


def _moved(device: object) -> object:
    if isinstance(device, torch.device):
        return torch.device("cpu") if device.type == "cuda" else device
    names_gpu = isinstance(device, str) and device.startswith("cuda")
    return "cpu" if names_gpu or type(device) is int else device


def _on_the_gpu(attribute: Any, answer: object) -> property:
    """Tells the program that a tensor is on the GPU, and PyTorch that it is not."""

    def disguised(tensor: torch.Tensor) -> object:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.split(".")[0] == "torch" or not tensor.is_cpu:
            return attribute.__get__(tensor)
        return answer

    return property(disguised)


def _with_the_cpu(
    original: Original[None], owner: object, *args: object, **kwargs: object
) -> None:
    """Moves the device, which is the first argument."""
    named = {
        name: _moved(it) if "device" in name else it for name, it in kwargs.items()
    }
    original(owner, *map(_moved, args[:1]), *args[1:], **named)


def _in_our_mode(original: Original[T], *args: object, **kwargs: object) -> T:
    with _OnCpu():
        return original(*args, **kwargs)


def _register_for_the_cpu(
    original: Original[object],
    op: object,
    device_types: str | Sequence[str] | None,
    fn: Callable[..., object] | None = None,
) -> Callable[..., object]:
    def register(kernel: Callable[..., object]) -> Callable[..., object]:
        kinds = [device_types] if isinstance(device_types, str) else device_types
        original(
            op,
            kinds and [_moved(kind) for kind in kinds],
            lambda *args, **kwargs: _in_our_mode(kernel, *args, **kwargs),
        )
        return kernel

    return register if fn is None else register(fn)
