"""Notebooks, and exceptions on their lines. Triton's compiler is the quickest to ask."""

import json

import pytest
from support import FAST, PYTHONS, SMALL, SMALL_TRITON, line_of, wait_for

TRITON = ("--python", PYTHONS["triton"], "--target", "sm_90")
IMPORTS, KERNEL, RUN = SMALL_TRITON.split("\n\n\n")


def test_cells_run_in_order_with_their_magics(workspace):
    workspace.write_notebook(
        "books/k.ipynb",
        "# A title",
        f"%env ROWS=512\n%load_ext autoreload\nsaid = !echo it\\'s \\\n  here\n{IMPORTS}",
        "%%writefile sizes.py\nimport os\nROWS = int(os.environ['ROWS'])",
        f"%%time\n{KERNEL}",
        f"%%capture out\n{RUN}",
        'import asyncio, sizes\nawait asyncio.sleep(0)\ntext = """\n%kept\n"""\n'
        "assert said == [\"it's here\"] and '%kept' in text and 7 \\\n% 4 == 3\n"
        "if True:\n    %timeit -n 10 -r 3 run(sizes.ROWS)\nx = %time 1 + 1\ndisplay(x)",
    )
    report = workspace.estimate("books/k.ipynb", *TRITON)
    kernel = report.kernel()
    (warning,) = report["warnings"]
    assert "held back: `books/sizes.py`" in warning
    assert (kernel["launches"], kernel["parameters"]["ROWS"]) == (1, 512)
    hottest = max(kernel["lines"], key=lambda line: line["cost"])
    assert hottest["source"].endswith("# body")
    assert "k.ipynb cell 4:5 " in workspace.run("report").stdout
    assert not (workspace.root / "books/sizes.py").exists()


def test_a_pallas_kernel_costs_in_cells_what_it_costs_in_a_script(seam, workspace):
    workspace.write("k.py", FAST + "run()\n")
    workspace.write_notebook(
        "k.ipynb", "# A title", *FAST.split("\n\n\n"), "%time run()"
    )
    # The notebook reuses the script's compile.
    in_script, in_cells = (
        workspace.estimate(it).kernel() for it in ("k.py", "k.ipynb")
    )
    assert in_cells["cycles"] == in_script["cycles"]
    (body,) = (it for it in in_cells["lines"] if it["source"].endswith("# body"))
    assert body["cycles"] == in_script.line("body")["cycles"] > 0
    assert "k.ipynb cell 3:6 " in workspace.run("report").stdout


def test_a_file_that_is_run_counts_and_its_exception_is_not_swallowed(workspace):
    sizes = workspace.write("sizes.py", "ROWS = 64\n")
    workspace.write("lib/extra.py", "")
    cells = [
        "%run sizes.py\n%cd lib\nimport extra",
        "%%capture\n%%bash\necho",
        "  one = 1\n  two = 2",
    ]
    workspace.write_notebook(
        "k.ipynb", SMALL_TRITON, *cells, "%time for _ in range(two): run(ROWS)"
    )
    assert workspace.estimate("k.ipynb", *TRITON).kernel()["launches"] == 2
    manifest = json.loads((workspace.captures()[0] / "manifest.json").read_text())
    assert "sizes.py" in manifest["sources"]
    sizes.write_text("ROWS = 64\n1 / 0\nROWS = 4096\n")
    assert "division by zero (sizes.py:2)" in workspace.refuse(
        "estimate", "k.ipynb", *TRITON
    )


def test_outputs_do_not_put_figures_out_of_date(workspace, connect):
    path = workspace.write_notebook("k.ipynb", SMALL_TRITON + "run()")
    kernel = workspace.estimate("k.ipynb", *TRITON).kernel()
    assert kernel["definition"]["line"] == line_of(SMALL_TRITON, "def kernel")
    stored = json.loads(path.read_text())
    stored["cells"][0]["outputs"] = [{"output_type": "stream", "text": "secret"}]
    path.write_text(json.dumps(stored))
    client = connect(workspace.write("other.py", ""))
    (shown,) = wait_for(
        lambda: client.command("cyclelens.status", uri=path.as_uri())["kernels"]
    )
    assert not shown["outOfDate"]


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("x = 1\n%env A=1", "needs IPython"),
        ("x = 1\nx = (", "SyntaxError"),
        ("%time x = 1\n1 / 0", "ZeroDivisionError"),
    ],
)
def test_an_error_names_its_cell_and_line(workspace, cell, reason):
    workspace.write_notebook("k.ipynb", "a = 1\nb = 2", "# Text", cell)
    last = workspace.refuse(
        "estimate", "k.ipynb", "--python", PYTHONS["bare"]
    ).splitlines()[-1]
    assert reason in last
    assert "(k.ipynb cell 3:2)" in last


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("    return [][rows]", "IndexError"), ("    return rows +", "SyntaxError")],
)
def test_an_exception_is_a_diagnostic_until_it_is_undone(
    workspace, connect, fault, reason
):
    good = "def size(rows):\n    return rows\n"
    text = f"{SMALL_TRITON}import sizes\nrun(sizes.size(64))\n"
    path, sizes = workspace.write("k.py", text), workspace.write("sizes.py", good)
    workspace.estimate("k.py", *TRITON)
    client = connect(path, python=str(PYTHONS["triton"]))
    client.open(sizes)
    fresh = wait_for(lambda: client.hints(path))

    client.save(sizes, good.replace("    return rows", fault))
    client.command("cyclelens.estimate", uri=path.as_uri())
    assert client.take_message().startswith(reason)
    (found,) = wait_for(lambda: client.found(sizes, "exception"))
    assert found["message"].startswith(reason)
    assert (found["range"]["start"]["line"], found["severity"]) == (1, 1)
    assert found["relatedInformation"][0]["location"]["uri"] == path.as_uri()

    client.save(sizes, good)
    wait_for(lambda: not client.found(sizes, "exception"))
    assert client.hints(path) == fresh


# For a GPU, a Pallas kernel is traced but not compiled.
@pytest.mark.parametrize("target", ["sm_90", "v6e"])
def test_a_shape_error_in_a_pallas_kernel_sits_on_its_line(
    seam, workspace, connect, target
):
    text = (
        SMALL.replace("jnp.exp(x_ref[...])", "x_ref[...] + jnp.ones((3, 5))")
        + "run()\n"
    )
    path = workspace.write("k.py", text)
    client = connect(path)
    client.command("cyclelens.estimate", uri=path.as_uri(), target=target)
    assert client.take_message().startswith("TypeError")
    (found,) = wait_for(lambda: client.found(path, "exception"))
    assert "(256, 512), (3, 5)" in found["message"]
    assert found["range"]["start"]["line"] + 1 == line_of(text, "# body")


def test_a_failed_check_of_results_is_a_warning_until_a_run_passes(workspace, connect):
    text = f"import os\n{SMALL_TRITON}run()\nassert os.path.exists('mended')\n"
    path = workspace.write("k.py", text)
    workspace.estimate("k.py", *TRITON)
    client = connect(path)
    (found,) = wait_for(lambda: client.found(path, "exception"))
    assert found["severity"] == 2
    assert "no real results" in found["message"]
    client.save(path, "\n" + text)
    wait_for(
        lambda: [
            it
            for it in client.found(path, "exception")
            if it["range"] != found["range"]
        ]
    )
    workspace.write("mended", "")
    workspace.estimate("k.py", *TRITON, "--", "other arguments")
    wait_for(lambda: not client.found(path, "exception"))
