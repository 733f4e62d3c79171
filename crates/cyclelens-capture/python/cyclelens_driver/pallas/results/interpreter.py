"""Runs one kernel in Pallas's interpreter, in a program whose kernels are stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.core import ShapedArray
from jax.experimental import io_callback
from jax.experimental.pallas import tpu as pltpu
from jax.extend.core import Primitive
from jax.interpreters import mlir

from cyclelens_driver.pallas.equations import Value
from cyclelens_driver.pallas.hooks import interpreting
from cyclelens_driver.pallas.kernel import Kernel
from cyclelens_driver.pallas.results.inputs import Array

# Without this, XLA copies the whole of each input at each step of the grid.
_OPTIONS = {"xla_cpu_copy_insertion_use_region_analysis": True}


def is_plain(kernel: Kernel) -> bool:
    """Whether the plain interpreter runs it, and not the TPU's."""
    return interpreting.mode({**kernel.params, "interpret": False}) is True


def of(kernel: Kernel) -> Callable[[list[Array]], list[Array]]:
    """Returns a function from the kernel's operands to its results."""
    results = tuple(
        ShapedArray(it.shape, it.dtype) for it in kernel.params["out_avals"]
    )
    params = {**kernel.params, "out_avals": results, "interpret": False, "debug": False}
    # The TPU's interpreter is made of such callbacks.
    ordered = jax.make_jaxpr(lambda: io_callback(print, None, ordered=True))().effects
    effects = set() if is_plain(kernel) else ordered

    def lower(ctx: mlir.LoweringRuleContext, *operands: Value) -> Sequence[Value]:
        return interpreting.lower(kernel.primitive, ctx, operands, params)

    # The kernel's own primitive would be lowered to its stand-in.
    primitive = Primitive("interpreted_kernel")
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(lambda *_: (results, effects))
    mlir.register_lowering(primitive, lower, cacheable=False)
    launch = jax.jit(
        lambda operands: primitive.bind(*operands), compiler_options=_OPTIONS
    )

    def run(operands: list[Array]) -> list[Array]:
        # An earlier kernel may have failed there.
        pltpu.reset_tpu_interpret_mode_state()
        with jax.enable_x64(kernel.x64):
            return [np.asarray(result) for result in launch(operands)]

    return run
