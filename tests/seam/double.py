"""Stands behind the driver's seam in place of libtpu. It runs in the driver's process.

It answers a compile with what the real libtpu answered to the very same input. For any other
input it leaves a complaint, which fails the test, and ends the run. If a test needs only what
comes before the compiler, it refuses every compile instead.

Two things are assembled, since no capture holds them: the devices, and the text of a program's
table of stack frames.
"""

import difflib
import importlib.abc
import importlib.machinery
import importlib.metadata
import itertools
import json
import posix
import re
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from seam import recordings

SEAM = "cyclelens_driver.pallas.compile.libtpu"
# The test's own environment, through which it and this module talk.
HOME = Path(sys.prefix)


class Finder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != SEAM:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def exec_module(seam):
            execute(seam)
            let_us_write()
            double = Double(seam)
            seam.is_installed = lambda: True
            seam.version = version
            seam.load, seam.compile = double.load, double.compile

        spec.loader.exec_module = exec_module
        return spec


def let_us_write():
    """An estimate would hold back what this module leaves for the test."""
    from cyclelens_driver.writes import places

    usual = places.writable
    places.writable = lambda *args: [*usual(*args), str(HOME.resolve())]


def version():
    """The libtpu that pip would install beside this JAX, or the one that was recorded."""
    if importlib.metadata.version("jax") == "0.12.1":
        return "0.0.53.3"
    return re.search(r"libtpu==([\d.]*\d)", str(importlib.metadata.requires("jax")))[1]


class Client:
    platform = "tpu"
    platform_version = runtime_type = "a test's"


@dataclass(frozen=True)
class Device:
    id: int
    coords: tuple
    core_on_chip: int
    device_kind: str
    platform = "tpu"
    process_index = 0
    client = Client()


class Double:
    def __init__(self, seam):
        self.seam = seam

    def load(self, topology, accelerator_type, flags):
        from cyclelens_driver.protocol.request import Request

        (self.dump,) = re.findall(r"xla_jf_dump_to=(\S+)", " ".join(flags))
        self.flags = [flag.replace(self.dump, "DUMP") for flag in flags]
        (HOME / "flags.json").write_text(json.dumps(self.flags))
        tpu = Request.read().task.tpu
        x, y, z = [*map(int, topology.partition(":")[2].split("x")), 1][:3]
        places = itertools.product(*map(range, (z, y, x, tpu.devices_per_chip)))
        return [
            Device(number, (x, y, z), core, tpu.device_kind)
            for number, (z, y, x, core) in enumerate(places)
        ]

    def compile(self, given):
        mosaic = "".join(notes.mlir for notes in given.kernels)
        frames = [
            [frame._asdict() for frame in notes.frames] for notes in given.kernels
        ]
        handed = {"program": given.text(), "mosaic": mosaic, "frames": frames}
        handed["matmuls"] = [
            it.instances for notes in given.kernels for it in notes.matmuls.describe()
        ]
        (HOME / "handed" / f"{being_compiled()}.json").write_text(json.dumps(handed))
        while (HOME / "held").exists():
            time.sleep(0.02)
        if (HOME / "refuses").exists():
            raise RuntimeError(recordings.REFUSAL)
        try:
            recording = self.find(given, given.text() + mosaic)
            failure = recording.entry["error"]
            output = None if failure else self.answer(recording)
        except Exception as error:
            complain(error)
        return output or fail_as(failure)

    def find(self, given, text):
        from cyclelens_driver.pallas.compile import reuse

        flags = [flag for flag in self.flags if flag != recordings.ONLY_KERNELS]
        expect("libtpu's flags", recordings.FOLDERS + recordings.FLAGS, flags)
        known = itertools.chain(*map(recordings.of_capture, recordings.captures()))
        lines = set(text.splitlines())
        recording = min(known, key=lambda it: len(lines ^ set(it.input().splitlines())))
        what = f"the nearest recording, {recording.capture}/{recording.name},"
        expect(
            f"{what} and this input", recording.input().splitlines(), text.splitlines()
        )
        if not recording.entry["error"]:
            handed = recordings.encoded_kernels(str(given.module))
            expect(f"{what} and these encoded kernels", recording.bodies(), handed)
        if key := recording.entry.get("key"):
            outline = reuse.places_of(given).outline
            current = reuse.key(given, self.flags)
            keys = recordings.keys_of(given, outline, recording.manifest["versions"])
            keys |= {current, reuse.part_of(current, outline)}
            assert key in keys, f"{recording.input_file} is not what libtpu was handed"
        if recording.name.startswith("programs") and not recording.entry["error"]:
            places = [str(it._asdict()) for it in reuse.places_of(given).all]
            recorded = json.loads((recording.folder / "frames.json").read_text())
            expect(f"{what} and these places", list(map(str, recorded)), places)
        return recording

    def answer(self, recording):
        folder = recording.folder
        for path in itertools.chain(
            *(it.iterdir() for it in [folder, *recording.kernel_folders])
        ):
            if path.name[0].isdigit():
                shutil.copy(path, self.dump)
            elif path.name == "sparsecore.txt":
                shutil.copy(path, Path(self.dump, "jit_launch_0_bundles.txt"))
        head, _, rest = (folder / "hlo.txt").read_text().partition("\n")
        stacks = folder / "stacks.json"
        table = frame_table(json.loads(stacks.read_text())) if stacks.exists() else ""
        return self.seam.Output(
            f"{head}\n{table}{rest}",
            lambda: json.loads((folder / "memory.json").read_text()),
        )


def being_compiled():
    """Names it as a capture does, from the driver's last word on a compile."""
    from cyclelens_driver.protocol import events

    said = map(json.loads, events.FILE.read_text().splitlines())
    *_, last = (it for it in said if it["event"].startswith("compiling"))
    return (
        f"{'kernels' if last['event'] == 'compiling' else 'programs'}-{last['number']}"
    )


def expect(what, recorded, handed):
    difference = difflib.unified_diff(
        recorded, handed, "recorded", "handed", lineterm=""
    )
    assert recorded == handed, "\n".join([f"{what} differ:", *difference])


def complain(error):
    """No exception would do, since the driver would report it as a compile error."""
    with (HOME / "complaints.txt").open("a") as file:
        print(f"No recording answers this compile: {error}", file=file)
    # The driver has hooked `os._exit` to wait for this very compile.
    posix._exit(0)


def fail_as(failure):
    """Raises the recorded error, from the lines that it was raised from."""
    from jax.extend import source_info_util

    source_info_util.register_exclusion(__file__)
    kind, _, message = failure["message"].partition(": ")
    names = {"error": type(kind, (Exception,), {})(message)}
    for frame in failure["stack"][:1]:
        exec(
            compile("\n" * (frame["line"] - 1) + "raise error", frame["file"], "exec"),
            names,
        )
    raise names["error"]


def frame_table(stacks):
    """Writes a table in XLA's form that has these stacks under these numbers."""
    rows = {
        name: []
        for name in ("FileNames", "FunctionNames", "FileLocations", "StackFrames")
    }
    chains = [tuple(map(json.dumps, stack)) for stack in stacks.values()]
    for number, stack in enumerate(stacks.values(), 1):
        frame = stack[0] if stack else {"file": "<library>", "function": ""}
        span = " ".join(
            f"{n}={frame.get(n, 0)}"
            for n in ("line", "end_line", "column", "end_column")
        )
        callers = chains[number - 1][1:]
        parent = chains.index(callers) + 1 if callers else 0
        rows["FileNames"].append(f'{number} "{frame["file"]}"')
        rows["FunctionNames"].append(f'{number} "{frame["function"]}"')
        rows["FileLocations"].append(
            f"{number} {{file_name_id={number} function_name_id={number} {span}}}"
        )
        rows["StackFrames"].append(
            f"{number} {{file_location_id={number} parent_frame_id={parent}}}"
        )
    return "".join("\n".join(["", name, *lines, ""]) for name, lines in rows.items())


sys.meta_path.insert(0, Finder())
