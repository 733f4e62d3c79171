"""One small kernel, as text that every version of JAX can run."""

from typing import NamedTuple

# A shape, and the name of a type in `jnp`.
Array = tuple[tuple[int, ...], str]


class Case(NamedTuple):
    """The kernel stores `expression` to `target`, with each array whole in VMEM.

    The inputs are the refs `x_ref`, `y_ref` and `z_ref`, and their values `x`, `y` and `z`.
    `jnp`, `lax`, `pl` and `pltpu` are imported.
    """

    family: str
    expression: str
    inputs: tuple[Array, ...]
    # It is needed only where the expression reads a ref, or the target is a part.
    output: Array | None = None
    target: str = "o_ref[...]"

    def __str__(self) -> str:
        arrays = ", ".join(f"{dtype}{list(shape)}" for shape, dtype in self.inputs)
        target = "" if self.target == "o_ref[...]" else f"{self.target} = "
        return f"{self.family}: {target}{self.expression} of {arrays}"
