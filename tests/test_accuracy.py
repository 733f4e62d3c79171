"""Predictions of a few kernels, against their times on a real v5e."""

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
    for (*row, measured), kernel in zip(rows, kernels, strict=True):
        low, high = kernel["range_us"]
        assert low <= float(measured) <= high, row
        assert abs(kernel["time_us"] / float(measured) - 1) <= 0.05, row
