import functools
from typing import NamedTuple

import jax.numpy as jnp
from cyclelens_driver.pallas import parameters
from jax.experimental.pallas import tpu as pltpu

SCALE = 0.5


class Sizes(NamedTuple):
    rows: int
    marker: object


def test_a_kernel_has_its_partials_defaults_closures_and_globals():
    sizes, data = Sizes(8, object()), jnp.ones(3)

    def kernel(chunk, x_ref, dtype=jnp.bfloat16, *, act):
        return sizes, data, SCALE

    found = parameters.of_kernel(functools.partial(kernel, (4, 2), act=jnp.tanh))
    assert dict(found) == {
        "SCALE": "0.5",
        "act": "tanh",
        "chunk": "(4,2)",
        "dtype": "bfloat16",
        "sizes.rows": "8",
    }


def test_only_the_options_that_were_set_count():
    assert parameters.of_options(pltpu.CompilerParams()) == ()
    options = pltpu.CompilerParams(vmem_limit_bytes=64)
    assert parameters.of_options(options) == (("vmem_limit_bytes", "64"),)
