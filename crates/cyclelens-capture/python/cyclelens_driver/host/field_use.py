"""Tells from a kernel's bytecode which parts of its variables it reads.

Those values reach reports and committed baselines, and the rest of a configuration may hold
a secret.

    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] * config.sizes.scale + helper(table)

This reads `config.sizes.scale` and no other field. `table` is used whole, so which of its
fields are read depends on `helper`. For such a value, `mentions` gives the likely ones.
"""

from __future__ import annotations

import dataclasses
import dis
import enum
import functools
import inspect
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CodeType, FunctionType, MethodType, ModuleType

# The search for helpers stops after this many functions.
_MOST_FUNCTIONS = 200
# No more instructions than these are searched for the rest of `a.b[0].c`.
_LONGEST_CHAIN = 16


@dataclass
class Use:
    """How code uses a value."""

    # The attributes, keys and indices that it takes of it.
    parts: dict[object, Use] = field(default_factory=dict)
    # It does something else with it too, such as computing with it or passing it on.
    is_whole: bool = False


WHOLE = Use(is_whole=True)


def fields(value: object) -> dict[str, object] | None:
    """Returns None for a value that is not made of named fields."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {name: getattr(value, name) for name in value._fields}
    if isinstance(value, Mapping):
        return {key: item for key, item in value.items() if isinstance(key, str)}
    return None


def fields_read(
    named: Mapping[str, object], use: Use, mentioned: Container[str]
) -> Iterator[tuple[str, object, Use]]:
    """Yields the name, the value and the use of each of these fields that is read."""
    # A helper, a method or a property gets the whole object.
    is_passed_on = use.is_whole or not use.parts.keys() <= named.keys()
    for key in sorted(named):
        if key in use.parts:
            yield key, named[key], use.parts[key]
        # Another object may have a field of this name, so text must be in the code already.
        elif is_passed_on and all(it in mentioned for it in (key, *texts(named[key]))):
            yield key, named[key], WHOLE


def texts(value: object) -> list[str]:
    """Lists the strings in a plain value, or in a list of them."""
    if isinstance(value, (tuple, list)) and fields(value) is None:
        return [text for it in value if it is not value for text in texts(it)]
    is_text = isinstance(value, str) and not isinstance(value, enum.Enum)
    return [str(value)] if is_text else []


@functools.cache
def uses(code: CodeType) -> dict[object, Use]:
    """Returns the use of each variable that the code, or a function inside it, reads."""
    variables = Use()
    for inner in _codes(code):
        steps = [
            it for it in dis.get_instructions(inner) if it.opname != "EXTENDED_ARG"
        ]
        for at, step in enumerate(steps):
            names = _loaded(step, inner)
            for name in names:
                use = variables.parts.setdefault(name, Use())
                for key in (
                    _keys(steps[at + 1 : at + _LONGEST_CHAIN])
                    if name is names[-1]
                    else ()
                ):
                    use = use.parts.setdefault(key, Use())
                use.is_whole = True
    return variables.parts


def _globals_read(code: CodeType) -> frozenset[str]:
    """Names the globals that the code reads. One that it also assigns is a counter."""
    return _operands(code, "LOAD_GLOBAL") - _operands(code, "STORE_GLOBAL")


def mentions(
    function: FunctionType, values: Iterable[object], is_users: Callable[[str], bool]
) -> set[str]:
    """Lists the names and strings in the function, and in the user's code that it may call.

    `values` are those of its variables, and `is_users` tells the user's files.
    """
    words: set[str] = set()
    holders: set[object] = set()
    seen: set[FunctionType] = set()
    waiting = [function, *values]

    def is_new(it: FunctionType | None) -> bool:
        return it is not None and it not in seen and is_users(it.__code__.co_filename)

    while waiting and len(seen) < _MOST_FUNCTIONS:
        value = waiting.pop(0)
        if isinstance(value, functools.partial):
            waiting += [*value.args, *value.keywords.values()]
        holders.add(value if isinstance(value, (ModuleType, type)) else type(value))
        if (found := _function(value)) and is_new(found):
            seen.add(found)
            words |= _words(found.__code__)
            waiting += outer_variables(found).values()
        # A module's function, or an object's method, may be called if its name is mentioned.
        if not waiting:
            members = (
                it[word] for it in map(_members, holders) for word in words & it.keys()
            )
            waiting = [it for it in map(_function, members) if is_new(it)]
    return words


def outer_variables(function: FunctionType) -> dict[str, object]:
    """Returns the globals that the function reads, and the variables that it closes over."""
    known = function.__globals__
    found = {it: known[it] for it in _globals_read(function.__code__) if it in known}
    cells = function.__closure__ or ()
    for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            # The variable has not been assigned yet.
            continue
    return found


def _function(value: object) -> FunctionType | None:
    """Returns the function that calling or reading `value` runs."""
    if isinstance(value, (functools.partial, functools.cached_property)):
        return _function(value.func)
    if isinstance(value, property):
        return _function(value.fget)
    if isinstance(value, (MethodType, staticmethod, classmethod)):
        return _function(value.__func__)
    # Triton's `jit` keeps the function in this attribute.
    inner = inspect.getattr_static(value, "fn", None) if callable(value) else None
    return next((it for it in (value, inner) if isinstance(it, FunctionType)), None)


def _members(holder: object) -> Mapping[str, object]:
    if isinstance(holder, type):
        return {
            name: it for base in holder.__mro__[::-1] for name, it in vars(base).items()
        }
    return vars(holder)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _loaded(step: dis.Instruction, code: CodeType) -> tuple[str, ...]:
    if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
        return (step.argval,)
    if "LOAD_FAST" not in step.opname:
        return ()
    # Python 3.13 joins two instructions in one, and loads a cell this way to make a closure.
    names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return tuple(it for it in names if it not in code.co_cellvars + code.co_freevars)


def _keys(steps: list[dis.Instruction]) -> Iterator[object]:
    """Yields the attributes and constant subscripts with which these instructions begin."""
    rest = iter(steps)
    for step in rest:
        if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            after = next(rest, step)
            is_subscript = after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"
            if not (is_subscript and isinstance(step.argval, (str, int))):
                return
        elif step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            return
        yield step.argval


@functools.cache
def _operands(code: CodeType, *operations: str) -> frozenset[str]:
    steps = (step for inner in _codes(code) for step in dis.get_instructions(inner))
    return frozenset(step.argval for step in steps if step.opname in operations)


def _words(code: CodeType) -> set[str]:
    constants = [it for inner in _codes(code) for it in inner.co_consts]
    constants += [
        it
        for group in constants
        if isinstance(group, (tuple, frozenset))
        for it in group
    ]
    strings = {it for it in constants if isinstance(it, str)}
    # `**options` hands its keys to parameters of these names.
    strings.update(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    return strings | _operands(code, "LOAD_ATTR", "LOAD_METHOD")
