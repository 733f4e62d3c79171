"""Names the ops on single vregs that Mosaic's passes leave, by what decides their cost.

libtpu simplifies them further. Where real schedules show how, this does the same.
"""

import re
from collections import Counter
from typing import Any

from jaxlib.mlir import ir

# They change a vreg's type, and none of its bits.
_VIEWS = {"tpu.bitcast_vreg", "tpu.mask_cast", "arith.bitcast"}
_PACK, _UNPACK = "tpu.pack_subelements", "tpu.unpack_subelements"
_LOADS = {"tpu.load", "tpu.shuffled_load"}


def count(ops: list[Any]) -> Counter[str]:
    ops = _needed(ops)
    found: Counter[str] = Counter()
    divisors = {op.operands[1] for op in ops if op.name == "arith.divf"}
    found["reciprocal"] = len(divisors)
    # The ops that depend on no data.
    fixed: set[Any] = set()
    for op in ops:
        if op.name not in _LOADS and all(
            it.owner in fixed for it in _vectors(op.operands)
        ):
            fixed.add(op)
    for op in ops:
        if _vectors([*op.operands, *op.results]) and not _is_folded(op, fixed):
            name, times = _describe(op)
            found[name] += times
    return +found


def _needed(ops: list[Any]) -> list[Any]:
    """MLIR keeps unused loads and shuffles, since it cannot tell that they have no effect."""
    needed: set[Any] = set()
    for op in reversed(ops):
        users = (use.owner.operation for it in op.results for use in it.uses)
        if not op.results or any(user in needed for user in users):
            needed.add(op)
    return [op for op in ops if op in needed]


def _is_folded(op: Any, fixed: set[Any]) -> bool:
    if op.name in _VIEWS:
        return True
    # A fixed mask is one `vcmask`, however many ops describe it.
    if op in fixed and op.results:
        return all(it in fixed and _gives_mask(it) for it in _users(op))
    if op.name == "tpu.dynamic_rotate":
        return re.search(r"constant 0 :", str(op.operands[1].owner)) is not None
    if op.name == "tpu.rotate":
        return int(op.attributes["amount"]) == 0
    # A mask selects between the floats 0 and 1 at once.
    if op.name == "arith.sitofp":
        return bool(_maker(op.operands[0]).name == "arith.extui")
    if op.name == _UNPACK:
        return all(map(_is_repack, _users(op)))
    # What is packed only to be repacked is packed straight into its last form.
    if op.name == _PACK:
        return all(it.name == _UNPACK and _is_folded(it, fixed) for it in _users(op))
    return False


def _describe(op: Any) -> tuple[str, int]:
    name = op.name
    if name in ("tpu.transpose", "vector.transpose"):
        # Mosaic pads a tile with constants, and libtpu leaves those out.
        tile = op.operands[0].owner.operands
        return "tpu.transpose", sum(_maker(it).name != "arith.constant" for it in tile)
    if name == _PACK:
        # One instruction packs two vregs, so each level of a tree takes one for each pair.
        places = [int(it) for it in op.attributes["positions"]]
        packing = [[*it.type.shape, 1][2] for it in (op.results[0], op.operands[0])]
        levels = range(1, (packing[0] // packing[1]).bit_length())
        return name, sum(len({at >> level for at in places}) for level in levels)
    for attribute in ("dim", "dimension", "dimensions"):
        if attribute in op.attributes and name != "tpu.iota":
            printed = str(op.attributes[attribute])
            name += " lanes" if re.search(r"\b1\b", printed) else " sublanes"
    if op.name == "tpu.all_reduce" and "i32" in str(op.operands[0].type):
        is_sum = "sum" in str(op.attributes["kind"])
        name += " integer sum" if is_sum else " integer extreme"
    return name, 1


def _is_repack(op: Any) -> bool:
    """Unpacks, and a pack of their results to the same width, are one `vcombine`."""
    makers = [_maker(operand) for operand in op.operands] if op.name == _PACK else []
    return bool(makers) and all(
        it.name == _UNPACK
        and it.operands[0].type.shape == op.results[0].type.shape
        and all("compressed" in str(one.attributes["pack_format"]) for one in (it, op))
        for it in makers
    )


def _gives_mask(op: Any) -> bool:
    return any(str(it.type).endswith("xi1>") for it in op.results)


def _vectors(values: Any) -> list[Any]:
    return [it for it in values if isinstance(it.type, ir.VectorType)]


def _maker(value: Any) -> Any:
    op = value.owner
    return _maker(op.operands[0]) if op.name in _VIEWS else op


def _users(op: Any) -> list[Any]:
    direct = [use.owner.operation for use in op.results[0].uses]
    return [
        it
        for user in direct
        for it in (_users(user) if user.name in _VIEWS else [user])
    ]
