"""Writes `results.bin`: a line of JSON, and then each output's values as 64-bit floats.

`src/results/file.rs` in `cyclelens-tune` reads it. What the kernel has not written is NaN.
"""

from __future__ import annotations

import json
import math
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from cyclelens_driver.host import log
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.records import Record
from cyclelens_driver.pallas.results import effort, interpreter
from cyclelens_driver.pallas.results.inputs import Array, Inputs
from cyclelens_driver.pallas.results.obstacle import Obstacle

if TYPE_CHECKING:
    from jax.core import ShapedArray

FILE = "results.bin"
_MOST_SECONDS = 5
# The interpreter holds several copies of each operand.
_MOST_BYTES = 384 << 20
# A run that was expected to be short is given up after so many seconds.
_PATIENCE = 30
# A larger output is folded down to this many values.
_MOST_VALUES = 1 << 19


@dataclass(frozen=True)
class _Run:
    outputs: list[Array]
    is_positive: bool
    # Each output is an input that the kernel has left as it was.
    is_idle: bool

    @property
    def not_finite(self) -> int:
        return sum(it.size - int(np.isfinite(it).sum()) for it in self.outputs)

    @property
    def is_uniform(self) -> bool:
        finite = (it[np.isfinite(it)] for it in self.outputs)
        return all((it == it[:1]).all() for it in finite)


def write(record: Record, folder: Path) -> None:
    """Never raises. If there are no results, the file says why."""
    contents: list[bytes] = []
    # A thread of its own has none of the program's tracing state, and can be left behind.
    thread = threading.Thread(
        target=lambda: contents.append(content(record)), daemon=True
    )
    thread.start()
    thread.join(_PATIENCE)
    contents.append(_lacking(f"the interpreter was stopped after {_PATIENCE} s"))
    (folder / FILE).write_bytes(contents[0])


def content(record: Record) -> bytes:
    try:
        return _interpreted(record.kernel, Inputs.of(record))
    except Obstacle as obstacle:
        return _lacking(str(obstacle))
    except Exception as error:
        log.exception("the kernel's results are not checked", error, "info")
        # An error in a callback comes wrapped, with its own text on the last line.
        lines = log.summary(error).strip().splitlines()
        line = lines[-1] if "Traceback" in str(error) else lines[0]
        if "Out-of-bounds" in line:
            return _line({"out_of_bounds": line[:200]})
        return _lacking(f"the interpreter cannot run the kernel ({line[:200]})")


def _interpreted(kernel: Kernel, inputs: Inputs) -> bytes:
    _check_effort(kernel, inputs)
    interpret = interpreter.of(kernel)

    def run(seed: int, is_positive: bool) -> _Run:
        operands = inputs.draw(seed, is_positive)
        results = interpret(operands)
        before = {output - len(operands): operands[it] for it, output in kernel.aliases}
        is_idle = all(
            np.array_equal(it, before.get(at, ())) for at, it in enumerate(results)
        )
        return _Run([_folded(_numbers(it)) for it in results], is_positive, is_idle)

    kept = run(0, is_positive=False)
    if kept.not_finite:
        kept = min(kept, run(0, is_positive=True), key=lambda it: it.not_finite)
    is_constant = kept.is_idle
    # A sum that is kept in every lane is uniform too, so only other inputs can tell.
    if kept.is_uniform:
        pairs = zip(kept.outputs, run(1, kept.is_positive).outputs, strict=True)
        is_constant |= all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
    outputs = kept.outputs
    header = {
        "inputs": [_type(aval) for aval in inputs.data],
        "is_positive": kept.is_positive,
        "is_constant": is_constant,
        "is_steered": bool(inputs.kept),
        "has_placeholder": inputs.has_placeholder,
        "epsilon": effort.epsilon(kernel),
        "outputs": [
            {
                "type": _type(aval),
                "is_float": bool(jnp.issubdtype(aval.dtype, jnp.floating)),
                "length": values.size,
                "row": max(1, math.prod(aval.shape[-1:]) // _group(aval.size)),
                "group": _group(aval.size),
            }
            for aval, values in zip(kernel.params["out_avals"], outputs, strict=True)
        ],
    }
    return _line({"results": header}) + b"".join(
        it.astype("<f8").tobytes() for it in outputs
    )


def _check_effort(kernel: Kernel, inputs: Inputs) -> None:
    if effort.draws_numbers(kernel):
        raise Obstacle("the interpreter does not draw a TPU's random numbers")
    if (size := effort.operand_bytes(kernel)) > _MOST_BYTES:
        raise Obstacle(
            f"{size >> 20:,} MiB of operands are too much for the interpreter"
        )
    if (
        time := effort.seconds(kernel, inputs, interpreter.is_plain(kernel))
    ) > _MOST_SECONDS:
        raise Obstacle(
            f"the interpreter would take about {float(f'{time:.1g}'):,.0f} s"
        )


def _numbers(result: Array) -> Array:
    if jnp.issubdtype(result.dtype, jnp.floating):
        return result.ravel().astype(np.float32, copy=False)
    values = result.ravel().astype(np.float64)
    # One interpreter fills new memory with the least integer, and the other with the
    # greatest. In a narrow type, those are also ordinary results.
    if result.dtype == np.int32:
        values[np.isin(values, (-(2**31), 2**31 - 1))] = np.nan
    return values


def _group(size: int) -> int:
    """Returns how many neighbouring values of an output are folded into one."""
    return 1 << max(0, (size - 1) // _MOST_VALUES).bit_length()


def _folded(values: Array) -> Array:
    """Adds up each group with random signs, so that a change of any value shows."""
    if (group := _group(values.size)) == 1:
        return values
    signs = np.random.default_rng(0).choice([-1, 1], group).astype(values.dtype)
    whole = values.size - values.size % group
    with np.errstate(all="ignore"):
        return np.concatenate(
            [values[:whole].reshape(-1, group) @ signs, values[whole:]]
        )


def _type(aval: ShapedArray) -> str:
    return f"{aval.dtype}{list(aval.shape)}".replace(" ", "")


def _lacking(reason: str) -> bytes:
    return _line({"lacking": reason})


def _line(header: object) -> bytes:
    return json.dumps(header).encode() + b"\n"
