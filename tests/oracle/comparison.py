"""Puts each case through Mosaic's passes and through our expansions, and compares them."""

import json
import os
import random
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from support import BINARY, PYTHONS, REPO

from oracle import computing, differences, moving, units
from oracle.case import Case

# A chip of each of Mosaic's hardware generations.
CHIPS = {"v5e": "5", "v6e": "6"}
DIFFERENCES = [*computing.DIFFERENCES, *moving.DIFFERENCES]
_COUNTER = BINARY.parent / "examples/count_instructions"
_PATH = os.pathsep.join(
    map(str, [REPO / "tests", REPO / "crates/cyclelens-capture/python"])
)

Answer = dict[str, Any]


@dataclass
class Outcome:
    case: Case
    chip: str
    # Why JAX or Mosaic does not take the kernel. Nothing is compared then.
    refusal: str | None = None
    ours: Answer = field(default_factory=dict)
    mosaic: dict[str, int] = field(default_factory=dict)
    mismatches: list[str] = field(default_factory=list)
    explained: set[differences.Difference] = field(default_factory=set)

    def __str__(self) -> str:
        return f"{self.chip} {self.case}"

    @property
    def is_checked(self) -> bool:
        """A guess claims nothing, so it cannot be wrong."""
        return not self.refusal and not self.ours["guessed"]


def generate(seed: int) -> list[Case]:
    """A family's cases depend only on the seed, and not on the other families."""
    families = [*computing.FAMILIES, *moving.FAMILIES]
    drawn = (it(random.Random(f"{seed} {it.__name__}")) for it in families)
    return list(dict.fromkeys(case for cases in drawn for case in cases))


def ask(python: str, module: str, cases: list[Case]) -> list[Answer]:
    lines = [json.dumps(case) for case in cases]
    return _run([str(PYTHONS[python]), "-m", module], lines)


def compare(
    cases: list[Case], ask: Callable[[str, str, list[Case]], list[Answer]] = ask
) -> Iterator[Outcome]:
    with ThreadPoolExecutor() as pool:
        passes = pool.submit(ask, "mosaic", "oracle.passes", cases)
        graphs = ask("latest", "oracle.graphs", cases)
    for chip, generation in CHIPS.items():
        texts = [it["graph"] for it in graphs if "graph" in it]
        counts = iter(_run([str(_COUNTER), chip], texts))
        for case, graph, both in zip(cases, graphs, passes.result(), strict=True):
            ours = next(counts) if "graph" in graph else graph
            theirs = both.get(generation, both)
            if refusal := ours.get("refused") or theirs.get("refused"):
                yield Outcome(case, chip, refusal)
            else:
                yield _judged(Outcome(case, chip, None, ours, theirs["ops"]))


def _judged(outcome: Outcome) -> Outcome:
    our_counts = units.of_ours(outcome.ours["instructions"])
    their_counts = units.of_mosaic(outcome.mosaic)
    for unit in units.UNITS:
        ours, theirs = our_counts[unit], their_counts[unit]
        if differences.is_close(unit, ours, theirs):
            continue
        if difference := differences.explaining(
            DIFFERENCES, str(outcome), unit, ours, theirs
        ):
            outcome.explained.add(difference)
        else:
            outcome.mismatches.append(f"{unit} {ours} against Mosaic's {theirs}")
    return outcome


def _run(command: list[str], lines: list[str]) -> list[Answer]:
    if not lines:
        return []
    done = subprocess.run(
        command,
        input="\n".join(lines),
        env=os.environ | {"PYTHONPATH": _PATH, "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    answers = done.stdout.splitlines()
    assert done.returncode == 0, (
        f"at {lines[len(answers) :][:1]}:\n{done.stderr[-3000:]}"
    )
    return [json.loads(answer) for answer in answers]
