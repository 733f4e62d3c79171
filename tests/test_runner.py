"""Runs on another machine, through a real sshd on loopback. `gcloud` is a script that acts like it."""

import getpass
import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest
from support import (
    BINARY,
    LINGERING,
    PROGRAMS,
    PYTHONS,
    SHAPES,
    SMALL_TRITON,
    TOOLS,
    Report,
    free_port,
    is_alive,
    is_listening,
    wait_for,
)
from test_capture import HOT, PYTHON, WORK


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
        "SetEnv": f"TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu PATH={os.environ['PATH']} TMPDIR={tmp_path}/there",
    }
    (tmp_path / "there").mkdir()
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
        words += [f"-oUserKnownHostsFile={tmp_path}/known"]
        yield [*map(str, words), f"{getpass.getuser()}@127.0.0.1"]
    finally:
        daemon.kill()
        daemon.wait()


def set_runner(workspace, words, more=""):
    settings = (
        f'runner = {json.dumps(words)}\nrunnerPython = "{workspace.python}"\n{more}'
    )
    workspace.write("../config/cyclelens/config.toml", settings)


def test_a_runner_estimates_and_captures_elsewhere(seam, workspace, ssh):
    library = workspace.write("shapes.py", SHAPES)
    workspace.write("my lib/$(ops).py", "from shapes import run")
    main = "import runpy, sys\nprint(__file__, sys.argv[1])\n"
    workspace.write("k.py", main + "runpy.run_path('my lib/$(ops).py')['run']()")
    workspace.write("secret.txt", "")
    here = workspace.estimate("k.py", "--", "x").kernel()
    set_runner(workspace, ssh)
    there = Report(
        workspace.run("estimate", "k.py", "--format", "json", "--", "; $(id) '")
    )
    assert "/workspace/k.py ; $(id) '" in there.stderr
    assert "k.py, my lib/$(ops).py, shapes.py\n" in there.stderr
    assert there.kernel()["lines"] == here["lines"]
    assert there.kernel().line("cause")["file"] == str(library)

    layer = workspace.write("programs.py", PROGRAMS)
    whole = Report(
        workspace.run("estimate", layer, "--programs", "--format", "json", status=1)
    )
    (looped,) = (it for it in whole["programs"] if it["name"] == "jit_looped")
    assert {op["file"] for op in looped["ops"]} == {str(layer)}

    script = workspace.write("work.py", WORK + "step(x)")
    hot = Report(
        workspace.run("capture", "work.py", "--format", "json")
    ).overview.hottest()
    assert (hot["file"], hot["line"]) == (str(script), HOT)

    set_runner(workspace, [*ssh[:-1], "nobody-here@127.0.0.1"])
    assert "Permission denied" in workspace.refuse("estimate", "k.py")


def test_cancelling_ends_the_program_on_the_other_machine(workspace, ssh, tmp_path):
    set_runner(workspace, ssh)
    workspace.write("k.py", f"FOLDER, DETACHED = {str(tmp_path)!r}, False\n{LINGERING}")
    command = [BINARY, "estimate", "k.py", "--allow-write", tmp_path]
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


def test_input_and_paths_reach_the_other_machine(workspace, ssh):
    """macOS keeps a name such as this one decomposed, and Python imports the composed one."""
    set_runner(workspace, ssh, "runnerUploads = ['sizes']")
    workspace.write("schicht_a\u0308.py", "from größe.maß import run")
    workspace.write("größe/maß.py", SMALL_TRITON)
    sizes = workspace.write("sizes/a b.txt", "2")
    program = "import sys, schicht_\xe4 as it\nit.run(int(input()) * int(open(sys.argv[1]).read()))"
    workspace.write("k.py", program + "\nassert not sys.argv[1].startswith('/')")
    flags = ("--python", PYTHONS["triton"], "--format", "json", "--", sizes)
    report = Report(workspace.run("estimate", "k.py", *flags, stdin="256\n"))
    assert (report.kernel()["parameters"]["ROWS"], report["warnings"]) == (512, [])


def fetched(workspace):
    """The files that have come back from the runner, by their paths in the workspace."""
    return {
        str(path.relative_to(run)): path.read_text()
        for run in workspace.root.glob(".cyclelens/written/*")
        for path in run.rglob("*")
        if path.is_file()
    }


def left_in(stderr):
    return Path(re.search(r"stays? on the runner, in (\S+?)\.?\s", stderr)[1])


WRITES = """\
import os, pathlib, linked
pathlib.Path("out").mkdir()
pathlib.Path("out/flags").write_text(os.environ["LIBTPU_INIT_ARGS"])
pathlib.Path("result").write_text(str(sorted(p.name for p in pathlib.Path().glob("*.py"))))
pathlib.Path("linked.py").write_text("changed")
"""


def test_a_failed_capture_brings_back_its_files_and_an_estimate_none(
    workspace, tmp_path
):
    there = tmp_path / "there"
    there.mkdir()
    set_runner(workspace, ["env", f"TMPDIR={there}"])
    workspace.env |= {"LIBTPU_INIT_ARGS": "--xla_tpu_dvfs_p_state=7"}
    workspace.write(".gitignore", "secrets.py")
    workspace.write("secrets.py", "")
    (workspace.root / "linked.py").symlink_to(workspace.write("../library.py", ""))
    own = workspace.write("result", "mine")
    workspace.write("k.py", WRITES + "1 / 0")
    workspace.refuse("estimate", "k.py")
    assert fetched(workspace) == {}

    said = workspace.refuse("capture", "k.py")
    assert "Fetched 3 files" in said
    assert "ZeroDivisionError" in said
    assert fetched(workspace) == {
        "out/flags": "--xla_tpu_dvfs_p_state=7",
        "result": "['k.py', 'linked.py']",
        "linked.py": "changed",
    }
    assert (own.read_text(), (tmp_path / "library.py").read_text()) == ("mine", "")
    assert not list(there.iterdir())


def test_an_estimate_brings_back_only_what_it_is_allowed_to_write(workspace):
    set_runner(workspace, ["env"])
    workspace.write("k.py", "for name in ('a', 'out/b'): open(name, 'w').write('new')")
    workspace.refuse("estimate", "k.py", "--allow-write", "out")
    assert fetched(workspace) == {"out/b": "new"}


def test_the_users_libtpu_flags_override_the_runners_own(workspace):
    set_runner(workspace, ["env", "LIBTPU_INIT_ARGS=--a=there --b=there"])
    workspace.env |= {"LIBTPU_INIT_ARGS": "--a=here"}
    workspace.write("k.py", "import os\nprint([os.environ['LIBTPU_INIT_ARGS']])")
    assert "['--b=there --a=here']" in workspace.refuse("estimate", "k.py")


@pytest.mark.parametrize(
    ("program", "name", "why"),
    [
        ("open('big', 'w').truncate(1 << 30)", "workspace/big", "over 256 MiB"),
        ("open('../beside', 'w')", "beside", "'../beside' is not a plain file"),
        ("os.symlink('k.py', 'latest')", "workspace/latest", "'latest' is not a plain"),
    ],
)
def test_what_cannot_be_fetched_stays_on_the_runner(
    workspace, tmp_path, program, name, why
):
    set_runner(workspace, ["env", f"TMPDIR={tmp_path}"])
    workspace.write("k.py", f"import os\n{program}")
    said = workspace.refuse("capture", "k.py")
    assert why in said
    assert (left_in(said) / name).exists()


def start_endless(workspace, tmp_path):
    mark = tmp_path / "pid"
    loop = f"import os\nstep(x)\nprint(os.getpid(), file=open({str(mark)!r}, 'w'), flush=True)\n"
    save = "with open('checkpoint', 'w') as file: file.write('weights')\n"
    workspace.write("k.py", WORK + save + loop + "import time\ntime.sleep(600)")
    process = workspace.start("capture", "k.py", "--format", "json")
    return process, int(wait_for(lambda: mark.exists() and mark.read_text()))


def test_ctrl_c_brings_back_what_was_recorded(workspace, ssh, tmp_path):
    set_runner(workspace, ssh)
    process, _ = start_endless(workspace, tmp_path)
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate(timeout=120)[0])["ended_early"]
    assert workspace.report().overview.hottest()["line"] == HOT
    assert fetched(workspace) == {"checkpoint": "weights"}


def test_a_silent_link_ends_both_sides(workspace, ssh, tmp_path):
    """A proxy that is stopped passes nothing on, and closes nothing."""
    proxy = workspace.write(
        "../proxy",
        f"""#!/bin/bash
echo $$ >{tmp_path}/proxy.pid
exec 3<>/dev/tcp/127.0.0.1/$1
cat <&3 &
exec cat >&3
""",
    )
    proxy.chmod(0o755)
    set_runner(
        workspace,
        [ssh[0], f"-oProxyCommand=setsid {proxy} %p", *ssh[1:]],
        "runnerTimeout = '10s'",
    )
    process, program = start_endless(workspace, tmp_path)
    group = int((tmp_path / "proxy.pid").read_text())
    os.killpg(group, signal.SIGSTOP)
    said = process.communicate(timeout=120)[1]
    assert "the link was lost" in said
    assert process.returncode == 2
    wait_for(lambda: not is_alive(program), 60)
    wait_for(lambda: not (left_in(said) / "driver").exists(), 60)
    assert (left_in(said) / "workspace/checkpoint").read_text() == "weights"


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (["-oUserKnownHostsFile=/dev/null"], "Connect once by hand"),
        (
            ["-oUserKnownHostsFile=/dev/null", "-oBatchMode=no"],
            "ask something on the terminal",
        ),
        ([], "ssh-add"),
    ],
)
def test_a_prompt_ends_in_a_message(workspace, ssh, tmp_path, options, cure):
    lock = [
        TOOLS / "oracles/bin/ssh-keygen",
        "-qp",
        "-N",
        "a passphrase",
        "-f",
        tmp_path / "user",
    ]
    subprocess.run(lock, check=True)
    set_runner(workspace, [ssh[0], *options, *ssh[1:]])
    workspace.write("k.py", "")
    _keyboard, terminal = pty.openpty()
    workspace.inside = ["setsid", "--ctty", "--wait"]
    assert (
        cure
        in workspace.start("estimate", "k.py", stdin=terminal).communicate(timeout=50)[
            1
        ]
    )


RETRY = (
    "echo 'Retrying: SSH command error: [/usr/bin/ssh] exited with return code [255].'"
)


@pytest.mark.parametrize(
    ("script", "flag", "message"),
    [
        (f"timeout 3 sh; {RETRY}; sh", "--worker=0", "the link was lost"),
        (f"echo 'Connection refused'; {RETRY}; sh", "--worker=0", "Connection refused"),
        ("sleep 600", "--worker=0", "has not answered for 5 s"),
        ("sh", "--worker=all", "names several workers"),
        ("TPU_WORKER_HOSTNAMES=a,b sh", "--worker=0", "one of 2 hosts"),
    ],
)
def test_gcloud_never_hangs(workspace, script, flag, message):
    gcloud = workspace.write("../gcloud", f"#!/bin/sh\n{script}")
    gcloud.chmod(0o755)
    set_runner(workspace, [str(gcloud), "ssh", flag], "runnerTimeout = '5s'")
    workspace.write("k.py", WORK + "import time\ntime.sleep(600)")
    workspace.env |= {"JAX_PLATFORMS": "cpu"}
    assert message in workspace.refuse("capture", "k.py").splitlines()[-1]
