"""Predictions of a few kernels, against their times on a real v5e and against sums."""

import csv

from support import PYTHONS, REPO

ROWS = [
    ("flash", "causal=True sm_scale=128**-0.5 block_q=256"),
    ("matmul", "m=k=n=4096 bm=1024 bn=1024 bk=512"),
    ("softmax", "block_rows=8"),
    ("splash", "s2048 causal q1024"),
    ("tgmm", "m=8192 k=1024 n=1024 groups=8 tiling=(512,512,1024)"),
    ("threefry", "block 256x256"),
]


def test_measured_times_lie_in_the_ranges_of_their_predictions(workspace, data):
    with (data / "v5e-measured.csv").open() as table:
        timed = list(csv.reader(table))
    rows = [
        next(row for row in timed if row[0] == kernel and part in row[1])
        for kernel, part in ROWS
    ]
    workspace.write(
        "rows.py",
        f"import runpy\n"
        f"launchers = runpy.run_path({str(REPO / 'benchmarks/measured_rows.py')!r})['LAUNCHERS']\n"
        f"for kernel, config, _ in {rows!r}:\n"
        f"    launchers[kernel](config)\n",
    )
    flags = ["--engine", "predict", "--python", PYTHONS["newest"], "--target", "v5e"]
    kernels = workspace.estimate("rows.py", *flags)["kernels"]
    # A report lists the slowest kernel first.
    rows.sort(key=lambda row: -float(row[2]))
    for (*row, measured), kernel in zip(rows, kernels, strict=True):
        low, high = kernel["range_us"]
        assert low <= float(measured) <= high, row
        assert abs(kernel["time_us"] / float(measured) - 1) <= 0.05, row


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
