"""How much VMEM a program lets its kernels use."""

from __future__ import annotations

import re

from cyclelens_driver.pallas.program import CompilerOptions


def limit(flags: list[str], options: CompilerOptions) -> int | None:
    """Returns the bytes that each kernel may use, if a flag or an option says."""
    limits = re.findall(r"xla_tpu_scoped_vmem_limit_kib=(\d+)", _given(flags, options))
    return int(limits[-1]) * 1024 if limits else None


def is_closed_to_operands(flags: list[str], options: CompilerOptions) -> bool:
    """Tells whether a flag or an option stops XLA from keeping operands in VMEM."""
    values = re.findall(r"xla_msa_enable=(\w+)", _given(flags, options))
    return bool(values) and values[-1].lower() in ("false", "0")


def _given(flags: list[str], options: CompilerOptions) -> str:
    return " ".join([*flags, *(f"{name}={value}" for name, value in options)])
