"""A kernel's jaxpr as plain ops, branches and loops, with its calls inlined.

Every value has one `Slot`, which nested bodies share with the code around them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var
from numpy.typing import NDArray

from cyclelens_driver.pallas.equations import Params, array_type

if TYPE_CHECKING:
    from jax.core import Atom, ShapedArray

_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_CALLS |= {"remat", "remat2", "checkpoint"}


# An array with an entry for each grid step, or a NumPy scalar that holds for them all.
PerStep: TypeAlias = NDArray[Any]


class CannotCount(Exception):
    """The kernel holds something that is not understood, or needs too much work."""


class Work:
    """Limits the work, in units of about one scalar op, the same on every machine."""

    def __init__(self, limit: int) -> None:
        self._left = limit

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise CannotCount("too much work")


@dataclass(eq=False, slots=True)
class Slot:
    # That of an array, a ref or a semaphore.
    aval: Any
    # It is None if it is not known.
    value: PerStep | None = None


@dataclass(eq=False, slots=True)
class Op:
    name: str
    ins: list[Slot]
    outs: list[Slot]
    params: Params
    has_effects: bool
    # JAX's record of the stack that it was traced in.
    traceback: Any = None


@dataclass(eq=False)
class Block:
    nodes: list[Node] = field(default_factory=list)
    results: list[Slot] = field(default_factory=list)


@dataclass(eq=False)
class Branch:
    index: Slot
    bodies: list[Block]
    outs: list[Slot]


@dataclass(eq=False)
class Loop:
    """It runs `length` times, or while `test` holds. Its results are its `carries`."""

    firsts: list[Slot]
    carries: list[Slot]
    body: Block
    length: int = 0
    test: Block | None = None
    # How many trips the code holds side by side.
    unroll: int = 1


Node = Op | Branch | Loop


def scalar(value: int, dtype: type[np.integer] = np.int64) -> PerStep:
    return cast(PerStep, dtype(value))


def build(jaxpr: Jaxpr, arguments: Sequence[Slot], work: Work) -> Block:
    block = Block()
    block.results = _inline(jaxpr, arguments, block.nodes, work)
    return block


def ops(block: Block) -> Iterator[Op]:
    """At every depth."""
    for node in block.nodes:
        if isinstance(node, Op):
            yield node
        else:
            for body in bodies(node):
                yield from ops(body)


def bodies(node: Branch | Loop) -> list[Block]:
    if isinstance(node, Branch):
        return node.bodies
    return [node.body] if node.test is None else [node.test, node.body]


def prune(
    block: Block, needs: Callable[[Op, set[Slot]], Sequence[Slot] | None], work: Work
) -> Block:
    """Keeps the ops that `needs` wants, and the branches and loops that they depend on.

    `needs` gets an op and the slots that are needed so far. It gives the slots that
    the op needs in turn, or None to drop the op.
    """
    needed = set(block.results)

    def inside(block: Block, outs: list[Slot]) -> Block:
        work.spend(1 + len(block.nodes) // 4)
        results = [r for r, o in zip(block.results, outs, strict=True) if o in needed]
        needed.update(results)
        kept = [new for node in reversed(block.nodes) if (new := keep(node))]
        return Block(kept[::-1], results)

    def keep(node: Node) -> Node | None:
        if isinstance(node, Op):
            slots = needs(node, needed)
            needed.update(slots or ())
            return None if slots is None else node
        if isinstance(node, Branch):
            kept = [inside(body, node.outs) for body in node.bodies]
            if not any(body.nodes or body.results for body in kept):
                return None
            needed.add(node.index)
            return Branch(node.index, kept, [o for o in node.outs if o in needed])
        while True:
            used = [at for at, carry in enumerate(node.carries) if carry in needed]
            body, test = inside(node.body, node.carries), node.test
            if not body.nodes and not used:
                return None
            if test is not None:
                needed.update(test.results)
                test = inside(test, test.results)
            if len(used) == sum(carry in needed for carry in node.carries):
                break
        firsts = [node.firsts[at] for at in used]
        needed.update(firsts)
        carries = [node.carries[at] for at in used]
        return replace(node, firsts=firsts, carries=carries, body=body, test=test)

    # A store is needed by a load that comes before it, in a loop or on a later step.
    while True:
        before = len(needed)
        pruned = inside(block, block.results)
        if len(needed) == before:
            return pruned


def without_unused(block: Block, work: Work) -> Block:
    """Drops the ops that change nothing, and whose results nothing uses."""

    def needs(op: Op, needed: set[Slot]) -> list[Slot] | None:
        has_effects = op.has_effects and op.name != "get"
        return op.ins if has_effects or not needed.isdisjoint(op.outs) else None

    return prune(block, needs, work)


def _inline(
    jaxpr: Jaxpr, arguments: Sequence[Slot], nodes: list[Node], work: Work
) -> list[Slot]:
    """Appends a jaxpr's nodes, and gives its results."""
    consts = getattr(jaxpr, "consts", ())
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    variables = [*jaxpr.constvars, *jaxpr.invars]
    # `run_scoped` passes what its body has closed over, and a call does not.
    if len(arguments) < len(variables):
        closed = zip(jaxpr.constvars, consts, strict=True)
        arguments = [*(_constant(v.aval, value) for v, value in closed), *arguments]
    slots: dict[Var, Slot] = dict(zip(variables, arguments, strict=True))
    work.spend(2 + len(jaxpr.eqns))

    def read(atom: Atom) -> Slot:
        if isinstance(atom, Literal):
            return _constant(array_type(atom.aval), atom.val)
        return slots[atom]

    for equation in jaxpr.eqns:
        outs = _add(equation, [read(atom) for atom in equation.invars], nodes, work)
        slots.update(zip(equation.outvars, outs, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _constant(aval: ShapedArray, value: object) -> Slot:
    is_scalar = aval.shape == () and isinstance(aval.dtype, np.dtype)
    return Slot(aval, np.asarray(value).astype(aval.dtype)[()] if is_scalar else None)


def _add(
    equation: JaxprEqn, ins: list[Slot], nodes: list[Node], work: Work
) -> list[Slot]:
    name, params = equation.primitive.name, equation.params
    outs = [Slot(variable.aval) for variable in equation.outvars]
    if name in _CALLS:
        called = params["call_jaxpr" if "call_jaxpr" in params else "jaxpr"]
        return _inline(called, ins, nodes, work)
    if name == "run_scoped":
        scratch = [Slot(variable.aval) for variable in params["jaxpr"].invars]
        return _inline(params["jaxpr"], [*ins, *scratch], nodes, work)
    if name == "cond":
        branches = [build(branch, ins[1:], work) for branch in params["branches"]]
        nodes.append(Branch(ins[0], branches, outs))
    elif name == "scan":
        nodes.append(_scan(params, ins, outs, work))
    elif name == "while":
        tested, fixed = params["cond_nconsts"], len(ins) - len(outs)
        test = build(params["cond_jaxpr"], [*ins[:tested], *outs], work)
        body = build(params["body_jaxpr"], [*ins[tested:fixed], *outs], work)
        nodes.append(Loop(ins[fixed:], outs, body, test=test))
    elif any(hasattr(value, "eqns") for value in params.values()):
        raise CannotCount(name)
    else:
        nodes.append(
            Op(
                name,
                ins,
                outs,
                params,
                bool(equation.effects),
                equation.source_info.traceback,
            )
        )
    return outs


def _scan(params: Params, ins: list[Slot], outs: list[Slot], work: Work) -> Loop:
    """Mosaic has only those scans that neither read nor stack a slice for each step."""
    fixed = len(ins) - len(outs)
    body = build(params["jaxpr"], [*ins[:fixed], *outs], work)
    # JAX marks a loop that is unrolled in full with 0.
    unroll = int(params["unroll"] or params["length"])
    return Loop(ins[fixed:], outs, body, params["length"], unroll=unroll)
