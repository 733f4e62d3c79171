"""Times `cyclelens estimate` beside the bare compile of the same kernel.

Run it through `scripts/bench overhead`. Both are whole processes with the same
dump flags, and they take turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import in_turns, run

HERE = Path(__file__).resolve().parent
ROWS = str(HERE / "measured_rows.py")
FLASH = "bf16[1,8,2048,128] block_q=512 block_k_major=512 block_k=512 block_b=1"
# For each case of `bare_compile.py`, the arguments that estimate the same kernel.
CASES = {
    "attention": [str(HERE.parent / "examples/attention.py")],
    "flash": [ROWS, "--", "flash", FLASH],
    "matmul": [ROWS, "--", "matmul", "m=k=n=4096 bm=1024 bn=1024 bk=512"],
}
FLAGS = (
    "--xla_jf_dump_llo_text=true --xla_jf_dump_llo_proto=true "
    "--xla_mosaic_enable_llo_source_annotations=true "
    "--xla_xprof_register_llo_debug_info=true "
    "--xla_jf_dump_llo_pass_label_regex="
)
PASSES = "^(packed-bundles-post-ra|llo_module|pre-delay.*)$"
LIMIT = 1.25


def compile_bare(
    python: str,
    case: str,
    dump: Path,
    passes: str = PASSES,
    script: Path = HERE / "bare_compile.py",
) -> None:
    environment = os.environ | {
        "TPU_SKIP_MDS_QUERY": "1",
        "JAX_PLATFORMS": "cpu",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_ACCELERATOR_TYPE": "v6e-4",
        "TPU_LOG_DIR": str(dump / "logs"),
        "LIBTPU_INIT_ARGS": f"--xla_jf_dump_to={dump} {FLAGS}{passes}",
    }
    command = [python, str(script), case]
    subprocess.run(command, env=environment, check=True, capture_output=True)


def estimate(options: argparse.Namespace, arguments: list[str]) -> None:
    """In a new workspace, which has no compile to reuse."""
    with tempfile.TemporaryDirectory() as folder:
        command = [options.cyclelens, "estimate", "--python", options.python]
        run(*command, *arguments, cwd=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cyclelens", type=os.path.abspath, required=True)
    parser.add_argument("--python", type=os.path.abspath, required=True)
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    print("| kernel | bare compile | `estimate` | ratio |\n|---|---|---|---|")
    ratios = []
    for case, arguments in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            bare = partial(compile_bare, options.python, case, Path(folder, "dump"))
            both = in_turns(options.runs, bare, partial(estimate, options, arguments))
        theirs, own = (usage.seconds for usage in both)
        ratios.append(own / theirs)
        print(f"| {case} | {theirs:.2f} s | {own:.2f} s | {ratios[-1]:.2f} |")
    sys.exit(max(ratios) > LIMIT)


if __name__ == "__main__":
    main()
