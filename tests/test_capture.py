"""Captures from JAX's real profiler, on the CPU: its server, a script, and through sshd."""

import getpass
import json
import os
import shutil
import signal
import subprocess

import pytest
from support import (
    BINARY,
    LINGERING,
    PYTHONS,
    SMALL,
    TOOLS,
    Report,
    free_port,
    is_alive,
    is_listening,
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
    process = subprocess.Popen(
        [*workspace.inside, BINARY, "capture", "--connect", ADDRESS, *flags],
        cwd=workspace.root,
        stderr=subprocess.PIPE,
        text=True,
    )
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

    (workspace.root / "rest").touch()
    client.command("cyclelens.capture", uri=path.as_uri(), connect="127.0.0.1:9013")
    assert "cannot reach a profiler" in client.take_message()
    client.act(path, HOT, f"Capture from {ADDRESS}")
    wait_for(lambda: client.messages or len(workspace.captures()) == 2)
    hints = client.hints(path)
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

    def is_busy():
        return "is busy" in workspace.run(*connect, status=None).stderr

    long = start_capture(workspace, "--continuous", "--duration", "100s")
    assert is_busy()
    long.send_signal(signal.SIGINT)
    assert long.wait(30) == 130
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
    assert "y = x @ x" in workspace.run("report").stdout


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
        assert message in workspace.refuse("capture", *flags, *PYTHON)
    assert not (workspace.root / "ran").exists()


def with_own_account(folder):
    """Run by root, sshd needs a user of its own and an empty folder. Only it sees them."""
    if os.geteuid():
        return []
    script = """
        { cat /etc/passwd; echo sshd:x:65534:65534::/:/bin/false; } >"$0"
        mount --bind "$0" /etc/passwd && mount -t tmpfs tmpfs /var && mkdir /var/empty
        exec "$@"
    """
    return ["unshare", "--mount", "sh", "-c", script, folder / "passwd"]


@pytest.fixture
def ssh(workspace, tmp_path):
    """The words that reach a real sshd on loopback."""
    tools, port = TOOLS / "oracles/bin", free_port()
    for key in ("host", "user"):
        command = [tools / "ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", key]
        subprocess.run(command, cwd=tmp_path, check=True)
    options = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host",
        "AuthorizedKeysFile": tmp_path / "user.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "SetEnv": f"TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu PATH={os.environ['PATH']}",
    }
    (tmp_path / "sshd.conf").write_text(
        "".join(f"{k} {v}\n" for k, v in options.items())
    )
    command = [tools / "sshd", "-D", "-e", "-f", tmp_path / "sshd.conf"]
    daemon = subprocess.Popen(with_own_account(tmp_path) + command)
    try:
        wait_for(lambda: is_listening(port), 20)
        key = (tmp_path / "host.pub").read_text()
        (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {key}")
        words = [tools / "ssh", "-F", "none", "-i", tmp_path / "user", "-p", port]
        words += [f"-oUserKnownHostsFile={tmp_path}/known", "-oBatchMode=yes"]
        yield [*map(str, words), f"{getpass.getuser()}@127.0.0.1"]
    finally:
        daemon.kill()
        daemon.wait()


def set_runner(workspace, words):
    settings = f'runner = {json.dumps(words)}\nrunnerPython = "{PYTHONS["newest"]}"'
    workspace.write("../config/cyclelens/config.toml", settings)


def test_a_runner_estimates_and_captures_elsewhere(workspace, ssh):
    library = workspace.write("my lib/$(ops).py", SMALL)
    main = "import runpy, sys\nprint(__file__, sys.argv[1])\n"
    workspace.write("k.py", main + "runpy.run_path('my lib/$(ops).py')['run']()")
    workspace.write("secret.txt", "")
    here = workspace.estimate("k.py", "--", "x").kernel()
    set_runner(workspace, ssh)
    there = Report(
        workspace.run("estimate", "k.py", "--format", "json", "--", "; $(id) '")
    )
    assert "/workspace/k.py ; $(id) '" in there.stderr
    assert "k.py, my lib/$(ops).py\n" in there.stderr
    assert there.kernel()["lines"] == here["lines"]
    assert there.kernel().line("body")["file"] == str(library)

    script = workspace.write("work.py", WORK + "step(x)")
    hot = Report(
        workspace.run("capture", "work.py", "--format", "json")
    ).overview.hottest()
    assert (hot["file"], hot["line"]) == (str(script), HOT)

    set_runner(workspace, [*ssh[:-1], "nobody-here@127.0.0.1"])
    assert "Permission denied" in workspace.refuse("estimate", "k.py")


def test_cancelling_ends_the_program_on_the_other_machine(workspace, ssh, tmp_path):
    set_runner(workspace, ssh)
    move = f"import os\nos.chdir({str(tmp_path)!r})\nDETACHED = False\n"
    workspace.write("k.py", move + LINGERING)
    command = [BINARY, "estimate", "k.py"]
    process = subprocess.Popen(command, cwd=workspace.root, env=workspace.env)
    wait_for((tmp_path / "pids").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    wait_for(
        lambda: not any(map(is_alive, (tmp_path / "pids").read_text().split())), 30
    )


def test_a_project_cannot_set_the_runner(workspace):
    workspace.write("cyclelens.toml", "runner = ['touch', 'ran']")
    workspace.write("k.py", "")
    assert "`runner` is ignored" in workspace.refuse("estimate", "k.py", *PYTHON)
    assert not (workspace.root / "ran").exists()
