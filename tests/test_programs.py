"""Whole jitted programs, several devices and large models."""

import json

import pytest
from support import KERNELS, PROGRAMS, PYTHONS, SMALL, TOOLS, line_of

HEAD = """\
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import pallas as pl
from jax.sharding import PartitionSpec as P
"""


def programs(report):
    """Every program that a test sees must be the sum of its ops."""
    for program in report["programs"]:
        assert sum(op["cycles"] for op in program["ops"]) == (program["cycles"] or 0)
    return {program["name"]: program for program in report["programs"]}


@pytest.mark.parametrize(("target", "python"), [("tpu7x", "newest"), ("v5p", "oldest")])
@pytest.mark.libtpu
def test_the_recorded_programs_estimate_elsewhere_too(workspace, target, python):
    text = (KERNELS / "small/programs.py").read_text().replace("1 << 29", "1 << 30")
    path = workspace.write("programs.py", text)
    arguments = [path, "--programs", "--target", target, "--python", PYTHONS[python]]
    found = programs(workspace.estimate(*arguments, status=1))
    assert len(found) == 5
    certainties = [
        found[f"jit_{name}"]["certainty"] for name in ("fused", "plain", "looped")
    ]
    assert certainties == ["modelled"] * 3
    (matmul,) = (op for op in found["jit_looped"]["ops"] if "matmul" in op["kind"])
    assert (matmul["runs"], matmul["line"]) == (5, line_of(text, "y @ x"))
    assert [f["code"] for f in found["jit_too_large"]["findings"]] == ["hbm-overflow"]


def test_an_edit_that_only_moves_lines_compiles_nothing_and_the_ops_follow(
    workspace, seam
):
    # A program that has failed is always compiled again.
    text = PROGRAMS.rpartition("too_large.lower")[0]
    path = workspace.write("programs.py", text)
    found = programs(workspace.estimate(path, "--programs"))
    assert len(seam.take_handed()) == 4
    path.write_text("\n\n" + text)
    moved = programs(workspace.estimate(path, "--programs"))["jit_looped"]
    assert seam.take_handed() == {}
    assert [op["line"] - 2 for op in moved["ops"]] == [
        op["line"] for op in found["jit_looped"]["ops"]
    ]


def test_a_script_with_no_kernel_is_told_of_programs(refusing, workspace):
    path = workspace.write("eager.py", HEAD + "jnp.ones((8, 128)) + 1\n")
    arguments = ["estimate", path, "--python", refusing.python]
    assert "--programs" in workspace.refuse(*arguments)
    assert "--eager-ops" in workspace.refuse(*arguments, "--programs")
    assert "jit_add" in programs(workspace.estimate(path, "--eager-ops", status=1))
    assert "1 to 256" in workspace.refuse(*arguments, "--devices", "257")


@pytest.mark.libtpu
def test_what_cannot_be_replayed_is_named_and_helpers_keep_their_lines(workspace):
    text = (
        HEAD
        + """
@jax.jit
def calls_home(x):
    return jax.pure_callback(np.sin, x, x) + 1

@jax.jit
def twice(x, y):
    first = jax.nn.silu(x)
    second = jax.nn.silu(y)
    return first, second

x = jnp.ones((8, 128))
calls_home(x)
twice(x, x + 1)
"""
    )
    found = programs(workspace.estimate(workspace.write("k.py", text), "--programs"))
    assert found["jit_calls_home"]["certainty"] == "lower-bound"
    assert "pure_callback" in found["jit_calls_home"]["assumptions"][0]
    lines = {line["line"] for line in found["jit_twice"]["lines"]}
    assert lines == {line_of(text, "first ="), line_of(text, "second =")}


@pytest.mark.libtpu
def test_a_train_step_lands_on_the_users_lines(workspace):
    workspace.env["PYTHONPATH"] = str(TOOLS / "flax/site-packages")
    path = workspace.copy(KERNELS / "train_step.py")
    report = workspace.estimate(path, "--programs")
    step = programs(report)["jit_train_step"]
    own = [op for op in step["ops"] if op["file"] == str(path)]
    assert sum(op["cycles"] for op in own) >= 0.95 * step["cycles"]
    # Each of the three layers runs attention forwards, and its two kernels backwards.
    assert [op["runs"] for op in own if op["kernel"]] == [3, 3, 3]
    assert {op["kernel"] for op in own} - {None} == {k["id"] for k in report.kernels}
    # Only the collectives are in doubt, so every other op has been replayed.
    assert step["certainty"] == "guessed"
    assert not any("cannot be replayed" in text for text in step["assumptions"])


@pytest.mark.libtpu
def test_each_kernel_of_a_program_finds_its_operands_where_xla_puts_them(workspace):
    text = (
        SMALL
        + """
@jax.jit
def chain(x):
    y = pl.pallas_call(kernel, x, name="first")(x)
    return pl.pallas_call(kernel, x, name="second")(y)

chain(jnp.ones((256, 512)))
"""
    )
    report = workspace.estimate(workspace.write("k.py", text))
    size = 256 * 512 * 4
    assert report.kernel("first")["hbm_bytes"] == {"read": size, "written": 0}
    assert report.kernel("second")["hbm_bytes"] == {"read": 0, "written": size}
    assert report["programs"] == []


@pytest.mark.libtpu
def test_devices_have_their_places_in_a_whole_slice(workspace):
    text = (
        HEAD
        + """
devices = jax.devices()
assert {tuple(d.coords) for d in devices} == {(x, y, 0) for x in range(16) for y in range(16)}
assert {(d.core_on_chip, d.slice_index) for d in devices} == {(0, 0)}
assert devices[0].memory_stats()["bytes_limit"] == 16 << 30
mesh = jax.make_mesh((16, 16), ("a", "b"))
gather = lambda x: jax.lax.all_gather(x, "b", tiled=True)
gather = jax.shard_map(gather, mesh=mesh, in_specs=P("b"), out_specs=P(), check_vma=False)
rows = jax.NamedSharding(mesh, P("b"))
jax.jit(gather).lower(jax.ShapeDtypeStruct((8192, 1024), jnp.float32, sharding=rows))
"""
    )
    arguments = ["--programs", "--devices", "256", "--target", "v5e"]
    report = workspace.estimate(workspace.write("k.py", text), *arguments)
    (program,) = programs(report).values()
    assert (report["warnings"], program["device_count"]) == ([], 256)
    # Fifteen parts come round a ring, through two links of 45 GB/s, in eight hops.
    on_links = 15 / 16 * (32 << 20) / 90e3 + 8
    (gathered,) = (op for op in program["ops"] if op["kind"] == "all-gather")
    assert gathered["time_us"] == pytest.approx(on_links, rel=0.01)


def test_large_results_are_computed_only_if_they_are_read(refusing, workspace):
    text = (
        HEAD
        + """
@jax.jit
def step(w):
    return w * 2

unread = step(jnp.ones((1 << 15, 1 << 16)))
read = step(step(jnp.ones((1 << 12, 1 << 13))))
assert read[-1, -1] == 4 and np.asarray(read).min() == 4
with open("/proc/self/status") as status:
    (peak,) = (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
assert peak < 3 << 20, f"{peak} KiB, though the two arrays of 8 GiB are never read"
"""
    )
    report = workspace.estimate(workspace.write("k.py", text), "--programs", status=1)
    assert report["warnings"] == []
    manifest = json.loads((workspace.captures()[0] / "manifest.json").read_text())
    assert [it["runs"]["launches"] for it in manifest["programs"]] == [1, 2]


@pytest.mark.libtpu
def test_a_programs_peak_is_its_argument_and_its_result(workspace):
    text = (
        HEAD
        + "jax.jit(lambda w: w * 2).lower(jax.ShapeDtypeStruct((1 << 15, 1 << 16), 'f4'))"
    )
    (program,) = workspace.estimate(workspace.write("k.py", text), "--programs")[
        "programs"
    ]
    assert program["hbm_peak_bytes"] >> 27 == 128


@pytest.mark.libtpu
def test_a_long_kernel_gets_a_whole_figure_which_is_then_kept(workspace):
    text = (
        HEAD
        + """
def kernel(x_ref, o_ref):
    @pl.when(pl.program_id(1) <= pl.program_id(0))
    def _():
        o_ref[...] = x_ref[...] + 1

x = jax.ShapeDtypeStruct((8 * SIDE, 128 * SIDE), jnp.float32)
block = pl.BlockSpec((8, 128), lambda i, j: (i, j))
call = pl.pallas_call(kernel, x, grid=(SIDE, SIDE), in_specs=[block], out_specs=block)
jax.jit(call, donate_argnums=0).lower(x)
""".replace("SIDE", "2000")
    )
    kernel = workspace.estimate(workspace.write("k.py", text)).kernel()
    assert kernel["certainty"] == "modelled"
    assert kernel["hbm_bytes"] == dict.fromkeys(["read", "written"], 2000 * 2000 * 4096)
    (kept,) = workspace.root.glob(".cyclelens/cache/*")
    written = kept.stat().st_mtime_ns
    assert workspace.report().kernel() == kernel
    assert kept.stat().st_mtime_ns == written
    kept.write_bytes(kept.read_bytes()[:100])
    assert workspace.report().kernel() == kernel
