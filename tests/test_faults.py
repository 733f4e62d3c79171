"""Faults and races during a run, and files as people really have them."""

import json
import os
import subprocess
import threading

import pytest
from assembled import US, Plane
from support import (
    BINARY,
    CAPTURE,
    FAST,
    MENDED,
    SLOW,
    is_alive,
    line_of,
    wait_for,
)

ESTIMATE = [BINARY, "estimate", "k.py", "--python"]


def figures(kernel):
    return [(line["line"], line["cycles"]) for line in kernel["lines"]]


@pytest.mark.parametrize(
    "stage", ["running k", "loading", "compiling", "the rest", "replaying"]
)
def test_a_run_killed_at_any_stage_loses_nothing(seam, workspace, stage, tmp_path):
    workspace.add_recorded_capture()
    workspace.write("k.py", f"{FAST}import os\nprint('pid', os.getpid())\nrun()\n")
    environment = workspace.env | {"TMPDIR": str(tmp_path)}
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    process = subprocess.Popen(
        [*ESTIMATE, seam.python], cwd=workspace.root, env=environment, **pipes
    )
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


def test_a_full_disk_is_named_and_the_last_capture_stays(seam, workspace):
    alone = ["unshare", "--mount"] + (["--map-root-user"] if os.geteuid() else [])
    if subprocess.run([*alone, "true"]).returncode:
        pytest.skip("this user cannot make a mount namespace")
    workspace.write("k.py", SLOW + "run()\n")
    script = """
        mkdir .cyclelens && mount -t tmpfs -o size=4m tmpfs .cyclelens && mkdir .cyclelens/captures
        cp -r "$0" .cyclelens/captures/0-recorded
        head -c 9000 /dev/zero >.cyclelens/room; cat /dev/zero >.cyclelens/full 2>/dev/null; rm .cyclelens/room
        "$@"; echo "status $?"; ls .cyclelens; "$1" report
    """
    command = [*alone, "sh", "-c", script, CAPTURE, *ESTIMATE, seam.python]
    done = subprocess.run(command, cwd=workspace.root, capture_output=True, text=True)
    assert "No space left on device" in done.stderr
    assert done.stdout.startswith("status 2\ncaptures\nfull\ngenerated\nflash")


def test_two_servers_and_a_command_line_share_a_workspace(seam, workspace, connect):
    """Each run has a target of its own, so the same captures stay in any order."""
    workspace.write("cyclelens.toml", "captures.keep = 1")
    path, definition = (
        workspace.write("k.py", MENDED + "run()\n"),
        line_of(MENDED, "def kernel"),
    )
    predict, targets = ("k.py", "--engine", "predict", "--target"), ["v4", "v5e", "v6e"]
    for target in targets:
        workspace.estimate(*predict, target)
    older = workspace.captures()
    clients = [connect(path), connect(path)]
    for client, target in zip(clients, ("v4", "v6e"), strict=True):
        client.command("cyclelens.estimate", uri=path.as_uri(), target=target)
    workspace.estimate(*predict, "v5e")
    for client in clients:
        client.wait_until_idle(path)
    newest = workspace.report().kernel()["target"]
    wait_for(lambda: all(newest in c.hints(path).get(definition, "") for c in clients))
    kept = workspace.captures()
    assert len(older) == 3 and not set(older) & set(kept)
    assert sorted(workspace.report(it).kernel()["target"] for it in kept) == targets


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


def test_a_source_as_people_have_it_gives_the_same_figures(
    seam, workspace, tmp_path, connect
):
    text = FAST + "run()\n"
    workspace.write("k.py", text)
    expected = figures(workspace.estimate("k.py").kernel())
    odd = "\ufeff" + text.replace("    ", "\t").replace("\n", "\r\n").replace(
        "x_ref", "é_ref"
    )
    workspace.write("real dir/kérnel.py", odd)
    (workspace.root / "link").symlink_to("real dir")
    # This reuses the first compile, and has to find each of its frames again.
    assert figures(workspace.estimate("link/kérnel.py").kernel()) == expected

    workspace.root = workspace.root.rename(tmp_path / "moved here").resolve()
    report = workspace.report()
    assert (figures(report.kernel()), report["warnings"]) == (expected, [])
    path = workspace.root / "link/kérnel.py"
    client = connect(path)
    assert "cy" in wait_for(lambda: client.hints(path))[line_of(FAST, "# body")]
