"""A trace's span, idle time, steps and compiles: against XProf's, and from real JAX."""

import gzip
import json
import shutil
import statistics
import subprocess

import pytest
from pytest import approx
from support import PYTHONS, Report, line_of

PALLAS, FOUR = "tpu/v6e-pallas-matmul.xplane.pb", "tpu/v6e-four-devices.xplane.pb"
MI300, VLLM = "gpu/mi300-jax-attention.xplane.pb", "tpu/vllm-qwen3.trace.json.gz"
ASK_XPROF = """\
import json, sys
from xprof.convert._pywrap_profiler_plugin import xspace_to_tools_data as ask
print(json.dumps([json.loads(ask([sys.argv[1]], it, {})[0]) for it in sys.argv[2:]]))
"""
LIST_RUNS = """\
import json, sys
from jax.profiler import ProfileData
plane = ProfileData.from_file(sys.argv[1]).find_plane_with_name("/device:TPU:0")
(line,) = (line for line in plane.lines if line.name == "XLA Modules")
print(json.dumps([(run.name, run.duration_ns / 1e3) for run in line.events]))
"""
TRAIN = """\
import time

import jax
import numpy as np


@jax.jit
def update(x):
    return (x @ x.T).sum()


def load(index):  # loader
    time.sleep(0.1)  # wait
    return np.ones((24 if index == 3 else 32, 32), "f4")


def train():  # trainer
    for index in range(6):
        with jax.profiler.StepTraceAnnotation("train", step_num=index):
            batch = load(index)
            update(batch).block_until_ready()  # call

"""

SERVE = """\
import concurrent.futures
import time

import jax
import numpy as np


class Encoder:
    @staticmethod
    @jax.jit
    def forward(x):
        return x @ x


class Decoder:
    @staticmethod
    @jax.jit
    def forward(x):
        return x @ x.T


def serve(_):
    time.sleep(0.1)  # wait
    Decoder.forward(Encoder.forward(x)).block_until_ready()


x = np.ones((256, 256), "f4")
serve(0)
with concurrent.futures.ThreadPoolExecutor(1) as pool:
    list(pool.map(serve, range(4)))
for rows in range(1, 4):
    jax.numpy.cumsum(x[:rows])  # shapes
"""


def run_python(name, *arguments):
    done = subprocess.run([PYTHONS[name], *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout or "null")


def ask_xprof(workspace, trace, *tools):
    # XProf writes its caches beside the trace.
    copy = shutil.copyfile(trace, workspace.write("oracle/host.xplane.pb", ""))
    return run_python("xprof", "-c", ASK_XPROF, copy, *tools)


def findings(report, code):
    return [it for it in report.overview["findings"] if it["code"] == code]


@pytest.mark.parametrize(("trace", "devices"), [(PALLAS, 1), (FOUR, 4), (MI300, 1)])
def test_idle_time_and_memory_are_xprofs(workspace, data, trace, devices):
    report = workspace.report(data / trace)
    summary = report["summary"]
    ops, memory = ask_xprof(workspace, data / trace, "op_profile", "memory_profile")
    whole = ops["byProgram"]
    (idle,) = (it for it in whole["children"] if it["name"] == "IDLE")
    span, idle = (it["metrics"]["rawTime"] / 1e6 / devices for it in (whole, idle))
    assert summary["span_us"] == approx(span, rel=1e-5)
    # XProf counts a GPU's copies that belong to no op as idle time, and we do not.
    copies = (it for it in report.kernels if "rocclr_copyBuffer" in it["name"])
    copying = sum(it["time_us"] * it["launches"] for it in copies)
    assert summary["idle_us"] + copying == approx(idle, rel=1e-5)
    assert summary["idle_us"] == approx(idle, rel=0.01)
    assert len(findings(report, "idle")) == (trace != FOUR)
    assert not findings(report, "recompile") + findings(report, "slow-device")

    allocators = memory["memoryProfilePerAllocator"].values()
    peaks = (it["profileSummary"] for it in allocators)
    peak = max(peaks, key=lambda it: int(it["peakStats"]["peakBytesInUse"]))
    assert summary["peak_memory"] == {
        "bytes": int(peak["peakStats"]["peakBytesInUse"]),
        "capacity_bytes": int(peak["memoryCapacity"]),
    }


def test_the_mi300s_long_gap_is_on_a_thread_of_the_runtime(workspace, data):
    gap = workspace.report(data / MI300)["summary"]["gaps"][0]
    assert gap["time_us"] == approx(20_693, abs=1)
    host = gap["host"]["name"], gap["host"]["cause"]
    assert host == ("BufferSequencingEvent::Execute", "other-thread")


@pytest.mark.parametrize(
    ("trace", "program"), [(PALLAS, "jit_matmul_optimized"), (FOUR, "jit_f")]
)
def test_unmarked_steps_are_the_runs_of_a_program(workspace, data, trace, program):
    """XProf finds no steps in these, so they are compared with the runs that they list."""
    runs = run_python("newest", "-c", LIST_RUNS, data / trace)
    times = [time for name, time in runs if name.startswith(program + "(")]
    steps = workspace.report(data / trace)["summary"]["steps"]
    assert (steps["program"], steps["count"]) == (program, len(times))
    assert steps["median_us"] == approx(statistics.median(times), rel=0.01)
    # One trace's clock jumps by 0.1 s, which stretches runs that really take the same time.
    assert steps["slowest_us"] == approx(statistics.mean(times), rel=0.01)


def test_the_vllm_trace_agrees_with_a_plain_sum(workspace, data):
    events = json.loads(gzip.decompress((data / VLLM).read_bytes()))["traceEvents"]
    lines = [it for it in events if it.get("args", {}).get("name") == "XLA Ops"]
    figures = []
    for line in ((it["pid"], it["tid"]) for it in lines):
        ops = [e for e in events if "dur" in e and (e["pid"], e["tid"]) == line]
        span = max(op["ts"] + op["dur"] for op in ops) - min(op["ts"] for op in ops)
        shared = (op for op in ops if op["args"]["hlo_category"].startswith("all-"))
        busy, sharing = (sum(op["dur"] for op in some) for some in (ops, shared))
        figures.append((span, span - busy, sharing))
    report = workspace.report(data / VLLM)
    summary = report["summary"]
    found = summary["span_us"], summary["idle_us"], summary["collectives"]["exposed_us"]
    assert found == approx(
        tuple(map(statistics.mean, zip(*figures, strict=True))), rel=0.01
    )
    # Each program runs once.
    assert summary["steps"] is None
    assert not findings(report, "idle") + findings(report, "slow-device")


def check_training(report, script, waits_at, compiles_at):
    """Each of the two is the tag of the line that the trace can tell."""
    summary = report["summary"]
    assert summary["steps"]["count"] == 6
    assert summary["steps"]["median_us"] > 100_000
    hosts = [it["host"] for it in summary["idle_causes"]]
    assert {
        "cause": "wait",
        "name": "time.sleep",
        "function": "load",
        "file": str(script),
        "line": line_of(TRAIN, waits_at),
    } in hosts
    compiles = summary["compiles"]["each"]
    assert [(it["name"], it["step"], it["recompile"]) for it in compiles] == [
        ("update", 0, False),
        ("update", 3, True),
    ]
    (again,) = findings(report, "recompile")
    assert (again["file"], again["line"]) == (str(script), line_of(TRAIN, compiles_at))
    assert "in step 3" in again["message"]
    assert findings(report, "idle")


@pytest.mark.parametrize("jax", ["oldest", "latest"])
def test_a_capture_names_the_lines_that_wait_and_recompile(workspace, jax):
    workspace.env["JAX_PLATFORMS"] = "cpu"
    script = workspace.write("train.py", TRAIN + "train()\n")
    flags = ["--python", PYTHONS[jax], "--format", "json"]
    report = Report(workspace.run("capture", "train.py", *flags))
    check_training(report, script, "# wait", "# call")


def test_a_capture_follows_a_worker_and_tells_functions_apart(workspace):
    workspace.env["JAX_PLATFORMS"] = "cpu"
    workspace.write("serve.py", SERVE)
    flags = ["--python", PYTHONS["newest"], "--format", "json"]
    report = Report(workspace.run("capture", "serve.py", *flags))
    summary = report["summary"]
    hosts = [it["host"] for it in summary["idle_causes"]]
    assert {it["line"] for it in hosts if it["cause"] == "wait"} == {
        line_of(SERVE, "# wait")
    }
    programs = report["step_counts"]["programs"]
    assert [it["runs"] for it in programs if it["name"] == "jit_forward"] == [5, 5]
    again = [it["line"] for it in summary["compiles"]["each"] if it["recompile"]]
    assert again == [line_of(SERVE, "# shapes")] * 2


def test_jaxs_own_trace_names_them_as_far_as_it_can(workspace, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    ending = f"with jax.profiler.trace({str(workspace.root / 'log')!r}):\n    train()\n"
    script = workspace.write("train.py", TRAIN + ending)
    run_python("newest", script)
    (xspace,) = workspace.root.glob("log/**/*.xplane.pb")
    (chrome,) = workspace.root.glob("log/**/*.trace.json.gz")
    whole, listed = workspace.report(xspace), workspace.report(chrome)
    check_training(whole, script, "# loader", "# call")
    # Only a program has the line of its call, and `trace.json` has no programs.
    check_training(listed, script, "# loader", "# trainer")
    assert listed["summary"]["idle_us"] == approx(whole["summary"]["idle_us"], rel=1e-4)
