"""tpu-inference's kernels on tpu7x move the bytes that their shapes imply.

`fixtures/kernels/tpu_inference_kernels.py` has the shapes. Its arrays are bf16.
"""

import pytest
from physical_limits import OPERANDS_IN_HBM, own_floor_us
from support import KERNELS, TOOLS

BF16, F32 = 2, 4
# A small table of integers is read into SMEM as one row of 128 words.
TABLE = 128 * 4


@pytest.fixture
def estimate(workspace, engine):
    def run(name, *flags):
        script = workspace.copy(KERNELS / "tpu_inference_kernels.py")
        workspace.env["LIBTPU_INIT_ARGS"] = OPERANDS_IN_HBM
        arguments = ["--", TOOLS / "tpu-inference", name]
        report = workspace.estimate(script, "--target", "tpu7x", *flags, *arguments)
        assert report["warnings"] == []
        for kernel in report.kernels:
            assert kernel["time_us"] > own_floor_us(kernel, "tpu7x") > 0
        return report

    return run


def moved(kernel):
    return {operand["name"]: operand["moved_bytes"] for operand in kernel["operands"]}


def test_fused_moe_reads_each_expert_once(estimate):
    tokens, experts, hidden, inner = 16, 4, 512, 256
    kernel = estimate("moe").kernel()
    bytes_of = moved(kernel)
    assert bytes_of["w1_hbm"] == experts * 2 * hidden * inner * BF16
    assert bytes_of["w2_hbm"] == experts * inner * hidden * BF16
    # The experts' scores are padded to 128 lanes.
    assert bytes_of["gating_hbm"] == tokens * 128 * BF16
    assert bytes_of["output_hbm"] == tokens * hidden * BF16
    # The kernel routes the tokens itself, on vector data, so the rest is not known.
    assert kernel["certainty"] != "modelled"


def test_all_gather_matmul_waits_for_its_links(estimate):
    kernel = estimate("all_gather_matmul", "--devices", "8").kernel()
    assert kernel["certainty"] != "modelled"
    assert any("90 GB/s" in text for text in kernel["assumptions"])
    # Each way round the ring, half of a device's 256 rows is passed on 7 times.
    assert kernel["time_us"] > 7 * (128 * 2048 * BF16 / 90e3 + 1)


def test_gmm_copies_the_tiles_that_its_groups_touch(estimate):
    m = k = n = 512
    rows, columns = 128, 256
    # Groups of 200, 0, 56 and 256 rows touch 2, 0, 1 and 2 tiles of rows.
    visits = 5
    kernel = estimate("gmm").kernel()
    left = (n // columns) * visits * rows * k * BF16
    right = visits * k * n * BF16
    assert (moved(kernel)["lhs"], moved(kernel)["rhs"]) == (left, right)
    assert 0 <= kernel["hbm_bytes"]["read"] - (left + right) <= 4 * TABLE
    assert kernel["hbm_bytes"]["written"] == m * n * F32
    assert kernel["flops"] == pytest.approx(2 * visits * rows * k * n)
    assert kernel["certainty"] == "modelled"


def test_ragged_paged_attention_reads_each_token_once(estimate):
    # For each token: 4 heads of queries, and 2 each of keys and of values.
    query = key_and_value = 4 * 128 * BF16
    kernels = estimate("attention").kernels
    for name, new_tokens, all_tokens in [("RPAd", 2, 100 + 250), ("RPAm", 30, 70)]:
        (kernel,) = (k for k in kernels if name in k["name"])
        assert kernel["hbm_bytes"] == {
            "read": new_tokens * query + all_tokens * key_and_value + 7 * TABLE,
            "written": new_tokens * (query + key_and_value),
        }
