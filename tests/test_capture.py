"""Captures from JAX's real profiler, on the CPU: its server, and a script."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from support import (
    PYTHONS,
    Report,
    line_of,
    wait_for,
)

PYTHON = ("--python", PYTHONS["newest"])
ADDRESS = "127.0.0.1:9012"
WORK = """\
import jax
import jax.numpy as jnp


@jax.jit
def step(x):
    y = x @ x  # hot
    return jnp.tanh(y[:8]).sum()


x = jnp.ones((768, 768))
"""
SERVE = f"""{WORK}
import pathlib, time
step(x)
jax.profiler.start_server(9012)
pathlib.Path("ready").touch()
while True:
    time.sleep(0.01)
    if not pathlib.Path("rest").exists():
        step(x).block_until_ready()
"""
HOT = line_of(WORK, "# hot")


@pytest.fixture
def server(workspace):
    """JAX listens on every interface, so it gets a network of its own, with only loopback."""
    alone = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
    if not shutil.which("ip") or subprocess.run([*alone, "true"]).returncode:
        pytest.skip("this user cannot make a network namespace")
    start = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    process = subprocess.Popen(
        [*alone, *start, PYTHONS["newest"], workspace.write("serve.py", SERVE)],
        cwd=workspace.root,
        env=workspace.env | {"JAX_PLATFORMS": "cpu"},
    )
    try:
        wait_for((workspace.root / "ready").exists)
        workspace.inside = ["nsenter", "--net", "--target", str(process.pid)]
        workspace.inside += ["--user", "--preserve-credentials"] if os.geteuid() else []
        yield process
    finally:
        process.kill()
        process.wait()


def start_capture(workspace, *flags):
    process = workspace.start("capture", "--connect", ADDRESS, *flags)
    assert "recording" in process.stderr.readline()
    return process


def test_a_code_action_captures_from_a_server(workspace, server, connect):
    path = workspace.root / "serve.py"
    client = connect(path, capture={"connect": ADDRESS, "duration": "500ms"})
    client.act(path, HOT, f"Capture from {ADDRESS}")
    hints = wait_for(lambda: client.hints(path))
    assert "█████" in hints[HOT]
    assert "measured on CPU" in client.hover(path, HOT)
    client.wait_until_idle(path)
    assert "is idle" in client.take_message()

    (workspace.root / "rest").touch()
    client.command("cyclelens.capture", uri=path.as_uri(), connect="127.0.0.1:9013")
    assert "cannot reach a profiler" in client.take_message()
    client.act(path, HOT, f"Capture from {ADDRESS}")
    wait_for(lambda: client.messages or len(workspace.captures()) == 2)
    hints = client.hints(path)
    # That capture may still have had a step in it, or none.
    client.take_message()
    client.act(path, HOT, f"Capture from {ADDRESS}")
    assert "the capture is empty" in client.take_message()
    client.wait_until_idle(path)
    client.messages.clear()
    assert client.hints(path)


def test_snapshots_a_busy_server_and_a_lost_one(workspace, server):
    connect = ("capture", "--connect", ADDRESS, "--duration", "300ms")
    workspace.run(*connect, "--continuous", "--snapshots", "3")
    assert len(workspace.captures()) == 3
    assert workspace.report().overview.hottest()["line"] == HOT
    workspace.run("check", "@0", "--max-time", "100s")
    manifest = json.loads((workspace.captures()[-1] / "manifest.json").read_text())
    assert manifest["is_complete"]

    def is_busy():
        return "is busy" in workspace.run(*connect, status=None).stderr

    for flags in ([], ["--continuous"]):
        long = start_capture(workspace, *flags, "--duration", "100s")
        # The server must have begun, and the program must have had time for a step.
        time.sleep(1)
        assert is_busy()
        long.send_signal(signal.SIGINT)
        assert "y = x @ x" in long.communicate(timeout=60)[0]
        assert long.returncode == 0
        assert not is_busy()

    stored = workspace.captures()
    long = start_capture(workspace, "--duration", "100s")
    server.kill()
    assert long.wait(30) == 2
    assert "was lost during the capture" in long.stderr.read()
    assert workspace.captures() == stored


@pytest.mark.parametrize("jax", ["newest", "oldest"])
def test_a_script_runs_under_the_profiler(workspace, jax):
    workspace.env["JAX_PLATFORMS"] = "cpu"
    ending = "import os\nfor _ in range(5):\n    step(x)\nprint(os.environ['LIBTPU_INIT_ARGS'])"
    script = workspace.write("work.py", WORK + ending)
    flags = ["--python", PYTHONS[jax], "--format", "json", "--regions"]
    report = Report(workspace.run("capture", "work.py", *flags))
    hot = report.overview.hottest()
    assert (hot["file"], hot["line"], hot["executions"]) == (str(script), HOT, 5)
    assert "llo_debug_info=true --xla_enable_custom_call_region_trace" in report.stderr
    assert "adds instructions" in report["warnings"][0]
    assert not any("barrier" in kernel["variant"] for kernel in report.kernels)
    script.write_text("# gone\n")
    assert "y = x @ x" in workspace.run("report", "--full").stdout


def test_counters_are_checked_before_anything_runs(workspace):
    workspace.write("k.py", "open('ran', 'w')")
    many = ",".join(f"tc:{index}" for index in range(29))
    for flags, message in [
        (["k.py", "--counters", many], "at most 28"),
        (["k.py", "--counters", "MXU_BUSY_9"], "MXU_BUSY_2"),
        (["k.py", "--counters", "HBM", "--sampling", "0us"], "whole microseconds"),
        (["--connect", ADDRESS, "--regions"], "LIBTPU_INIT_ARGS"),
        (["--connect", "nonsense"], "HOST:PORT"),
    ]:
        python = () if "--connect" in flags else PYTHON
        assert message in workspace.refuse("capture", *flags, *python)
    assert not (workspace.root / "ran").exists()


def test_a_capture_keeps_the_p_states_that_the_program_asks_for(workspace):
    """The CPU's compiler refuses the option, but only after it has been seen."""
    flag = "import os\nos.environ['LIBTPU_INIT_ARGS'] = '--xla_tpu_dvfs_p_state=3'\n"
    option = """
def hasty(x):
    return x + 1
step(x)
try:
    jax.jit(hasty, compiler_options={"xla_tpu_dvfs_p_state": 7})(x)
except jax.errors.JaxRuntimeError:
    pass
"""
    workspace.write("k.py", flag + WORK + option)
    workspace.env["JAX_PLATFORMS"] = "cpu"
    workspace.run("capture", "k.py", *PYTHON)
    (capture,) = workspace.captures()
    asked = json.loads((capture / "manifest.json").read_text())["p_states"]
    assert asked["flag"] == "3"
    assert [asked["options"][it] for it in ("jit_step", "jit_hasty")] == [[None], ["7"]]
    assert not list(workspace.root.glob(".cyclelens/unread/*"))
