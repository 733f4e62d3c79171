"""How much VMEM a program lets its kernels use."""

from __future__ import annotations

import re

from cyclelens_driver.pallas.program import CompilerOptions


def limit(flags: list[str], options: CompilerOptions) -> int | None:
    """Returns the bytes that each kernel may use, if a flag or an option says."""
    given = [*flags, *(f"{name}={value}" for name, value in options)]
    limits = re.findall(r"xla_tpu_scoped_vmem_limit_kib=(\d+)", " ".join(given))
    return int(limits[-1]) * 1024 if limits else None
