"""Tunes the attention example, and tokamax's kernels from poor blocks.

Run it through `scripts/bench tuning`. The example's search is timed beside a cold
estimate. Each of tokamax's winners is set beside the prediction for the configuration
that the chip's own autotuner chose.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import timed_rows
from timed_rows import HERE, TOOLS, Row

# The exit status stands for these. So many problems must be at most so far behind.
LEAST_GAIN, LEAST_CANDIDATES = 2.0, 5.0
LEAST_PROBLEMS, MOST_BEHIND = 5, 0.05
TILES = "tile_m=128, tile_k=256, tile_n=256"
BUCKETS = f"{TILES}, bucket_base=128"
BLOCKS = "b_block_size=1024, h_block_size=256, v_block_size=256"
# Rows of the table of timed kernels, each with the blocks that its search starts from.
PROBLEMS = {
    "v5e ragged dot ragged_dot 57": TILES,
    "v5e ragged dot v2 v2_ragged_dot 34": BUCKETS,
    "v6e ragged dot v2 v2_ragged_dot 81": BUCKETS,
    "v6e ragged dot v2 v2_ragged_dot 121": BUCKETS,
    "v6e cross-entropy linear_softmax_cross_entropy_loss 18": BLOCKS,
    "v6e cross-entropy linear_softmax_cross_entropy_loss_vjp 110": BLOCKS,
    "v5p cross-entropy linear_softmax_cross_entropy_loss 45": BLOCKS,
    "tpu7x ragged dot v2 v2_ragged_dot 101": BUCKETS,
}


def run(
    options: argparse.Namespace, folder: Path, *arguments: str
) -> tuple[Any, float]:
    """Returns the command's JSON, and the seconds that it took."""
    libraries = [HERE, *(TOOLS / it / "site-packages" for it in ("tokamax", "flax"))]
    usual = ["--python", options.python, "--engine", "predict", "--format", "json"]
    started = time.perf_counter()
    done = subprocess.run(
        [options.cyclelens, *arguments, *usual],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, libraries))},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout), time.perf_counter() - started


def attention(options: argparse.Namespace, folder: Path) -> bool:
    shutil.copy(HERE.parent / "examples/attention.py", folder)
    estimates = (run(options, folder, "estimate", "attention.py") for _ in range(7))
    cold = statistics.median(seconds for _, seconds in estimates)
    found, whole = run(options, folder, "tune", "attention.py")
    # Again, all candidates are in the cache. What is left is the start and the checks.
    _, fixed = run(options, folder, "tune", "attention.py")
    count = len(found["candidates"]) - 1
    rate = count * cold / (whole - fixed)
    print(f"attention.py: {found['summary']}, in {whole:.1f} s")
    print(
        f"{count} candidates take {whole - fixed:.1f} s of that. That is {rate:.1f} in "
        f"the {cold:.2f} s of a cold estimate, on {os.cpu_count()} cores."
    )
    return bool(found["best"]["speedup"] >= LEAST_GAIN and rate >= LEAST_CANDIDATES)


def tokamax(options: argparse.Namespace, folder: Path, row: Row, poor: str) -> bool:
    for name, changes in (("chosen.py", ""), ("poor.py", poor)):
        call = f"launch({', '.join(map(repr, row.launch[1:]))}, {changes})"
        (folder / name).write_text(f"from tokamax_rows import launch\n\n{call}\n")
    chip = ("--target", row.chip)
    (chosen,) = run(options, folder, "estimate", "chosen.py", *chip)[0]["kernels"]
    found, seconds = run(options, folder, "tune", "poor.py", *chip)
    best, behind = found["best"], found["best"]["time_us"] / chosen["time_us"] - 1
    cells = [
        row,
        f"{found['original']['time_us']:,.0f}",
        f"{best['time_us']:,.0f}",
        f"{chosen['time_us']:,.0f}",
        f"{behind:+.1%}",
        ", ".join(map(str, best["parameters"].values())),
        f"{len(found['candidates'])} in {seconds:.0f} s",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return bool(behind <= MOST_BEHIND)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "only", nargs="*", help="only problems whose names hold all these"
    )
    parser.add_argument("--data", type=Path, required=True, help="has the tables")
    parser.add_argument("--cyclelens", type=os.path.abspath, required=True)
    parser.add_argument("--python", type=os.path.abspath, required=True)
    options = parser.parse_args()
    rows = {str(row): row for row in timed_rows.all_rows(options.data)}
    is_met, are_close = True, []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "cyclelens.toml").touch()
        if all(part in "attention" for part in options.only):
            is_met = attention(options, folder)
        print(
            "\n| problem | poor, µs | tuned | autotuner's | behind | blocks | candidates |"
        )
        print("|---|--:|--:|--:|--:|---|--:|")
        for problem, poor in PROBLEMS.items():
            if all(part in problem for part in options.only):
                are_close.append(tokamax(options, folder, rows[problem], poor))
    sys.exit(not is_met or sum(are_close) < min(LEAST_PROBLEMS, len(are_close)))


if __name__ == "__main__":
    main()
