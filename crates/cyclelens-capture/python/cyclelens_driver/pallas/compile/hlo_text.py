"""Takes from a compiled program's HLO what is stored: its stacks, and its kernels' ops."""

from __future__ import annotations

import re
from dataclasses import dataclass

from cyclelens_driver.host.paths import is_installed, portable
from cyclelens_driver.pallas import frames
from cyclelens_driver.protocol.frame import Frame, Stack

# A kernel's metadata spreads its op over several lines.
_OP = re.compile(r"^  (?:ROOT )?%(\S+) = (.*(?:\n(?!  (?:ROOT )?%|\}$|\}, ).*)*)", re.M)
_KERNEL = ', custom_call_target="tpu_custom_call"'


@dataclass(frozen=True)
class KernelOp:
    name: str
    # The index of the computation that it is in.
    computation: int
    # The types of its results and its operands, which tell where in memory each lies.
    types: str
    # A module that has only this op and its operands.
    excerpt: str


def split(hlo: str) -> tuple[str, str]:
    """Returns the module apart from its table of stack frames, which names this driver."""
    head, _, rest = hlo.partition("\n")
    starts = [at for at in (rest.find("\n%"), rest.find("\nENTRY")) if at >= 0]
    start = min(starts, default=0)
    return f"{head}\n{rest[start:]}", rest[:start]


def kernel_ops(module: str) -> list[KernelOp]:
    found = []
    for number, computation in enumerate(re.split(r"\n(?=ENTRY |%)", module)):
        if _KERNEL not in computation:
            continue
        ops = {match[1]: match[2].rstrip() for match in _OP.finditer(computation)}
        for name, text in ops.items():
            if _KERNEL not in text:
                continue
            result, _, arguments = text.partition(_KERNEL)[0].partition(" custom-call(")
            names = re.findall(r"%([^\s,)]+)", arguments)
            types = [ops[operand].partition(" ")[0] for operand in names]
            lines = [
                f"  %{n} = {t} parameter()" for n, t in zip(names, types, strict=True)
            ]
            excerpt = "\n".join([*dict.fromkeys(lines), f"  %{name} = {text}", ""])
            found.append(KernelOp(name, number, " ".join([result, *types]), excerpt))
    return found


def stacks(table: str, function: Frame | None) -> dict[int, Stack]:
    """Returns the frames of each `stack_frame_id`, as far out as the jitted `function`."""
    sections = dict(re.findall(r"^(\w+)\n((?:\d.*\n)*)", table + "\n", re.M))

    def names(section: str) -> dict[int, str]:
        rows = re.findall(r'^(\d+) "(.*)"$', sections.get(section, ""), re.M)
        return {int(n): _unescaped(text) for n, text in rows}

    def records(section: str) -> dict[int, dict[str, int]]:
        return {
            int(n): {
                key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", fields)
            }
            for n, fields in re.findall(r"^(\d+) (.*)", sections.get(section, ""), re.M)
        }

    files, functions = names("FileNames"), names("FunctionNames")
    locations, links = records("FileLocations"), records("StackFrames")
    # The first frame has no caller, and so shows which number stands for none.
    none = links[1]["parent_frame_id"] if links else 0
    whole: dict[int, Stack] = {}
    for number, link in links.items():
        at = locations[link["file_location_id"]]
        file = files[at["file_name_id"]]
        own: Stack = ()
        if frames.is_user_file(file):
            span = (at["line"], at["column"], at["end_line"], at["end_column"])
            own = (Frame(portable(file), *span, functions[at["function_name_id"]]),)
        whole[number] = own + whole.get(link["parent_frame_id"] - none, ())
    return {number: _users(stack, function) for number, stack in whole.items()}


def _unescaped(text: str) -> str:
    """XLA writes each byte of a name that is not ASCII as an octal escape."""
    return text.encode().decode("unicode_escape").encode("latin-1").decode()


def _users(stack: Stack, function: Frame | None) -> Stack:
    """Drops the callers of `function`, and the frames of packages that the user calls."""
    if function is not None:
        inside = [
            index
            for index, frame in enumerate(stack)
            if frame.file == function.file
            and frame.function.split(".")[-1] == function.function
        ]
        stack = stack[: inside[-1] + 1] if inside else stack
    return tuple(f for f in stack if not is_installed(f.file)) or stack
