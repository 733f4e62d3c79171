"""Sorts Mosaic's ops on single vregs, and our instructions, into the same units."""

from collections import Counter

UNITS = ("load", "store", "valu", "eup", "xlu", "transpose")

_OF_KINDS = {
    "Load": "load",
    "Store": "store",
    "Valu": "valu",
    "Mask": "valu",
    "Eup": "eup",
    "LaneReduce": "xlu",
    "LanePermute": "xlu",
    "TransposeIn": "transpose",
}

_ONE_VALU = """
    arith.addf arith.subf arith.mulf arith.maximumf arith.minimumf arith.negf math.absf
    arith.addi arith.subi arith.muli arith.andi arith.ori arith.xori arith.shli arith.shrui
    arith.shrsi arith.cmpf arith.cmpi arith.select arith.sitofp arith.extui math.floor math.trunc
    tpu.pack_subelements tpu.unpack_subelements tpu.create_mask tpu.create_subelement_mask
    tpu.pack_vmsk tpu.sublane_shuffle tpu.iota vector.broadcast
"""

# The instructions that real schedules show for each op. Any other op fails the check.
_OF_OPS: dict[str, dict[str, int]] = {
    **{name: {"valu": 1} for name in _ONE_VALU.split()},
    **{f"tpu.{name}": {"load": 1} for name in ("load", "shuffled_load")},
    **{f"tpu.{name}": {"store": 1} for name in ("store", "shuffled_store")},
    **{
        f"tpu.{name} {axis}": {unit: 1}
        for name in ("rotate", "dynamic_rotate", "gather", "dynamic_gather")
        for axis, unit in (("sublanes", "valu"), ("lanes", "xlu"))
    },
    "tpu.broadcast_in_sublanes": {"xlu": 1},
    "tpu.transpose": {"transpose": 1},
    "arith.maxsi": {"valu": 2},
    "arith.minsi": {"valu": 2},
    "arith.fptosi": {"valu": 2},
    # A division multiplies by a reciprocal, which all divisions by that vreg share.
    "arith.divf": {"valu": 1},
    "reciprocal": {"eup": 1},
    "math.exp": {"valu": 1, "eup": 1},
    "math.log": {"valu": 1, "eup": 1},
    "math.exp2": {"eup": 1},
    "math.tanh": {"eup": 1},
    "math.rsqrt": {"eup": 1},
    "tpu.all_reduce lanes": {"xlu": 1},
    "tpu.all_reduce lanes integer sum": {"xlu": 2, "valu": 8},
    "tpu.all_reduce lanes integer extreme": {"xlu": 2, "valu": 10},
    "tpu.all_reduce sublanes": {"valu": 6},
    "tpu.all_reduce sublanes integer sum": {"valu": 6},
    "tpu.all_reduce sublanes integer extreme": {"valu": 9},
    # These only name vregs, or move an element to a scalar register.
    "arith.constant": {},
    "tpu.roll_vectors": {},
    "tpu.unroll_vectors": {},
    "vector.extract": {},
    "tpu.sitofp": {"valu": 1},
    "tpu.fptosi": {"valu": 1},
}


def of_mosaic(ops: dict[str, int]) -> Counter[str]:
    found: Counter[str] = Counter()
    for name, count in ops.items():
        assert name in _OF_OPS, f"add {name} to the table in {__file__}"
        for unit, each in _OF_OPS[name].items():
            found[unit] += each * count
    return found


def of_ours(instructions: dict[str, dict[str, int]]) -> Counter[str]:
    found: Counter[str] = Counter()
    for kind, unit in _OF_KINDS.items():
        found[unit] += sum(instructions.get(kind, {}).values())
    return found
