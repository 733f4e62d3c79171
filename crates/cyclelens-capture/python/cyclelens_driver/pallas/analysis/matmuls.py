"""Records each matmul of a kernel as it is lowered, with its instances in the code."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from cyclelens_driver.host import log
from cyclelens_driver.pallas.analysis import unrolling
from cyclelens_driver.pallas.equations import Params, array_type
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.frame import Stack

if TYPE_CHECKING:
    from jax.extend.mlir import ir
    from jax.interpreters import mlir

# The primitives that use the MXU in ways whose FLOPs are not worked out.
OTHER_MXU_PRIMITIVES = frozenset(
    {
        "conv",
        "conv_general_dilated",
        "matmul_acc_lhs",
        "matmul_lhs_fifo",
        "ragged_dot_general",
    }
)


class Matmuls:
    """Those of one kernel."""

    def __init__(self) -> None:
        self._dots: dict[str | None, events.Matmul] = {}
        self._others: list[events.Matmul] = []
        self._instances: dict[str | None, int] | None = None

    def add(
        self,
        stack: Stack,
        ctx: mlir.LoweringRuleContext,
        params: Params,
        result: object,
    ) -> None:
        # JAX lowers some products of a matrix and a vector to the vector unit.
        identity = unrolling.identity(result)
        if identity is None:
            self._others.append(events.Matmul(stack, unrolling.UNKNOWN))
            return
        (contracted, _), _ = params["dimension_numbers"]
        left, right = map(array_type, ctx.avals_in[:2])
        self._dots[identity] = events.Matmul(
            stack,
            unrolling.UNKNOWN,
            result=list(ctx.avals_out[0].shape),
            contracted=[left.shape[axis] for axis in contracted],
            dtypes=[left.dtype.name, right.dtype.name],
        )

    def count_instances(self, module: ir.Module) -> None:
        if self._dots:
            # If this MLIR lacks a pass, the kernel still compiles.
            with log.survive("a kernel's FLOPs are unknown"):
                found = unrolling.count(module)
                self._instances = found if found.keys() <= self._dots.keys() else None

    def describe(self) -> list[events.Matmul]:
        """Leaves out the matmuls that the compiler drops."""
        if self._instances is None:
            return [*self._dots.values(), *self._others]
        kept = (
            replace(self._dots[key], instances=n) for key, n in self._instances.items()
        )
        return [*kept, *self._others]
