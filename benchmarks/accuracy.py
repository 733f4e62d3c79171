"""Compares cyclelens's figures with kernels that were timed on real chips.

Run it through `scripts/bench accuracy`. Predictions need plain JAX. A whole run scores
them again with each family left out of the fit, which gives their ranges, and with each
chip left out. `--engine compile` needs libtpu, covers v5e, and scores libtpu's own
estimate too.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from pathlib import Path

import error_plot
import fitting
import ranges
import timed_rows
from timed_rows import Estimate, Role, Row

REPO = Path(__file__).resolve().parents[1]
MACHINE, PLOTS = REPO / "crates/cyclelens-machine", REPO / "docs/accuracy"
# The exit status stands for these limits on the median error, on that of nine in ten
# rows, and on the worst, for each chip.
LIMITS = {
    ("predict", Role.KERNEL): (0.03, 0.10, 0.25),
    ("predict", Role.MICROBENCHMARK): (0.05, 0.05, 0.05),
    ("predict", Role.CHECK): (0.10, 0.10, 0.10),
    ("compile", Role.KERNEL): (0.015, 0.10, 0.10),
}
# Block sizes count as well chosen if they are really this close to the fastest.
CHOICE = 0.03
# The table does not say what stood around these kernels. See `measured_rows.py`.
INFERRED = "splash attention"
BLOCK_SIZES = (
    r"block \d+x\d+|tiling=\S+|\b(b[mnk]|\w*block\w*)=\d+|\b(q|kv|c)\d+|\bbf16 |="
)

# Microseconds, for the rows that have a figure.
Times = Mapping[Row, float]


def errors(times: Times, rows: Sequence[Row]) -> list[float]:
    return [times[row] / row.measured_us - 1 for row in rows if row in times]


def spread(errors: Sequence[float]) -> tuple[float, float, float]:
    median = statistics.median(map(abs, errors))
    return median, ranges.within(errors), max(errors, key=abs)


def scored(rows: Sequence[Row], chip: str) -> list[Row]:
    roles = (Role.KERNEL, Role.MICROBENCHMARK)
    return [row for row in rows if row.chip == chip and row.role in roles]


def summary(times: Times, rows: Sequence[Row]) -> dict[str, object]:
    """Returns what cyclelens words its accuracy from."""
    own = errors(times, rows)
    median, _, worst = spread(own)
    return {
        "kernels": len(rows),
        "median_error": round(median, 4),
        "worst_error": round(worst, 4),
        "worst_family": rows[own.index(worst)].family,
    }


def write_json(name: str, chips: Mapping[str, object]) -> None:
    (MACHINE / name).write_text(json.dumps(chips, indent=2) + "\n")


def write_compiled(times: Times) -> None:
    # With changes that are not committed, the name ends in `-dirty`.
    describe = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    commit = subprocess.check_output(describe, text=True).strip()
    entry = {"commit": commit, **summary(times, list(times))}
    write_json("accuracy.json", {"v5e": entry | {"inferred_family": INFERRED}})


def cross_validate(
    options: argparse.Namespace, estimates: Mapping[Row, Estimate]
) -> dict[str, Times]:
    """Fits the constants, and writes what they earn with each family left out."""
    rows = list(estimates)
    fitter = fitting.Fitter(options.reprice, {r: estimates[r].capture for r in rows})
    chosen, chips = fitter.fit(), MACHINE / "chips.toml"
    fitted = fitting.with_constants(chips.read_text(), chosen)
    if options.fit:
        chips.write_text(fitted)
    elif fitted != chips.read_text():
        print("\nOther constants than those in chips.toml fit best. --fit writes them.")
    by_family = fitter.cross_validate(lambda row: row.family)
    by_chip = fitter.cross_validate(lambda row: row.chip)
    times = {row: priced.time_us for row, priced in by_family.items()}
    earned, entries = ranges.earned(by_family), {}
    for chip in sorted({row.chip for row in rows}):
        own = scored(rows, chip)
        entries[chip] = summary(times, own) | {
            "families": sorted({row.family for row in own}),
            "are_microbenchmarks": own[0].role is Role.MICROBENCHMARK,
            "ranges": earned[chip],
        }
        if misses := ratio_errors({row: times[row] for row in own}):
            entries[chip]["ratio_error"] = round(statistics.median(misses), 3)
        kinds = [by_family[row].kind for row in own]
        for kind in sorted(set(kinds)):
            share = earned[chip].get(kind)
            print(f"{chip} {kind}: {kinds.count(kind)} rows, range {share}")
    write_json("predictions.json", entries)
    return {
        "family left out": times,
        "chip left out": {row: priced.time_us for row, priced in by_chip.items()},
    }


def print_table(rows: Sequence[Row], columns: Mapping[str, Times]) -> None:
    heads = (f"{name}: median | 90% | worst" for name in columns)
    print(f"\n| chip | kernel | rows | {' | '.join(heads)} |")
    print("|---|---|--:|" + "--:|" * 3 * len(columns))
    for chip in sorted({row.chip for row in rows}):
        own = scored(rows, chip)
        names = sorted({row.family for row in own})
        families = {name: [row for row in own if row.family == name] for name in names}
        for name, group in (families | {"all": own}).items():
            found = (errors(times, group) for times in columns.values())
            cells = (
                "{:.1%} | {:.1%} | {:+.1%}".format(*spread(it)) if it else "| |"
                for it in found
            )
            print(f"| {chip} | {name} | {len(group)} | {' | '.join(cells)} |")


def print_misses(estimates: Mapping[Row, Estimate]) -> None:
    print("\nKernels over 10% off, and ceilings that are passed by more than a range:")
    for row, it in estimates.items():
        error, certainty = it.time_us / row.measured_us - 1, it.kernel["certainty"]
        least, _ = it.kernel.get("range_us") or (it.time_us, None)
        is_ceiling = row.role is Role.CEILING
        if least > row.measured_us if is_ceiling else abs(error) > 0.1:
            print(f"{error:+7.1%}  {row} ({row.role.name.lower()}, {certainty})")


def by_problem(times: Times) -> dict[str, list[Row]]:
    """Groups the rows that differ only in their block sizes."""
    problems: dict[str, list[Row]] = {}
    for row in times:
        rest = " ".join(sorted(re.sub(BLOCK_SIZES, "", row.name).split()))
        problems.setdefault(f"{row.chip} {row.family} {rest}", []).append(row)
    return {problem: rivals for problem, rivals in problems.items() if len(rivals) > 1}


def rival_pairs(times: Times) -> list[tuple[float, float]]:
    """Lists the estimated and the measured ratio of each two block sizes of a problem."""
    return [
        (times[slow] / times[fast], slow.measured_us / fast.measured_us)
        for rivals in by_problem(times).values()
        for fast, slow in combinations(sorted(rivals, key=times.__getitem__), 2)
    ]


def ratio_errors(times: Times) -> list[float]:
    return [abs(estimated / real - 1) for estimated, real in rival_pairs(times)]


def print_choices(times: Times) -> None:
    """For each problem with several block sizes, tells what trusting the estimate costs."""
    lost = {
        problem: min(rivals, key=times.__getitem__).measured_us
        / min(row.measured_us for row in rivals)
        - 1
        for problem, rivals in by_problem(times).items()
    }
    close = sum(loss <= CHOICE for loss in lost.values())
    print(f"\nBlock sizes within {CHOICE:.0%} of the fastest: {close} of {len(lost)}")
    for problem, loss in sorted(lost.items()):
        if loss > 0:
            print(f"{loss:+7.1%}  {problem}")
    if pairs := rival_pairs(times):
        tie = statistics.median(ratio_errors(times))
        for name, is_tied in (("within", True), ("beyond", False)):
            right = [real > 1 for own, real in pairs if (own <= 1 + tie) == is_tied]
            print(f"Pairs {name} {tie:.1%}: {sum(right)} of {len(right)} in order")


def write_plots(engine: str, times: Times, other: str, others: Times) -> None:
    for chip in {row.chip for row in times}:
        groups: dict[str, list[Row]] = {}
        for row in (row for row in times if row.chip == chip):
            suffix = " (ceilings)" if row.role is Role.CEILING else ""
            groups.setdefault(row.family + suffix, []).append(row)
        order = sorted(groups, key=lambda name: (name.endswith(")"), name))
        points = {
            name: (errors(times, groups[name]), errors(others, groups[name]))
            for name in order
        }
        name = f"{chip}.svg" if engine == "predict" else f"{chip}-compiled.svg"
        (PLOTS / name).write_text(error_plot.draw(chip, points, other))


def keeps_limits(engine: str, times: Times) -> bool:
    kept = True
    for chip, role in sorted({(row.chip, row.role) for row in times}, key=str):
        if limits := LIMITS.get((engine, role)):
            rows = [row for row in times if (row.chip, row.role) == (chip, role)]
            found = spread(errors(times, rows))
            if any(abs(it) > limit for it, limit in zip(found, limits, strict=True)):
                print(f"{chip}'s {role.name.lower()} rows break the limits {limits}.")
                kept = False
    return kept


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="only rows whose names hold all these")
    parser.add_argument("--engine", choices=["predict", "compile"], default="predict")
    parser.add_argument("--data", type=Path, required=True, help="has the tables")
    parser.add_argument("--cyclelens", type=os.path.abspath, required=True)
    parser.add_argument("--reprice", required=True, help="that example's binary")
    parser.add_argument("--python", type=os.path.abspath, required=True)
    parser.add_argument("--work", type=Path, required=True, help="keeps the captures")
    parser.add_argument("--reuse", action="store_true", help="read kept captures")
    parser.add_argument("--fit", action="store_true", help="write the best constants")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    engine, work = options.engine, options.work.resolve() / options.engine
    numbered = {
        row: number
        for number, row in enumerate(timed_rows.all_rows(options.data))
        if all(part in str(row) for part in options.only)
        and (engine == "predict" or row.launch[0] == "measured_rows.py")
    }

    def estimate(row: Row) -> Estimate:
        folder, programs = (
            work / str(numbered[row]),
            (options.cyclelens, options.python),
        )
        found = timed_rows.estimate(row, *programs, engine, folder, options.reuse)
        error = found.time_us / row.measured_us - 1
        print(f"{error:+7.1%} {row.measured_us:9.1f} {found.time_us:9.1f}  {row}")
        return found

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        estimates = dict(zip(numbered, pool.map(estimate, numbered), strict=True))
    times = {row: it.time_us for row, it in estimates.items()}
    others: dict[str, Times] = {}
    if engine == "compile":
        others["libtpu"] = {r: t for r in times if (t := estimates[r].libtpus_us)}
    if not options.only:
        if engine == "compile":
            write_compiled(times)
        else:
            others = cross_validate(options, estimates)
        write_plots(engine, times, *next(iter(others.items())))
    print_table(list(times), {"cyclelens": times} | others)
    print_misses(estimates)
    print_choices(times)
    sys.exit(not keeps_limits(engine, times))


if __name__ == "__main__":
    main()
