"""The real trace of a Pallas kernel, beside a prediction of that kernel."""

import re

import pytest
from support import PYTHONS, wait_for

pytestmark = pytest.mark.usefixtures("plain_jax")

PALLAS = "tpu/v6e-pallas-matmul.xplane.pb"
DEF, ACCUMULATION = 16, 28
# The traced source is not public. This has its blocks and buffers, and its calls' lines.
PARTS = {
    1: """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
X = pl.BlockSpec((512, 512), lambda i, j, k: (i, k), pipeline_mode=pl.Buffered(3))
Y = pl.BlockSpec((512, 1024), lambda i, j, k: (k, j), pipeline_mode=pl.Buffered(1))
O = pl.BlockSpec((512, 1024), lambda i, j, k: (i, j))
FAR = pl.BlockSpec(memory_space=pl.ANY)
RESULT = jax.ShapeDtypeStruct((2048, 2048), jnp.float32)""",
    DEF: """\
def outer(x_hbm, y_hbm, o_hbm):
    def body(x_ref, y_ref, o_ref):
        k = pl.program_id(2)

        @pl.when(k == 0)
        def _():

            o_ref[...] = jnp.dot(x_ref[...], y_ref[...])

        @pl.when(k > 0)
        def _():

            o_ref[...] += jnp.dot(x_ref[...], y_ref[...])

    pltpu.emit_pipeline(body, grid=(4, 2, 2), in_specs=[X, Y], out_specs=[O])(x_hbm, y_hbm, o_hbm)""",
    47: """\
def matmul_optimized(x, y):
    return pl.pallas_call(outer, RESULT, in_specs=[FAR, FAR], out_specs=FAR)(x, y)

jax.jit(matmul_optimized)(jnp.ones((2048, 1024)), jnp.ones((1024, 2048)))""",
}


def predicted(workspace, old="", new="", flags=()):
    """Writes the source with one edit, and returns its path and its predicted time."""
    # The calls that lead to the launch are on later lines, which must not be comments.
    lines = [""] * 50 + ["pass"] * 150
    for first, part in PARTS.items():
        rows = part.replace(old, new).split("\n")
        lines[first - 1 : first - 1 + len(rows)] = rows
    text = "".join(f"{line:<120}#\n" for line in lines)
    path = workspace.write("pallas_matmul.py", text)
    return path, workspace.estimate(path.name, *flags).kernel()["time_us"]


def hover(connect, path, trace):
    client = connect(path)
    wait_for(lambda: client.hints(path))
    client.command("cyclelens.open", profile=trace.as_uri())
    wait_for(lambda: "measured" in client.hints(path).get(DEF, ""))
    client.messages.clear()
    return client.hover(path, DEF)


def without_llo(workspace, data):
    trace = workspace.root / "total.xplane.pb"
    trace.write_bytes((data / PALLAS).read_bytes().replace(b"llo_proto", b"not_known"))
    return workspace.report(trace)


@pytest.mark.parametrize("flags", [(), ("--python", PYTHONS["oldest"])])
def test_the_hover_says_how_far_the_prediction_is_off(workspace, data, connect, flags):
    path, time = predicted(workspace, flags=flags)
    found = re.search(
        r"Measured 75.8 µs; predicted ~(\S+) µs", hover(connect, path, data / PALLAS)
    )
    assert float(found[1]) == pytest.approx(time, abs=0.06)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Buffered(1)", "Buffered(2)", "other blocks or buffers"),
        ("grid=(4, 2, 2)", "grid=(2, 2, 2)", "other loops"),
        (
            "when(k > 0)\n        def _()",
            "loop(0, 20)\n        def _(_)",
            "other loops",
        ),
        ("k > 0", "k >= 0", "not the code that ran"),
        ("y_ref[...])", "y_ref[...], precision='highest')", "not the code that ran"),
    ],
)
def test_an_edit_makes_another_kernel(workspace, data, connect, old, new, reason):
    path, _ = predicted(workspace, old, new)
    text = hover(connect, path, data / PALLAS)
    assert reason in text
    assert "Measured" not in text
    assert reason in str(without_llo(workspace, data)["kernels"])


def test_a_prediction_of_under_half_the_time_lends_no_lines(workspace, data):
    predicted(workspace, "k: (k, j)", "k: (0, 0)")
    assert "too far from the measured" in str(without_llo(workspace, data)["kernels"])


def test_without_its_llo_the_trace_takes_the_predictions_lines(workspace, data):
    predicted(workspace)
    kernel = without_llo(workspace, data).kernel("outer")
    assert (kernel["basis"], kernel["predicted_lines"]) == ("measured", True)
    assert kernel["time_us"] * 3 == pytest.approx(227.2625, abs=0.001)
    # The real schedule gives this line 7.3 µs.
    assert kernel.at(ACCUMULATION)["time_us"] == pytest.approx(7.3, rel=0.3)
