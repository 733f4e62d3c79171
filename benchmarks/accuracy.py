"""Compares cyclelens's estimates with kernels that were timed on a real v5e.

Run it through `scripts/bench accuracy`, which installs the versions of JAX and
libtpu that the kernels were measured with.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROWS_SCRIPT = Path(__file__).with_name("measured_rows.py").resolve()
# The families whose median error the exit status stands for, and its limit.
GATED, LIMIT = ("flash", "matmul"), 0.05


@dataclass(frozen=True)
class Result:
    kernel: str
    config: str
    measured: float
    estimated: float

    @property
    def error(self) -> float:
        return self.estimated / self.measured - 1


def estimate(options: argparse.Namespace, number: int, row: dict[str, str]) -> Result:
    workspace = options.work / str(number)
    workspace.mkdir(parents=True, exist_ok=True)
    (workspace / "cyclelens.toml").write_text("captures.keep = 1\n")
    command = [options.cyclelens, "estimate", ROWS_SCRIPT, "--target", "v5e"]
    command += ["--python", options.python, "--format", "json"]
    command += ["--", row["kernel"], row["config"]]
    if options.reuse and any(workspace.glob(".cyclelens/captures/*")):
        command = [options.cyclelens, "report", "--format", "json"]
    done = subprocess.run(command, cwd=workspace, capture_output=True, text=True)
    if done.returncode != 0:
        raise SystemExit(f"{row['kernel']} {row['config']}:\n{done.stderr}")
    (kernel,) = json.loads(done.stdout)["kernels"]
    measured = float(row["measured_us"])
    return Result(row["kernel"], row["config"], measured, kernel["time_us"])


def summary(name: str, results: list[Result]) -> str:
    median = statistics.median(abs(result.error) for result in results)
    worst = max((result.error for result in results), key=abs)
    return f"| {name} | {len(results)} | {median:.1%} | {worst:+.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="only these kernels")
    parser.add_argument("--table", type=Path, required=True, help="v5e-measured.csv")
    parser.add_argument("--cyclelens", type=os.path.abspath, required=True)
    parser.add_argument("--python", type=os.path.abspath, required=True)
    parser.add_argument("--work", type=Path, required=True, help="keeps the captures")
    parser.add_argument("--reuse", action="store_true", help="replay kept captures")
    options = parser.parse_args()
    with options.table.open(encoding="utf-8-sig") as table:
        rows = [
            (number, row)
            for number, row in enumerate(csv.DictReader(table))
            if not options.families or row["kernel"] in options.families
        ]
    results = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(lambda row: estimate(options, *row), rows):
            results.append(result)
            times = f"{result.measured:8.1f} {result.estimated:8.1f}"
            print(f"{result.error:+7.1%} {times}  {result.kernel} {result.config}")

    print("\n| kernel | rows | median error | worst |\n|---|---|---|---|")
    for family in sorted({result.kernel for result in results}):
        print(summary(family, [r for r in results if r.kernel == family]))
    gated = [result for result in results if result.kernel in GATED]
    if gated:
        print(summary(" and ".join(GATED), gated))
    print(summary("all", results))
    sys.exit(bool(gated) and statistics.median(abs(r.error) for r in gated) > LIMIT)


if __name__ == "__main__":
    main()
