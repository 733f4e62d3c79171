import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
import pytest
from cyclelens_driver.pallas import parameters
from jax.experimental.pallas import tpu as pltpu

SCALE = 0.5


class Sizes(NamedTuple):
    rows: int
    marker: object


@dataclasses.dataclass
class Config:
    scale: float = 0.5
    act: str = "gelu"
    seed: int = 7
    token: str = "secret"
    sizes: Sizes = dataclasses.field(default_factory=lambda: Sizes(8, "secret"))

    @property
    def doubled(self):
        return 2 * self.scale

    def kernel(self, x_ref):
        return self.scale


config = Config()
table = dataclasses.asdict(config)
row = [0.5, "secret"]


def scaled(x, settings):
    return x * settings.scale if settings.act == "gelu" else x.token


def takes_scale(x_ref, scale, **_):
    return scale


def passes_on(x_ref, **options):
    return takes_scale(x_ref, **options)


def test_a_kernel_has_its_partials_defaults_closures_and_globals():
    sizes, data = Sizes(8, object()), jnp.ones(3)

    def kernel(chunk, x_ref, dtype=jnp.bfloat16, *, act):
        return chunk, dtype, act, sizes.rows, sizes.marker, data, SCALE

    found = parameters.of_kernel(functools.partial(kernel, (4, 2), act=jnp.tanh))
    assert dict(found) == {
        "SCALE": "0.5",
        "act": "tanh",
        "chunk": "(4,2)",
        "dtype": "bfloat16",
        "sizes.rows": "8",
    }


@pytest.mark.parametrize(
    "kernel, read",
    [
        (lambda x: x * config.scale, {"config.scale": "0.5"}),
        (lambda x: x.seed * config.sizes.rows, {"config.sizes.rows": "8"}),
        (lambda x: lambda: config.act, {"config.act": "gelu"}),
        (lambda x: table["scale"], {"table.scale": "0.5"}),
        (lambda x: table.get("seed"), {"table.seed": "7"}),
        (lambda x: row[0], {"row[0]": "0.5"}),
        (lambda x: config.doubled, {"config.scale": "0.5"}),
        (lambda x: scaled(x, config), {"config.act": "gelu", "config.scale": "0.5"}),
        (config.kernel, {"self.scale": "0.5"}),
        (functools.partial(lambda x, c: c.seed, c=config), {"c.seed": "7"}),
        (functools.partial(lambda x, token: x, token="secret"), {}),
        (functools.partial(takes_scale, **table), {"scale": "0.5"}),
        (functools.partial(passes_on, **table), {"scale": "0.5"}),
    ],
)
def test_only_what_the_kernel_reads_is_kept(kernel, read):
    assert dict(parameters.of_kernel(kernel)) == read


def test_only_the_options_that_were_set_count():
    assert parameters.of_options(pltpu.CompilerParams()) == ()
    options = pltpu.CompilerParams(vmem_limit_bytes=64)
    assert parameters.of_options(options) == (("vmem_limit_bytes", "64"),)
