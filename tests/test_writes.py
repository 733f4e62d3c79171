"""An estimate changes none of the user's files, whatever the system offers for that."""

import os
import sys

import pytest
from support import FAST, PYTHONS, REPO, SMALL_TRITON, TOOLS, wait_for

WITHOUT = [sys.executable, REPO / "tests/without.py"]
SYSTEMS = {
    "as it is": [],
    "no privileges": ["unshare", "--map-user=1000", "--map-group=1000"],
    "only Landlock": [*WITHOUT, "unshare"],
    "neither": [*WITHOUT, "unshare,landlock"],
}
WITH_OVERLAY = ("as it is", "no privileges")

# It checks that it sees its own changes, and launches its kernel last.
PYTHON_WRITES = """
import glob, json, multiprocessing, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
from pathlib import Path

def write(name):
    Path(name).write_text("new")

if __name__ == "__main__":
    write("changed.txt"), write("new.txt"), write("link.txt"), write("../outside/kept.txt")
    write(Path.home() / "notes.txt")
    assert Path("linked.txt").read_text() == "new"
    with open("appended.txt", "a") as file:
        file.write("+")
    assert file.name == "appended.txt" and Path("appended.txt").read_text() == "old+"
    os.truncate("truncated.txt", 1), os.chmod("truncated.txt", 0o600)
    assert Path("truncated.txt").read_text() == "o"
    os.remove("removed.txt"), os.rename("moved.txt", "moved-here.txt")
    assert sorted(glob.glob("*moved*")) == ["moved-here.txt"]
    shutil.copytree("tree", "copy"), shutil.rmtree("tree"), os.makedirs("tree/other")
    assert os.listdir("tree") == ["other"] and Path("copy/inner/leaf.txt").read_text() == "old"
    os.rename("folder", "renamed"), os.symlink("renamed", "latest"), write("latest/file.txt")
    assert not os.path.exists("folder") and Path("renamed/file.txt").read_text() == "new"
    with tempfile.NamedTemporaryFile("w", delete=False) as file:
        file.write("new")
    os.replace(file.name, "replaced.txt")
    assert Path("replaced.txt").read_text() == "new"
    with pytest_raises(FileNotFoundError):
        write("missing/file.txt")
    with pytest_raises(FileExistsError):
        open("kept.txt", "x")
    with sqlite3.connect("results.db") as database:
        database.execute("create table results (time)")
    assert os.path.getsize("results.db") > 0

    subprocess.run([sys.executable, "-c", "open('by-child.txt', 'w').write('new')"], check=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(write, ["by-worker.txt"])
    assert Path("by-child.txt").read_text() == Path("by-worker.txt").read_text() == "new"
    os.chdir("copy"), write("here.txt"), os.chdir("..")
    assert Path("copy/here.txt").exists() and Path.cwd().name == "project"

    write(Path.home() / ".cache/download.txt")
    import helper
    run()
""".replace("pytest_raises", "__import__('unittest').TestCase().assertRaises")

TORCH_WRITES = """
import numpy as np, safetensors.torch, torch
y = torch.zeros(4, device="cuda")
np.save("result.npy", y.cpu().numpy())
torch.save({"y": y}, "checkpoint.pt")
safetensors.torch.save_file({"y": y}, "model.safetensors")
assert np.load("result.npy").shape == torch.load("checkpoint.pt", mmap=True)["y"].shape
assert safetensors.torch.load_file("model.safetensors")["y"].shape == (4,)
run()
"""

ORBAX = """
import os, sys, jax.numpy as jnp, orbax.checkpoint as ocp
path, state = os.path.abspath("checkpoint"), {"y": jnp.full(4, float(sys.argv[1]))}
with ocp.StandardCheckpointer() as saver:
    if os.path.exists(path):
        assert saver.restore(path, state)["y"][0] == 7
    saver.save(path, state, force=True)
    saver.wait_until_finished()
    assert saver.restore(path, state)["y"][0] == state["y"][0]
"""

SUITE = """
from pathlib import Path
import k

def test_a_kernel(tmp_path, capfd):
    (tmp_path / "input.txt").write_text("512")
    k.run(int((tmp_path / "input.txt").read_text()))
    Path("golden.txt").write_text("new")
    print("said")
    assert capfd.readouterr().out == "said\\n"
"""


@pytest.fixture
def home(workspace, tmp_path):
    (home := tmp_path / "home").mkdir()
    (temporary := tmp_path / "tmp").mkdir()
    workspace.env |= {"HOME": str(home), "TMPDIR": str(temporary)}
    for name in ("XDG_CACHE_HOME", "PYTHONDONTWRITEBYTECODE"):
        workspace.env.pop(name, None)
    return home


@pytest.fixture(params=SYSTEMS)
def system(request, workspace, home):
    workspace.inside = SYSTEMS[request.param]
    return request.param


@pytest.fixture
def writers(workspace):
    workspace.env["PYTHONPATH"] = str(TOOLS / "writers/site-packages")


def files(workspace):
    """All that lies in and around the workspace, but for cyclelens's own and for caches."""
    own = {".cyclelens", ".cache", "__pycache__", "project-seam"}
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in workspace.root.parent.rglob("*")
        if own.isdisjoint(path.parts)
    }


def held_back(report):
    (warning,) = report["warnings"]
    assert "held back" in warning
    return warning


def test_python_seems_to_change_files_and_changes_none(workspace, system, home):
    names = "changed linked appended truncated removed moved replaced kept"
    for name in (*names.split(), "tree/inner/leaf", "folder/file", "../outside/kept"):
        workspace.write(f"{name}.txt", "old")
    (workspace.root / "link.txt").symlink_to("linked.txt")
    workspace.write("helper.py", "")
    workspace.write("k.py", SMALL_TRITON + PYTHON_WRITES)
    before = files(workspace)
    report = workspace.estimate_triton("k.py")
    assert files(workspace) == before
    assert report.kernel()["launches"] == 1
    assert "`appended.txt`" in held_back(report)
    assert (home / ".cache/download.txt").read_text() == "new"
    assert list(workspace.root.glob("__pycache__/helper.*.pyc"))


def test_pytorchs_and_safetensors_writers_are_held_back(workspace, system, writers):
    for name in ("result.npy", "checkpoint.pt"):
        workspace.write(name, "old")
    workspace.write("k.py", SMALL_TRITON + TORCH_WRITES)
    before = files(workspace)
    report = workspace.estimate_triton("k.py")
    assert files(workspace) == before
    assert "`checkpoint.pt`, `model.safetensors` and `result.npy`" in held_back(report)


@pytest.mark.parametrize("system", ["as it is", "only Landlock"], indirect=True)
def test_orbax_replaces_a_checkpoint_only_under_capture(
    workspace, seam, system, writers
):
    workspace.write("k.py", FAST)
    workspace.write("save.py", ORBAX)
    workspace.run("capture", "save.py", "--python", PYTHONS["newest"], "--", "7")
    workspace.write("main.py", ORBAX + "import k\nk.run()\n")
    before = files(workspace)
    assert any("checkpoint" in path.parts for path in before)
    report = workspace.estimate("main.py", "--", "0")
    assert files(workspace) == before
    assert report.kernel()["cycles"] > 0
    assert "`checkpoint/" in held_back(report)


@pytest.mark.parametrize("system", list(SYSTEMS)[:-1], indirect=True)
def test_another_program_cannot_change_files_either(workspace, system):
    workspace.write("changed.txt", "old"), workspace.write("removed.txt", "old")
    shell = "echo new > changed.txt; echo new > new.txt; rm removed.txt; cat new.txt"
    workspace.write("k.py", f"{SMALL_TRITON}import os\nos.system({shell!r})\nrun()\n")
    before = files(workspace)
    report = workspace.estimate_triton("k.py")
    assert files(workspace) == before
    if system in WITH_OVERLAY:
        assert "`changed.txt`, `new.txt` and `removed.txt`" in held_back(report)
    else:
        assert report.stderr.count("Permission denied") == 3


@pytest.mark.parametrize("system", ["only Landlock"], indirect=True)
def test_a_write_that_is_refused_is_explained(workspace, system):
    workspace.write("k.py", f"{SMALL_TRITON}run()\nimport io\nio.FileIO('a', 'w')\n")
    (warning,) = workspace.estimate_triton("k.py")["warnings"]
    assert "Permission denied" in warning and "`--allow-write FOLDER`" in warning
    workspace.write("k.py", "import io\nio.FileIO('a', 'w')\n")
    said = workspace.refuse("estimate", "k.py", "--python", PYTHONS["system"])
    assert "(k.py:2)" in said and "`--allow-write FOLDER`" in said
    assert not (workspace.root / "a").exists()


@pytest.mark.parametrize("system", ["as it is", "only Landlock"], indirect=True)
def test_a_test_suite_passes(workspace, seam, system):
    workspace.write("k.py", FAST), workspace.write("test_k.py", SUITE)
    before = files(workspace)
    report = workspace.estimate("-m", "pytest")
    assert files(workspace) == before
    assert "1 passed" in report.stderr and report.kernel()["cycles"] > 0
    assert "held back: `golden.txt`." in held_back(report)


@pytest.mark.parametrize("system", ["as it is", "only Landlock"], indirect=True)
def test_only_the_folders_that_the_user_names_are_changed(workspace, system):
    names = ["logs/a", "../plots/b", "c", "data/d"]
    writes = f"for name in {names}:\n    open(name, 'w').write('new')\n"
    workspace.write("k.py", f"{SMALL_TRITON}{writes}run()\n")
    workspace.write("cyclelens.toml", 'allowWrite = ["logs"]')
    (workspace.root / "data").mkdir()
    # No variable makes a cache of the whole workspace.
    workspace.env["HF_HOME"] = str(workspace.root.parent)
    flags = ["--python", PYTHONS["triton"], "--allow-write", "../plots"]
    report = workspace.estimate("k.py", *flags)
    exist = [os.path.exists(workspace.root / name) for name in names]
    assert exist == [True, True, False, False]
    assert "`c` and `data/d`" in held_back(report)


@pytest.mark.parametrize("system", ["as it is", "only Landlock"], indirect=True)
@pytest.mark.parametrize("folder", ["'.'", "tempfile.mkdtemp()"])
def test_a_kernel_that_the_program_generates_has_its_lines(workspace, system, folder):
    workspace.write("made.py", "raise SystemExit('this is the text from before')")
    workspace.write(
        "main.py",
        f"import sys, tempfile\nsys.path.insert(0, folder := {folder})\n"
        f"with open(folder + '/made.py', 'w') as file:\n    file.write({SMALL_TRITON!r})\n"
        "import made\nmade.run()\n",
    )
    report = workspace.estimate_triton("main.py")
    assert report.kernel().at(8)["source"].endswith("# body")
    assert "changed while the program ran" not in str(report["warnings"])


def test_a_generated_module_leaves_the_hints_fresh(workspace, connect):
    make = "with open('sizes.py', 'w') as file:\n    file.write('ROWS = 64')\n"
    text = f"{SMALL_TRITON}{make}import sizes\nrun(sizes.ROWS)\n"
    path = workspace.write("k.py", text)
    workspace.estimate_triton("k.py")
    client = connect(path)
    hints = wait_for(
        lambda: client.command("cyclelens.status", uri=path.as_uri())["hints"], 30
    )
    assert {hint["stale"] for hint in hints} == {False}


def test_orbax_is_refused_cloud_storage(workspace, writers):
    """Neither library gets as far as a client for it: none is installed, and nothing is opened."""
    workspace.write(
        "k.py",
        SMALL_TRITON
        + """
import unittest, tensorstore
from etils import epath
refused = unittest.TestCase().assertRaisesRegex
for change in ("rmtree()", "write_text('new')"):
    with refused(PermissionError, "stand-ins.*gs://bucket/run"):
        eval(f"epath.Path('gs://bucket/run').{change}")
with refused(PermissionError, "stand-ins.*gs://bucket/run"):
    tensorstore.open({"driver": "none", "kvstore": "gs://bucket/run"}, create=True)
run()
""",
    )
    assert workspace.estimate_triton("k.py")["warnings"] == []
