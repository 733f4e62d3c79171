"""Tells how many instances of each matmul the compiled code holds.

JAX lowers an unrolled loop's body once and inlines it many times. Mosaic then folds
branches on constants and drops unused matmuls with MLIR's own passes, so running
those on a clone of the module leaves the same matmuls. Last, Mosaic unrolls the loops
that are marked for it: the body as many times as the mark says, and once more in a
loop for the remainder.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from jax.extend.mlir import ir, passmanager

from cyclelens_driver.pallas.analysis import guards

UNKNOWN = 0
_LATE_UNROLL = "tpu.late_unroll"
_SPAN = re.compile(r'":\d+:\d+[^)]*')


def identity(value: object) -> str | None:
    """Equal for the results of matmuls of one call stack and the same types.

    None for a value that no matmul made. The innermost frame's tag tells the stack.
    """
    op = getattr(getattr(value, "owner", None), "operation", None)
    if op is None or op.name != "tpu.matmul":
        return None
    location = str(op.location)
    span = _SPAN.search(location)
    file = location[: span.start()].rpartition('"')[2] if span else ""
    types = [str(value.type) for value in op.operands]
    return str([file, span and span[0], types])


def count(module: ir.Module) -> dict[str | None, int]:
    """The instances of each identity that the compiler keeps, or `UNKNOWN`."""
    with module.context:
        clone = module.operation.clone(ip=False).operation
        repeated = _merge_equal_ops(clone)
        passmanager.PassManager.parse("builtin.module(canonicalize)").run(clone)
        repeated |= _merge_equal_ops(clone)
        can_run: dict[str | None, list[bool | None]] = {}
        for op in _matmuls(clone):
            for flag in _instances(op):
                can_run.setdefault(identity(op.result), []).append(flag)
    # A later pass may or may not see that an instance can never run, and drop it.
    counts = {
        key: UNKNOWN if None in flags or len(set(flags)) > 1 else len(flags)
        for key, flags in can_run.items()
    }
    # Of matmuls with equal operands, the compiler merges some and keeps others.
    return counts | dict.fromkeys(repeated, UNKNOWN)


def _merge_equal_ops(module: ir.Operation) -> set[str | None]:
    """Gives the identities that have lost a matmul."""
    before = Counter(identity(op.result) for op in _matmuls(module))
    passmanager.PassManager.parse("builtin.module(cse)").run(module)
    return set(before - Counter(identity(op.result) for op in _matmuls(module)))


def _matmuls(module: ir.Operation) -> list[ir.Operation]:
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "tpu.matmul":
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.walk(visit)
    return found


def _instances(matmul: ir.Operation) -> Iterator[bool | None]:
    """For each instance, whether it can ever run. None if the instances cannot be told."""
    nest = [matmul]
    while nest[0].name != "func.func" and (parent := nest[0].parent) is not None:
        nest.insert(0, parent)

    def within(depth: int, indices: guards.Indices) -> Iterator[bool | None]:
        if depth == len(nest):
            yield guards.can_pass(nest, indices)
            return
        op = nest[depth]
        if op.name != "scf.for":
            yield from within(depth + 1, indices)
        elif (parts := _unrolled(op)) is None:
            yield None
        else:
            index = op.regions[0].blocks[0].arguments[0]
            for part in parts:
                yield from within(depth + 1, [*indices, (index, part)])

    grid = _grid_indices(nest[0])
    # Along an axis of one step, the compiler takes the index for the constant that it is.
    if guards.can_pass(nest, [(index, at) for index, at in grid if at == range(1)]):
        yield from within(1, grid)


def _grid_indices(function: ir.Operation) -> guards.Indices:
    if "iteration_bounds" not in function.attributes:
        return []
    bounds = ir.DenseI64ArrayAttr(function.attributes["iteration_bounds"])
    arguments = function.regions[0].blocks[0].arguments
    return [
        (argument, range(bound) if bound > 0 else None)
        for argument, bound in zip(arguments, bounds, strict=False)
    ]


def _unrolled(loop: ir.Operation) -> list[range | None] | None:
    """The values of a loop's index in each instance of its body."""
    bounds = [guards.evaluate(loop.operands[at], []) for at in range(3)]
    known = [int(bound) for bound in bounds if bound is not None]
    steps = range(*known) if len(known) == len(bounds) else None
    if _LATE_UNROLL not in loop.attributes:
        return [steps]
    if steps is None:
        return None
    factor = ir.IntegerAttr(loop.attributes[_LATE_UNROLL]).value
    whole = len(steps) - len(steps) % factor
    parts = [*(steps[first:whole:factor] for first in range(factor)), steps[whole:]]
    return [part for part in parts if part]
