"""Prints the generated kernels whose instructions differ from those of Mosaic's passes.

Run `cargo build --example count_instructions` first. The answers of both versions of JAX
are kept in target/oracle, so only a new kernel takes time.
"""

import argparse
import json
import re
import sys
from collections import Counter

from support import REPO

from oracle import comparison
from oracle.case import Case


def _remembering(
    python: str, module: str, cases: list[Case]
) -> list[comparison.Answer]:
    path = REPO / f"target/oracle/{module}.json"
    known = json.loads(path.read_text()) if path.exists() else {}
    new = [case for case in cases if repr(case) not in known]
    known.update(zip(map(repr, new), comparison.ask(python, module, new), strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(known))
    return [known[repr(case)] for case in cases]


def main() -> int:
    parser = argparse.ArgumentParser("python -m oracle", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="only the kernels it finds"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--ops", action="store_true", help="list both sides' instructions"
    )
    parser.add_argument(
        "--all", action="store_true", help="also what agrees or is refused"
    )
    arguments = parser.parse_args()
    cases = comparison.generate(arguments.seed)
    cases = [case for case in cases if re.search(arguments.pattern, str(case))]
    tally: Counter[str] = Counter()
    for it in comparison.compare(cases, _remembering):
        verdict = (
            "differs" if it.mismatches else "explained" if it.explained else "agrees"
        )
        if not it.is_checked:
            verdict = "refused" if it.refusal else f"guessed, and {verdict}"
        tally[verdict] += 1
        if it.mismatches or arguments.all:
            print(f"{it}\n    {verdict}: {it.refusal or '; '.join(it.mismatches)}")
            if arguments.ops and not it.refusal:
                print(f"    ours: {it.ours}\n    Mosaic: {it.mosaic}")
    print(dict(tally))
    return 1 if tally["differs"] else 0


sys.exit(main())
