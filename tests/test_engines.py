"""The choice of an engine, and predictions with real JAX and no compiler."""

import json

import pytest
from support import (
    ATTENTION,
    KERNELS,
    PYTHONS,
    SMALL,
    line_of,
    wait_for,
)

# Even `scripts/setup --libtpu` gives this one no libtpu.
PLAIN = PYTHONS["latest"]
NOTE = "A compile would be closer"
TEXT = ATTENTION.read_text()
DEF = line_of(TEXT, "def flash")
# It adds to `styles.py`, which has eager launches, `vmap`, `shard_map` and `pl.kernel`.
MORE_STYLES = """
def forward(x_ref, o_ref):
    o_ref[...] = jnp.tanh(x_ref[...])  # forward

def backward(x_ref, o_ref):
    o_ref[...] = jnp.cos(x_ref[...])  # backward

def exported(x_ref, o_ref):
    o_ref[...] = jnp.log(x_ref[...])

def traced(x_ref, o_ref):
    o_ref[...] = jnp.sqrt(x_ref[...])

def unsupported(x_ref, o_ref):
    o_ref[...] = jnp.sort(x_ref[...])  # refused

def starts(x_hbm, o_hbm, semaphore):
    pltpu.make_async_copy(x_hbm, o_hbm, semaphore).start()

far, flag = pl.BlockSpec(memory_space=pl.ANY), pl.BlockSpec(memory_space=pltpu.SEMAPHORE)
start = pl.pallas_call(starts, (x, pltpu.SemaphoreType.DMA(())), in_specs=[far], out_specs=(far, flag))
jax.jit(lambda x: start(x)[0])(x)

abstract, whole = jax.sharding.AbstractMesh((2,), ("x",)), PartitionSpec()
call = jax.shard_map(pl.pallas_call(batched, x, name="abstract"), mesh=abstract, in_specs=whole, out_specs=whole, check_vma=False)
placed = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=jax.NamedSharding(abstract, whole))
jax.jit(call).trace(placed).lower(lowering_platforms=("tpu",))

smooth = jax.custom_vjp(pl.pallas_call(forward, x))
smooth.defvjp(lambda x: (smooth(x), x), lambda x, g: (g * pl.pallas_call(backward, x)(x),))
jax.jit(jax.grad(lambda x: (smooth(x) ** 2).sum()))(x)
jax.export.export(jax.jit(pl.pallas_call(exported, x)), platforms=["tpu"])(x)
jax.eval_shape(pl.pallas_call(traced, x), x)
pl.pallas_call(unsupported, x)(x)
"""
WHOLE_SLICE = """
devices = jax.devices()
places = [(*d.coords, d.core_on_chip) for d in devices]
assert places[:3] == [(0, 0, 0, 0), (0, 0, 0, 1), (1, 0, 0, 0)], places
assert len(set(places)) == 256 and places[-1] == (3, 3, 7, 1), places
mesh = jax.make_mesh((8, 32), ("a", "b"))
# A slice's own order is not that of the ids.
assert [d.id for d in mesh.devices.flat] != list(range(256))
rows, x = jax.P(("a", "b")), jax.ShapeDtypeStruct((8, 128), "float32")
call = jax.shard_map(pl.pallas_call(kernel, x), mesh=mesh, in_specs=rows, out_specs=rows, check_vma=False)
jax.jit(call).lower(jax.ShapeDtypeStruct((2048, 128), x.dtype, sharding=jax.NamedSharding(mesh, rows)))
"""
# Python runs this first. It takes away what Windows lacks, and names another processor.
NOT_POSIX = """
import mmap, os, platform, select, signal, sys
for owner, names in (
    (os, "fork register_at_fork setsid killpg readv O_PATH O_NOFOLLOW"),
    (mmap, "MAP_PRIVATE MAP_ANONYMOUS"),
    (select, "poll"),
    (signal, "SIGKILL"),
):
    for name in names.split():
        delattr(owner, name)
sys.modules["fcntl"] = None
platform.machine = lambda: "ARM64"
"""
WRITES = """
import os, pathlib, tempfile
run()
# This is large enough to be put off.
assert jnp.ones((1 << 12, 1 << 13))[5, 5] == 1
pathlib.Path(tempfile.gettempdir(), "own").write_text("")
pathlib.Path("out/allowed").write_text("")
for change in (lambda: open("k.py", "w"), lambda: os.remove("k.py"), lambda: os.mkdir("new")):
    try:
        change()
    except PermissionError:
        continue
    raise SystemExit("not refused")
"""


def test_without_libtpu_a_kernel_is_predicted_and_one_line_says_so(workspace):
    workspace.python = PLAIN
    workspace.write("examples/attention.py", TEXT)
    report = workspace.estimate("examples/attention.py")
    assert (report.kernel()["basis"], report["warnings"]) == ("predicted", [])
    assert report.kernel().at(line_of(TEXT, "s = jnp.dot"))["cycles"] > 0
    assert report.stderr.count("libtpu") == report.stderr.count(NOTE) == 1
    assert "libtpu" not in report["versions"]
    doctor = workspace.run("doctor", "--python", PLAIN).stdout
    assert "predict, since libtpu is not installed" in doctor


def test_what_needs_the_compiler_says_so(workspace):
    workspace.write("k.py", SMALL + "run()\n")
    estimate = ("estimate", "k.py", "--python", PLAIN)
    message = workspace.refuse(*estimate, "--engine", "compile")
    assert "libtpu, the TPU compiler, is not installed" in message
    assert "`--engine predict`" in message
    assert "leave out `--programs`" in workspace.refuse(*estimate, "--programs")
    workspace.write("cyclelens.toml", "engine = 'predict'")
    assert "cannot be predicted" in workspace.refuse(*estimate, "--programs")


@pytest.mark.parametrize(("jax", "target"), [("oldest", "v4"), ("latest", "v5p")])
def test_each_way_of_launching_is_predicted(workspace, jax, target):
    text = (KERNELS / "styles.py").read_text() + MORE_STYLES
    is_closed = jax == "latest"
    text = text.replace("kib=32000", f"kib=32000 --xla_msa_enable={not is_closed}")
    workspace.write("k.py", text)
    flags = ("--python", PYTHONS[jax], "--target", target, "--engine", "predict")
    report = workspace.estimate("k.py", *flags, status=1)
    assert NOTE not in report.stderr
    timed = [it["name"] for it in report.kernels if it["cycles"]]
    assert " ".join(sorted(timed)) == (
        "abstract backward batched dynamic exported forward interpreted manual scaled "
        "scaled sharded starts traced"
    )
    for name in ("forward", "backward"):
        assert report.kernel(name).line(name)["cycles"] > 0
    error = report.kernel("unsupported").tagged("findings", "refused")
    assert (error["code"], "sort" in error["message"]) == ("compile-error", True)
    records = {it["name"]: it for it in workspace.records()}
    assert records["forward"]["call"]["shared_with_xla"] == [1]
    assert records["manual"]["vmem_limit"] == 32000 * 1024
    assert records["forward"]["call"]["is_vmem_closed"] == is_closed


def test_the_devices_of_a_whole_slice_are_worked_out(workspace):
    workspace.write("k.py", SMALL + WHOLE_SLICE)
    flags = ("--python", PLAIN, "--target", "tpu7x", "--devices", "256")
    report = workspace.estimate("k.py", *flags)
    assert (report["warnings"], report.kernel()["cycles"] > 0) == ([], True)
    assert workspace.records()[0]["slice"] == [4, 4, 8]


def test_a_sparsecore_kernel_gets_no_figure_and_the_others_do(workspace):
    workspace.write("other.py", SMALL + "run()\n")
    workspace.write("k.py", (KERNELS / "sparsecore.py").read_text() + "import other\n")
    report = workspace.estimate("k.py", "--engine", "predict")
    assert report.kernel("kernel")["cycles"] > 0
    assert report.kernel("bump")["cycles"] is None
    (warning,) = report["warnings"]
    assert "`bump`: a SparseCore kernel cannot be predicted" in warning


def test_a_system_with_no_fork_and_no_libtpu_predicts(workspace):
    """The system is assembled: it is Linux, without the functions that Windows lacks."""
    workspace.env["PYTHONPATH"] = str(
        workspace.write("site/sitecustomize.py", NOT_POSIX).parent
    )
    workspace.write("k.py", SMALL + WRITES)
    report = workspace.estimate("k.py", "--python", PLAIN, "--allow-write", "out")
    assert (report["warnings"], report.kernel()["cycles"] > 0) == ([], True)
    assert "libtpu" not in report.stderr
    assert (workspace.root / "out/allowed").exists()
    compiling = ("estimate", "k.py", "--python", PLAIN, "--engine", "compile")
    assert "this is linux on arm64" in workspace.refuse(*compiling)


def test_neither_engine_uses_the_others_work(seam, workspace):
    workspace.write("examples/attention.py", TEXT)
    predicted = workspace.estimate("examples/attention.py", "--engine", "predict")
    assert not (seam.folder / "flags.json").exists()
    graphs = workspace.stored("graph.json")
    compiled = workspace.estimate("examples/attention.py", "--engine", "auto")
    assert list(seam.take_handed()) == ["kernels-0"]
    bases = [it.kernel()["basis"] for it in (predicted, compiled)]
    assert bases == ["predicted", "estimated"]
    assert workspace.stored("graph.json") == graphs
    assert NOTE not in predicted.stderr + compiled.stderr


def test_an_editor_shows_a_prediction_until_the_compile_ends(seam, workspace, connect):
    path = workspace.write("examples/attention.py", TEXT)
    client = connect(path, engine="auto")
    with seam.held():
        client.act(path, DEF, "Estimate cycles")
        wait_for(workspace.captures)
        assert "v6e predicted" in wait_for(lambda: client.hints(path))[DEF]
    client.wait_until_idle(path)
    hints = client.hints(path)
    assert hints[DEF].endswith("v6e estimated")
    assert not any(sign in label for label in hints.values() for sign in "▲▼~")
    (capture,) = workspace.captures()
    assert json.loads((capture / "manifest.json").read_text())["engine"] == "auto"


def test_an_editor_without_libtpu_runs_once_and_is_told_once(workspace, connect):
    path = workspace.write("k.py", SMALL + "run()\n")
    client = connect(path, python=str(PLAIN))
    for count in (1, 2):
        client.command("cyclelens.estimate", uri=path.as_uri())
        client.wait_until_idle(path)
        assert len(workspace.captures()) == count
    assert NOTE in client.take_message()
    assert "v6e predicted" in client.hints(path)[line_of(SMALL, "def kernel")]
