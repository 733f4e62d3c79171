"""Checks the estimates of many generated kernels against closed forms and physics."""

import argparse
import math
import random
import sys
import tempfile
from pathlib import Path

import physical_limits
from support import TARGETS, Workspace

# Python starts once for this many kernels.
BATCH = 40


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cyclelens", help="unused: CYCLELENS_TEST_BINARY names it")
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--engine", choices=["predict", "compile"], default="predict")
    parser.add_argument("count", type=int, nargs="?", default=200)
    parser.add_argument("seed", type=int, nargs="?", default=random.randrange(10**6))
    arguments = parser.parse_args()
    python, each = (
        arguments.python.absolute(),
        math.ceil(arguments.count / len(TARGETS)),
    )
    total = 0
    for batch, first in enumerate(range(0, each, BATCH)):
        seed, count = arguments.seed + batch, min(BATCH, each - first)
        for target in TARGETS:
            with tempfile.TemporaryDirectory() as folder:
                workspace = Workspace(Path(folder, "project"))
                workspace.engine = arguments.engine
                found = physical_limits.faults(workspace, python, target, seed, count)
            print(f"{target}, seed {seed}: {count} kernels, {len(found)} faults")
            for fault in found:
                print(fault)
            total += len(found)
    return 1 if total else 0


if __name__ == "__main__":
    sys.exit(main())
