"""Predictions of a few kernels, against their times on real chips and against sums."""

import importlib

import pytest
from support import BINARY, PYTHONS, REPO

# Each is the start of a row's name and a later part of it, with how far off it may be.
ROWS = [
    ("v5e flash", "causal=True sm_scale=128**-0.5 block_q=256", 0.06),
    ("v5e matmul", "m=k=n=4096 bm=1024 bn=1024 bk=512", 0.05),
    ("v5e softmax", "block_rows=8", 0.05),
    ("v5e splash", "s2048 causal q1024", 0.05),
    ("v5e tgmm", "m=8192 k=1024 n=1024 groups=8 tiling=(512,512,1024)", 0.05),
    ("v5e threefry", "block 256x256", 0.05),
    # Its two cores keep their shared HBM nearly full.
    ("v5p cross-entropy", "vjp 41", 0.06),
    # Its matmuls' partial sums do not fit in the registers.
    ("v6e cross-entropy", "loss 267", 0.05),
    # Its reads must not wait for its long writes.
    ("v6e ragged dot v2", "dot 119", 0.05),
    # It waits for the start of its transfers.
    ("tpu7x ragged dot v2", "dot 106", 0.05),
    ("tpu7x tutorial", "1 buffers", 0.1),
    ("tpu7x tutorial", "3 buffers", 0.1),
    ("v4 transfers", "read and write together, 1 MiB each", 0.05),
    ("v4 streams", "both double-buffered, tile 512 rows", 0.05),
]


@pytest.fixture
def predict(data, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(REPO / "benchmarks")
    timed_rows = importlib.import_module("timed_rows")

    def run(start, part):
        rows = timed_rows.all_rows(data)
        row = next(it for it in rows if str(it).startswith(start) and part in it.name)
        programs = str(BINARY), str(PYTHONS["newest"])
        return row, timed_rows.estimate(row, *programs, "predict", tmp_path / "row")

    return run


@pytest.mark.parametrize(("start", "part", "allowed"), ROWS)
def test_a_prediction_is_close_to_the_measured_time(predict, start, part, allowed):
    row, predicted = predict(start, part)
    assert abs(predicted.time_us / row.measured_us - 1) <= allowed
    kernel = predicted.kernel
    is_timed = row.chip != "v4"
    assert (f"timed on a real {row.chip}" in kernel["validation"]) == is_timed
    # Too few kernels of those kinds were timed on their chips.
    if not is_timed or part in ("vjp 41", "dot 106", "1 buffers"):
        assert kernel["range_us"] is None
    else:
        low, high = kernel["range_us"]
        assert low <= row.measured_us <= high


def test_a_kernel_that_ran_fits_in_vmem_and_is_no_slower_than_its_op(predict):
    # Its buffers fit only without the accumulator, whose values never need memory.
    row, predicted = predict("tpu7x ragged dot ragged_dot", "164")
    assert 0.9 * row.measured_us <= predicted.time_us <= row.measured_us


MATRIX_BY_VECTOR = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl

def launch(name, subscripts, *shapes):
    def kernel(x_ref, y_ref, o_ref):
        o_ref[...] = jnp.einsum(subscripts, x_ref[...], y_ref[...])
    x, y, out = map(jnp.zeros, shapes)
    pl.pallas_call(kernel, out, name=name)(x, y)

launch("plain", "ij,j->i", (1024, 1024), 1024, 1024)
launch("batched", "bij,bj->bi", (8, 128, 1024), (8, 1024), (8, 128))
"""


def test_every_row_of_a_matrix_passes_through_the_mxu_to_meet_a_vector(workspace):
    workspace.write("k.py", MATRIX_BY_VECTOR)
    flags = ["--engine", "predict", "--python", PYTHONS["newest"], "--target", "v5e"]
    report = workspace.estimate("k.py", *flags)
    assert len(report.kernels) == 2
    for kernel in report.kernels:
        # Each of 1,024 rows takes a cycle for each of 8 tiles, on one of 4 MXUs.
        assert kernel["utilization"]["mxu"] * kernel["cycles"] >= 0.99 * 1024 * 8 / 4
        assert any("never checked" in text for text in kernel["assumptions"])


SCRATCH = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

def kernel(x_ref, o_ref, s_ref):
    s_ref[...] = jnp.dot(x_ref[...], x_ref[...].T)
    o_ref[...] = jnp.dot(s_ref[...], x_ref[...])

x = jnp.zeros((4096, 128))
pl.pallas_call(kernel, x, scratch_shapes=[pltpu.VMEM((4096, 4096), x.dtype)])(x)
"""


def test_scratch_that_a_matmul_reads_must_fit_in_vmem(workspace):
    workspace.write("k.py", SCRATCH)
    flags = ["--engine", "predict", "--python", PYTHONS["newest"], "--target", "v5e"]
    done = workspace.run("estimate", "k.py", *flags, status=1)
    assert "does not fit in VMEM" in done.stdout


SHARED_LOAD = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl

def launch(name, index):
    def kernel(w_ref, o_ref):
        w = w_ref[index]
        @pl.when(pl.program_id(0) == 0)
        def _():
            o_ref[...] = w[:8]
        @pl.when(pl.program_id(0) == 511)
        def _():
            o_ref[...] = w.max(0, keepdims=True) + w[:8]
    shape = (1024, 1024) if index is ... else (2, 1024, 1024)
    pl.pallas_call(kernel, jnp.zeros((8, 1024)), grid=(512,), name=name)(jnp.zeros(shape))

launch("whole", ...)
launch("indexed", 1)
"""


def test_copying_a_load_for_several_branches_is_a_guess_where_it_dominates(workspace):
    workspace.write("k.py", SHARED_LOAD)
    flags = ["--engine", "predict", "--python", PYTHONS["newest"], "--target", "v5e"]
    kernels = workspace.estimate("k.py", *flags).kernels
    assert [kernel["certainty"] for kernel in kernels] == ["guessed"] * 2
