"""`check` as it runs its scripts, and its formats before their own validators."""

import json
import os
import shutil
import subprocess

import pytest
from seam.environment import Seam
from support import FAST, PYTHONS, SLOW, TOOLS, Workspace, line_of

PLANTED = line_of(SLOW, "jnp.sin")
BASELINE = ("--baseline", "base.json")
TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def causal(q, k, out, size, SKIPS: tl.constexpr):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    row = tl.program_id(0)
    mine = tl.load(q + row * 1024 + tile)
    total = tl.zeros((32, 32), tl.float32)
    for column in range(row + 1 if SKIPS else size):
        total = tl.dot(mine, tl.load(k + column * 1024 + tile), total)
    tl.store(out + row * 1024 + tile, total)

@triton.jit
def polish(x, ROUNDS: tl.constexpr, BLOCK: tl.constexpr):
    at = x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(at)
    for _ in range(ROUNDS):
        value = value * value + 1
    tl.store(at, value)

q, k, out = (torch.empty(1024, 32, device="cuda") for _ in range(3))
causal[(32,)](q, k, out, 32, SKIPS)
polish[(65536 // BLOCK,)](torch.empty(65536, device="cuda"), ROUNDS, BLOCK)
"""


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("history") / "project")
    python = Seam(workspace).python
    workspace.write(
        "cyclelens.toml", f'python = "{python}"\ncheck.scripts = ["k.py"]\n'
    )
    workspace.write("k.py", FAST + "run()\n")
    workspace.run("check", "--write-baseline", "base.json")
    workspace.write("k.py", SLOW + "run()\n")
    workspace.estimate("k.py")
    return workspace


@pytest.fixture
def slowed(history, workspace):
    """A copy in another folder, as a CI runner's checkout is."""
    shutil.copytree(history.root, workspace.root, dirs_exist_ok=True)
    workspace.seam = history.seam
    return workspace


def test_check_fails_on_the_line_that_grew_until_it_is_reverted(slowed):
    shutil.rmtree(slowed.root / ".cyclelens")
    limit = (*BASELINE, "--max-regression", "5%")
    out = slowed.run("check", *limit, status=1).stdout
    assert f"k.py:{PLANTED}: This line is new" in out
    slowed.write("k.py", FAST + "run()\n")
    assert slowed.run("check", *limit).stdout.endswith("passed\n")


def test_a_retry_fails_again(slowed):
    slowed.add_capture("fast-v6e")
    slowed.write("k.py", SLOW + "run()\n")
    captures = slowed.captures()
    for _ in range(2):
        out = slowed.run("check", "--baseline", "@0", status=1).stdout
        assert f"k.py:{PLANTED}: This line is new" in out
    assert slowed.captures() == captures


def test_an_accepted_lower_bound_keeps_its_own_baseline(workspace, data):
    dump = data / "tpu/v6e-final-only-dump"
    workspace.run("check", dump, "--baseline", dump, status=1)
    workspace.run("check", dump, "--baseline", dump, "--accept", "lower-bound")


def test_triton_kernels_are_judged_by_their_work(workspace):
    def check(*flags, status=0, **edits):
        constants = {"SKIPS": False, "ROUNDS": 1, "BLOCK": 1024} | edits
        lines = "".join(f"{name} = {value}\n" for name, value in constants.items())
        workspace.write("k.py", lines + TRITON)
        done = workspace.run("check", *flags, "--format", "json", status=status)
        return json.loads(done.stdout)

    workspace.write(
        "cyclelens.toml", f'python = "{PYTHONS["triton"]}"\ncheck.scripts = ["k.py"]\n'
    )
    write = ("--write-baseline", "base.json")
    check(*write, "--target", "sm_80", BLOCK=512)
    check(*write)
    baseline = (workspace.root / "base.json").read_text()
    assert [it["target"] for it in json.loads(baseline)["kernels"]] == ["sm_80"] * 2
    assert '"/' not in baseline

    result = check(*BASELINE, status=1, SKIPS=True, ROUNDS=512, BLOCK=256)
    changes = {it["name"]: it for it in result["changes"]}
    # Of 32 by 32 tiles, those on and below the diagonal remain.
    assert changes["causal"]["unit"] == "flops"
    assert changes["causal"]["change"] == 32 * 33 / 2 / 32**2 - 1
    polish = changes["polish"]
    assert (polish["unit"], polish["change"]) == ("elementwise_ops", 511)
    assert polish["before"]["value"] == 2 * 65536
    assert [it["kernel"] for it in result["failures"]] == ["k.py::polish"]


def test_an_unknown_figure_keeps_no_budget(workspace, data):
    dump = data / "tpu/v6e-final-only-dump"
    assert (
        "unknown"
        in workspace.run("check", dump, "--max-cycles", "999999", status=1).stdout
    )


def test_the_formats_pass_their_validators(slowed):
    def check(form):
        return slowed.run("check", "@0", *BASELINE, "--format", form, status=1).stdout

    (schema,) = (TOOLS / "sarif").rglob("sarif-2.1.0*.json")
    instance = slowed.write("out.sarif", check("sarif"))
    subprocess.run(
        [PYTHONS["xprof"], "-m", "jsonschema", "-i", instance, schema], check=True
    )

    promtool = shutil.which(
        "promtool", path=f"{TOOLS}/prometheus/usr/bin:{os.environ['PATH']}"
    )
    metrics = check("openmetrics")
    subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)


def test_a_predicted_baseline_is_predicted_again_where_libtpu_would_compile(
    workspace, seam
):
    settings = f"python = '{workspace.python}'\ncheck.scripts = ['k.py']"
    workspace.write("cyclelens.toml", f"{settings}\nengine = 'auto'")
    workspace.write("k.py", FAST + "run()\n")
    workspace.run("check", "--engine", "predict", "--write-baseline", "base.json")
    unaccepted = workspace.run("check", *BASELINE, status=1).stdout
    assert "(v6e predicted)" in unaccepted
    assert "--accept predicted" in unaccepted
    compiled = workspace.run("check", *BASELINE, "--engine", "compile", status=1)
    assert "that was predicted and this is compiled" in compiled.stdout
