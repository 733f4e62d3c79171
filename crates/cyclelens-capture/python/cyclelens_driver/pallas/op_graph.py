"""Writes a Mosaic module as flat tables of ops, values, types and call stacks.

The crate `cyclelens-predict` reads them, in `src/graph`. Captures store the result, so
a change to its meaning needs a new `FORMAT`.

Mosaic begins by running MLIR's own `canonicalize` and `cse`, which drop dead loads and
fold constants. They are run on a clone here, so the graph has the ops that are left.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from jax.extend.mlir import ir, passmanager

from cyclelens_driver.protocol.frame import Frame, Stack

FORMAT = 1
FILE = "graph.json"
# A constant with more elements than this is not spelled out, unless they are all equal.
_LARGEST_CONSTANT = 16
# In a location's text, the primitive comes first, and then the innermost frame.
_PRIMITIVE = re.compile(r'"(\w+):"')
_SPAN = re.compile(r'"[^"]*":\d+:\d+[^)]*')

_Json: TypeAlias = dict[str, Any]


def text(module: ir.Module, stacks: Mapping[Frame, Stack]) -> str:
    """`stacks` has the whole stack of each innermost frame, as the module spells that."""
    with module.context:
        clone = module.operation.clone(ip=False).operation
        passes = passmanager.PassManager.parse("builtin.module(canonicalize,cse)")
        passes.run(clone)
        tables = _Tables({_span(frame): stack for frame, stack in stacks.items()})
        functions = [tables.add(it.operation, None) for it in _body(clone).operations]
        written = tables.finished(functions, _argument_names(clone))
    return json.dumps(written, separators=(",", ":"))


class _Tables:
    """MLIR is slow to print, so each type, attribute and location is printed once."""

    def __init__(self, stacks_by_span: dict[str, Stack]) -> None:
        self._stacks_by_span = stacks_by_span
        self._ops: list[_Json] = []
        self._values: dict[ir.Value[ir.Type], int] = {}
        self._types_of_values: list[int] = []
        self._types: dict[ir.Type, int] = {}
        self._attributes: dict[ir.Attribute, str] = {}
        self._origins: dict[ir.Attribute, tuple[int | None, str]] = {}
        self._stacks: dict[Stack, int] = {}
        # The ops that have no stack yet, by each of their results.
        self._homeless: dict[int, _Json] = {}

    def add(self, op: ir.Operation, outer_stack: int | None) -> int:
        stack, primitive = self._origin(op.location)
        entry: _Json = {"name": op.name}
        number = len(self._ops)
        self._ops.append(entry)
        if operands := [self._values[value] for value in op.operands]:
            entry["operands"] = operands
        if attributes := self._attributes_of(op):
            entry["attributes"] = attributes
        if primitive:
            entry["primitive"] = primitive
        inherited = outer_stack if stack is None else stack
        if inherited is not None:
            entry["stack"] = inherited
        if len(op.regions):
            entry["regions"] = [self._region(it, inherited) for it in op.regions]
        if results := [self._define(value) for value in op.results]:
            entry["results"] = results
        if stack is None:
            self._homeless.update(dict.fromkeys(results, entry))
        else:
            self._adopt(operands, stack)
        return number

    def finished(self, functions: list[int], argument_names: list[str]) -> _Json:
        frames: dict[Frame, int] = {}
        stacks = [
            [frames.setdefault(frame, len(frames)) for frame in stack]
            for stack in self._stacks
        ]
        return {
            "format": FORMAT,
            "types": [_type(it) for it in self._types],
            "values": self._types_of_values,
            "ops": self._ops,
            "functions": functions,
            "argument_names": argument_names,
            "frames": [frame._asdict() for frame in frames],
            "stacks": stacks,
        }

    def _adopt(self, operands: list[int], stack: int) -> None:
        """MLIR hoists constants and erases their locations, so each gets its first user's."""
        waiting = list(operands)
        while waiting:
            if (entry := self._homeless.pop(waiting.pop(), None)) is not None:
                entry["stack"] = stack
                waiting += entry.get("operands", ())

    def _region(self, region: ir.Region, stack: int | None) -> _Json:
        if not len(region.blocks):
            return {}
        (block,) = region.blocks
        return {
            "arguments": [self._define(value) for value in block.arguments],
            "ops": [self.add(op.operation, stack) for op in block.operations],
        }

    def _define(self, value: ir.Value[ir.Type]) -> int:
        self._values[value] = number = len(self._types_of_values)
        self._types_of_values.append(
            self._types.setdefault(value.type, len(self._types))
        )
        return number

    def _attributes_of(self, op: ir.Operation) -> dict[str, str]:
        found = {}
        attributes = op.attributes
        for index in range(len(attributes)):
            named = attributes[index]
            attribute = named.attr
            if (printed := self._attributes.get(attribute)) is None:
                printed = self._attributes[attribute] = _printed(attribute)
            found[named.name] = printed
        return found

    def _origin(self, location: ir.Location) -> tuple[int | None, str]:
        """Of ops that MLIR has merged into one, the first gives the stack."""
        key = location.attr
        if (origin := self._origins.get(key)) is None:
            printed = str(location)
            primitive, span = _PRIMITIVE.search(printed), _SPAN.search(printed)
            stack = self._stacks_by_span.get(span[0]) if span else None
            origin = self._origins[key] = (
                self._stacks.setdefault(stack, len(self._stacks)) if stack else None,
                primitive[1] if primitive else "",
            )
        return origin


def _body(op: ir.Operation) -> ir.Block:
    block: ir.Block = op.regions[0].blocks[0]
    return block


def _argument_names(module: ir.Operation) -> list[str]:
    """JAX gives each ref of the kernel its parameter's name as a location."""
    kernel = _body(module).operations[0].operation
    printed = (str(argument.location) for argument in _body(kernel).arguments)
    names = (re.fullmatch(r'loc\("([^"]*)"\)', it) for it in printed)
    return [_unescaped(name[1]) if name else "" for name in names]


def _unescaped(printed: str) -> str:
    """MLIR prints each byte that is not ASCII as a backslash and two digits."""
    raw = re.sub(
        rb"\\([0-9A-F]{2})", lambda it: bytes([int(it[1], 16)]), printed.encode()
    )
    return raw.decode(errors="replace")


def _span(frame: Frame) -> str:
    location = ir.Location.file(
        frame.file, frame.line, frame.column, frame.end_line, frame.end_column
    )
    return str(location).removeprefix("loc(").removesuffix(")")


def _printed(attribute: ir.Attribute) -> str:
    if (
        isinstance(attribute, ir.DenseElementsAttr)
        and not attribute.is_splat
        and len(attribute) > _LARGEST_CONSTANT
    ):
        return f"dense_resource<__elided__> : {attribute.type}"
    return str(attribute)


def _type(it: ir.Type) -> _Json:
    if isinstance(it, ir.VectorType):
        return {"kind": "vector", "shape": it.shape, "element": str(it.element_type)}
    if isinstance(it, ir.MemRefType):
        space = re.search(r"<(\w+)", str(it.memory_space))
        return {
            "kind": "memref",
            "shape": [size if size >= 0 else None for size in it.shape],
            "element": str(it.element_type),
            # Mosaic puts a memref that names no space in VMEM.
            "space": space[1] if space else "vmem",
        }
    return {"kind": "scalar", "element": str(it)}
