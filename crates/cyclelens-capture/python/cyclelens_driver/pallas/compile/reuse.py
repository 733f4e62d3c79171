"""Spares the compile of a kernel or a program whose code an earlier capture has compiled.

Its lines may have moved since. A kernel's dump keeps the old locations, and `moved.json`
says where each of its frames is now. A program's stacks are written anew.
"""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from cyclelens_driver.host import log
from cyclelens_driver.host.paths import portable
from cyclelens_driver.pallas.compile import libtpu
from cyclelens_driver.pallas.compile.compiler_input import CompilerInput
from cyclelens_driver.pallas.hooks.locations import MosaicNotes
from cyclelens_driver.protocol.frame import Frame, Stack

# The frames of the compile that made a kernel's dump, or the places in a program's code.
_FRAMES = "frames.json"
# A program's stacks, by their `stack_frame_id`.
_STACKS = "stacks.json"
# These describe one launch, or where its source is now.
_NOT_REUSED = ("scalars.json", "counted.json", "mlir.txt", "moved.json")
_PLACE = re.compile(r'loc\("((?:[^"\\]|\\.)*)":(\d+):(\d+) to (\d*):(\d+)\)')


@dataclass(frozen=True)
class Places:
    """The source locations of a program's ops."""

    # Each place once, in the order of the code.
    all: list[Frame]
    # A digest of which op has which of them.
    outline: str

    def remember(self, stacks: dict[int, Stack], folder: Path) -> None:
        _write_frames(self.all, folder)
        written = {n: [frame._asdict() for frame in stacks[n]] for n in stacks}
        (folder / _STACKS).write_text(json.dumps(written))

    def restore(self, earlier: Path, folder: Path) -> bool:
        """Copies an earlier program. Returns False if it is gone or incomplete."""
        try:
            pairs = zip(_read_frames(earlier), self.all, strict=True)
            moved = {_as_in_xla(old): _as_in_xla(new) for old, new in pairs}
            stacks = {
                number: tuple(_moved(Frame(**frame), moved) for frame in stack)
                for number, stack in json.loads((earlier / _STACKS).read_text()).items()
            }
            _copy(earlier, folder)
        except (OSError, ValueError, KeyError) as error:
            return _give_up(folder, error)
        self.remember(stacks, folder)
        return True


def key(given: CompilerInput, flags: list[str]) -> str:
    """Hashes the compiler's input, and apart from it, what else decides the output."""
    compiler = [
        [flag for flag in flags if not re.search("_to=|_only_matching_", flag)],
        os.environ.get("XLA_FLAGS"),
        [importlib.metadata.version(name) for name in ("jax", "jaxlib")],
        libtpu.version(),
    ]
    return part_of(given.digest(), json.dumps(compiler))


def places_of(given: CompilerInput) -> Places:
    numbers: dict[Frame, int] = {}

    def numbered(match: re.Match[str]) -> str:
        escaped = re.sub(r"\\([0-9A-F]{2})", r"\\x\1", match[1]).encode()
        file = escaped.decode("unicode_escape").encode("latin-1").decode()
        line, column, end_column = int(match[2]), int(match[3]), int(match[5])
        place = Frame(portable(file), line, column, int(match[4] or line), end_column)
        return f"{place.file}#{numbers.setdefault(place, len(numbers))}"

    outline = _hash(_PLACE.sub(numbered, given.module_text(has_locations=True)))
    return Places(list(numbers), outline)


def part_of(program: str, part: str) -> str:
    """Returns the key of something that came of the program with this key."""
    return _hash(f"{program} {part}")


def files_of(program: Path) -> list[str]:
    """Lists the source files that a stored program's ops name."""
    stacks = json.loads((program / _STACKS).read_text()).values()
    return sorted({frame["file"] for stack in stacks for frame in stack})


def remember(notes: MosaicNotes, folder: Path) -> None:
    _write_frames(notes.frames, folder)


def restore(notes: MosaicNotes, earlier: Path, folder: Path) -> bool:
    """Copies an earlier kernel's dump. Returns False if it is gone or incomplete."""
    try:
        pairs = zip(_read_frames(earlier), notes.frames, strict=True)
        moved = [[old._asdict(), new._asdict()] for old, new in pairs if old != new]
        _copy(earlier, folder)
        (folder / "moved.json").write_text(json.dumps(moved))
    except (OSError, ValueError) as error:
        return _give_up(folder, error)
    return True


def _copy(earlier: Path, folder: Path) -> None:
    def ignored(parent: str, names: list[str]) -> list[str]:
        return [n for n in names if n in _NOT_REUSED or Path(parent, n).is_symlink()]

    shutil.copytree(earlier, folder, ignore=ignored, dirs_exist_ok=True)


def _give_up(folder: Path, error: Exception) -> bool:
    log.exception("an earlier compile is not reused", error, "info")
    shutil.rmtree(folder)
    folder.mkdir()
    return False


def _as_in_xla(place: Frame) -> Frame:
    """XLA takes a column of 0 to mean none, and then drops the end column too."""
    return place if place.column else place._replace(end_column=0)


def _moved(frame: Frame, moved: dict[Frame, Frame]) -> Frame:
    return moved[frame._replace(function="")]._replace(function=frame.function)


def _write_frames(frames: list[Frame], folder: Path) -> None:
    (folder / _FRAMES).write_text(json.dumps([frame._asdict() for frame in frames]))


def _read_frames(folder: Path) -> list[Frame]:
    return [Frame(**frame) for frame in json.loads((folder / _FRAMES).read_text())]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
