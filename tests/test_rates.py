"""A trace's sums and rates, against XProf's tools, XLA's cost analysis and plain sums."""

import gzip
import json
import math
import re
import subprocess
from collections import Counter

import pytest
from assembled import ask_xprof
from pytest import approx

PALLAS, FOUR = "tpu/v6e-pallas-matmul.xplane.pb", "tpu/v6e-four-devices.xplane.pb"
MI300, VLLM = "gpu/mi300-jax-attention.xplane.pb", "tpu/vllm-qwen3.trace.json.gz"
# XProf's tables count bytes in GiB and FLOPs in powers of ten.
GIB, GIGA = 2**30, 1e9


def unnumbered(name):
    return re.sub(r"(\.\d+)+$", "", name)


def in_all(report, groups, field):
    """XProf adds its devices up, where we give their mean."""
    sums = Counter()
    for group in report["summary"][groups]:
        sums[group["name"]] += group[field] * len(report.overview["devices"])
    return sums


def paired(report, rows):
    """Pairs each of XProf's ops with ours. Programs reuse names, so the time tells."""
    for row in rows:
        (op,) = (
            op
            for op in report.kernels
            if op["name"] == row["hlo_op_name"]
            and op["time_us"] == approx(row["avg_time"], rel=1e-6)
        )
        yield op, row


@pytest.mark.parametrize("trace", [PALLAS, FOUR, MI300])
def test_groups_and_categories_are_xprofs(workspace, data, trace):
    report = workspace.report(data / trace)
    rows = ask_xprof(workspace, data / trace, "hlo_stats")
    if trace == MI300:
        # That table leaves out the runtime's own copies, which belong to no op.
        kernels = ask_xprof(workspace, data / trace, "kernel_stats")
        (copy,) = (it for it in kernels if "copyBuffer" in it["kernel_name"])
        named = {"hlo_op_name": copy["kernel_name"], "category": "memcpy"}
        rows.append(copy | named | {"total_self_time": copy["total_duration_us"]})
    for ours, theirs in ("time_us", "total_self_time"), ("launches", "occurrences"):
        groups, categories = Counter(), Counter()
        for row in rows:
            groups[unnumbered(row["hlo_op_name"])] += row[theirs]
            categories[row["category"]] += row[theirs]
        assert in_all(report, "groups", ours) == approx(groups, rel=1e-6)
        assert in_all(report, "categories", ours) == approx(categories, rel=1e-6)
    for groups in "groups", "families", "categories", "scopes":
        times = [group["time_us"] for group in report["summary"][groups]]
        assert sum(times) == approx(report.overview["time_us"], rel=1e-6)
        assert times == sorted(times, reverse=True)


def test_a_tpus_rates_and_rooflines_are_xprofs(workspace, data):
    report = workspace.report(data / FOUR)
    judged = []
    for row in ask_xprof(workspace, data / FOUR, "roofline_model"):
        if row["step"] != "Total" or row["category"] in ("Program", "IDLE"):
            continue
        op = report.kernel(row["operation"])
        if row["category"] in ("copy-start", "copy-done"):
            # XProf divides a copy's bytes by the time of its start, and gets 900 PB/s.
            assert (op["hbm_bytes_per_second"], op["verdict"]) == (None, None)
            continue
        assert op["flops_per_second"] == approx(row["model_flop_rate"] * GIGA, rel=1e-3)
        assert op["hbm_bytes_per_second"] == approx(row["hbm_bw"] * GIB, rel=1e-3)
        if row["category"] == "all-reduce":
            assert op["verdict"] is None
            continue
        assert op["verdict"]["bound"] == row["bound_by"].lower()
        assert op["verdict"]["of_limit"] == approx(row["roofline_efficiency"], rel=1e-3)
        judged.append(op["name"])
    assert len(set(judged)) == 4
    assert report["summary"]["fixes"][0]["name"] == "copy-done"


def test_the_flops_that_the_pallas_trace_states_are_not_believed(workspace, data):
    """They are an eighth of the kernel's. XProf shows no rate either."""
    kernel = workspace.report(data / PALLAS).kernel()
    assert (kernel["flops"], kernel["hbm_bytes"]) == (None, None)


def test_a_gpus_rates_are_xprofs_where_it_has_them(workspace, data):
    report = workspace.report(data / MI300)
    checked = Counter()
    for op, row in paired(report, ask_xprof(workspace, data / MI300, "hlo_stats")):
        checked[row["category"]] += 1
        if row["category"] == "custom-call":
            # XProf has no figures for these matmuls.
            shapes = re.findall(r"bf16\[([\d,]+)\]", row["hlo_op_expression"])
            result, left, right = ([int(n) for n in it.split(",")] for it in shapes)
            assert op["flops"] == 2 * math.prod(result) * left[-1]
            read = 2 * (math.prod(left) + math.prod(right))
            assert op["hbm_bytes"] == {"read": read, "written": 2 * math.prod(result)}
            assert op["peaks"]["matrix_flops"] == approx(1307.4e12)
            continue
        assert op["hbm_bytes_per_second"] == approx(row["hbm_bw"] * GIB, rel=0.01)
        if row["category"] == "custom fusion":
            rate = row["model_flop_rate"] * GIGA
            assert op["flops_per_second"] == approx(rate, rel=0.01)
        else:
            # XProf weighs elementwise ops by their cycles, so that a tanh is 200 FLOPs.
            assert op["flops"] is None
        # The trace states half of the MI300X's 5.3 TB/s, which many of its ops exceed.
        assert op["of_peak"]["hbm"] == approx(op["hbm_bytes_per_second"] / 5325e9)
    assert (checked["custom-call"], checked["custom fusion"]) == (4, 1)
    assert checked.total() == 24


def test_the_vllm_traces_sums_and_rates_are_plain_sums(workspace, data):
    """XProf's tools do not read a `trace.json`."""
    events = json.loads(gzip.decompress((data / VLLM).read_bytes()))["traceEvents"]
    named = (it for it in events if it.get("name") == "thread_name")
    lines = {(it["pid"], it["tid"]) for it in named if it["args"]["name"] == "XLA Ops"}
    ops = [
        it for it in events if it.get("ph") == "X" and (it["pid"], it["tid"]) in lines
    ]
    groups, categories, flops = Counter(), Counter(), Counter()
    for op in ops:
        category = op["args"]["hlo_category"]
        groups[unnumbered(op["name"])] += op["dur"]
        categories[category] += op["dur"]
        flops[category] += int(op["args"]["model_flops"])
    report = workspace.report(data / VLLM)
    close = {"rel": 0.01, "abs": 0.1}
    assert in_all(report, "groups", "time_us") == approx(groups, **close)
    assert in_all(report, "categories", "time_us") == approx(categories, **close)
    by_name = {it["name"]: it for it in report["summary"]["categories"]}
    for name in "loop fusion", "convolution fusion", "all-reduce":
        rate = flops[name] / categories[name] * 1e6
        assert by_name[name]["flops_per_second"] == approx(rate, rel=0.01)
    assert by_name["custom-call"]["flops_per_second"] is None

    # It has all its arrays in HBM, so every byte that it states is HBM's.
    runs = [op for op in ops if op["name"] == "fusion.2" and op["dur"] > 10]
    moved = sum(int(op["args"]["bytes_accessed"]) for op in runs)
    ours = max((k for k in report.kernels if k["name"] == "fusion.2"), key=time_of)
    rate = moved / sum(op["dur"] for op in runs) * 1e6
    assert ours["hbm_bytes_per_second"] == approx(rate, rel=0.01)

    whole = report.overview["time_us"]
    fixes = report["summary"]["fixes"]
    assert [(it["name"], round(100 * it["at_stake_us"] / whole)) for it in fixes] == [
        ("quantized_matmul_kernel_*", 38),
        ("RPA-bq_32-bkvp_32-p_128-", 32),
    ]
    assert "RowParallelLinear" in in_all(report, "scopes", "time_us")


def time_of(kernel):
    return kernel["time_us"]


COUNTED = """\
import json
import jax
import jax.numpy as jnp

def batched(x):
    return jnp.einsum("bij,bkj->bik", x[0], x[1])

def padded(x):
    return jax.lax.conv_general_dilated(x, x[..., :3, :3], (2, 1), "SAME")

def dilated(x):
    kernel = x[:, :4, :3, :2]
    return jax.lax.conv_general_dilated(
        x, kernel, (1, 1), [(2, 1), (0, 3)], (2, 1), (1, 2), feature_group_count=2
    )

def sliced(x):
    return jnp.tanh(x[1, :2]) * 2

x = jnp.ones((4, 8, 32, 48))
compiled = [jax.jit(f).lower(x).compile() for f in (batched, padded, dilated, sliced)]
with jax.profiler.trace("log"):
    for run in compiled:
        run(x).block_until_ready()
print(json.dumps([run.cost_analysis()["flops"] for run in compiled[1:3]]))
"""


def test_the_work_counted_in_a_real_program_is_xlas(workspace):
    done = subprocess.run(
        [workspace.python, workspace.write("k.py", COUNTED)],
        cwd=workspace.root,
        env=workspace.env | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    flops, accessed = Counter(), Counter()
    for op in workspace.report("log").kernels:
        flops[op["traced"]["program"]] += op["flops"] or 0
        accessed[op["traced"]["program"]] += op.get("bytes_accessed", 0)
        assert op["verdict"] is None
    assert flops["jit_batched"] == 2 * 8 * 32 * 32 * 48
    convolutions = [flops["jit_padded"], flops["jit_dilated"]]
    assert convolutions == approx(json.loads(done.stdout), rel=1e-6)
    assert accessed["jit_sliced"] == 2 * (2 * 32 * 48 * 4)
