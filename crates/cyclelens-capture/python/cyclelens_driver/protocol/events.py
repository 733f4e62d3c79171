"""What the driver tells cyclelens, as one JSON object a line.

Each subclass of `Event` matches a case of the enum in `src/driver/event.rs`, which says
what the fields mean. A test there checks that the two agree.
"""

from __future__ import annotations

import dataclasses
import json
import re
from dataclasses import dataclass, field
from typing import Literal

from cyclelens_driver.protocol.frame import Frame, Stack
from cyclelens_driver.protocol.request import SCRATCH

# The program's workers append to the same file.
FILE = SCRATCH / "events.jsonl"

Backend = Literal["tensorcore", "sparsecore", "gpu", "triton"]
Reason = Literal[
    "no-jax",
    "no-libtpu",
    "cannot-hook",
    "no-target",
    "cannot-hook-triton",
    "missing-tool",
    "cannot-write",
    "profiler-failed",
    "several-hosts",
]
Level = Literal["info", "warn"]


def write(event: Event) -> bool:
    """Returns False if the folder is full or gone."""
    name = re.sub(r"\B(?=[A-Z])", "-", type(event).__name__).lower()
    line = (json.dumps({"event": name, **_fields(event)}) + "\n").encode()
    try:
        # One write to a file that is opened for appending is never torn by another.
        with open(FILE, "ab", buffering=0) as file:
            return file.write(line) == len(line)
    except OSError:
        return False


def _fields(
    value: Event | Operand | Matmul | Pipelined | ArrayType | Call,
) -> dict[str, object]:
    return {
        it.name: _plain(getattr(value, it.name)) for it in dataclasses.fields(value)
    }


def _plain(value: object) -> object:
    if isinstance(value, Frame):
        return value._asdict()
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return (
        _fields(value)
        if isinstance(value, (Operand, Matmul, Pipelined, ArrayType, Call))
        else value
    )


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: str
    shape: list[int]
    block: list[int] | None = None
    is_output: bool = False
    block_spec: Frame | None = None
    buffers: int | None = None


@dataclass(frozen=True)
class Matmul:
    stack: Stack
    # How many instances of it unrolling puts in the code, or 0 if that is unknown.
    instances: int = 0
    result: list[int] = field(default_factory=list)
    contracted: list[int] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pipelined:
    """An operand of an `emit_pipeline`."""

    block_spec: Frame
    buffers: int
    block_bytes: int
    is_output: bool


@dataclass(frozen=True)
class Call:
    """What a kernel's call says, and its module does not. Inputs are numbered first."""

    shared_with_xla: list[int]
    # The memory space to which an operand is held, such as `hbm` or `vmem`.
    memory_spaces: list[tuple[int, str]]
    # Each input, with the output that overwrites it.
    aliases: list[tuple[int, int]]
    vmem_limit: int | None
    internal_scratch: int | None
    # The devices of the `shard_map` around it, or 1.
    devices: int


@dataclass(frozen=True)
class ArrayType:
    dtype: str
    shape: list[int]


@dataclass(frozen=True)
class Event:
    """Its name in the JSON is that of its class, as in `passed-over`."""


@dataclass(frozen=True)
class Started(Event):
    versions: dict[str, str]
    root: str
    os: str
    arch: str
    has_libtpu: bool


@dataclass(frozen=True)
class Read(Event):
    file: str
    base64: str | None


@dataclass(frozen=True)
class Ran(Event):
    file: str
    digest: str


@dataclass(frozen=True)
class NotFound(Event):
    module: str


@dataclass(frozen=True)
class Kernel(Event):
    number: int
    name: str
    backend: Backend
    definition: Frame
    launch: Stack
    operands: list[Operand]
    # Only a Pallas kernel has these.
    grid: list[int | None] = field(default_factory=list)
    parameters: list[tuple[str, str]] = field(default_factory=list)
    scratch: list[str] = field(default_factory=list)
    program: str | None = None
    code: str | None = None
    # Only a Triton kernel has these.
    gpu: str | None = None
    configuration: str | None = None
    specialization: list[tuple[str, str]] = field(default_factory=list)
    generated_from: Stack = ()


@dataclass(frozen=True)
class PassedOver(Event):
    name: str


@dataclass(frozen=True)
class Loading(Event):
    """The driver has begun to load libtpu."""


@dataclass(frozen=True)
class Loaded(Event):
    """libtpu has given its devices."""


@dataclass(frozen=True)
class Program(Event):
    number: int
    name: str
    definition: Frame
    inputs: list[ArrayType]
    outputs: list[ArrayType]
    code: str


@dataclass(frozen=True)
class CompilingProgram(Event):
    number: int
    name: str


@dataclass(frozen=True)
class ProgramCompiled(Event):
    number: int
    key: str
    files: list[str]
    slice: list[int]
    devices: list[tuple[int, int, int, int]]
    kernels: list[int]
    p_state: str | None


@dataclass(frozen=True)
class ProgramFailed(Event):
    number: int
    message: str
    stack: Stack


@dataclass(frozen=True)
class ProgramLaunched(Event):
    number: int
    launches: int
    integers: list[tuple[int, int]]
    integers_vary: bool


@dataclass(frozen=True)
class Compiling(Event):
    number: int


@dataclass(frozen=True)
class Lowering(Event):
    """The driver has begun to write a kernel's op graph, and will not compile it."""

    number: int


@dataclass(frozen=True)
class Compiled(Event):
    number: int
    files: list[str]
    # Only a Pallas kernel has these.
    key: str | None = None
    is_reused: bool = False
    matmuls: list[Matmul] = field(default_factory=list)
    pipelined: list[Pipelined] = field(default_factory=list)
    vmem_limit: int | None = None
    p_state: str | None = None
    lacks_surroundings: bool = False
    slice: list[int] = field(default_factory=list)
    call: Call | None = None
    # Only a Triton kernel has this.
    shared_memory: int | None = None


@dataclass(frozen=True)
class Failed(Event):
    number: int
    message: str
    stack: Stack = ()


@dataclass(frozen=True)
class Launched(Event):
    number: int
    launches: int
    scalars_vary: bool = False
    follows_a_kernel: bool = False


@dataclass(frozen=True)
class Operands(Event):
    number: int
    operands: list[Operand]


@dataclass(frozen=True)
class Tried(Event):
    number: int
    tuning: int
    configured_at: Frame | None


@dataclass(frozen=True)
class PState(Event):
    """What a recorded program asks of the clock rate, if anything."""

    # The jitted program whose compiler options these are, or None for libtpu's flags.
    program: str | None
    p_state: str | None


@dataclass(frozen=True)
class Recorded(Event):
    """A profiler has written its files."""


@dataclass(frozen=True)
class Stopping(Event):
    """This process has seen that the recording is to end."""


@dataclass(frozen=True)
class MissedWindow(Event):
    detail: str


@dataclass(frozen=True)
class ToolFailed(Event):
    tool: str
    status: int


@dataclass(frozen=True)
class ReadsInput(Event):
    """The program has begun to read its standard input."""


@dataclass(frozen=True)
class HeldBack(Event):
    files: list[str]


@dataclass(frozen=True)
class Progress(Event):
    message: str


@dataclass(frozen=True)
class Warning(Event):
    message: str


@dataclass(frozen=True)
class Log(Event):
    level: Level
    message: str


@dataclass(frozen=True)
class TritonUnhooked(Event):
    detail: str


@dataclass(frozen=True)
class Raised(Event):
    message: str
    stack: Stack = ()


@dataclass(frozen=True)
class HookFailed(Event):
    message: str
    stack: Stack


@dataclass(frozen=True)
class Fatal(Event):
    reason: Reason
    detail: str


@dataclass(frozen=True)
class Finished(Event):
    modules: list[str]
