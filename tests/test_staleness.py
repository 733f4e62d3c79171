"""What the editor shows after real runs: of files that change, fail, or mix hardware."""

from support import MENDED, PYTHONS, SHAPES, SMALL_TRITON, TOOLS, line_of, wait_for

PROGRAM = """\
import os, pathlib
import jax
from shapes import run
from sizes import N
jax.config.update("jax_default_matmul_precision", "default")
assert not os.path.exists("broken")
run(N)
# The user saves, with a tool that keeps the file's date.
dates = os.stat("sizes.py")
pathlib.Path("sizes.py").write_text("N = 32\\n")
os.utime("sizes.py", ns=(dates.st_atime_ns, dates.st_mtime_ns))
"""
TRITON_TOO = """\
import triton
import triton.language as tl
@triton.jit
def fill(address):
    tl.store(address.to(tl.pointer_type(tl.float32)), 1.0)
run()
fill[(1,)](1 << 40)
"""


def staleness(client, *paths):
    """Has True if any hint of these files is marked, and False if any is not."""
    statuses = (client.command("cyclelens.status", uri=p.as_uri()) for p in paths)
    return {hint["stale"] for status in statuses for hint in status["hints"]}


def test_a_save_during_the_run_a_setting_and_a_failed_run_all_count(
    seam, workspace, connect
):
    path, helper = (
        workspace.write("k.py", PROGRAM),
        workspace.write("shapes.py", SHAPES),
    )
    workspace.write("sizes.py", "N = 8\n")
    (warning,) = workspace.estimate("k.py", "--allow-write", ".")["warnings"]
    assert "sizes.py changed while the program ran" in warning
    client = connect(path)
    assert wait_for(lambda: staleness(client, helper)) == {True}

    # The capture has the text that Python read.
    workspace.write("sizes.py", "N = 8\n")
    assert staleness(client, helper) == {False}
    client.save(path, PROGRAM.replace('"default"', '"highest"'))
    assert staleness(client, helper) == {True}
    client.save(path, PROGRAM)
    assert staleness(client, helper) == {False}

    workspace.write("broken", "")
    workspace.refuse("estimate", "k.py", "--python", seam.python)
    wait_for(lambda: staleness(client, helper) == {True}, 30)


def test_a_second_estimate_keeps_its_chip(seam, workspace, connect):
    text = MENDED + "run()\n"
    path, definition = workspace.write("k.py", text), line_of(text, "def kernel")
    client = connect(path)
    client.act(path, definition, "Estimate for v4")
    client.wait_until_idle(path)
    client.save(path, text.replace("jnp.ones", "jnp.zeros"))
    assert "out of date" in client.hints(path)[definition]
    client.act(path, definition, "Estimate cycles (v4)")
    wait_for(lambda: "out of date" not in client.hints(path)[definition])
    assert client.hints(path)[definition].endswith("v4 estimated")


def test_a_terminal_keeps_the_default_chip_and_says_so(seam, workspace):
    workspace.add_recorded_capture()
    manifest = workspace.captures()[0] / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"v6e"', '"v5p"'))
    report = workspace.estimate("examples/attention.py")
    assert report.kernel()["target"] == "v6e"
    assert "--target v5p" in report.stderr


def test_an_estimate_for_a_gpu_keeps_the_hints_for_a_tpu(seam, workspace, connect):
    text = MENDED + TRITON_TOO
    path = workspace.write("k.py", text)
    # No one environment has both compilers, so Triton's is lent to JAX's.
    lent = workspace.root / "lent-packages"
    lent.mkdir()
    for part in (TOOLS / "triton/lib").glob("python3.??/site-packages/triton*"):
        (lent / part.name).symlink_to(part)
    workspace.env["PYTHONPATH"] = str(lent)
    for target in ("v4", "sm_80"):
        workspace.estimate("k.py", "--target", target)
    client = connect(path)
    pallas, triton = line_of(text, "def kernel"), line_of(text, "def fill")
    wait_for(lambda: {pallas, triton} <= client.hints(path).keys(), 30)
    assert staleness(client, path) == {False}
    assert "Estimate cycles (v4)" in client.actions(path, pallas)
    assert "Estimate instructions (sm_80)" in client.actions(path, triton)


FAR_REACHING = """\
import os, runpy, sys, tempfile, unittest
sys.path.append(os.path.join(os.path.dirname(__file__), "../../beside"))
import linked, neighbour, package.sizes
try:
    import tuned
except ImportError:
    pass
options = runpy.run_path("options.py")
exec(open("executed.py").read())
with tempfile.NamedTemporaryFile("w", suffix=".py") as generated:
    runpy.run_path(generated.name)
def setUpModule():
    os.environ["ROWS"] = "1"
class Launch(unittest.TestCase):
    def test_it(self):
        import launching
unittest.main()
"""


def test_every_file_that_ran_counts_wherever_it_lies(workspace, connect):
    top = workspace.root
    workspace.root = top / "ml-packages/project"
    workspace.write("cyclelens.toml", "")
    workspace.write("k.py", FAR_REACHING)
    path = workspace.write("launching.py", SMALL_TRITON + "run()\n")
    secret = "print(len('hunter2'), 1)\n"
    files = [workspace.write("neighbour.py", "print(1)\n")] + [
        workspace.write(name, secret)
        for name in (
            "options.py",
            "executed.py",
            "../../beside/package/sizes.py",
            "../../elsewhere/real.py",
        )
    ]
    (workspace.root / "linked.py").symlink_to(files[-1])
    workspace.run("estimate", "k.py", "--python", PYTHONS["triton"])
    stored = (workspace.root / ".cyclelens").rglob("*")
    assert not any(b"hunter2" in it.read_bytes() for it in stored if it.is_file())

    client = connect(path)
    assert wait_for(lambda: staleness(client, path)) == {False}
    for file in [*files, workspace.root / "k.py"]:
        text = file.read_text()
        file.write_text(text + "# A comment.\n")
        assert staleness(client, path) == {False}, file
        file.write_text(text.replace("1", "2"))
        assert staleness(client, path) == {True}, file
        file.write_text(text)
    assert staleness(client, path) == {False}
    workspace.write("tuned.py", "")
    assert staleness(client, path) == {True}
