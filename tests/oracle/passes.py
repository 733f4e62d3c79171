"""Runs Mosaic's passes on the cases, and names the ops on single vregs that are left.

It runs with jaxlib 0.8.0.
"""

import re
from collections import Counter
from typing import Any

from oracle import lowering

# isort: split
from jax._src.lib.mlir import ir, passmanager

GENERATIONS = (5, 6)
_VREG = "sublane-count=8 lane-count=128"
# They change a vreg's type, and none of its bits.
_VIEWS = {"tpu.bitcast_vreg", "tpu.mask_cast", "arith.bitcast"}


def _pipeline(generation: int) -> str:
    chip = f"hardware-generation={generation}"
    # From the sixth generation, the compiler may relayout through scratch memory.
    scratch = f"max-sublanes-in-scratch={72 if generation >= 6 else 0}"
    return (
        f"builtin.module(func.func(tpu-infer-memref-layout{{{chip} {_VREG}}}),canonicalize,cse,"
        f"func.func(tpu-canonicalize-mosaic{{{chip}}}),canonicalize,cse,"
        f"func.func(tpu-infer-vector-layout{{{chip} {_VREG}}},"
        f"tpu-relayout-insertion{{{chip} {_VREG}}},"
        f"tpu-apply-vector-layout{{{chip} {_VREG} {scratch}}}),canonicalize,cse)"
    )


def _answer(module: Any) -> dict[str, object]:
    answers: dict[str, object] = {}
    with module.context:
        for generation in GENERATIONS:
            clone = module.operation.clone(ip=False).operation
            try:
                passmanager.PassManager.parse(_pipeline(generation)).run(clone)
            except ir.MLIRError as error:
                answers[str(generation)] = {"refused": str(error)[:300]}
            else:
                answers[str(generation)] = {"ops": _count(_body(_body(clone)[0]))}
    return answers


def _body(op: Any) -> list[Any]:
    return [it.operation for it in op.regions[0].blocks[0].operations]


def _count(ops: list[Any]) -> Counter[str]:
    found: Counter[str] = Counter()
    for op in ops:
        values = [*op.operands, *op.results]
        has_vectors = any(isinstance(it.type, ir.VectorType) for it in values)
        if has_vectors and op.name not in _VIEWS:
            name, count = _describe(op)
            found[name] += count
    return found


def _describe(op: Any) -> tuple[str, int]:
    """An op's name is followed by whatever else decides what it costs."""
    name = op.name
    if name in ("tpu.transpose", "vector.transpose"):
        return "tpu.transpose", len(op.operands[0].owner.operands)
    if name == "tpu.unpack_subelements" and all(map(_is_repack, _users(op))):
        return "unpack for a repack", 1
    if name == "tpu.pack_subelements":
        return ("repack" if _is_repack(op) else name), max(len(op.operands) - 1, 1)
    for attribute in ("dim", "dimension", "dimensions"):
        if attribute in op.attributes and name != "tpu.iota":
            printed = str(op.attributes[attribute])
            name += " lanes" if re.search(r"\b1\b", printed) else " sublanes"
    if op.name == "tpu.all_reduce" and "i32" in str(op.operands[0].type):
        is_sum = "sum" in str(op.attributes["kind"])
        name += " integer sum" if is_sum else " integer extreme"
    return name, 1


def _users(op: Any) -> list[Any]:
    direct = [use.owner.operation for use in op.results[0].uses]
    return [
        it
        for user in direct
        for it in (_users(user) if user.name in _VIEWS else [user])
    ]


def _is_repack(op: Any) -> bool:
    """Tells whether it packs only what was just unpacked, from elements as wide as its own."""
    if op.name != "tpu.pack_subelements":
        return False
    makers = [operand.owner for operand in op.operands]
    packed = op.results[0].type.shape
    return all(
        it.name == "tpu.unpack_subelements" and it.operands[0].type.shape == packed
        for it in makers
    )


if __name__ == "__main__":
    lowering.serve(_answer)
