"""Where the time goes in traces that JAX's real profiler records on the CPU."""

import json

import pytest
from pytest import approx
from support import PYTHONS, Report, line_of

SCRIPT = """\
import sys
import jax
import jax.numpy as jnp


@jax.jit
def spin(x):
    return jax.lax.fori_loop(0, 20_000, lambda i, x: jnp.sin(x) + 1, x)  # small loop


def layer(h, w):
    return jnp.tanh(h @ w), None  # layer


def loss(ws, x):
    h, _ = jax.lax.scan(layer, x, ws)  # scan
    return (h**2).mean()


@jax.jit
def update(ws, x):
    g = jax.grad(loss)(ws, x)  # gradient
    return ws - 0.1 * g


ws, x = jnp.ones((4, 256, 256)) / 256, jnp.ones((256, 256))
spin(jnp.ones(2048)).block_until_ready()
update(ws, x).block_until_ready()  # warm-up
for step in range(int(sys.argv[1])):
    with jax.profiler.StepTraceAnnotation("train", step_num=step):
        batch = x[:248] if step == 1 else x
        ws = update(ws, batch).block_until_ready()  # recompiles
"""


def capture(workspace, jax, steps):
    workspace.env["JAX_PLATFORMS"] = "cpu"
    workspace.write("train.py", SCRIPT)
    flags = ["--python", PYTHONS[jax], "--format", "json"]
    return Report(workspace.run("capture", "train.py", *flags, "--", str(steps)))


def time_of(ops):
    return sum(op["launches"] * op["time_us"] for op in ops)


@pytest.mark.parametrize("jax", ["newest", "oldest"])
def test_loops_count_once_and_no_call_gets_the_time_of_the_others(workspace, jax):
    report = capture(workspace, jax, 3)
    assert report["warnings"] == []
    assert time_of(report.kernels) == approx(report.overview["time_us"])

    lines = {line["line"]: line for line in report.overview["lines"]}
    spinning = [op for op in report.kernels if op["variant"].startswith("jit_spin")]
    on_loop = lines[line_of(SCRIPT, "# small loop")]["time_us"]
    assert on_loop == approx(time_of(op for op in spinning if op["launch"]))
    assert on_loop > 0

    inclusive = [
        lines[line_of(SCRIPT, mark)]["inclusive_cost"]
        for mark in ("# layer", "# scan", "# gradient")
    ]
    assert inclusive == sorted(inclusive)
    assert line_of(SCRIPT, "# warm-up") not in lines
    assert line_of(SCRIPT, "# recompiles") not in lines

    counts = report["step_counts"]
    runs = {program["name"]: program["runs"] for program in counts["programs"]}
    assert (counts["marked"], runs["jit_update"], runs["jit_spin"]) == (3, 4, 1)


def test_captures_of_different_lengths_are_compared_by_step(workspace):
    for steps in (3, 5):
        capture(workspace, "newest", steps)
    diff = json.loads(workspace.run("diff", "@1", "@0", "--format", "json").stdout)
    assert diff["total"]["per"] == "step"
    assert diff["total"]["steps"] == {"before": 3, "after": 5}
    layer = [
        op for op in diff["kernels"] if op.get("line") == line_of(SCRIPT, "# layer")
    ]
    assert layer
    before, after = (
        sum(op["launches"][side] for op in layer) for side in ("before", "after")
    )
    assert before == approx(after)
