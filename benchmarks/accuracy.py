"""Compares cyclelens's figures with kernels timed on a real v5e.

Run it through `scripts/bench accuracy`. Predictions need plain JAX. They are scored a
second time with each family left out of the fit, which gives their ranges.
`--engine compile` needs libtpu, and scores libtpu's own estimate too.
"""

import argparse
import csv
import json
import math
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import error_plot
import fitting

ROWS_SCRIPT = Path(__file__).with_name("measured_rows.py").resolve()
MACHINE = Path(__file__).parents[1] / "crates/cyclelens-machine"
# The exit status stands for these limits on the median error, on that of nine in ten
# rows, and on the worst.
LIMITS = {"predict": (0.03, 0.10, 0.25), "compile": (0.015, 0.10, 0.10)}
# Block sizes count as well chosen if they are really this close to the fastest.
CHOICE = 0.03
CYCLES_PER_US = 1500
# What users are told that a family is, where the table's name for it is short.
TITLES = {
    "flash": "flash attention",
    "paged": "paged attention",
    "ragged": "ragged paged attention",
    "splash": "splash attention",
}
# The table does not say what stood around these kernels. See `measured_rows.py`.
INFERRED = "splash"
BLOCK_SIZES = (
    r"block \d+x\d+|tiling=\S+|\b(b[mnk]|\w*block\w*)=\d+|\b(q|kv|c)\d+|\bbf16 |="
)


@dataclass(frozen=True)
class Result:
    kernel: str
    config: str
    measured: float
    estimated: float
    capture: Path
    # libtpu's own estimate, or the prediction with the row's family left out of the fit.
    other: float | None

    @property
    def error(self) -> float:
        return self.estimated / self.measured - 1

    @property
    def problem(self) -> tuple[str, ...]:
        """Equal for rows that differ only in their block sizes."""
        return (self.kernel, *sorted(re.sub(BLOCK_SIZES, "", self.config).split()))


def estimate(options: argparse.Namespace, number: int, row: dict[str, str]) -> Result:
    workspace = options.work.resolve() / options.engine / str(number)
    if not options.reuse:
        shutil.rmtree(workspace, ignore_errors=True)
    workspace.mkdir(parents=True, exist_ok=True)
    (workspace / "cyclelens.toml").write_text("captures.keep = 1\n")
    command = ["estimate", ROWS_SCRIPT, "--target", "v5e", "--python", options.python]
    command += ["--engine", options.engine, "--format", "json"]
    command += ["--", row["kernel"], row["config"]]
    attempts = [(["report", "--format", "json"], ""), (command, "")]
    if options.engine == "compile":
        # libtpu aborts on some kernels when it is asked for its own estimate.
        attempts.insert(
            1, (command, f"--xla_jf_dump_static_llo_profile_to={workspace}")
        )
    for arguments, flag in attempts:
        done = subprocess.run(
            [options.cyclelens, *arguments],
            cwd=workspace,
            env=os.environ | {"LIBTPU_INIT_ARGS": flag},
            capture_output=True,
            text=True,
        )
        if done.returncode == 0:
            break
    else:
        raise SystemExit(f"{row['kernel']} {row['config']}:\n{done.stderr}")
    (kernel,) = json.loads(done.stdout)["kernels"]
    profiles = "".join(path.read_text() for path in workspace.glob("*.textproto"))
    found = re.search(
        r'(?:pallas\.|kernel)[^"]*"\s+estimated_cycles: ([1-9]\d*)', profiles
    )
    libtpus = int(found[1]) / CYCLES_PER_US if found else None
    measured = float(row["measured_us"])
    (manifest,) = workspace.glob(".cyclelens/captures/*/manifest.json")
    return Result(
        row["kernel"],
        row["config"],
        measured,
        kernel["time_us"],
        manifest.parent,
        libtpus,
    )


def spread(errors: list[float]) -> str:
    if not errors:
        return "0 | |"
    median, worst = statistics.median(map(abs, errors)), max(errors, key=abs)
    return f"{len(errors)} | {median:.1%} | {worst:+.1%}"


def other_errors(results: list[Result]) -> list[float]:
    return [r.other / r.measured - 1 for r in results if r.other is not None]


def losses(results: list[Result]) -> dict[tuple[str, ...], float]:
    """For each problem with several block sizes, what trusting the estimate costs."""
    found = {}
    for problem in {result.problem for result in results}:
        rivals = [result for result in results if result.problem == problem]
        if len(rivals) > 1:
            chosen = min(rivals, key=lambda result: result.estimated)
            found[problem] = chosen.measured / min(r.measured for r in rivals) - 1
    return found


def summary(errors: list[float], results: list[Result]) -> dict[str, object]:
    """Returns what cyclelens words its accuracy from."""
    worst, row = max(zip(errors, results, strict=True), key=lambda pair: abs(pair[0]))
    return {
        "kernels": len(errors),
        "median_error": round(statistics.median(map(abs, errors)), 4),
        "worst_error": round(worst, 4),
        "worst_family": TITLES.get(row.kernel, row.kernel),
    }


def write_entry(name: str, entry: dict[str, object]) -> None:
    chips = json.loads((MACHINE / name).read_text()) | {"v5e": entry}
    (MACHINE / name).write_text(json.dumps(chips, indent=2) + "\n")


def write_compiled(results: list[Result]) -> None:
    # With changes that are not committed, the name ends in `-dirty`.
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.check_output(describe, text=True).strip()
    entry = summary([result.error for result in results], results)
    write_entry(
        "accuracy.json",
        {"commit": commit, **entry, "inferred_family": TITLES[INFERRED]},
    )


def cross_validate(options: argparse.Namespace, results: list[Result]) -> list[Result]:
    """Adds the predictions with each family left out, and writes the ranges they earn."""
    measured = [result.measured for result in results]
    captures, families = [r.capture for r in results], [r.kernel for r in results]
    fit = fitting.Fit(options.reprice, captures, measured, families)
    print(f"\nThe constants that fit best: {fit.constants()}")
    if options.fit:
        fitting.write_constants(MACHINE / "chips.toml", fit.constants())
    left_out = fit.left_out()
    results = [
        replace(r, other=p.time_us) for r, p in zip(results, left_out, strict=True)
    ]
    ranges = fitting.ranges(left_out, measured)
    for kind, count in sorted(Counter(priced.kind for priced in left_out).items()):
        print(f"{kind}: {count} rows, range {ranges.get(kind)}")
    write_entry(
        "predictions.json", summary(other_errors(results), results) | {"ranges": ranges}
    )
    return results


def within(errors: list[float]) -> float:
    """Returns the error that nine in ten rows keep to."""
    return sorted(map(abs, errors))[math.ceil(fitting.HELD * len(errors)) - 1]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="only these kernels")
    parser.add_argument("--engine", choices=list(LIMITS), default="predict")
    parser.add_argument("--table", type=Path, required=True, help="v5e-measured.csv")
    parser.add_argument("--cyclelens", type=os.path.abspath, required=True)
    parser.add_argument("--reprice", help="that example's binary, for a whole run")
    parser.add_argument("--python", type=os.path.abspath, required=True)
    parser.add_argument("--work", type=Path, required=True, help="keeps the captures")
    parser.add_argument("--reuse", action="store_true", help="read kept captures")
    parser.add_argument("--fit", action="store_true", help="write the best constants")
    parser.add_argument("--plot", type=Path, help="an SVG file to write")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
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
    if options.engine == "compile" and not options.families:
        write_compiled(results)
    elif options.reprice and not options.families:
        results = cross_validate(options, results)

    other = "libtpu" if options.engine == "compile" else "left out of the fit"
    families = {
        name: [result for result in results if result.kernel == name]
        for name in sorted({result.kernel for result in results})
    }
    print(
        f"\n| kernel | rows | median error | worst | {other}: rows | median | worst |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, own in (families | {"all": results}).items():
        print(
            f"| {name} | {spread([r.error for r in own])} | {spread(other_errors(own))} |"
        )
    lost = losses(results)
    close = sum(loss <= CHOICE for loss in lost.values())
    print(f"\nBlock sizes within {CHOICE:.0%} of the fastest: {close} of {len(lost)}")
    for problem, loss in sorted(lost.items()):
        if loss > 0:
            print(f"{loss:+7.1%}  {' '.join(problem)}")
    if options.plot:
        points = {
            n: ([r.error for r in f], other_errors(f)) for n, f in families.items()
        }
        options.plot.write_text(error_plot.draw(points, other))
    errors = [abs(result.error) for result in results]
    found = (statistics.median(errors), within(errors), max(errors))
    print(f"Nine in ten rows are within {found[1]:.1%}.")
    if others := other_errors(results):
        print(f"That figure is {within(others):.1%} for the columns '{other}'.")
    limits = LIMITS[options.engine]
    sys.exit(any(error > limit for error, limit in zip(found, limits, strict=True)))


if __name__ == "__main__":
    main()
