"""The kernel that `cyclelens doctor` estimates, to see that everything works."""

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl


def probe(x_ref: jax.Ref, o_ref: jax.Ref) -> None:
    o_ref[...] = x_ref[...] + 1


x = jnp.zeros((8, 128))
pl.pallas_call(probe, x)(x)
