"""The kernels that were timed on real chips, and how to estimate each."""

import csv
import enum
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools"
CYCLES_PER_US_ON_V5E = 1500
# What users are told that a family is, where its table has a short name for it.
TITLES = {
    "flash": "flash attention",
    "paged": "paged attention",
    "ragged": "ragged paged attention",
    "splash": "splash attention",
    "flash_attention": "tokamax's attention",
    "flash_attention_vjp": "tokamax's attention",
    "splash_attention": "tokamax's attention",
    "splash_attention_vjp": "tokamax's attention",
    "ragged_dot": "ragged dot",
    "v2_ragged_dot": "ragged dot v2",
    "linear_softmax_cross_entropy_loss": "cross-entropy",
    "linear_softmax_cross_entropy_loss_vjp": "cross-entropy",
}
# These problems of `v2_ragged_dot` return residuals, and XLA then copies the output.
WITH_RESIDUALS = {"tpu7x": (88, 89), "v5e": (3, 5, 7, 16), "v5p": (96, 98)}
# The times of XProf's kernel demo, by the buffers of its left operand.
TUTORIAL = {1: 125.5, 3: 88.0}


class Role(enum.Enum):
    KERNEL = "The time is the kernel's own, or all but."
    CEILING = "The time includes other ops of XLA, so the kernel takes at most as long."
    MICROBENCHMARK = "The time is that of transfers, with little or no computing."
    CHECK = "The time is the kernel's own, and no fit uses it."


@dataclass(frozen=True)
class Row:
    chip: str
    family: str
    # It tells the row from the others of its chip and family.
    name: str
    measured_us: float
    role: Role
    # The script that launches it, and that script's arguments.
    launch: tuple[str, ...]
    # The kernel does what was timed this many times.
    repeats: int = 1

    def __str__(self) -> str:
        return f"{self.chip} {self.family} {self.name}"


@dataclass(frozen=True)
class Estimate:
    kernel: dict[str, Any]
    time_us: float
    capture: Path
    libtpus_us: float | None


def all_rows(data: Path) -> list[Row]:
    return [*_v5e(data), *_tokamax(data), *_v4(data), *_tutorial()]


def estimate(
    row: Row,
    cyclelens: str,
    python: str,
    engine: str,
    folder: Path,
    reuse: bool = False,
) -> Estimate:
    """Estimates a row in a folder of its own, where its capture stays."""
    if not reuse:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cyclelens.toml").write_text("captures.keep = 1\n")
    script, *arguments = row.launch
    command = ["estimate", str(HERE / script), "--target", row.chip, "--python", python]
    command += ["--engine", engine, "--format", "json", "--", *arguments]
    attempts = [(["report", "--format", "json"], ""), (command, "")]
    if engine == "compile":
        # libtpu aborts on some kernels when it is asked for its own estimate.
        attempts.insert(1, (command, f"--xla_jf_dump_static_llo_profile_to={folder}"))
    libraries = [TOOLS / name / "site-packages" for name in ("tokamax", "flax")]
    path = os.pathsep.join(map(str, libraries)) if "tokamax" in script else ""
    for arguments, flag in attempts:
        done = subprocess.run(
            [cyclelens, *arguments],
            cwd=folder,
            env=os.environ | {"LIBTPU_INIT_ARGS": flag, "PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        if done.returncode == 0:
            break
    else:
        raise RuntimeError(f"{row}:\n{done.stderr}")
    (kernel,) = json.loads(done.stdout)["kernels"]
    profiles = "".join(path.read_text() for path in folder.glob("*.textproto"))
    pattern = r'(?:pallas\.|kernel)[^"]*"\s+estimated_cycles: ([1-9]\d*)'
    found = re.search(pattern, profiles)
    libtpus = int(found[1]) / CYCLES_PER_US_ON_V5E if found else None
    (manifest,) = folder.glob(".cyclelens/captures/*/manifest.json")
    return Estimate(kernel, kernel["time_us"] / row.repeats, manifest.parent, libtpus)


def _read(table: Path) -> list[dict[str, str]]:
    with table.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def _v5e(data: Path) -> Iterator[Row]:
    for it in _read(data / "v5e-measured.csv"):
        kernel, config, time = it["kernel"], it["config"], float(it["measured_us"])
        launch = ("measured_rows.py", kernel, config)
        yield Row("v5e", TITLES.get(kernel, kernel), config, time, Role.KERNEL, launch)


def _tokamax(data: Path) -> Iterator[Row]:
    for it in _read(data / "tokamax-measured.csv"):
        op = it["op"].removeprefix("pallas_mosaic_tpu_")
        role = Role.CEILING if _has_other_ops(op, it) else Role.KERNEL
        launch = (
            "tokamax_rows.py",
            it["device"],
            it["op"],
            it["problem"],
            it["config"],
        )
        name, time = f"{op} {it['problem']}", float(it["measured_us"])
        yield Row(it["target"], TITLES[op], name, time, role, launch)


def _has_other_ops(op: str, row: dict[str, str]) -> bool:
    if op == "v2_ragged_dot":
        return int(row["problem"]) in WITH_RESIDUALS.get(row["target"], ())
    if op == "linear_softmax_cross_entropy_loss_vjp":
        # The kernel pads the weights' gradient to whole blocks for each core. XLA then
        # copies gigabytes to cut it to size.
        vocabulary = int(re.findall(r"\d+", row["shapes"])[-1])
        block, cores = int(row["settings"].split(",")[2]), 1 + (row["target"] == "v5p")
        return vocabulary % (block * cores) != 0
    return op != "linear_softmax_cross_entropy_loss"


def _v4(data: Path) -> Iterator[Row]:
    """The table's matmuls are left out, since it does not describe their kernels."""
    families = {"DMA only": ("transfers", 64), "2x+1 stream": ("streams", 4)}
    for it in _read(data / "v4-measured.csv"):
        if known := families.get(it["kernel"].split(",")[0]):
            (family, repeats), config = known, it["config"]
            launch = ("v4_rows.py", it["kernel"], config, str(repeats))
            time = float(it["measured_us"])
            yield Row("v4", family, config, time, Role.MICROBENCHMARK, launch, repeats)


def _tutorial() -> Iterator[Row]:
    for buffers, time in TUTORIAL.items():
        launch = ("tutorial_row.py", str(buffers))
        yield Row("tpu7x", "tutorial", f"{buffers} buffers", time, Role.CHECK, launch)
