"""Faults, limits, hostile input, and files as people really have them."""

import gzip
import json
import os
import random
import shutil
import subprocess
import threading

import pytest
from assembled import US, Plane
from support import (
    ATTENTION,
    BINARY,
    CAPTURE,
    PYTHONS,
    SMALL,
    is_alive,
    line_of,
    wait_for,
)
from wire import header

ESTIMATE = [BINARY, "estimate", "k.py", "--python", PYTHONS["newest"]]
TEXT = ATTENTION.read_text()


def figures(kernel):
    return [(line["line"], line["cycles"]) for line in kernel["lines"]]


@pytest.mark.parametrize(
    "stage", ["running k", "loading", "compiling", "the rest", "replaying"]
)
def test_a_run_killed_at_any_stage_loses_nothing(workspace, stage, tmp_path):
    workspace.add_recorded_capture()
    workspace.write("k.py", f"import os\nprint('pid', os.getpid())\n{SMALL}run()\n")
    environment = workspace.env | {"TMPDIR": str(tmp_path)}
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    process = subprocess.Popen(ESTIMATE, cwd=workspace.root, env=environment, **pipes)
    said = []
    while not said or stage not in said[-1]:
        said.append(process.stderr.readline())
        assert said[-1], said
    process.kill()
    process.wait()
    pids = [line.split()[1] for line in said if line.startswith("pid")]
    wait_for(lambda: not any(map(is_alive, pids)), 30)
    for capture in workspace.captures():
        assert workspace.report(capture).kernel()["cycles"] > 0
    assert workspace.captures()[0].name == "0-recorded"


def test_a_full_disk_is_named_and_the_last_capture_stays(workspace):
    alone = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("this user cannot make a mount namespace")
    workspace.write("k.py", SMALL + "run()\n")
    script = """
        mkdir .cyclelens && mount -t tmpfs -o size=4m tmpfs .cyclelens && mkdir .cyclelens/captures
        cp -r "$0" .cyclelens/captures/0-recorded
        head -c 9000 /dev/zero >.cyclelens/room; cat /dev/zero >.cyclelens/full 2>/dev/null; rm .cyclelens/room
        "$@"; echo "status $?"; ls .cyclelens; "$1" report
    """
    command = [*alone, "sh", "-c", script, CAPTURE, *ESTIMATE]
    done = subprocess.run(command, cwd=workspace.root, capture_output=True, text=True)
    assert "No space left on device" in done.stderr
    assert done.stdout.startswith("status 2\ncaptures\nfull\nflash")


def test_two_servers_and_a_command_line_share_a_workspace(workspace, connect):
    workspace.write("cyclelens.toml", "captures.keep = 2")
    path, definition = (
        workspace.write("k.py", SMALL + "run()\n"),
        line_of(SMALL, "def kernel"),
    )
    clients = [connect(path), connect(path)]
    for client, target in zip(clients, ("v4", "v5e"), strict=True):
        client.command("cyclelens.estimate", uri=path.as_uri(), target=target)
    workspace.estimate("k.py")
    for client in clients:
        client.wait_until_idle(path)
    newest = workspace.report().kernel()["target"]
    wait_for(lambda: all(newest in c.hints(path).get(definition, "") for c in clients))
    assert len(workspace.captures()) == 2


def trace(count, duration=US):
    ops = [
        ("%a = f()", n * 2 * US, duration, {"source": "k.py:1"}) for n in range(count)
    ]
    return bytes(Plane("/device:TPU:0").line("XLA Ops", ops))


def test_a_file_rewritten_while_it_is_read_gives_no_mixed_figure(workspace):
    path, versions = (
        workspace.root / "t.xplane.pb",
        [trace(20_000, d) for d in (US, US + 9999)],
    )
    path.write_bytes(versions[0])
    stop = threading.Event()

    def rewrite():
        while not stop.wait(0.002):
            versions.reverse()
            with path.open("r+b") as file:
                file.write(versions[0])

    (writer := threading.Thread(target=rewrite)).start()
    try:
        runs = [
            workspace.run("report", path, "--format", "json", status=None)
            for _ in range(20)
        ]
    finally:
        stop.set()
        writer.join()
    assert any("changed while it was read" in done.stderr for done in runs)
    for done in runs:
        if done.returncode == 0:
            assert json.loads(done.stdout)["kernels"][0]["time_us"] in (1, 1.009999)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_burst_of_random_edits_never_misplaces_a_hint(workspace, connect, encoding):
    path = workspace.add_recorded_capture()
    client = connect(path, encoding=encoding)
    lines = TEXT.split("\n")
    # Where each line was at first. Two lines have the same text.
    origins = list(range(1, len(lines) + 1))
    first = wait_for(lambda: client.hints(path))
    labels = {number: label.split(" · ")[0] for number, label in first.items()}
    chance, seen = random.Random(1), 0

    def width(text):
        return (
            len(text.encode())
            if encoding == "utf-8"
            else len(text.encode("utf-16-le")) // 2
        )

    for step in range(1000):
        row = chance.randrange(len(lines) - 1)
        if (kind := chance.random()) < 0.5:
            new = chance.choice(["# 🙂", "", "\t# é\u2028"])
            client.edit(path, (row, 0), (row, 0), new + chance.choice(["\n", "\r\n"]))
            lines.insert(row, new)
            origins.insert(row, None)
        elif kind < 0.52:
            column = chance.randrange(len(lines[row]) + 1)
            client.edit(path, *[(row, width(lines[row][:column]))] * 2, "🙂")
            lines[row] = lines[row][:column] + "🙂" + lines[row][column:]
        elif lines[row].lstrip()[:1] in ("", "#"):
            client.edit(path, (row, 0), (row + 1, 0), "")
            del lines[row], origins[row]
        for hint in client.raw_hints(path) if step % 100 == 99 else []:
            row = hint["position"]["line"]
            assert hint["position"]["character"] == width(lines[row])
            if hint["label"] != "stale":
                seen += 1
                assert hint["label"].split(" · ")[0] == labels[origins[row]]
    assert seen > 50


def test_a_source_as_people_have_it_gives_the_same_figures(
    workspace, tmp_path, connect
):
    text = SMALL + "run()\n"
    workspace.write("plain.py", text)
    expected = figures(workspace.estimate("plain.py").kernel())
    odd = "\ufeff" + text.replace("    ", "\t").replace("\n", "\r\n").replace(
        "x_ref", "é_ref"
    )
    workspace.write("real dir/kérnel.py", odd)
    (workspace.root / "link").symlink_to("real dir")
    shutil.rmtree(workspace.root / ".cyclelens")
    assert figures(workspace.estimate("link/kérnel.py").kernel()) == expected

    workspace.root = workspace.root.rename(tmp_path / "moved here").resolve()
    report = workspace.report()
    assert (figures(report.kernel()), report["warnings"]) == (expected, [])
    path = workspace.root / "link/kérnel.py"
    client = connect(path)
    assert "cy" in wait_for(lambda: client.hints(path))[line_of(SMALL, "# body")]


def test_a_profile_from_windows_finds_its_file(workspace, connect):
    path = workspace.write("src/k.py", "y = f(x)\n")
    event = {
        "ph": "X",
        "pid": 1,
        "dur": 2,
        "args": {"hlo_op": "a", "source": r"C:\me\src\k.py:1"},
    }
    name = {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "CPU"}}
    profile = workspace.write("t.json", json.dumps({"traceEvents": [name, event]}))
    assert workspace.report(profile).overview.at(1)["file"] == str(path)
    client = connect(path)
    document = {
        "uri": "file:///c%3A/me/src/k.py",
        "languageId": "python",
        "version": 1,
        "text": "",
    }
    client.notify("textDocument/didOpen", textDocument=document)
    assert client.command("cyclelens.status", uri=document["uri"])["hints"] == []


def test_input_past_the_limits_is_refused_under_a_cap(workspace):
    workspace.inside = ["prlimit", f"--as={512 << 20}", "--cpu=20"]
    nested = '[{"frame":{},"children":' * 100_000
    with (workspace.root / "sparse.hatchet").open("w") as file:
        file.write(nested[:99])
        file.truncate(600 << 20)
    (workspace.root / "bomb.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 3000)
    workspace.write("deep.hatchet", nested)
    workspace.write("deep.json", '{"schema":' + "[" * 100_000)
    (workspace.root / "long.xplane.pb").write_bytes(
        header(1, 1 << 60) + b"\x12\x09/host:CPU"
    )
    (workspace.root / "long.ncu-rep").write_bytes(b"NVR\0\xff\xff\xff\xff")
    os.mkfifo(workspace.root / "pipe")
    for name, message in [
        ("sparse.hatchet", "over 512 MiB"),
        ("bomb.gz", "too much for its size"),
        ("deep.hatchet", "recursion limit"),
        ("deep.json", "recursion limit"),
        ("long.xplane.pb", "ends early"),
        ("long.ncu-rep", "ends early"),
        ("pipe", "not a profile"),
    ]:
        assert message in workspace.refuse("report", name)


def test_an_endless_kernel_ends_as_a_lower_bound(workspace):
    workspace.inside = ["prlimit", f"--as={512 << 20}", "--cpu=100"]
    listing = "= control target key start\n= control target key end\n0 : { %1 = sbr.rel target bundleno = 0 }\n"
    kernel = workspace.report(workspace.write("k-post-ra.txt", listing)).kernel()
    assert kernel["lower_bound"]
    assert any("the replay stopped" in text for text in kernel["assumptions"])


def test_opening_a_hostile_workspace_runs_and_writes_nothing(
    workspace, tmp_path, connect
):
    trap = workspace.write(".venv/bin/python", f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    trap.chmod(0o755)
    path = workspace.add_recorded_capture()
    workspace.write(
        "cyclelens.toml",
        f'python = "{trap}"\nestimateOnSave = true\nrunner = ["{trap}"]',
    )
    (outside := tmp_path / "outside").mkdir()
    (workspace.root / ".cyclelens/views").symlink_to(outside)

    def files():
        return {path for path in tmp_path.rglob("*") if ".cyclelens" not in path.parts}

    before = files()
    client = connect(path, python="")
    wait_for(lambda: client.hints(path) and len(client.messages) == 2)
    client.messages.clear()
    client.save(path, TEXT.replace("jnp.exp", "jnp.tanh"))
    with pytest.raises(Exception, match="symbolic link"):
        client.command(
            "cyclelens.showCode", uri=path.as_uri(), line=line_of(TEXT, "s = jnp.dot")
        )
    client.close()
    assert files() == before


def test_a_profile_pulls_in_no_unrelated_file(workspace, tmp_path):
    (secret := tmp_path / "secret.py").write_text("SECRET = 1\n" * 99)
    workspace.write("notes.txt", "SECRET")
    (workspace.root / "link.py").symlink_to(secret)
    for name in (secret, "../secret.py", "notes.txt", "link.py"):
        ops = [("%a = f()", 0, US, {"source": f"{name}:1", "hlo_op": "a"})]
        (profile := workspace.root / "t.xplane.pb").write_bytes(
            bytes(Plane("/host:CPU").line("t", ops))
        )
        assert (
            "SECRET" not in workspace.run("report", profile, "--format", "html").stdout
        )

    capture = shutil.copytree(CAPTURE, workspace.root / "capture")
    manifest = json.loads((capture / "manifest.json").read_text())
    (capture / "sources/link.py").symlink_to(secret)
    for copy in (str(secret), "../../secret.py", "sources/link.py"):
        manifest["sources"] = dict.fromkeys(manifest["sources"], copy)
        workspace.write("capture/manifest.json", json.dumps(manifest))
        assert (
            "SECRET" not in workspace.run("report", capture, "--format", "html").stdout
        )
