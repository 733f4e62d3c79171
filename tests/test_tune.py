"""`cyclelens tune`, and the table of a program's own sweep."""

import json
import signal

import pytest
from support import ATTENTION, BUFFERING, PYTHONS, TRITON_MATMUL

SCALE = """\
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

ROWS = {rows}
BLOCK = {block}
FACTOR = 4


def scale(x_ref, o_ref):
    o_ref[...] = x_ref[...] * FACTOR


def run(x):
    spec = pl.BlockSpec((BLOCK, x.shape[1]), lambda i: (i, 0))
    grid = (x.shape[0] // BLOCK,)
    return pl.pallas_call(scale, x, grid=grid, in_specs=[spec], out_specs=spec)(x)


run(jnp.ones((ROWS, {columns})))
"""
# Over so many elements, the norm of data that is alike everywhere would hardly depend on the block.
BLOCK_NORM = """
def norm(x_ref, o_ref):
    x = x_ref[...].astype(float)
    o_ref[...] = (x * jax.lax.rsqrt((x * x).mean())).astype(o_ref.dtype)


x = jnp.ones((512, 2048), jnp.bfloat16)
spec = pl.BlockSpec((BLOCK * 2, 2048), lambda i: (i, 0))
pl.pallas_call(norm, x, grid=(256 // BLOCK,), in_specs=[spec], out_specs=spec)(x)
"""
DOUBLE_BUFFERED = """\
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

CHUNK, SLOTS = 64, 2


def total(x_hbm, o_ref, buffer, done):
    def copy(i):
        rows = x_hbm.at[pl.ds(i * CHUNK, CHUNK)]
        return pltpu.make_async_copy(rows, buffer.at[i % SLOTS], done.at[i % SLOTS])

    def step(i, so_far):
        pl.when(i + 1 < 1024 // CHUNK)(lambda: copy(i + 1).start())
        copy(i).wait()
        return so_far + buffer[i % SLOTS].sum(0, keepdims=True)

    copy(0).start()
    o_ref[...] = jax.lax.fori_loop(0, 1024 // CHUNK, step, jnp.zeros(o_ref.shape))


pl.pallas_call(
    total,
    jax.ShapeDtypeStruct((1, 128), jnp.float32),
    in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
    scratch_shapes=[
        pltpu.VMEM((SLOTS, CHUNK, 128), jnp.float32),
        pltpu.SemaphoreType.DMA((SLOTS,)),
    ],
)(jnp.ones((1024, 128)))
"""


def scale(rows=512, block=8, columns=128):
    return SCALE.format(rows=rows, block=block, columns=columns)


def tune(workspace, *args, status=0):
    flags = ("--format", "json", "--python", workspace.python)
    # Every search is exhausted long before this, however slow the machine is.
    flags += ("--budget", "280s")
    engine = () if workspace.seam else ("--engine", "predict")
    return json.loads(
        workspace.run("tune", *flags, *engine, *args, status=status).stdout
    )


def by_value(found, name):
    return {it["parameters"][name]: it for it in found["candidates"]}


def test_the_attention_example_becomes_twice_as_fast_with_no_hints(workspace):
    workspace.copy(ATTENTION)
    found = tune(workspace, "attention.py", "--apply")
    assert found["ending"] == "exhausted"
    assert found["original"]["parameters"] == {"BLOCK_Q": 256, "BLOCK_K": 256}
    assert found["original"]["cycles"] >= 2 * found["best"]["cycles"]
    assert found["checks"] == {
        "results": True,
        "other_launches": None,
        "compiled": False,
    }
    accepted = [it for it in found["candidates"] if it["rejected"] is None]
    assert accepted == found["candidates"][: len(accepted)]
    assert accepted == sorted(accepted, key=lambda it: it["cycles"])
    assert all(
        2048 % size == 0 for it in accepted for size in it["parameters"].values()
    )
    tied = [it for it in accepted if it["tied"]]
    assert found["best"]["vmem_bytes"] == min(it["vmem_bytes"] for it in tied)

    sizes = ", ".join(map(str, found["best"]["parameters"].values()))
    edited = ATTENTION.read_text().replace("256, 256", sizes)
    assert (workspace.root / "attention.py").read_text() == edited
    workspace.engine = "predict"
    assert (
        workspace.estimate("attention.py").kernel()["cycles"] == found["best"]["cycles"]
    )


def test_a_grid_that_drops_rows_never_wins_and_no_file_changes(workspace):
    text = scale(rows=1000, block=40)
    path = workspace.write("k.py", text)
    found = tune(workspace, "k.py", "--vary", "BLOCK=200,512,2048,100")
    sizes = by_value(found, "BLOCK")
    assert sizes[512]["cycles"] < sizes[200]["cycles"]
    assert sizes[512]["rejected_as"] == "less-work"
    assert sizes[2048]["rejected"]
    assert sizes[100]["rejected_as"] == "refused"
    assert found["best"] == sizes[200]
    assert not found["applied"]
    assert path.read_text() == text
    assert not workspace.captures()


def test_only_what_tiles_the_work_is_varied_and_a_second_search_runs_nothing_again(
    workspace,
):
    # No other folder can be written to. Each run leaves a line there.
    workspace.env["XDG_CACHE_HOME"] = str(cache := workspace.root.parent / "cache")
    cache.mkdir()
    note = f"print(BLOCK, file=open({str(cache / 'runs')!r}, 'a'), flush=True)\nrun("
    workspace.write("k.py", scale(rows=96).replace("\nrun(", f"\n{note}"))
    first = tune(workspace, "k.py")
    assert [it["name"] for it in first["values"]] == ["BLOCK"]
    best = first["best"]["parameters"]["BLOCK"]
    assert best > 8
    (cache / "runs").unlink()
    assert tune(workspace, "k.py") == first
    # The original is always run, and the winner is checked.
    assert set((cache / "runs").read_text().split()) == {"8", str(best)}


def test_a_problems_size_and_another_result_are_rejected_even_when_named(workspace):
    workspace.write("k.py", scale())
    found = tune(workspace, "k.py", "--vary", "ROWS=64")
    assert by_value(found, "ROWS")[64]["rejected_as"] == "other-problem"
    assert found["best"] == found["original"]

    workspace.write("k.py", scale().replace("* FACTOR", "* BLOCK"))
    found = tune(workspace, "k.py", "--vary", "BLOCK=64,512", "--apply")
    causes = {size: it["rejected_as"] for size, it in by_value(found, "BLOCK").items()}
    assert causes == {8: None, 64: "other-results", 512: "other-results"}
    assert not found["applied"]


def test_an_edit_must_suit_the_programs_other_launches(workspace):
    text = scale().replace("\nrun(", "\nrun(jnp.ones((192, 128)))\nrun(")
    workspace.write("k.py", text)
    found = tune(workspace, "k.py", "--vary", "BLOCK=64,128")
    assert by_value(found, "BLOCK")[128]["rejected_as"] == "other-launch"
    assert found["best"]["parameters"] == {"BLOCK": 64}
    assert found["checks"]["other_launches"] is True
    assert any("f32[512,128]" in note for note in found["notes"])


def test_a_value_that_is_right_up_to_a_limit_is_tuned_up_to_it(workspace):
    # The small launch comes first, and has one block at most sizes. Only the large one shows the fault.
    position = "(pl.program_id(0) * BLOCK % 64 + jax.lax.broadcasted_iota(int, x_ref.shape, 0))"
    text = scale().replace("* FACTOR", f"* {position}")
    workspace.write("k.py", text.replace("\nrun(", "\nrun(jnp.ones((256, 128)))\nrun("))
    found = tune(workspace, "k.py")
    assert found["best"]["parameters"] == {"BLOCK": 64}
    assert by_value(found, "BLOCK")[128]["rejected_as"] == "other-results"


def test_an_edit_may_not_change_another_kernels_results(workspace):
    workspace.write("k.py", scale() + BLOCK_NORM)
    found = tune(workspace, "k.py", "--kernel", "scale", "--vary", "BLOCK=256")
    assert "It also changes `norm`" in by_value(found, "BLOCK")[256]["rejected"]


def test_a_kernels_own_copies_keep_their_buffers(workspace):
    workspace.write("k.py", DOUBLE_BUFFERED)
    found = tune(workspace, "k.py", "--vary", "SLOTS=1,2", "--vary", "CHUNK=256")
    assert found["best"]["parameters"] == {"SLOTS": 2, "CHUNK": 256}
    assert "fewer buffers" in by_value(found, "SLOTS")[1]["rejected"]


def test_an_overflow_gets_the_smallest_change_that_fits(workspace):
    workspace.write("k.py", scale(rows=8192, block=8192 // 2, columns=2048))
    found = tune(workspace, "k.py")
    assert found["original"]["rejected_as"] == "vmem"
    assert found["smallest_fit"]["parameters"] == {"BLOCK": 1024}
    assert found["best"]["speedup"] is None
    done = workspace.run(
        "estimate",
        "k.py",
        "--python",
        workspace.python,
        "--engine",
        "predict",
        status=1,
    )
    assert "BLOCK 4096 → 1024" in " ".join(done.stdout.split())


def test_the_tutorials_buffers_are_named_with_their_gain(workspace):
    workspace.copy(BUFFERING)
    flags = ("buffering.py", "--target", "tpu7x", "--python", workspace.python)
    flags += ("--engine", "predict")
    text = workspace.run(
        "tune", *flags, "--vary", "rows.buffers=2,3", "--budget", "280s"
    ).stdout
    assert "rows.buffers 1 → 2: about 1.3× faster." in text
    assert "It was not compiled, because the engine is `predict`." in text
    report = " ".join(workspace.run("estimate", *flags).stdout.split())
    assert "rows.buffers 1 → 2: about 1.3× faster" in report


def test_a_cancelled_search_shows_its_best_and_edits_nothing(workspace):
    text = scale().replace(
        "\nrun(", "\nimport time\ntime.sleep(200 * (BLOCK > 16))\nrun("
    )
    path = workspace.write("k.py", text)
    flags = ("--python", workspace.python, "--engine", "predict", "--format", "json")
    child = workspace.start("tune", "k.py", "--vary", "BLOCK=16,32", "--apply", *flags)
    assert any("best so far BLOCK 8 → 16" in line for line in child.stderr)
    child.send_signal(signal.SIGINT)
    found = json.loads(child.communicate(timeout=100)[0])
    assert (child.returncode, found["ending"]) == (130, "cancelled")
    assert found["best"]["parameters"] == {"BLOCK": 16}
    assert found["checks"]["results"] is False
    assert path.read_text() == text


def test_the_compilers_figures_decide(workspace, seam):
    # Only the winner has a recording. JAX refuses the original before libtpu would see it.
    workspace.add_capture("findings-v5e")
    recorded = workspace.report().kernel("small_blocks")
    (path,) = workspace.root.glob("*.py")
    path.write_text(path.read_text().replace("F32), 8)", "F32), 4)"))
    flags = ("--kernel", "small_blocks", "--target", "v5e", "--vary", "rows=8")
    found = tune(workspace, path.name, *flags)
    assert found["original"]["rejected_as"] == "refused"
    assert found["checks"]["compiled"] is True
    assert found["best"]["basis"] == "estimated"
    assert found["best"]["cycles"] == recorded["cycles"]


def test_nothing_wins_that_the_compiler_refuses(workspace, seam):
    seam.refuse()
    workspace.write("k.py", scale())
    found = tune(workspace, "k.py", "--vary", "BLOCK=64", "--apply", status=1)
    assert [it["rejected_as"] for it in found["candidates"]] == ["refused"] * 2
    assert (found["best"], found["applied"]) == (None, False)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--vary", "BLOK=16"), "BLOCK"),
        (("--vary", "BLOCK"), "BLOCK=256,512,1024"),
        (("--vary", "BLOCK=16", "--vary", "BLOCK=32"), "name the same value"),
        (("--target", "tpu8i"), "only a floor"),
        (("--target", "sm_90"), "only a Pallas kernel"),
        (("--kernel", "other"), "scale"),
        (("--engine", "compile"), "libtpu"),
    ],
)
def test_a_search_that_cannot_be_made_says_why(workspace, plain_jax, flags, words):
    workspace.write("k.py", scale())
    assert words in workspace.refuse(
        "tune", "k.py", "--python", workspace.python, *flags
    )


def test_a_kernel_with_nothing_to_vary_and_a_triton_kernel_are_refused(workspace):
    workspace.write("k.py", scale().replace("BLOCK = 8", "BLOCK = len('12345678')"))
    flags = ("--python", workspace.python, "--engine", "predict")
    assert "--vary" in workspace.refuse("tune", "k.py", *flags)
    workspace.copy(TRITON_MATMUL)
    refusal = workspace.refuse(
        "tune", TRITON_MATMUL.name, "--python", PYTHONS["triton"]
    )
    assert "only a Pallas kernel" in refusal


def test_a_programs_own_sweep_is_one_ranked_table(workspace):
    loop = "for BLOCK in (8, 512, 40, 4096, 1000):\n    run("
    workspace.write(
        "k.py", scale(rows=8000, columns=2048).replace("\nrun(", f"\n{loop}")
    )
    flags = ("--python", workspace.python, "--engine", "predict")
    lines = workspace.run("estimate", "k.py", *flags, status=1).stdout.splitlines()
    assert lines[0] == "scale  5 configurations for v6e, the fastest first"
    rows = [line.split() for line in lines[2:7]]
    assert [row[0] for row in rows[3:]] == ["512x2048", "4096x2048"]
    cycles = [int(row[1].strip("~").replace(",", "")) for row in rows[:4]]
    assert cycles[3] < cycles[0] < cycles[1] < cycles[2]
    assert lines[5].endswith("does less work")
    assert sum(line.startswith("verdict:") for line in lines) == 1
