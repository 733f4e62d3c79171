"""Nsight Compute's real sample reports: our rates and verdicts against `ncu`'s own figures."""

import csv

import pytest
from pytest import approx
from support import Workspace
from test_gpu_profiles import ncu, sample

BOUNDS = {
    "sobelDouble": ("vector", "FP64"),
    "sobelFloat": ("vector", "instruction"),
    "transposeCoalesced": ("cache", "shared memory"),
    "transposeNoBankConflicts": ("hbm", "DRAM"),
    "addConstDouble": ("hbm", "DRAM"),
    "addConstDouble3": ("hbm", "DRAM"),
}
OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"


@pytest.mark.parametrize("name", BOUNDS)
def test_rates_and_verdict_equal_ncus(workspace: Workspace, name: str) -> None:
    raw = ncu("-i", sample(name), "--page", "raw", "--csv", "--print-units", "base")
    row = list(csv.DictReader(raw.splitlines()))[1]

    def metric(name: str) -> float:
        return float(row[name].replace(",", ""))

    kernel = workspace.report(sample(name)).kernel()
    seconds = kernel["time_us"] / 1e6
    assert sum(kernel["hbm_bytes"].values()) / seconds == approx(
        metric("dram__bytes.sum.per_second")
    )
    # This is how the roofline of Nsight Compute has it.
    in_cycle = sum(
        flops
        * metric(
            f"smsp__sass_thread_inst_executed_op_{kind}{op}_pred_on.sum.per_cycle_elapsed"
        )
        for kind in "fd"
        for op, flops in (("add", 1), ("mul", 1), ("fma", 2))
    )
    rate = in_cycle * metric("smsp__cycles_elapsed.avg.per_second")
    assert kernel["flops"] / seconds == approx(rate, rel=1e-3)
    assert sum(it.get("flops", 0) for it in kernel["lines"]) == approx(kernel["flops"])
    requested = (it.get("requested_bytes", {}).values() for it in kernel["lines"])
    sectors = metric("memory_l2_theoretical_sectors_global")
    assert sum(map(sum, requested)) == 32 * sectors

    fullest = max(
        metric(f"sm__throughput{OF_PEAK}"),
        metric(f"gpu__compute_memory_throughput{OF_PEAK}"),
    )
    verdict, (bound, word) = kernel["verdict"], BOUNDS[name]
    assert (verdict["bound"], word in verdict["message"]) == (bound, True)
    assert verdict["of_limit"] == approx(fullest / 100, abs=1e-3)
    for finding in kernel["findings"]:
        assert not any(it in finding["message"] for it in ("num_", "tl.", "Triton"))
        if bound == "hbm":
            assert finding["at_stake"] <= 1 - verdict["of_limit"] + 1e-9


def test_a_kernel_at_drams_peak_is_told_to_move_less(workspace: Workspace) -> None:
    (finding,) = workspace.report(sample("addConstDouble")).kernel()["findings"]
    assert finding["severity"] == "information"
    assert "Move fewer bytes" in finding["message"]
    assert "hide" not in finding["message"]
    text = workspace.run("report", sample("addConstDouble")).stdout
    assert "35.1 GFLOP/s, 534 GB/s" in text


def test_what_is_at_stake_covers_what_nvidias_fix_gains(workspace: Workspace) -> None:
    for code, bad, good in [
        ("bank-conflict", "transposeCoalesced", "transposeNoBankConflicts"),
        ("uncoalesced", "addConstDouble3", "addConstDouble"),
    ]:
        before, after = (workspace.report(sample(it)).kernel() for it in (bad, good))
        stake = max(it["at_stake"] for it in before["findings"] if it["code"] == code)
        gain = 1 - after["time_us"] / before["time_us"]
        assert gain <= stake <= 1 - before["speed_of_light"]["dram"] + 1e-9


def test_flops_that_were_not_counted_are_unknown(workspace: Workspace) -> None:
    whole = sample("sobelFloat").read_bytes()
    (workspace.root / "r").write_bytes(whole.replace(b"op_ffma_", b"op_gone_"))
    kernel = workspace.report("r").kernel()
    assert (kernel["flops"], kernel["verdict"]["bound"]) == (None, "vector")
    assert not any("flops" in line for line in kernel["lines"])
