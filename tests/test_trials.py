"""A trial runs other texts in place of the user's files, and leaves those as they are."""

import pytest
from support import SMALL

pytestmark = pytest.mark.usefixtures("plain_jax")

LAUNCH = "import small\n\nsmall.run({})\n"


def rows_of(trial):
    return sorted(it["tiling"]["operands"][0]["shape"][0] for it in trial["kernels"])


def files_of(workspace):
    """Bytecode of files that are not replaced may be saved, as in any estimate."""
    paths = (it for it in workspace.root.rglob("*") if it.is_file())
    return {
        it: it.read_bytes()
        for it in paths
        if not {".cache", ".cyclelens"} & set(it.parts)
        and not it.name.startswith("small.")
    }


def test_every_way_to_load_a_file_gets_the_text(workspace):
    """Each file has 8 rows on disk, and a number of its own in the trial."""
    workspace.write("small.py", SMALL)
    names = ["imported", "package/inner", "by_path", "executed", "started", "in_child"]
    main = """\
import inspect, runpy, subprocess, sys
import imported, linked, package.inner, small

runpy.run_path("by_path.py")
exec(open("executed.py").read())
child = subprocess.run([sys.executable, "started.py"])
assert child.returncode == 0
assert "run(16)" in inspect.getsource(imported)
"""
    texts = {"main.py": main + "small.run(256)\n", "real/target.py": LAUNCH.format(128)}
    texts |= {f"{it}.py": LAUNCH.format(16 * n) for n, it in enumerate(names, 1)}
    texts["started.py"] += "import in_child\n"
    for name in texts:
        workspace.write(name, LAUNCH.format(8))
    (workspace.root / "linked.py").symlink_to("real/target.py")
    before = files_of(workspace)

    trial = workspace.trial("main.py", texts=texts)
    assert rows_of(trial) == [16, 32, 48, 64, 80, 96, 128, 256]
    assert trial["warnings"] == []
    assert trial["sources"] == texts | {"small.py": SMALL}
    assert files_of(workspace) == before


def test_bytecode_is_neither_used_nor_saved(workspace):
    workspace.write("small.py", SMALL)
    workspace.write("sizes.py", "ROWS = 16\n")
    test = "import sizes, small\n\ndef test_it():\n    assert small.run(sizes.ROWS + {}).size\n"
    workspace.write("test_it.py", test.format(16))
    workspace.env.pop("PYTHONDONTWRITEBYTECODE", None)
    # Python's own cache is then trusted without a look at the source.
    unchecked = [
        "-m",
        "compileall",
        "--invalidation-mode",
        "unchecked-hash",
        "sizes.py",
    ]
    workspace.run(*unchecked, binary=workspace.python)
    assert rows_of(workspace.trial("-m pytest", "test_it.py")) == [32]
    before = files_of(workspace)
    assert {it.name.split(".")[0] for it in before if it.suffix == ".pyc"} == {
        "sizes",
        "test_it",
    }

    texts = {"sizes.py": "ROWS = 32\n", "test_it.py": test.format(64)}
    trial = workspace.trial("-m pytest", "test_it.py", texts=texts)
    assert rows_of(trial) == [96]
    assert trial["sources"].items() >= texts.items()
    assert trial["warnings"] == []
    assert files_of(workspace) == before


def test_a_module_keeps_its_encoding_and_its_failure_is_not_remembered(workspace):
    workspace.write("small.py", SMALL)
    text = "# coding: latin-1\r\nimport small\r\nsmall.run(ord('é') - {})\r\n"
    (workspace.root / "old.py").write_bytes(text.format(1).encode("latin-1"))
    texts = {"old.py": text.format(9) + "raise ValueError('only in the trial')"}
    trial = workspace.trial("-m old", texts=texts)
    assert rows_of(trial) == [ord("é") - 9]
    assert trial["sources"]["old.py"] == texts["old.py"]
    assert "only in the trial" in trial["warnings"][0]
    assert not (workspace.root / ".cyclelens/failed-runs.json").exists()


def test_a_notebooks_joined_text_is_run_cell_by_cell(workspace):
    workspace.write("small.py", SMALL)
    workspace.write_notebook(
        "book.ipynb", "ROWS = 8", "# Text", "  import small\n  small.run(ROWS)"
    )
    text = "ROWS = (\n  64)\n# %% [cell 3]\n  import small\n  small.run(ROWS)\n"
    trial = workspace.trial("book.ipynb", texts={"book.ipynb": text})
    assert (rows_of(trial), trial["warnings"]) == ([64], [])
    assert trial["sources"]["book.ipynb"] == text


def test_a_kernel_that_does_not_lower_is_described(workspace):
    workspace.write("small.py", SMALL.replace("jnp.exp", "jnp.sort") + "run()\n")
    (kernel,) = workspace.trial("small.py")["kernels"]
    assert kernel["has_failed"]
    assert kernel["tiling"]["work"]["operands"][0]["read"]["elements"] == 256 * 512


def test_a_kernel_that_is_handed_to_the_compiler_is_described(workspace, seam):
    seam.refuse()
    workspace.write("small.py", SMALL + "run()\n")
    assert rows_of(workspace.trial("small.py", engine="compile")) == [256]
