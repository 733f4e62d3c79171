import jax
import jax.numpy as jnp
import numpy as np
from cyclelens_driver.pallas import equations
from cyclelens_driver.pallas.integers.evaluator import Evaluator
from cyclelens_driver.pallas.integers.origins import Origin, Origins
from cyclelens_driver.pallas.records import Integers
from jax.experimental import pallas as pl

ONE = np.int32([1])
launch = pl.pallas_call(
    lambda n_ref, o_ref: None, jax.ShapeDtypeStruct((1,), jnp.int32)
)


def integers(program, *arguments):
    """Lists the integer of each launch. An argument, or a result, of None is not known."""
    jaxpr = jax.make_jaxpr(program)(*[ONE] * len(arguments))
    wanted = {equations.key_of(it): [0] for it in equations.kernels(jaxpr.eqns)}
    heard = Evaluator(jaxpr, wanted, lambda _: True).launches(list(arguments))
    return [known[0].item() if known else None for _, known in heard]


def test_integers_are_worked_out_up_to_an_unknown_value():
    assert integers(lambda a, b: (launch(a * 3), launch(a + b)), ONE, None) == [3, None]
    assert integers(lambda a: launch(launch(a)), ONE) == [1, None]


def test_a_scan_gives_its_launches_in_their_order():
    def program(n):
        return jax.lax.scan(lambda n, _: (n * 2, launch(n)), n, length=4, reverse=True)

    assert integers(program, ONE) == [1, 2, 4, 8]


def test_a_branch_on_an_unknown_value_gives_both_launches():
    def program(a, b):
        return jax.lax.cond(b[0] > 0, lambda: launch(a + 1), lambda: launch(a + 2))

    assert integers(program, ONE, ONE) == [2]
    assert sorted(integers(program, ONE, None)) == [2, 3]


def test_zeros_spread_through_a_loops_carry_and_no_further():
    def program(a):
        swapped = jax.lax.fori_loop(
            0, 3, lambda _, c: (c[1], c[0], c[2]), (launch(a), a, a)
        )
        return *swapped, a + 1

    flow = Origins().follow(jax.make_jaxpr(program)(ONE), [Origin.CLEAN])
    assert flow.results == [Origin.ZEROS, Origin.ZEROS, Origin.CLEAN, Origin.CLEAN]


def test_an_array_of_an_unseen_origin_counts_as_zeros():
    before, origins = jnp.ones(2), Origins()
    origins.start_watching()
    assert (origins.of(before), origins.of(before + 1)) == (Origin.CLEAN, Origin.ZEROS)


def test_the_first_launch_that_knows_most_is_kept():
    kept = Integers()
    kept.add([{0: ONE}], follow_a_kernel=False)
    kept.add([{0: ONE, 1: ONE + 1}], follow_a_kernel=True)
    assert (kept.vary, kept.follow_a_kernel) == (False, True)
    kept.add([{0: ONE, 1: ONE + 2}], follow_a_kernel=False)
    assert (kept.values[1].item(), kept.vary) == (2, True)
