"""The attribution rules, on what each engine makes of known kernels."""

import pytest
from pytest import approx
from support import ATTENTION, PYTHONS, TARGETS, source

both_versions = pytest.mark.parametrize("jax", ["newest", "oldest"])
# bf16 FLOPs that one core can do in one cycle: the official peak over the clock.
PEAK = {"v4": 131072, "v5e": 131072, "v5p": 131072, "v6e": 524288, "tpu7x": 524288}


@both_versions
def test_identical_statements_cost_the_same(by_engine, engine, jax):
    kernel = by_engine("attribution.py", jax=jax).kernel("twins")
    first, second = kernel.line("first twin"), kernel.line("second twin")
    assert first["cycles"] > 2000
    assert second["cycles"] == approx(first["cycles"], rel=0.1)
    if engine == "compile":
        assert second["instructions"] == approx(first["instructions"], rel=0.02)


@both_versions
def test_a_body_taken_once_in_eight_gets_an_eighth(by_engine, jax):
    kernel = by_engine("attribution.py", jax=jax).kernel("rarely")
    always, once = kernel.line("every step"), kernel.line("one step")
    assert once["cycles"] == approx(always["cycles"] / 8, rel=0.1)
    assert kernel.line("guard")["inclusive_cycles"] >= once["cycles"]


@both_versions
def test_each_call_of_a_helper_shows_its_own_cost(by_engine, jax):
    kernel = by_engine("attribution.py", jax=jax).kernel("calls")
    large, small = (kernel.line(f"{n} call") for n in ("large", "small"))
    assert large["inclusive_cycles"] == approx(4 * small["inclusive_cycles"], rel=0.2)
    both = large["inclusive_cycles"] + small["inclusive_cycles"]
    assert kernel.line("helper body")["cycles"] == approx(both, abs=2)


@both_versions
def test_a_library_function_shows_on_the_line_that_calls_it(by_engine, jax):
    kernel = by_engine("attribution.py", jax=jax).kernel("library")
    assert kernel.line("silu")["cycles"] > 5 * kernel.line("store")["cycles"]


@both_versions
def test_loops_count_their_iterations(by_engine, jax):
    kernel = by_engine("attribution.py", jax=jax).kernel("loops")
    tags = ["launch", "fori loop", "inner loop", "while loop", "python loop"]
    iterations = [kernel.loop(tag)["iterations"] for tag in tags]
    assert iterations == [8, 8 * 5, 8 * 5 * 3, 8 * 7, None]
    assert kernel.loop("unrolled loop")["kind"] == "unrolled"
    body = kernel.line("python body")["inclusive_cycles"]
    assert kernel.loop("python loop")["cycles"] == approx(body, abs=1)


@both_versions
def test_a_pipeline_waits_on_the_spec_of_its_operand(by_engine, jax):
    single = by_engine("attribution.py", jax=jax).kernel("pipeline")
    assert single.loop("pipeline")["iterations"] == 16 * 3
    finding = single.tagged("findings", "source")
    assert (finding["code"], finding["severity"]) == ("dma-wait", "warning")
    assert "`x_hbm`" in finding["message"]
    triple = by_engine("attribution.py", "3", jax=jax).kernel("pipeline")
    assert triple["cycles"] < 0.7 * single["cycles"]


# A prediction follows the same module on every target, so it needs fewer runs.
@pytest.mark.parametrize(
    ("engine", "jax", "target"),
    [
        ("predict", "newest", "v6e"),
        ("predict", "oldest", "v6e"),
        *(
            pytest.param("compile", jax, target, marks=pytest.mark.libtpu)
            for jax in ("newest", "oldest")
            for target in TARGETS
        ),
    ],
)
def test_control_flow_is_exact_on_every_target(estimated, engine, jax, target):
    report = estimated("attribution.py", jax=jax, target=target, engine=engine)
    steered = report.kernel("steered")
    assert steered.loop("known trips")["iterations"] == 72 // 7 + 72 % 7
    assert report.kernel("loops").loop("while loop")["iterations"] == 8 * 7
    assert report.kernel("pipeline").loop("pipeline")["iterations"] == 16 * 3
    for kernel in report.kernels:
        guesses = [a for a in kernel["assumptions"] if "unknown" in a or "wait" in a]
        assert bool(guesses) == (kernel["name"] == "data_dependent"), guesses


def test_a_branch_on_unknown_data_is_a_listed_assumption(by_engine):
    kernel = by_engine("attribution.py").kernel("data_dependent")
    branch, loop, *_ = kernel["assumptions"]
    assert f"attribution.py:{kernel.line('unknown branch')['line']}" in branch
    assert f"attribution.py:{kernel.line('unknown trips')['line']}" in loop
    assert kernel.loop("unknown trips")["iterations"] == 1


@both_versions
def test_differentiation_leaves_three_kernels_on_their_own_lines(by_engine, jax):
    kernels = by_engine("flash_grad.py", jax=jax).kernels
    assert len({kernel["id"] for kernel in kernels}) == 3
    hottest_dots = set()
    for kernel in kernels:
        own = [line for line in kernel["lines"] if line["cycles"] > 0]
        assert len(own) > 20
        assert all(line["file"].endswith("flash_attention.py") for line in own)
        assert max(line["share"] for line in own) < 0.4
        assert kernel["unattributed_cycles"] <= 0.02 * kernel["cycles"]
        on_mxu = [line for line in own if "mxu" in line["units"]]
        assert all("dot" in source(line) for line in on_mxu)
        hottest_dots.add(max(on_mxu, key=lambda line: line["cycles"])["line"])
    assert len(hottest_dots) == 3


@pytest.mark.parametrize("target", TARGETS)
def test_mxu_utilization_matches_the_flops(by_engine, target):
    report = by_engine("matmul.py", target=target)
    kernel = report.kernel("matmul")
    available = kernel["cycles"] * kernel["cores"] * PEAK[target]
    assert kernel["utilization"]["mxu"] * available == approx(2 * 1024**3, rel=0.02)
    # libtpu compiles for one core of a v4.
    has_two = target == "v5p" or (target, kernel["basis"]) == ("v4", "predicted")
    assert kernel["cores"] == 1 + has_two
    loop, dot = kernel.loop("loop"), kernel.line("dot")
    assert loop["iterations"] == 8
    assert loop["utilization"]["mxu"] > 0.6
    assert dot["cycles"] > 0.65 * loop["cycles"]

    shallow = report.kernel("shallow")
    available = shallow["cycles"] * PEAK[target]
    use = shallow["utilization"]
    assert use["mxu_useful"] * available == approx(2 * 512 * 512 * 32, rel=0.02)
    assert use["mxu"] > 1.9 * use["mxu_useful"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.libtpu
def test_only_v5e_claims_error_bars(estimated, target):
    kernel = estimated("matmul.py", target=target).kernel("matmul")
    assert target in kernel["validation"]
    assert ("median error" in kernel["validation"]) == (target == "v5e")
    is_measured = target in ("v4", "v5e")
    assert any("DMA latencies" in a for a in kernel["assumptions"]) != is_measured


@pytest.mark.libtpu
def test_both_versions_put_a_narrow_matmul_on_its_dot(workspace):
    workspace.copy(ATTENTION)
    for jax in ("newest", "oldest"):
        kernel = workspace.estimate("attention.py", "--python", PYTHONS[jax]).kernel()
        on_mxu = [line for line in kernel["lines"] if "mxu" in line["units"]]
        assert ["jnp.dot" in source(line) for line in on_mxu] == [True, True]
        assert kernel["unattributed_cycles"] == 0


@pytest.mark.libtpu
def test_spills_are_reported_when_they_are_the_limit(workspace):
    workspace.write(
        "spill.py",
        """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
def kernel(x_ref, o_ref):
    step = lambda i, c: (c[1] + 1, c[0])
    o_ref[...] = jax.lax.fori_loop(0, 99, step, (x_ref[...], -x_ref[...]))[0]
x = jnp.ones((512, 256))
pl.pallas_call(kernel, x)(x)
""",
    )
    kernel = workspace.estimate("spill.py").kernel()
    assert "spill" in kernel.codes("warning")
    assert sum(line["spills"] for line in kernel["lines"]) > 200
