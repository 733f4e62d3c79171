"""Runs Mosaic's passes on the cases, and counts the ops that are left.

It runs with jaxlib 0.8.0.
"""

from typing import Any

from oracle import lowering, vreg_ops

# isort: split
from jax._src.lib.mlir import ir, passmanager

GENERATIONS = (5, 6)
_VREG = "sublane-count=8 lane-count=128"


def _pipeline(generation: int) -> str:
    chip = f"hardware-generation={generation}"
    # The compiler may relayout through scratch memory.
    scratch = "max-sublanes-in-scratch=72"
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
        _use_tall_tiles(_body(module.operation)[0])
        for generation in GENERATIONS:
            clone = module.operation.clone(ip=False).operation
            try:
                passmanager.PassManager.parse(_pipeline(generation)).run(clone)
            except ir.MLIRError as error:
                answers[str(generation)] = {"refused": str(error)[:300]}
            else:
                answers[str(generation)] = {
                    "ops": vreg_ops.count(_body(_body(clone)[0]))
                }
    return answers


def _body(op: Any) -> list[Any]:
    return [it.operation for it in op.regions[0].blocks[0].operations]


def _use_tall_tiles(kernel: Any) -> None:
    """XLA stores packed arrays in tiles of 8 rows, and libtpu joins their loads and stores.

    The open passes get to the same whole vregs if the tiles have all the rows of one.
    """
    attributes = []
    for argument in kernel.regions[0].blocks[0].arguments:
        shape, bits = argument.type.shape, argument.type.element_type.width
        rows = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 8 * 32 // bits)
        is_tall = bits < 32 and len(shape) > 1 and shape[-2] > 8
        attributes.append(
            ir.DictAttr.get({"leading_tile_rows": rows} if is_tall else {})
        )
    kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(attributes)


if __name__ == "__main__":
    lowering.serve(_answer)
