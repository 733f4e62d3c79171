"""What a prediction is made from: a module's op graph, and the ops around a kernel."""

import json

import jax
import jax.numpy as jnp
import pytest
from cyclelens_driver.pallas import equations, op_graph, surroundings
from cyclelens_driver.protocol.frame import Frame
from jax.experimental import pallas as pl
from jax.experimental.mosaic.dialects import tpu
from jax.extend.mlir import ir
from jax.interpreters import mlir

X = jax.ShapeDtypeStruct((8, 128), jnp.float32)
# The module is assembled. Its first load is dead, and its two sums are the same.
MODULE = """
!ref = memref<8x128xf32, #tpu.memory_space<vmem>>
func.func @kernel(%x: !ref loc("größe"), %far: memref<?x128xi8, #tpu.memory_space<any>>) {
  %zero = arith.constant 0 : index
  %dead = vector.load %x[%zero, %zero] : !ref, vector<1x128xf32>
  %read = vector.load %x[%zero, %zero] : !ref, vector<8x128xf32> loc("get:"("é.py":3:4 to :9))
  %a = arith.addf %read, %read : vector<8x128xf32> loc("add:"("é.py":4:4 to :9))
  %b = arith.addf %read, %read : vector<8x128xf32> loc("add:"("é.py":5:4 to :9))
  %product = arith.mulf %a, %b : vector<8x128xf32>
  vector.store %product, %x[%zero, %zero] : !ref, vector<8x128xf32>
  return
}
"""


def test_the_graph_has_the_ops_that_are_left_with_their_stacks():
    caller = Frame("run.py", 9)
    frames = [Frame("é.py", line, 4, line, 9) for line in (3, 4, 5)]
    with mlir.make_ir_context() as context:
        tpu.register_dialect(context)
        module = ir.Module.parse(MODULE)
    before = str(module)
    graph = json.loads(op_graph.text(module, {it: (it, caller) for it in frames}))
    assert str(module) == before

    def lines(op):
        stack = graph["stacks"][op["stack"]] if "stack" in op else []
        return [graph["frames"][frame]["line"] for frame in stack]

    assert [(op["name"], op.get("primitive"), lines(op)) for op in graph["ops"]][
        1:5
    ] == [
        ("arith.constant", None, [3, 9]),
        ("vector.load", "get", [3, 9]),
        ("arith.addf", "add", [4, 9]),
        ("arith.mulf", None, []),
    ]
    assert graph["ops"][4]["operands"] == 2 * graph["ops"][3]["results"]
    assert graph["argument_names"] == ["größe", ""]
    assert graph["types"][graph["values"][1]] == {
        "kind": "memref",
        "shape": [None, 128],
        "element": "i8",
        "space": "any",
    }


def add(x, y):
    def kernel(x_ref, y_ref, o_ref):
        o_ref[...] = x_ref[...] + y_ref[...]

    return pl.pallas_call(kernel, X)(x, y)


@pytest.mark.parametrize(
    ("program", "shared"),
    [
        (lambda x: add(x, x), []),
        (lambda x: add(x.reshape(-1).reshape(x.shape), x)[None], []),
        (lambda x: jax.jit(add)(x, 2 * x), [1]),
        (lambda x: jax.jit(add)(x, x).sum(), [2]),
        (lambda x: add(x.astype("bfloat16").astype(x.dtype), x), [0]),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: add(x, y), x), [1, 2]),
        (lambda x: jax.lax.cond(x[0, 0] > 0, add, jnp.add, x, -x), [1, 2]),
    ],
)
def test_only_other_ops_make_or_use_an_operand(program, shared):
    jaxpr = jax.make_jaxpr(program)(X)
    launches = {equations.key_of(it) for it in equations.kernels(jaxpr.eqns)}
    assert surroundings.shared_with_xla(jaxpr, launches) == shared
    assert surroundings.shared_with_xla(jaxpr, set()) == []
