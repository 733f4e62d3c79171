"""`cyclelens report` on other people's dumps and traces."""

import re


def test_someone_elses_schedule_loads(workspace, data):
    report = workspace.report(data / "tpu/v6e-splash-dump")
    kernel = report.kernel()
    assert (kernel["target"], kernel["lower_bound"]) == ("v6e", False)
    assert 0 < kernel["utilization"]["mxu"] < 1
    assert any("unknown data" in text for text in kernel["assumptions"])
    hottest = max(kernel["lines"], key=lambda line: line["cycles"])
    assert hottest["file"].endswith("splash_attention_kernel.py")
    assert "not in this workspace" in report["warnings"][0]


def test_final_bundles_alone_give_a_stated_lower_bound(workspace, data):
    dump = data / "tpu/v6e-final-only-dump"
    kernel = workspace.report(dump).kernel()
    assert kernel["lower_bound"]
    assert "only final bundles" in kernel["assumptions"][0]
    # Each of its 16 steps runs one of two matmuls, which are most of the 2,705 bundles.
    assert 16 * 1100 < kernel["cycles"] < 16 * 1500
    unknown = [kernel["time_us"], kernel["stall_cycles"], kernel["utilization"]["mxu"]]
    assert unknown == [None] * 3
    assert kernel["unattributed_cycles"] == kernel["cycles"]
    assert "at least" in workspace.run("report", dump).stdout
    assert workspace.report(dump, "--target", "v6e").kernel()["time_us"] < 75.75


def test_the_report_on_vllm_is_short_and_says_what_to_fix_first(workspace, data):
    done = workspace.run("report", data / "tpu/vllm-qwen3.trace.json.gz")
    assert len((done.stdout + done.stderr).splitlines()) < 40
    rows = re.findall(
        r"^ +(\d+)% +[\d.]+ ms +(\d+) +[\d.]+ µs +(\S+)", done.stdout, re.M
    )
    assert rows[:2] == [
        ("38", "256", "quantized_matmul_kernel_*"),
        ("32", "64", "RPA-bq_32-bkvp_32-p_128-"),
    ]
    assert re.search(r"^next: .*linear\.py:57\n +`quantized_matmul", done.stdout, re.M)
    assert "module.py" not in done.stdout
