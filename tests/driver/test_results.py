import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cyclelens_driver.pallas import equations
from cyclelens_driver.pallas.records import Integers, Record
from cyclelens_driver.pallas.results import effort, writing
from cyclelens_driver.pallas.results.inputs import Inputs, KernelWithIntegers
from cyclelens_driver.pallas.sites import Site
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

X = jax.ShapeDtypeStruct((64, 128), jnp.float32)
ROWS = pl.BlockSpec((8, 128), lambda i: (i, 0))


def record(body, *operands, out=X, follows=False, **options):
    """An operand that is given only as a type has no known value."""
    traced = jax.make_jaxpr(pl.pallas_call(body, out, **options))(*operands)
    (launch,) = equations.kernels(traced.eqns)
    avals = tuple(operand.aval for operand in launch.invars)
    site = Site(None, ())
    kernel = KernelWithIntegers(
        launch.primitive, launch.params, avals, site, {}, False, None, 1 << 20
    )
    known = [
        at for at in kernel.scalar_operands if isinstance(operands[at], np.ndarray)
    ]
    values = {at: operands[at] for at in known}
    return Record(0, kernel, launched=Integers(values, follow_a_kernel=follows))


def interpreted(*args, **options):
    header, _, values = writing.content(record(*args, **options)).partition(b"\n")
    (content,) = json.loads(header).values()
    return content, np.frombuffer(values, "<f8")


def copy(x_ref, o_ref):
    o_ref[...] = x_ref[...]


def test_data_is_drawn_alike_each_time_and_what_steers_is_kept():
    ones = np.ones(X.shape, np.int8)
    operands = [X, ones, np.tril(ones), ones.astype(np.int32), ones > 0]
    inputs = Inputs.of(record(lambda *_: None, *operands))
    drawn = inputs.draw(0, is_positive=False)
    assert [len(np.unique(it)) > 100 for it in drawn] == [True] * 2 + [False] * 3
    assert all(map(np.array_equal, drawn[2:], operands[2:]))
    assert all(map(np.array_equal, drawn, inputs.draw(0, is_positive=False)))
    # Integers that are a kernel's only operand are its data.
    assert not Inputs.of(record(lambda *_: None, operands[3])).kept


def test_what_is_not_written_is_nan():
    options = {"grid": (7,), "in_specs": [ROWS], "out_specs": ROWS}
    for dtype in (jnp.float32, jnp.int32):
        x = X.update(dtype=dtype)
        content, values = interpreted(copy, x, out=x, **options)
        assert not content["is_constant"]
        assert np.isnan(values).tolist() == [False] * 56 * 128 + [True] * 8 * 128


def test_a_large_output_is_folded_so_that_one_value_still_shows():
    large = X.update(shape=(2048, 1024))

    def spoil(x_ref, o_ref):
        copy(x_ref, o_ref)
        o_ref[1:2, 5:6] += 1

    (content, right), (_, wrong) = (
        interpreted(it, large, out=large) for it in (copy, spoil)
    )
    assert [(it["group"], it["row"]) for it in content["outputs"]] == [(4, 256)]
    assert np.flatnonzero(right != wrong).tolist() == [256 + 1]


def test_a_logarithm_gets_positive_inputs():
    def log(x_ref, o_ref):
        o_ref[...] = jnp.log(x_ref[...])

    content, values = interpreted(log, X)
    assert content["is_positive"]
    assert np.isfinite(values).all()


def test_results_that_ignore_the_inputs_are_marked():
    def fill(factor):
        def kernel(x_ref, o_ref):
            o_ref[...] = jnp.full(X.shape, x_ref[...].sum() * factor)

        return kernel

    assert interpreted(fill(0), X)[0]["is_constant"]
    assert not interpreted(fill(1), X)[0]["is_constant"]
    assert interpreted(lambda *_: None, X, input_output_aliases={0: 0})[0][
        "is_constant"
    ]


@pytest.mark.parametrize(
    ("given", "rounded_to"),
    [(jnp.float32, jnp.bfloat16), (jnp.float8_e4m3fn, jnp.float32)],
)
def test_only_a_type_that_is_rounded_to_sets_the_tolerance(given, rounded_to):
    def convert(x_ref, o_ref):
        o_ref[...] = x_ref[...].astype(rounded_to).astype(jnp.float32)

    kernel = record(convert, X.update(dtype=given)).kernel
    assert effort.epsilon(kernel) == jnp.finfo(rounded_to).eps


def test_a_copy_past_the_end_of_an_array_is_told(tmp_path):
    def stray(x_ref, o_ref):
        pltpu.sync_copy(x_ref.at[pl.ds(pl.program_id(0) + 8, 64)], o_ref)

    in_hbm = [pl.BlockSpec(memory_space=pl.ANY)]
    writing.write(record(stray, X, in_specs=in_hbm, grid=(1,)), tmp_path)
    content = json.loads((tmp_path / writing.FILE).read_bytes())
    assert "Out-of-bounds read" in content["out_of_bounds"]


def test_what_cannot_be_checked_says_why():
    def square(x_ref, o_ref):
        o_ref[...] = x_ref[...] @ x_ref[...]

    def draw(o_ref):
        pltpu.prng_seed(0)

    wide, huge = X.update(shape=(1024, 1024)), X.update(shape=(1 << 20, 128))
    labels = np.zeros(8, np.int32)
    unknown = X.update(dtype=jnp.int32)
    for (reason, _), words in [
        (interpreted(square, wide, out=wide, grid=(1000,)), "would take about 40 s"),
        (interpreted(copy, huge, out=huge), "1,024 MiB of operands"),
        (interpreted(draw), "random numbers"),
        (interpreted(lambda *_: None, X, unknown), "are not known"),
        (interpreted(lambda *_: None, X, labels, follows=True), "another kernel"),
    ]:
        assert words in reason
