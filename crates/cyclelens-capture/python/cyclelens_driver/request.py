"""What cyclelens asks the driver to do."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    script: str | None
    module: str | None
    args: list[str]
    # Only this kernel is compiled, and the program stops after it.
    kernel: str | None
    # Files under this folder are named relative to it.
    root: str
    topology: str
    accelerator_type: str
    device_kind: str
    cores_per_device: int
    # The file that events are appended to.
    events: str
    # Receives one numbered folder for each kernel.
    output: str
    # Scratch folder for libtpu. Its path has no white space.
    dump: str
    libtpu_flags: list[str]
    # Kernels that an earlier attempt dealt with before the compiler crashed.
    skip: int

    @staticmethod
    def read(path: str) -> Request:
        return Request(**json.loads(Path(path).read_text(encoding="utf-8")))
