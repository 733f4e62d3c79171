"""The language server, over its protocol."""

import os
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from lsp_client import ServerError, at
from support import (
    ATTENTION,
    CAPTURE,
    LINGERING,
    PYTHONS,
    SMALL,
    is_alive,
    line_of,
    lingering_pids,
    wait_for,
)

TEXT = ATTENTION.read_text()
DEF, DOT, EXP, LOOP, LAUNCH = (
    line_of(TEXT, text)
    for text in ("def flash", "s = jnp.dot", " p = jnp.exp", "fori_loop", "pallas_call")
)
SMALL_DEF, SMALL_BODY = line_of(SMALL, "def kernel"), line_of(SMALL, "# body")


def test_a_code_action_brings_hints_diagnostics_and_hovers(workspace, connect):
    path = workspace.copy(ATTENTION)
    client = connect(path, target="v5e")
    assert client.hints(path) == {}
    assert client.actions(path, DOT) == {}
    assert client.actions(path, LAUNCH).keys() == client.actions(path, DEF).keys()
    client.act(path, DEF, "Estimate cycles (v5e)")
    hints = wait_for(lambda: client.hints(path))
    assert hints[DEF].endswith("v5e estimated")
    assert "MXU" in hints[LOOP]
    assert max(len(label) for line, label in hints.items() if line != DEF) <= 22
    assert wait_for(lambda: client.found(path, "spill"))[0]["severity"] == 2
    assert "64 iterations" in client.hover(path, LOOP)
    assert "8 grid steps" in client.hover(path, LAUNCH)
    assert "`jnp.exp(s - new_top)`" in client.hover(path, EXP)
    assert "Accuracy: " in client.hover(path, DEF)
    wait_for(lambda: client.refreshes and client.progress[-1]["value"]["kind"] == "end")
    assert "compiling flash for v5e" in [
        p["value"].get("message") for p in client.progress
    ]

    line = next(
        entry for entry in workspace.report().kernel()["lines"] if entry["line"] == DOT
    )
    assert f"**{line['inclusive_cycles']:,} cycles" in client.hover(path, DOT)


def test_a_stall_names_the_line_that_waits(workspace, connect):
    body = """\
    total = x_ref[:8].sum(axis=1, keepdims=True)  # cause
    o_ref[:8] = x_ref[:8] / total  # waiter
"""
    text = (
        SMALL.replace("    o_ref[...] = jnp.exp(x_ref[...])  # body\n", body)
        + "run(8)\n"
    )
    path = workspace.write("k.py", text)
    client = connect(path)
    workspace.estimate("k.py")
    (stall,) = wait_for(lambda: client.found(path, "stall"))
    assert stall["range"]["start"] == {
        "line": line_of(text, "# cause") - 1,
        "character": 4,
    }
    waiter = stall["relatedInformation"][0]["location"]
    assert waiter["range"]["start"]["line"] == line_of(text, "# waiter") - 1


@pytest.mark.parametrize(("encoding", "width"), [("utf-16", 2), ("utf-8", 4)])
def test_hints_follow_edits_in_either_encoding(workspace, connect, encoding, width):
    path = workspace.add_recorded_capture()
    client = connect(path, encoding=encoding)
    assert client.capabilities["positionEncoding"] == encoding
    before = wait_for(lambda: client.hints(path))
    for _ in range(500):
        client.edit(path, (1, 0), (1, 0), "# 🙂\r\n")
    assert client.hints(path) == {line + 500: label for line, label in before.items()}

    end = len(TEXT.split("\n")[EXP - 1])
    row = EXP - 1 + 500
    client.edit(path, (row, end), (row, end), " + 1 # 🙂x")
    client.edit(path, (row, end + 7 + width), (row, end + 8 + width), "")
    (hint,) = (h for h in client.raw_hints(path) if h["position"]["line"] == row)
    assert (hint["label"], hint["position"]["character"]) == ("stale", end + 7 + width)
    assert "out of date" in client.hints(path)[DEF + 500]
    assert client.hints(path)[DOT + 500] == before[DOT]
    wait_for(
        lambda: [d["range"]["start"]["line"] for d in client.found(path, "stall")]
        == [DOT + 499]
    )


def test_a_constant_puts_the_kernel_out_of_date(recorded):
    client, path = recorded
    row = line_of(TEXT, "BLOCK_K = ") - 1
    client.edit(path, (row, 99), (row, 99), " // 2")
    assert "out of date" in client.hints(path)[DEF]
    assert "**out of date**" in client.hover(path, DOT)


def test_captures_and_shapes_can_be_chosen_and_cleared(workspace, connect):
    path = workspace.write("k.py", SMALL + "run(64)\nrun(512)\n")
    client = connect(path)
    workspace.estimate("k.py")
    wait_for(lambda: client.hints(path))
    assert r"f32\[512,512\]" in client.hover(path, SMALL_BODY)
    client.act(path, SMALL_DEF, "Show f32[64,512]")
    client.act(path, SMALL_DEF, "Estimate for v4")
    wait_for(lambda: "v4" in client.hints(path)[SMALL_DEF])
    assert r"f32\[64,512\]" in client.hover(path, SMALL_BODY)
    choices = [
        title
        for title in client.actions(path, SMALL_DEF)
        if title.startswith("Show f32")
    ]
    assert len(choices) == 3
    client.act(path, SMALL_DEF, choices[-1])
    assert "v6e" in client.hints(path)[SMALL_DEF]
    client.act(path, SMALL_DEF, "Clear")
    assert client.hints(path) == {}
    assert len(workspace.captures()) == 2
    client.act(path, SMALL_DEF, "Estimate only kernel")
    assert wait_for(lambda: client.hints(path))


def test_a_library_kernel_runs_through_a_script(workspace, connect):
    path = workspace.write("lib/ops.py", SMALL)
    workspace.write(
        "main.py", "import sys\nfrom lib import ops\nops.run(int(sys.argv[1]))\n"
    )
    client = connect(path)
    client.act(path, SMALL_DEF, "Estimate cycles")
    assert "`scripts` setting" in client.take_message()

    workspace.estimate("main.py", "--", "64")
    wait_for(lambda: client.hints(path))
    client.act(path, SMALL_DEF, "Estimate cycles (v6e, through main.py 64)")
    wait_for(lambda: len(workspace.captures()) == 2)

    workspace.write("cyclelens.toml", "[scripts]\n'lib/ops.py' = ['-m', 'main', '128']")
    wait_for(
        lambda: "Estimate cycles (v6e, through -m main 128)"
        in client.actions(path, SMALL_DEF)
    )
    client.act(path, SMALL_DEF, "Estimate cycles")
    wait_for(lambda: r"f32\[128,512\]" in client.hover(path, SMALL_BODY))


def test_saving_estimates_only_when_the_user_has_opted_in(workspace, connect):
    workspace.write("cyclelens.toml", "estimateOnSave = true")
    text = SMALL + "run()\n"
    path = workspace.write("k.py", text)
    client = connect(path)
    assert "only your own settings" in client.take_message()
    client.save(path, text)
    client.wait_until_idle(path)
    assert not (workspace.root / ".cyclelens").exists()

    workspace.write("cyclelens.toml", "")
    client = connect(path, estimateOnSave=True)
    client.save(path, text)
    good = wait_for(lambda: client.hints(path))

    client.save(path, text.replace("rows=256", "rows=256 * 512"))
    assert "did not compile" in client.take_message()
    assert "vmem" in wait_for(lambda: client.found(path, "compile-error"))[0]["message"]
    assert client.hints(path)[SMALL_BODY] == good[SMALL_BODY]
    assert "out of date" in client.hints(path)[SMALL_DEF]

    client.save(path, text.replace("rows=256", "rows=1024"))
    wait_for(lambda: "out of date" not in client.hints(path)[SMALL_DEF])
    wait_for(lambda: not client.found(path, "compile-error"))


@pytest.mark.parametrize("how", ["cancel", "vanish"])
def test_requests_are_answered_during_a_run_which_leaves_nothing(
    workspace, recorded, how
):
    client, path = recorded
    script = workspace.write("slow.py", f"DETACHED = True\n{LINGERING}")
    client.command("cyclelens.estimate", uri=script.as_uri())
    pids = lingering_pids(workspace)
    assert client.hints(path)
    if how == "cancel":
        client.notify(
            "window/workDoneProgress/cancel", token=client.progress[0]["token"]
        )
    else:
        client.process.stdin.close()
        client.process.wait(30)
    wait_for(lambda: not any(map(is_alive, pids)), 30)


def test_errors_reach_the_user_and_the_figures_stay(workspace, recorded):
    client, path = recorded
    before = client.hints(path)
    client.command("cyclelens.estimate", uri=path.as_uri(), python=str(PYTHONS["bare"]))
    assert "JAX is not installed" in client.take_message()
    for name, argument, reason in [
        (
            "cyclelens.estimate",
            {"uri": path.as_uri(), "target": "v9"},
            "unknown target",
        ),
        ("cyclelens.estimate", {"uri": "untitled:x"}, "not a file on disk"),
        ("cyclelens.estimate", {"uri": 5}, "bad argument"),
        ("cyclelens.open", {"profile": path.as_uri()}, "not a profile"),
        ("cyclelens.code", {"uri": path.as_uri(), "line": 1}, "in no kernel"),
        ("cyclelens.nothing", {}, "no command"),
    ]:
        with pytest.raises(ServerError, match=reason):
            client.command(name, **argument)
    broken = workspace.write("broken/manifest.json", "{").parent
    os.rename(broken, workspace.root / ".cyclelens/captures/9-broken")
    assert "not a whole capture" in client.take_message()
    assert client.hints(path) == before


def test_settings_take_effect_at_once(recorded):
    client, path = recorded
    wait_for(lambda: client.found(path, "stall"))
    client.settings |= {
        "hints": {"floor": 0.3, "unit": "time"},
        "thresholds.stall": 0.5,
    }
    client.notify("workspace/didChangeConfiguration", settings=None)
    wait_for(lambda: not client.found(path, "stall"))
    hints = client.hints(path)
    assert EXP not in hints
    assert "µs" in hints[DOT]
    client.act(path, DOT, "Switch hints to share")
    assert client.hints(path)[DOT].split()[0].endswith("%")
    assert client.command("cyclelens.setUnit", uri=path.as_uri()) == "per-iteration"
    assert "cy/it" in client.hints(path)[DOT]


def test_a_profile_from_elsewhere_can_be_opened(workspace, connect):
    (workspace.root / "real").mkdir()
    (workspace.root / "link").symlink_to("real")
    path = workspace.write("link/attention.py", "# moved\n" + TEXT)
    client = connect(path)
    client.command("cyclelens.open", profile=CAPTURE.as_uri())
    assert "cy" in client.hints(path)[DOT + 1]


@pytest.mark.parametrize(
    ("title", "op"),
    [("LLO", "vexp2"), ("Mosaic MLIR", "math.exp"), ("HLO", "math.exp")],
)
def test_the_code_behind_a_line_is_marked_and_leads_back(recorded, title, op):
    client, path = recorded
    client.edit(path, (1, 0), (1, 0), "\n")
    client.act(path, EXP + 1, f"Show this line's {title}")
    (shown,) = wait_for(lambda: client.shown)
    listing = Path(unquote(urlparse(shown["uri"]).path))
    assert listing.stat().st_mode & 0o222 == 0
    rows = listing.read_text().split("\n")
    marked = [row for row in rows if row.startswith(">")]
    assert any(op in row for row in marked)
    assert all(row.endswith(f"attention.py:{EXP + 1}") for row in marked)
    first = shown["selection"]["start"]["line"]
    assert rows[first] == marked[0]
    back = client.request(
        "textDocument/definition",
        textDocument={"uri": shown["uri"]},
        position=at(first + 1),
    )
    assert (back["uri"], back["range"]["start"]["line"]) == (path.as_uri(), EXP)
    assert ("tpu_custom_call" in "".join(rows)) == (title == "HLO")


def test_hot_lines_are_listed_as_symbols(recorded):
    client, _ = recorded
    assert client.request("workspace/symbol", query="flash") is None
    kernel, hottest, *_ = client.request("workspace/symbol", query="hot")
    assert "flash" in kernel["name"]
    assert "s = jnp.dot" in hottest["name"]
    assert hottest["location"]["range"]["start"]["line"] == DOT - 1


def test_a_loops_timeline_adds_up_to_its_utilization(workspace, recorded):
    client, path = recorded
    timeline = client.command("cyclelens.timeline", uri=path.as_uri(), line=EXP)
    loop = workspace.report().kernel()["loops"][0]
    assert timeline["bundles"] == pytest.approx(loop["cycles_per_iteration"], rel=0.02)
    for unit in timeline["units"]:
        bars = [bar for bar in timeline["bars"] if bar["unit"] == unit["unit"]]
        busy = sum(bar["length"] for bar in bars) / unit["lanes"] / timeline["bundles"]
        assert busy == pytest.approx(loop["utilization"][unit["unit"]], abs=0.01)
    on_mxu = {
        timeline["places"][bar["place"]]["text"]
        for bar in timeline["bars"]
        if bar["unit"] == "mxu"
    }
    assert ["jnp.dot" in text for text in on_mxu] == [True, True]
