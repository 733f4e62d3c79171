"""No work is free, a figure says how sure it is, and advice agrees with the verdict."""

import os

import pytest
from support import FAST, KERNELS, REPO, TARGETS

MIB = 1 << 20
BITS = {"float32": 32, "bfloat16": 16, "int8": 8, "float8_e4m3fn": 8}
ELEMENTS = {
    "whole": 64 * 4096,
    "strided": 64 * 256,
    "two_strides": 3 * 64 * 256,
    "three_strides": 2 * 3 * 64 * 256,
    "within_hbm": 3 * 64 * 256,
    "within_vmem": 64 * 256,
}
# `scripts/bench spread` compiles every type for every target, with both ends of the range of JAX.
SPREAD = (
    [(target, jax, [*BITS]) for jax in ("newest", "oldest") for target in TARGETS]
    if os.environ.get("CYCLELENS_WHOLE_SPREAD")
    else [("tpu7x", "newest", ["bfloat16"]), ("v5p", "oldest", ["int8"])]
)


@pytest.mark.parametrize(("target", "jax", "dtypes"), SPREAD)
@pytest.mark.libtpu
def test_every_form_of_copy_moves_its_bytes(estimated, target, jax, dtypes):
    report = estimated("spread.py", *dtypes, jax=jax, target=target)
    for dtype in dtypes:
        for form, elements in ELEMENTS.items():
            kernel = report.kernel(f"{form}_{dtype}")
            size = elements * BITS[dtype] // 8
            assert kernel["hbm_bytes"] == {"read": size, "written": size}, form
            assert kernel["certainty"] == "modelled", form
    assert report.kernel("through_smem_int32")["hbm_bytes"]["read"] == 65_536
    # No one has published the speed of a DMA within the chip.
    assert report.kernel("vmem_and_smem_int32")["certainty"] == "lower-bound"
    for name in ("scalars", "vectors", "delayed", "through_smem_int32"):
        assert report.kernel(name)["certainty"] == "modelled", name
    # With 37 and 5, the terms are 7 + 2 + 5 + 3 + 2 and 16 + 18.
    (loop,) = report.kernel("scalars")["loops"]
    assert loop["iterations"] == 53
    assert 8 < report.kernel("delayed")["time_us"] < 13


def test_a_pipeline_by_hand_takes_as_long_as_the_compilers(by_engine):
    kernels = by_engine("misleading.py", "pipelines", target="tpu7x").kernels
    times = [kernel["time_us"] for kernel in kernels]
    assert len(times) == 4 and max(times) < 1.05 * min(times)
    for kernel in kernels:
        assert kernel["hbm_bytes"] == {"read": 256 * MIB, "written": 256 * MIB}
        assert (kernel["certainty"], kernel["verdict"]["bound"]) == ("modelled", "hbm")


def test_a_remote_copy_takes_the_links_time_and_keeps_no_budget(workspace, engine):
    workspace.copy(KERNELS / "misleading.py")
    kernel = workspace.estimate("misleading.py", "--", "remote").kernel()
    assert kernel["time_us"] == pytest.approx(1024 * MIB / 90e3, rel=0.01)
    assert (kernel["certainty"], kernel["verdict"]) == ("guessed", None)
    check = ["check", "@0", "--max-time", "1s", "--engine", engine]
    assert "is a guess" in workspace.run(*check, status=1).stdout
    workspace.run(*check, "--accept", "lower-bound", status=1)
    workspace.run(*check, "--accept", "guessed")


def test_an_unknown_decides_the_certainty_unless_it_cannot_matter(workspace, engine):
    workspace.copy(KERNELS / "misleading.py")
    report = workspace.estimate("misleading.py", "--", "data_dependent")
    found = {
        kernel["name"]: (kernel["certainty"], kernel["lower_bound"], kernel["verdict"])
        for kernel in report.kernels
    }
    assert found["looping"] == ("lower-bound", True, None)
    assert found["branching"] == ("guessed", False, None)
    assert found["barely_branching"][:2] == ("modelled", False)
    assert found["barely_branching"][2]


def test_a_program_that_ends_early_fails_the_check(seam, workspace):
    workspace.write("k.py", FAST + "assert run().all()\nrun(8)\n")
    assert workspace.estimate("k.py", status=None)["ended_early"]
    check = ["check", "@0", "--max-time", "1s"]
    assert "ended early" in workspace.run(*check, status=1).stdout
    workspace.run(*check, "--accept", "ended-early")


def advice(kernel):
    return " ".join(finding["message"] for finding in kernel["findings"])


def test_a_kernel_that_streams_its_weights_is_told_to_move_fewer_bytes(by_engine):
    kernel = by_engine("misleading.py", "streamed").kernel()
    assert kernel["verdict"]["bound"] == "hbm"
    assert "Move fewer bytes" in advice(kernel)
    assert "larger blocks" not in advice(kernel).lower()
    assert "bf16" not in advice(kernel)
    weights = kernel["operands"][1]
    assert (weights["name"], weights["moved_bytes"]) == ("w_ref", 512 * MIB)


@pytest.mark.libtpu
def test_a_kernel_compiled_alone_says_nothing_of_where_its_program_keeps_operands(
    estimated,
):
    kernel = estimated("misleading.py", "alone").kernel("add")
    assert kernel["facts"] == []
    (said,) = (text for text in kernel["assumptions"] if "VMEM" in text)
    assert "without the rest of its jitted program" in said


@pytest.mark.libtpu
def test_the_tutorial_ends_with_advice_that_agrees_with_its_verdict(workspace):
    example = (REPO / "examples/buffering.py").read_text()
    workspace.write("k.py", example.replace("Buffered(1)", "Buffered(3)"))
    kernel = workspace.estimate("k.py", "--target", "tpu7x").kernel()
    assert (kernel["verdict"]["bound"], kernel.codes("warning")) == ("hbm", [])
    assert "latency is exposed" not in advice(kernel)
    assert "vmem_limit_bytes" not in advice(kernel)
