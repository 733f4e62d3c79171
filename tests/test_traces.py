"""Real XProf traces: their known answers, XProf's own, and bad input."""

import gzip
import re
import shutil

import pytest
from assembled import ask_xprof
from pytest import approx
from support import wait_for

PALLAS, FOUR = "tpu/v6e-pallas-matmul.xplane.pb", "tpu/v6e-four-devices.xplane.pb"
KERNEL = "matmul_optimized.1"


def stand_in(workspace, width=120):
    """The traced source is not public. This has its calls on the right lines."""
    lines = {
        16: "def outer(x_hbm, y_hbm, o_hbm):",
        17: "    def body(x_ref, y_ref, o_ref):",
        20: "        @pl.when(first)",
        21: "        def _():",
        23: "            o_ref[...] = dot(x_ref[...], y_ref[...])",
        25: "        @pl.when(later)",
        26: "        def _():",
        28: "            o_ref[...] += dot(x_ref[...], y_ref[...])",
        30: "    pltpu.emit_pipeline(body)(x_hbm, y_hbm, o_hbm)",
        47: "def matmul_optimized(x, y):",
        48: "    return pl.pallas_call(outer)(x, y)",
    }
    # The calls that lead to the launch are on later lines, which must not be comments.
    lines |= dict.fromkeys(range(50, 200), "run()")
    rows = (f"{lines.get(n, ''):<{width}}#\n" for n in range(1, 200))
    return workspace.write("pallas_matmul.py", "".join(rows))


def test_the_pallas_trace_gives_its_known_answers(workspace, data):
    kernel = workspace.report(data / PALLAS).kernel(KERNEL)
    assert (kernel["basis"], kernel["target"], kernel["launches"]) == (
        "measured",
        "v6e",
        3,
    )
    assert kernel["time_us"] * 3 == approx(227.2625, abs=0.001)
    assert kernel["utilization"]["mxu"] == approx(0.1235, rel=0.02)
    assert [kernel.at(n)["time_us"] for n in (23, 28)] == approx([7.2, 7.2], rel=0.05)
    assert [loop["iterations"] for loop in kernel["loops"]] == [16]
    scopes = {scope["name"]: scope["time_us"] for scope in kernel["scopes"]}
    assert scopes["ep_wait_in"] / kernel["time_us"] == approx(0.76, abs=0.005)
    (wait,) = (f for f in kernel["findings"] if f["code"] == "dma-wait")
    assert wait["line"] in (30, 48)
    assert "(76% of the kernel)" in wait["message"]
    assert "apportioned" in kernel["method"]


def test_the_editor_shows_a_trace_and_its_bundles(workspace, data, connect):
    path = stand_in(workspace)
    client = connect(path)
    client.command("cyclelens.open", profile=(data / PALLAS).as_uri())
    wait_for(lambda: client.found(path, "dma-wait"))
    assert re.match(r"13k cy", client.hints(path)[23])
    assert "measured on v6e" in client.hover(path, 28)
    client.messages.clear()

    view = client.command("cyclelens.code", uri=path.as_uri(), line=23)
    rows = view["text"].split("\n")
    ours, bundle = {}, None
    for row, source in zip(rows, view["sources"], strict=False):
        if found := re.match(r"..(0x[0-9a-f]+)", row):
            bundle = int(found[1], 16)
        if source:
            ours.setdefault(bundle, set()).add(source["line"])
    assert max(ours) < 2843
    sampled = sorted(ours)[::25]
    answers = ask_xprof(workspace, data / PALLAS, "sources", KERNEL, *map(str, sampled))
    theirs = [{int(s.rpartition(":")[2]) for s in answer} for answer in answers]
    # XProf leaves the pipeline's own code on no line.
    compared = [
        (ours[b] - {30, 48}, t) for b, t in zip(sampled, theirs, strict=True) if t
    ]
    assert len(compared) > 80
    assert all(mine == other for mine, other in compared)


@pytest.mark.parametrize("trace", [FOUR, PALLAS])
def test_op_times_equal_xprofs(workspace, data, trace):
    totals, report = {}, workspace.report(data / trace)
    for kernel in report.kernels:
        for device in kernel["devices"]:
            runs, time = totals.get(kernel["name"], (0, 0))
            launches = device["launches"]
            totals[kernel["name"]] = (
                runs + launches,
                time + launches * device["time_us"],
            )
    theirs = {}
    for row in ask_xprof(workspace, data / trace, "hlo_stats"):
        runs, time = theirs.get(row["hlo_op_name"], (0, 0))
        theirs[row["hlo_op_name"]] = (
            runs + row["occurrences"],
            time + row["total_time"],
        )
    theirs.pop("IDLE", None)
    assert totals == {name: approx(both, rel=1e-9) for name, both in theirs.items()}
    in_all = report.overview["time_us"] * len(report.overview["devices"])
    assert in_all == approx(sum(time for _, time in theirs.values()), rel=1e-9)


def test_several_devices_give_the_mean_the_spread_and_a_choice(workspace, data):
    report = workspace.report(data / FOUR)
    copy = report.kernel("copy-done.4")
    assert (len(copy["devices"]), copy["launches"]) == (4, 100)
    assert copy["time_us"] * 400 == approx(77_773_215.73125, rel=1e-9)
    launch = report.kernel("broadcast_add_fusion")["launch"][0]
    assert launch["file"].endswith("host_offload_stress_test.py")
    assert launch["line"] == 29
    assert "mean of 4 devices: " in workspace.run("report", data / FOUR).stdout
    one = workspace.report(data / FOUR, "--device", "TPU:0")
    assert sum(kernel["launches"] for kernel in one.kernels) == 1504
    assert "It has: TPU:0, TPU:1" in workspace.refuse(
        "report", data / FOUR, "--device", "x"
    )


def test_a_log_folder_gives_its_newest_run_with_every_host(workspace, data):
    for run, host, trace in [(1, "a", PALLAS), (2, "a", FOUR), (2, "b", FOUR)]:
        folder = workspace.root / f"logs/plugins/profile/2026_01_0{run}"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(data / trace, folder / f"{host}.xplane.pb")
    (folder / "c.xplane.pb").touch()
    report = workspace.report("logs")
    assert len(report.kernel("copy-done.4")["devices"]) == 8
    assert "c.xplane.pb is empty" in " ".join(report["warnings"])
    assert len(workspace.report("logs", "--device", "b").overview["devices"]) == 4


def test_a_trace_json_has_ops_on_their_lines(workspace, data):
    report = workspace.report(
        data / "tpu/vllm-qwen3.trace.json.gz", "--device", "TPU:0"
    )

    def total(kernels):
        return [
            sum(kernel["launches"] for kernel in kernels),
            sum(kernel["launches"] * kernel["time_us"] for kernel in kernels),
        ]

    assert total(report.kernels) == approx([4682, 65_722.835], abs=0.05)
    attention = [k for k in report.kernels if k["name"].startswith("RPA-")]
    assert total(attention) == approx([64, 20_852.809], abs=0.05)
    assert "xla_xprof_register_llo_debug_info" in attention[0]["method"]
    line = report.overview.at(57, "layers/vllm/linear.py")
    assert [line["executions"], line["time_us"]] == approx([256, 13_094.379], abs=0.05)
    assert line["cycles"] is None

    lines = report.overview["lines"]
    places = lines + [place for op in report.kernels for place in op["launch"]]
    assert not any("site-packages/torch" in place["file"] for place in places)
    assert "site-packages/torch" not in " ".join(report["warnings"])
    hottest = max(lines, key=lambda line: line["time_us"])
    assert hottest == report.overview.at(152, "models/qwen3.py")
    assert hottest["function"] == "ragged_paged_attention"
    assert line["function"] == "MergedColumnParallelLinear"


def test_a_gpus_ops_find_their_lines_through_the_hlo(workspace, data):
    report = workspace.report(data / "gpu/mi300-jax-attention.xplane.pb")
    calls = (k for k in report.kernels if k["name"] == "custom-call.1")
    (call,) = (k for k in calls if k["launches"] == 12)
    assert call["time_us"] * 12 == approx(468.88, abs=0.005)
    assert call["launch"][0]["file"].endswith("generate_attention_trace.py")
    assert call["launch"][0]["line"] == 31


def test_compression_changes_no_number(workspace, data):
    packed = workspace.root / "trace.bin"
    packed.write_bytes(gzip.compress((data / PALLAS).read_bytes()))
    assert (
        workspace.report(packed)["kernels"]
        == workspace.report(data / PALLAS)["kernels"]
    )


def test_each_kind_of_bad_trace_has_its_own_message(workspace, data):
    assert "saved as text" in workspace.refuse("report", data / "tpu/damaged.xplane.pb")
    whole, path = (data / PALLAS).read_bytes(), workspace.root / "t.xplane.pb"
    for content, message in [
        (b"", "is empty"),
        (whole[: len(whole) // 2], "ends early"),
        (b"\x0a\x0b\x12\x09/host:CPU", "nothing ran"),
        (gzip.compress(whole)[:-999], "truncated"),
    ]:
        path.write_bytes(content)
        assert message in workspace.refuse("report", path)


LAYERS = """\
import jax


def by_rows(x):
    return jax.numpy.sort(x, axis=1)


def by_columns(x):
    return jax.numpy.sort(x, axis=0)
"""
SCRIPT = """\
import jax, layers


@jax.jit
def step(x):
    return layers.{}(x) @ x


step(jax.numpy.ones((512, 512))).block_until_ready()
"""


def test_two_scripts_captures_stay_apart_in_the_editor(workspace, connect):
    layers = workspace.write("layers.py", LAYERS)
    first = workspace.write("first.py", SCRIPT.format("by_rows"))
    second = workspace.write("second.py", SCRIPT.format("by_columns"))
    client = connect(layers)

    def capture(script):
        client.command("cyclelens.capture", uri=script.as_uri())
        client.wait_until_idle(script)
        assert "The work takes" in client.take_message()
        status = client.command("cyclelens.status", uri=script.as_uri())
        return [choice["baseline"] for choice in status["kernels"][0]["choices"]]

    assert capture(first) == [False]
    hints = client.hints(first)
    assert capture(second) == [False]
    assert hints == client.hints(first) != {}
    assert set(client.hints(layers)) == {5, 9}
    assert capture(first) == [False, True]
