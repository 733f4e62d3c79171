"""Each way of installing gives one binary that works away from the checkout."""

import os
import subprocess

import pytest
from support import PYTHONS, REPO, Report

# One folder for both builds, so that the second reuses the first one's libraries.
# Optimizing would take minutes, and changes nothing that is installed besides the binary's speed.
BUILD = os.environ | {
    "CARGO_TARGET_DIR": str(REPO / "target/installs"),
    "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
}
pytestmark = pytest.mark.xdist_group("release build")


def estimates(workspace, binary):
    workspace.add_sources("format-1")
    arguments = [
        "examples/attention.py",
        "--python",
        workspace.python,
        "--format",
        "json",
    ]
    return (
        Report(workspace.run("estimate", *arguments, binary=binary)).kernel()["cycles"]
        > 0
    )


def test_the_wheel_installs_and_estimates(seam, workspace, tmp_path):
    maturin = PYTHONS["newest"].with_name("maturin")
    subprocess.run(
        [maturin, "build", "--release", "--out", tmp_path],
        cwd=REPO,
        env=BUILD,
        check=True,
    )
    subprocess.run([PYTHONS["bare"], "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run(
        [tmp_path / "env/bin/pip", "install", "--no-index", *tmp_path.glob("*.whl")],
        check=True,
    )
    assert estimates(workspace, tmp_path / "env/bin/cyclelens")


def test_cargo_installs_from_git_and_estimates(seam, workspace, tmp_path):
    source = ["--locked", "--git", REPO.as_uri(), "cyclelens"]
    subprocess.run(
        ["cargo", "install", *source, "--root", tmp_path / "cargo"],
        cwd=tmp_path,
        env=BUILD,
        check=True,
    )
    assert estimates(workspace, tmp_path / "cargo/bin/cyclelens")


def test_completions_offer_the_targets(workspace):
    script = workspace.write(
        "complete.bash", workspace.run("completions", "bash").stdout
    )
    ask = 'source "$1"; COMP_WORDS=(cyclelens estimate --target v5); COMP_CWORD=3; _cyclelens cyclelens v5 --target; echo "${COMPREPLY[@]}"'
    offered = subprocess.run(
        ["bash", "-c", ask, "bash", script], capture_output=True, text=True, check=True
    )
    assert offered.stdout.split() == ["v5e", "v5p"]
    for shell in ("zsh", "fish"):
        assert "tpu7x" in workspace.run("completions", shell).stdout
