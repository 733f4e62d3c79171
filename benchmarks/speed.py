"""Times the readers, the replay and predictions beside their peers, and on ten times the input.

Run it through `scripts/bench speed`. It needs 4 GB of disk and 10 GB of memory.
The parts that compile a Pallas kernel run only where libtpu is installed.
"""

import argparse
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import saving
import serving
from predicting import Predictions
from timing import Usage, in_turns, run
from wire import decode, encode, header

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parent / ".tools"
# XProf takes about 23 times a trace's size in memory, and the machine needs some too.
XPROF_MEMORY = 30
OP_STATISTICS = """\
import sys
from xprof.convert import _pywrap_profiler_plugin as xprof
assert xprof.xspace_to_tools_data(sys.argv[1:], "hlo_stats", {"use_saved_result": False})[1]
"""
PROFILE_DATA = """\
import collections, sys
from jax.profiler import ProfileData
totals = collections.Counter()
for path in sys.argv[1:]:
    for plane in ProfileData.from_file(path).planes:
        for line in plane.lines:
            if line.name == "XLA Ops":
                for event in line.events:
                    totals[event.name] += event.duration_ns
assert totals
"""
ADD = """\
import sys, jax, jax.numpy as jnp
from jax.experimental import pallas as pl
steps, terms = map(int, sys.argv[1:])
def kernel(x_ref, o_ref):
    x = x_ref[...]
    for _ in range(terms):
        x = jnp.exp(x)
    o_ref[...] = x
x, spec = jax.ShapeDtypeStruct((steps * 64, 512), "float32"), pl.BlockSpec((64, 512), lambda i: (i, 0))
jax.jit(pl.pallas_call(kernel, x, grid=(steps,), in_specs=[spec], out_specs=spec)).lower(x)
"""


def repeat(trace: Path, target: Path, size: int) -> Path:
    """In another process, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(write_repeated, trace, target, size).result()


def write_repeated(trace: Path, target: Path, size: int) -> Path:
    """Repeats the events of a real trace's devices, one copy after another in time."""
    planes = [
        decode(plane) for number, plane in decode(trace.read_bytes()) if number == 1
    ]
    is_device = [str(dict(plane)[2]).startswith("b'/device:TPU") for plane in planes]
    lines = [[decode(v) for n, v in plane if n == 3] for plane in planes]
    events = [[[decode(v) for n, v in line if n == 4] for line in own] for own in lines]
    timed = [
        e
        for own, d in zip(events, is_device, strict=True)
        if d
        for line in own
        for e in line
    ]
    span = max(int(dict(e).get(2, 0)) + int(dict(e).get(3, 0)) for e in timed) + 1
    copies = size // sum(len(encode(*event)) + 3 for event in timed)
    with target.open("wb") as file:
        for plane, own_lines, own_events, device in zip(
            planes, lines, events, is_device, strict=True
        ):
            parts = [encode(*(field for field in plane if field[0] != 3))]
            for line, line_events in zip(own_lines, own_events, strict=True):
                split = [
                    (int(dict(e).get(2, 0)), encode(*(f for f in e if f[0] != 2)))
                    for e in line_events
                ]
                pieces = [encode(*(field for field in line if field[0] != 4))]
                for shift in range(0, span * (copies if device else 1), span):
                    moved = (
                        (4, rest + encode((2, start + shift))) for start, rest in split
                    )
                    pieces.append(encode(*moved))
                parts += [header(3, sum(map(len, pieces))), *pieces]
            file.writelines([header(1, sum(map(len, parts))), *parts])
    return target


def row(work: str, ours: Usage, peer: str, theirs: Usage) -> None:
    ratio = theirs.seconds / ours.seconds
    memory = f", {theirs.megabytes:.0f} MB" if theirs.megabytes else ""
    print(
        f"| {work} | {ours.seconds:.3f} s, {ours.megabytes:.0f} MB | {peer} "
        f"| {theirs.seconds:.2f} s{memory} | {ratio:.1f} |",
        flush=True,
    )


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.four_devices = options.data / "tpu/v6e-four-devices.xplane.pb"

    def report(self, profile: Path) -> Callable[[], Usage]:
        return partial(run, self.options.cyclelens, "report", profile, cwd=self.folder)

    def estimate(self, *arguments: object) -> Path:
        command = [self.options.cyclelens, "estimate", "--python", self.options.python]
        run(*command, *arguments, cwd=self.folder)
        return max(self.folder.glob(".cyclelens/captures/*"))

    def pallas(self) -> None:
        trace = self.folder / "pallas/host.xplane.pb"
        trace.parent.mkdir()
        shutil.copyfile(self.options.data / "tpu/v6e-pallas-matmul.xplane.pb", trace)
        command = [
            TOOLS / "xprof/bin/xprof",
            "get_llo_analysis",
            trace,
            "--bypass_cache=True",
        ]
        ours, theirs = in_turns(7, self.report(trace), partial(run, *command))
        row("a Pallas trace", ours, "`xprof get_llo_analysis`", theirs)

    def beside_readers(self, work: str, profile: Path, traces: list[Path]) -> Usage:
        ours, *_ = in_turns(3, self.report(profile))
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if XPROF_MEMORY * max(trace.stat().st_size for trace in traces) < memory:
            xprof = run(TOOLS / "xprof/bin/python", "-c", OP_STATISTICS, *traces)
            row(work, ours, "XProf's op statistics", xprof)
        else:
            print(f"| {work} | | XProf's op statistics | too little memory to run | |")
        row(
            work,
            ours,
            "`ProfileData`",
            run(self.options.python, "-c", PROFILE_DATA, *traces),
        )
        return ours

    def large(self) -> None:
        (self.folder / "large").mkdir()
        trace = repeat(self.four_devices, self.folder / "large/host.xplane.pb", 10**9)
        self.beside_readers(
            f"a {trace.stat().st_size / 1e9:.2f} GB trace", trace, [trace]
        )
        trace.unlink()

    def hosts(self) -> None:
        one = repeat(self.four_devices, self.folder / "one.pb", 50 * 10**6)
        for count in (4, 16):
            (folder := self.folder / f"hosts-{count}").mkdir()
            traces = [folder / f"host{number}.xplane.pb" for number in range(count)]
            for trace in traces:
                trace.hardlink_to(one)
        few = self.report(self.folder / "hosts-4")()
        many = self.beside_readers("16 hosts of 50 MB", folder, traces)
        cores = f"{many.cpu_seconds / many.seconds:.1f} of {os.cpu_count()} cores"
        print(f"| the same | {cores}; {few.megabytes:.0f} MB for 4 hosts | | | |")

    def ncu(self) -> None:
        (sample,) = TOOLS.glob(
            "oracles/nsight-compute-*/extras/samples/*/sobelDouble.ncu-rep"
        )
        command = [
            TOOLS / "oracles/bin/ncu",
            "--import",
            sample,
            "--page",
            "source",
            "--csv",
        ]
        ours, theirs = in_turns(7, self.report(sample), partial(run, *command))
        row("an `.ncu-rep`", ours, "`ncu --page source`", theirs)

    def splash(self) -> None:
        config = "h8 s8192 d128 causal q1024 kv1024 c512"
        capture = self.estimate(HERE / "measured_rows.py", "--", "splash", config)
        seconds = serving.bare_compile(self.options.python, "splash", self.folder)
        ours, theirs = in_turns(3, self.report(capture), seconds)
        row("splash attention at 8192", ours, "its compile", theirs)

    def growth(self, name: str, profiles: list[Path]) -> None:
        small, large = in_turns(5, *map(self.report, profiles))
        print(
            f"ten times the {name}: {large.seconds / small.seconds:.1f} times as long"
        )

    def traces(self) -> None:
        traces = [
            repeat(self.four_devices, self.folder / f"{n}.xplane.pb", n * 10**7)
            for n in (1, 10)
        ]
        self.growth("trace size", traces)

    def kernels(self) -> None:
        (script := self.folder / "add.py").write_text(ADD)
        self.growth("bundles", [self.estimate(script, "--", 4, n) for n in (50, 500)])
        self.growth(
            "grid steps", [self.estimate(script, "--", n, 1) for n in (5_000, 50_000)]
        )

    def predictions(self) -> Predictions:
        return Predictions(self.options.cyclelens, self.options.python, self.folder)

    def predict(self) -> None:
        self.predictions().beside_lowering()

    def price(self) -> None:
        self.predictions().pricing(self.options.data / "v5e-measured.csv")

    def context(self) -> None:
        self.predictions().long_context()

    def server(self) -> None:
        serving.measure_requests(self.folder / "served")

    def warm(self) -> None:
        saving.measure(self.options.python, self.folder / "warm")

    def save(self) -> None:
        serving.measure_save(self.options.python, self.folder / "saved")


WITH_LIBTPU = ["splash", "kernels", "save"]
PARTS = ["pallas", "large", "hosts", "ncu", "traces", "server"]
PARTS += ["predict", "price", "context", "warm", *WITH_LIBTPU]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"only some of: {', '.join(PARTS)}")
    parser.add_argument("--cyclelens", type=os.path.abspath, required=True)
    parser.add_argument("--python", type=os.path.abspath, required=True)
    parser.add_argument("--data", type=lambda text: Path(text).resolve(), required=True)
    options = parser.parse_args()
    print(
        "| work | cyclelens | peer | the peer's | times as fast |\n|---|---|---|---|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for part in options.parts or PARTS:
            if part in WITH_LIBTPU and not importlib.util.find_spec("libtpu"):
                print(f"Not run: {part}, which needs `scripts/setup --libtpu`.")
            else:
                getattr(Bench(options, Path(folder)), part)()


if __name__ == "__main__":
    main()
