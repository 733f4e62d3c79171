"""`cyclelens report` on captures, other people's dumps and its own JSON."""

import json
import shutil

import pytest
from pytest import approx
from support import ATTENTION, CAPTURE, line_of


def test_a_capture_of_format_1_opens_whole_with_no_python(workspace):
    workspace.env["PATH"] = ""
    report = workspace.report(CAPTURE)
    kernel = report.kernel()
    assert (kernel["id"], kernel["variant"]) == (
        "examples/attention.py::flash",
        "bf16[2048,128] grid 8",
    )
    assert [loop["iterations"] for loop in kernel["loops"]] == [64, 8]
    flops = 4 * 2048 * 2048 * 128
    assert kernel["utilization"]["mxu_useful"] * kernel["cycles"] * 524288 == approx(
        flops, rel=0.001
    )
    assert "the capture's copy is shown" in report["warnings"][0]

    text = workspace.run("report", CAPTURE).stdout
    (row,) = (line for line in text.splitlines() if "s = jnp.dot(q, k.T" in line)
    assert "█" in row
    assert "%" in row
    assert "warning[stall] examples/attention.py:" in text
    assert "estimated for v6e" in text


def test_sources_are_found_by_suffix_and_content(workspace):
    def found():
        report = workspace.report(CAPTURE)
        return report.kernel()["definition"]["file"], report["warnings"]

    workspace.write("other/attention.py", "unrelated = 1\n")
    moved = workspace.write("a/attention.py", ATTENTION.read_text())
    assert found() == (str(moved), [])
    twin = workspace.write("b/attention.py", ATTENTION.read_text())
    assert f"could be {moved} or {twin}" in found()[1][0]
    workspace.write("cyclelens.toml", "[sourceMap]\nexamples = 'b'")
    assert found() == (str(twin), [])


def test_a_json_report_reads_back_the_same(workspace):
    workspace.add_recorded_capture()
    first = workspace.run("report", "--format", "json").stdout
    saved = workspace.write("saved.dat", "\ufeff" + first.replace("\n", "\r\n"))
    assert workspace.report(saved) == json.loads(first)
    assert workspace.run("report", saved).stdout == workspace.run("report").stdout


def test_thresholds_come_from_the_settings(workspace):
    workspace.add_recorded_capture()
    kernel = workspace.report().kernel()
    stall = next(f for f in kernel["findings"] if f["code"] == "stall")
    assert stall["line"] == line_of(ATTENTION.read_text(), "s = jnp.dot")
    assert kernel.codes("information") == ["mxu-idle"]
    workspace.write(
        "cyclelens.toml", "[thresholds]\nstall = '50%'\nmxu_idle = 0.01\nstal = 1"
    )
    report = workspace.report()
    assert report.kernel()["findings"] == []
    assert "did you mean `thresholds.stall`?" in report.stderr


@pytest.mark.parametrize(
    "label", ["packed-bundles-post-ra.txt", "utilization.txt", "llo_module.pb"]
)
@pytest.mark.parametrize("cut", ["mid-line", "at a line's end", "to nothing"])
def test_a_truncated_dump_is_refused(workspace, label, cut):
    dump = shutil.copytree(CAPTURE / "kernels/0", workspace.root / "dump")
    (path,) = dump.glob(f"*-{label}")
    half = path.read_bytes()[: path.stat().st_size // 2]
    ends = {
        "mid-line": len(half),
        "at a line's end": half.rfind(b"\n") + 1,
        "to nothing": 0,
    }
    path.write_bytes(half[: ends[cut]])
    assert f"{path.name} is truncated or damaged" in workspace.refuse("report", dump)


def test_what_is_no_profile_is_refused(workspace):
    assert "Run `cyclelens estimate" in workspace.refuse("report")
    assert "cannot read" in workspace.refuse("report", "nothing")
    for text in ("", "plain text", '{"other": 1}'):
        assert "is not a profile" in workspace.refuse(
            "report", workspace.write("x", text)
        )
    assert "Upgrade" in workspace.refuse(
        "report", workspace.write("x", '{"schema": 9}')
    )
    newer = workspace.write("newer/manifest.json", '{"format": 99}')
    assert "Upgrade cyclelens" in workspace.refuse("report", newer.parent)


def test_a_dump_whose_source_has_changed_says_so(workspace):
    workspace.write("examples/attention.py", "short = 1\n")
    report = workspace.report(CAPTURE / "kernels/0")
    assert "is not the text that was profiled" in report["warnings"][0]
    assert "short" not in workspace.run("report", CAPTURE / "kernels/0").stdout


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
