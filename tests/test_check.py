"""`check` as it runs its scripts, and its formats before their own validators."""

import os
import shutil
import subprocess

import pytest
from seam.environment import Seam
from support import FAST, PYTHONS, SLOW, TOOLS, Workspace, line_of

PLANTED = line_of(SLOW, "jnp.sin")
BASELINE = ("--baseline", "base.json")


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
