"""Each kind of advice, followed; verdicts; and kernels that depend on their data."""

import re

import pytest
from pytest import approx
from support import (
    FAST,
    KERNELS,
    PYTHONS,
    REPO,
    SHAPES,
    SMALL,
    STEERED,
    line_of,
    wait_for,
)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("stall", "stall"),
        ("stall", "mxu-idle"),
        ("spill", "spill"),
        ("relayout", "relayout"),
        ("small_blocks", "small-blocks"),
        ("mxu_underfill", "mxu-underfill"),
        ("bandwidth", "dma-wait"),
    ],
)
def test_following_advice_improves_the_estimate(by_engine, engine, name, code):
    before = by_engine("advice.py", target="v5e").kernel(name)
    after = by_engine("advice.py", "fixed", target="v5e").kernel(name)
    # Only the compiler knows its spills, so a prediction names none.
    is_named = (engine, code) != ("predict", "spill")
    assert (code in [finding["code"] for finding in before["findings"]]) == is_named
    assert code not in after.codes("warning")
    assert after["cycles"] < 0.95 * before["cycles"]


def test_a_verdict_names_the_limit(by_engine):
    report = by_engine("advice.py", target="v5e")
    bounds = {kernel["name"]: kernel["verdict"]["bound"] for kernel in report.kernels}
    assert [bounds[n] for n in ("bandwidth", "spill", "stall")] == [
        "hbm",
        "vector",
        "latency",
    ]
    kernel = report.kernel("bandwidth")
    assert "more buffers cannot help" in kernel["findings"][0]["message"]
    assert not any(finding["buffers"] for finding in kernel["findings"])
    # Two buffers each for the input and the output.
    assert kernel["vmem"]["used"] == approx(4 * 512 * 1024 * 4, rel=0.02)


@pytest.mark.parametrize("target", ["v4", "v5e", "v5p", "v6e", "tpu7x"])
@pytest.mark.libtpu
def test_the_vmem_limit_is_the_compilers(workspace, target):
    workspace.write("k.py", SMALL + "run(8)\nrun(12_000)\n")
    fits, too_large = workspace.estimate("k.py", "--target", target, status=1).kernels
    reason = too_large["findings"][0]["message"]
    mebibytes, size = re.search(
        r"limit (?:of )?([\d.]+)M|memory \(size=(\d+)", reason
    ).groups()
    assert fits["vmem"]["limit"] == int(size or float(mebibytes) * 2**20)


# The oldest libtpu takes over a minute to compile the tutorial's own sizes.
@pytest.mark.parametrize(("jax", "block"), [("newest", 1024), ("oldest", 256)])
@pytest.mark.libtpu
def test_the_tutorials_quick_fix_adds_buffers(workspace, connect, jax, block):
    text = (REPO / "examples/buffering.py").read_text()
    text = text.replace("4096, 1024\n", f"4096, {block}\n")
    path, python = workspace.write("buffering.py", text), str(PYTHONS[jax])
    spec, definition = line_of(text, "rows = "), line_of(text, "def matmul")
    client = connect(path, target="tpu7x", python=python)
    client.act(path, definition, "Estimate cycles")
    (wait,) = wait_for(lambda: client.found(path, "dma-wait"))
    assert wait["range"]["start"]["line"] == spec - 1
    assert "transfers of `x_hbm`" in wait["message"]
    client.wait_until_idle(path)
    before = workspace.report().kernel()

    fix = client.actions(path, spec)["Give this operand 3 buffers"]
    (edit,) = fix["edit"]["changes"][path.as_uri()]
    rows, (start, end) = (
        text.split("\n"),
        (edit["range"][k]["character"] for k in ("start", "end")),
    )
    rows[spec - 1] = rows[spec - 1][:start] + edit["newText"] + rows[spec - 1][end:]
    client.save(path, "\n".join(rows))
    client.act(path, definition, "Estimate cycles")
    wait_for(lambda: "▼" in client.hints(path)[definition])
    client.wait_until_idle(path)
    # By hand, from the bundles and the bytes: 0.63 for the large blocks, and 0.56 for the small.
    assert 0.5 < workspace.report().kernel()["cycles"] / before["cycles"] < 0.8


def test_an_operand_from_an_earlier_kernel_is_assumed_or_computed(refusing, workspace):
    workspace.write(
        "k.py",
        """\
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
def count(x_ref, o_ref):
    o_ref[...] = x_ref[...] + 4
def repeat(n_ref, o_ref):
    o_ref[...] = jnp.zeros_like(o_ref)
    @pl.loop(0, n_ref[0])  # loop
    def _(i):
        o_ref[...] += 1
x = jnp.ones((8, 128), jnp.int32)
n = pl.pallas_call(count, x)(x)[0, :1]
out = pl.pallas_call(repeat, x, in_specs=[pl.BlockSpec(memory_space=pltpu.SMEM)])(n)
assert (out == 5).all()
""",
    )
    report = workspace.estimate("k.py", status=1)
    assert workspace.records()[1]["runs"]["follows_a_kernel"]
    assert "AssertionError" in report["warnings"][0]
    report = workspace.estimate("k.py", "--compute", status=1)
    assert report["warnings"] == []
    assert not workspace.records()[1]["runs"]["follows_a_kernel"]
    assert workspace.stored("scalars.json") == {"repeat": {"0": [5]}}


def test_integers_from_an_earlier_kernels_zeros_are_an_assumption(workspace, seam):
    launches = "rows = pl.pallas_call(loops, x)(x)[0, :4].astype(jnp.int32)\n"
    launches += "pl.pallas_call(prefetched, x, grid_spec=grid)(rows, x)\n"
    path = workspace.write("steered.py", STEERED + launches)
    kernel = workspace.estimate(path, "--target", "v4").kernel("prefetched")
    assert any("`--compute`" in text for text in kernel["assumptions"])


def test_a_sparsecore_kernel_gets_its_size_and_no_time(seam, workspace):
    kernel = workspace.estimate(workspace.copy(KERNELS / "sparsecore.py")).kernel()
    assert (kernel["basis"], kernel["cycles"], kernel["time_us"]) == (
        "static",
        None,
        None,
    )
    assert [fact.split()[1] for fact in kernel["facts"]] == ["SparseCore", "loop"]


def test_narrow_types_and_remote_copies(by_engine):
    report = by_engine("narrow_and_remote.py")
    mxu = {k["name"]: k["utilization"]["mxu"] * k["cycles"] for k in report.kernels}
    assert mxu["int8"] == approx(mxu["bfloat16"] / 2, rel=0.02)
    assert mxu["float8_e4m3fn"] > 0
    assert report.kernel("shift")["certainty"] == "guessed"


def test_a_planted_statement_takes_the_cycles_that_it_adds(by_engine):
    def work(kernel):
        """Each line's cycles, without its waits for transfers."""
        return {
            entry["line"]: entry["cycles"]
            - sum(n for why, n in entry["stalls"].items() if "dma" in why)
            for entry in kernel["lines"]
        }

    plain, planted = by_engine("planted.py"), by_engine("planted.py", "planted")
    shares = []
    for kernel in planted.kernels:
        before, after = work(plain.kernel(kernel["name"])), work(kernel)
        added = sum(after.values()) - sum(before.values())
        gains = {line: (n - before.get(line, 0)) / added for line, n in after.items()}
        shares.append(gains.pop(kernel.line("planted")["line"]))
        assert max(gains.values()) <= 0.15
    assert len(shares) == 5
    assert min(shares) >= 0.65
    assert sorted(shares)[2] >= 0.9


def test_only_a_kernel_that_changed_is_compiled_again(seam, workspace):
    first = workspace.estimate(workspace.write("k.py", FAST + "run()\n")).kernel()
    workspace.write("shapes.py", SHAPES)
    workspace.write("k.py", f"# moved\n{FAST}run()\nimport shapes\nshapes.run()\n")
    report = workspace.estimate("k.py")
    assert [it["is_reused"] for it in workspace.records()] == [True, False]
    (second,) = (it for it in report.kernels if it["id"] == "k.py::kernel")
    assert [(e["line"] + 1, e["cycles"]) for e in first["lines"] if e["cycles"]] == [
        (e["line"], e["cycles"]) for e in second["lines"] if e["cycles"]
    ]


@pytest.mark.parametrize("jax", ["newest", "oldest"])
@pytest.mark.libtpu
def test_a_block_with_several_strides_takes_its_bytes_time(workspace, jax):
    launches = """\
x = jax.ShapeDtypeStruct((16, 32, 32, 1024), "float32")
for block in [(1, 16, 32, 1024), (8, 16, 16, 256)]:
    spec = pl.BlockSpec(block, lambda *at: at)
    grid = tuple(size // part for size, part in zip(x.shape, block))
    jax.jit(pl.pallas_call(kernel, x, grid=grid, in_specs=[spec], out_specs=spec)).lower(x)
"""
    workspace.write("k.py", SMALL + launches)
    kernels = workspace.estimate("k.py", "--python", PYTHONS[jax]).kernels
    for each in kernels:
        assert each["hbm_bytes"] == {"read": 64 << 20, "written": 64 << 20}
        assert each["certainty"] == "modelled"
    assert kernels[0]["cycles"] == approx(kernels[1]["cycles"], rel=0.05)
