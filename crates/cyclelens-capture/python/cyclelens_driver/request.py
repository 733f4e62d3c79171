"""What cyclelens asks the driver to do."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

# The private folder that the driver was unpacked into. Its path has no white space.
SCRATCH = Path(__file__).resolve().parent.parent


# Each target's best-known chip: its name, multiprocessors, and shared memory a block.
GPUS = {
    "sm_80": ("NVIDIA A100", 108, 166_912),
    "sm_90": ("NVIDIA H100", 132, 232_448),
    "sm_100": ("NVIDIA B200", 148, 232_448),
    "gfx942": ("AMD Instinct MI300X", 304, 65_536),
    "gfx950": ("AMD Instinct MI355X", 256, 163_840),
}


@dataclass(frozen=True)
class Request:
    # Files under this folder are named relative to it, as the next three are.
    root: str
    script: str | None
    directory: str
    generated: str
    module: str | None
    args: list[str]
    # Only this kernel is wanted. An estimate stops the program after it.
    kernel: str | None
    # The capture's folder.
    output: str
    libtpu_flags: list[str]
    # None where Pallas kernels, or Triton's, are not to be compiled.
    topology: str | None
    gpu: str | None
    accelerator_type: str
    device_kind: str
    cores_per_device: int
    # Kernels that an earlier attempt dealt with before the compiler crashed.
    skip: int
    must_compute: bool = False
    # The folders of kernels that were compiled before, by key.
    compiled: dict[str, str] = field(default_factory=dict)
    # None for an estimate.
    profiler: str | None = None
    configuration: dict[str, str | bool] = field(default_factory=dict)

    @staticmethod
    def read() -> Request:
        return Request(**json.loads((SCRATCH / "request.json").read_text("utf-8")))

    def kernel_folder(self, number: int) -> Path:
        return self._folder("kernels", str(number))

    def profile_folder(self) -> Path:
        return self._folder("profile")

    def wants(self, file: str, *names: str) -> bool:
        """Whether `kernel` is one of these names, with or without the file."""
        path, _, name = (self.kernel or names[0]).rpartition("::")
        return name in names and (
            not path or f"/{file}".endswith(f"/{path.lstrip('/')}")
        )

    def _folder(self, *parts: str) -> Path:
        folder = Path(self.output, *parts)
        folder.mkdir(parents=True, exist_ok=True)
        return folder
