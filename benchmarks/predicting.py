"""Times a prediction: beside a process that only lowers the kernel, and on its own."""

import csv
import json
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

from overhead import CASES, ROWS
from timing import Usage, in_turns, run

HERE = Path(__file__).resolve().parent
SPLASH = [ROWS, "--", "splash", "h8 s8192 d128 causal q1024 kv1024 c512"]
ALL_ROWS = """\
import csv, sys
sys.path.insert(0, sys.argv[1])
from measured_rows import LAUNCHERS
for row in csv.DictReader(open(sys.argv[2])):
    LAUNCHERS[row["kernel"]](row["config"])
"""
LONG_CONTEXT = """\
import sys, jax
from jax.experimental.pallas.ops.tpu.flash_attention import BlockSizes, flash_attention
q = jax.ShapeDtypeStruct((1, 32, int(sys.argv[1]), 128), "bfloat16")
flash_attention.lower(q, q, q, causal=True, block_sizes=BlockSizes(512, 512, 512, 1))
"""


class Predictions:
    def __init__(self, cyclelens: str, python: str, folder: Path) -> None:
        self.cyclelens, self.python, self.folder = cyclelens, python, folder

    def beside_lowering(self) -> None:
        for case, arguments in (CASES | {"splash": SPLASH}).items():
            bare = partial(run, self.python, HERE / "bare_lower.py", case)
            ours, theirs = in_turns(7, partial(self.estimate, *arguments), bare)
            print(
                f"predicting {case}: {ours.seconds:.2f} s, "
                f"{ours.seconds / theirs.seconds:.2f} times a bare lowering "
                f"({ours.cpu_seconds / theirs.cpu_seconds:.2f} times its CPU time)",
                flush=True,
            )

    def pricing(self, table: Path) -> None:
        """Times a whole `report` on each kernel, so the process's start counts too."""
        (script := self.folder / "rows.py").write_text(ALL_ROWS)
        capture = self.capture(script, "--target", "v5e", "--", HERE, table)
        manifest = json.loads((capture / "manifest.json").read_text())
        used = []
        for kernel in manifest["kernels"]:
            alone = json.dumps(manifest | {"kernels": [kernel]})
            (capture / "manifest.json").write_text(alone)
            used += in_turns(3, partial(self.report, capture))
        with table.open() as file:
            rows = len(list(csv.DictReader(file)))
        times, sizes = [it.seconds * 1e3 for it in used], [it.megabytes for it in used]
        print(
            f"pricing the {len(used)} kernels of {rows} measured rows: "
            f"{statistics.median(times):.0f} ms and {statistics.median(sizes):.0f} MB at "
            f"the median, and at most {max(times):.0f} ms and {max(sizes):.0f} MB"
        )

    def long_context(self) -> None:
        (script := self.folder / "long_context.py").write_text(LONG_CONTEXT)
        lengths = (8192, 131072)
        estimates = (partial(self.estimate, script, "--", n) for n in lengths)
        reports = (partial(self.report, self.capture(script, "--", n)) for n in lengths)
        for work, both in (("predicting", estimates), ("pricing", reports)):
            short, long = in_turns(3, *both)
            print(
                f"{work} causal attention over {lengths[1]} tokens: {long.seconds:.2f} s, "
                f"{long.seconds / short.seconds:.1f} times as long as over {lengths[0]}"
            )

    def estimate(self, *arguments: object) -> Usage:
        with tempfile.TemporaryDirectory() as workspace:
            return self._estimate_in(workspace, *arguments)

    def capture(self, *arguments: object) -> Path:
        """It is moved out of its store, so that nothing of an earlier report is reused."""
        workspace = Path(tempfile.mkdtemp(dir=self.folder))
        (workspace / "cyclelens.toml").touch()
        self._estimate_in(workspace, *arguments)
        (stored,) = workspace.glob(".cyclelens/captures/*")
        return Path(shutil.move(stored, workspace / "capture"))

    def report(self, capture: Path) -> Usage:
        return run(self.cyclelens, "report", capture, cwd=capture.parent)

    def _estimate_in(self, workspace: object, *arguments: object) -> Usage:
        command = [self.cyclelens, "estimate", "--engine", "predict"]
        return run(*command, "--python", self.python, *arguments, cwd=workspace)
