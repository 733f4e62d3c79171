"""Watches the user's code, and tells when it is about to do what may affect a library.

Until then, it makes no difference whether a later import came before that code or after it.
Three rules see to that. The code calls only its own functions and those that are listed
here. It sets attributes only on its own objects. And it touches none of a library's
mutable objects, apart from the few that are among a step's conditions.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import inspect
import itertools
import operator
import os
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from cyclelens_driver.host import log, paths
from cyclelens_driver.warm import jax_settings
from cyclelens_driver.warm.plan import MOCKS

# Python keeps the numbers below and above this one for debuggers, profilers and the like.
_TOOL = 4
# Watching is slow, so an opening that computes a lot is ended.
_MOST_INSTRUCTIONS = 20_000
_UNKNOWN = object()

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_CONTAINERS = (tuple, list, dict, set, frozenset)
# No function or class of these modules changes anything but its own arguments.
_PURE_MODULES = {
    *("argparse", "collections", "dataclasses", "enum", "genericpath"),
    *("itertools", "math", "posixpath", "re", "textwrap", "typing"),
}
_HARMLESS_CALLS = {
    "abc": "abstractmethod",
    "builtins": """__build_class__ __import__ abs all any bool bytes callable classmethod
        dict divmod enumerate float format frozenset hasattr int isinstance issubclass len
        list max min object pow print property range repr reversed round set slice sorted
        staticmethod str sum tuple zip""",
    "contextlib": "contextmanager",
    "functools": "cache cached_property lru_cache partial total_ordering wraps",
    "importlib": "import_module",
    "json": "dumps loads",
    "logging": "getLogger",
    "os": "chdir cpu_count fspath getcwd getenv",
    "pathlib": """Path Path.absolute Path.as_posix Path.exists Path.expanduser Path.is_dir
        Path.is_file Path.joinpath Path.read_text Path.resolve Path.with_name""",
    "time": "monotonic perf_counter time",
    "warnings": "filterwarnings simplefilter",
    "numpy": "dtype finfo iinfo",
    "jax": """ShapeDtypeStruct config.update custom_jvp custom_jvp.defjvp custom_vjp
        custom_vjp.defvjp jit named_call""",
    "jax.numpy": "finfo iinfo",
    "jax.tree_util": "register_dataclass register_pytree_node_class register_static",
}
# Of an object that has no name, only these attributes and its methods may be read.
_PLAIN_ATTRIBUTES = {"eps", "max", "min", "name", "parent", "parents", "stem"}


def is_possible() -> bool:
    return sys.monitoring.get_tool(_TOOL) is None


class Watch:
    def __init__(self, on_code: Callable[[], bool], end: Callable[[str], None]) -> None:
        """`on_code` precedes each instruction, and says whether to go on. `end` gets a reason."""
        self._on_code, self._end = on_code, end
        self._codes: list[CodeType] = []
        self._instructions: dict[CodeType, dict[int, dis.Instruction]] = {}
        self._budget = _MOST_INSTRUCTIONS
        # What the last instruction has left on the stack, if it has loaded a name or an attribute.
        self._top: object = _UNKNOWN
        # A class statement is evaluating its bases.
        self._is_in_bases = False
        monitoring = sys.monitoring
        monitoring.use_tool_id(_TOOL, "cyclelens")
        monitoring.register_callback(_TOOL, monitoring.events.CALL, self._hear_call)
        monitoring.register_callback(
            _TOOL, monitoring.events.INSTRUCTION, self._hear_instruction
        )

    def add(self, code: CodeType) -> None:
        events = sys.monitoring.events
        sys.monitoring.set_local_events(_TOOL, code, events.CALL | events.INSTRUCTION)
        self._codes.append(code)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.add(constant)

    def close(self) -> None:
        for code in self._codes:
            sys.monitoring.set_local_events(_TOOL, code, 0)
        sys.monitoring.free_tool_id(_TOOL)

    def _hear_call(
        self, code: CodeType, offset: int, function: object, first: object
    ) -> None:
        if function is builtins.__build_class__:
            self._is_in_bases = False
        self._judge(sys._getframe(1), lambda: _is_harmless_call(function, first))

    def _hear_instruction(self, code: CodeType, offset: int) -> None:
        frame = sys._getframe(1)
        self._judge(
            frame,
            lambda: self._on_code() and self._is_harmless_instruction(frame, offset),
        )

    def _judge(self, frame: FrameType, is_harmless: Callable[[], bool]) -> None:
        with log.survive("the program's opening ends early", "info"):
            if is_harmless():
                return
        self._end(f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}")

    def _is_harmless_instruction(self, frame: FrameType, offset: int) -> bool:
        if (table := self._instructions.get(frame.f_code)) is None:
            table = {it.offset: it for it in dis.get_instructions(frame.f_code)}
            self._instructions[frame.f_code] = table
        instruction = table[offset]
        name, argument = instruction.opname, instruction.argval
        if name == "EXTENDED_ARG":
            return True
        owner, self._top = self._top, _UNKNOWN
        self._budget -= 1
        if name in ("STORE_ATTR", "DELETE_ATTR"):
            return is_own(owner)
        if name == "LOAD_ATTR":
            # The lowest bit says that the attribute is about to be called.
            return self._may_read(owner, argument, bool((instruction.arg or 0) & 1))
        if name == "LOAD_BUILD_CLASS":
            self._is_in_bases = True
        elif name in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF") or (
            "LOAD_FAST" in name or "LOAD_FROM_DICT" in name
        ):
            # One instruction may load two variables.
            names = argument if isinstance(argument, tuple) else (argument,)
            is_global = name == "LOAD_GLOBAL"
            values = [_variable(frame, it, is_global) for it in names]
            self._top = _UNKNOWN if name.startswith("STORE") else values[-1]
            return all(self._may_hold(it, _is_in_a_library) for it in values)
        return self._budget > 0

    def _may_read(self, owner: object, name: str, is_called: bool) -> bool:
        if owner is _UNKNOWN:
            return is_called or name in _PLAIN_ATTRIBUTES
        value = inspect.getattr_static(owner, name, _UNKNOWN)
        if value is _UNKNOWN:
            return False
        is_library = _is_module(owner) or callable(owner)
        if is_own(owner) or not is_library:
            # What a descriptor will give is not known.
            self._top = _UNKNOWN if hasattr(type(value), "__get__") else value
            return self._may_hold(value, _is_in_a_library)
        self._top = value
        # A later import may change a class's constants, and only a module's are hidden.
        if not _is_module(owner) and not (callable(value) or _is_member(value)):
            return False
        return self._may_hold(value, lambda _: True)

    def _may_hold(self, value: object, is_shared: Callable[[object], bool]) -> bool:
        if self._is_in_bases and issubclass(type(value), type):
            # A library may keep a list of its classes' subclasses.
            return not any(map(_is_installed, value.__mro__))  # type: ignore[attr-defined]
        conditions = (
            os.environ,
            sys.path,
            sys.argv,
            sys.modules,
            jax_settings.config(),
        )
        return (
            value is _UNKNOWN
            or _is_immutable(value)
            or _is_module(value)
            or (callable(value) and not hasattr(type(value), "__setitem__"))
            or any(value is it for it in conditions)
            or not is_shared(value)
        )


def is_own(value: Any) -> bool:
    """Whether it is one of the user's modules, functions or classes, or an object of such a class."""
    if type(value) is FunctionType:
        return paths.is_own(value.__code__.co_filename)
    if not _is_module(value):
        kind = value if issubclass(type(value), type) else type(value)
        module = sys.modules.get(kind.__module__)
        return _is_module(module) and is_own(module)
    members = vars(value)
    files = [it] if (it := members.get("__file__")) else members.get("__path__", ())
    return members.get("__name__") == "__main__" or any(map(paths.is_own, files))


def _is_harmless_call(function: Any, first: object) -> bool:
    if type(function) is functools.partial:
        has_any = function.args or function.keywords
        return _is_harmless_call(function.func, None if has_any else first)
    if type(function) is MethodType:
        function, first = function.__func__, function.__self__
    if is_own(function) or _is_listed(function):
        return True
    if any(function is _member("unittest.mock", name) for name in MOCKS):
        return first is sys.monitoring.MISSING
    if type(function) is FunctionType:
        is_method = getattr(type(os.environ), function.__name__, None) is function
        # `functools.wraps` gives a function another's module, so its globals tell.
        module = function.__globals__.get("__name__")
        is_decorator = module == "functools" and "<locals>" in function.__qualname__
        is_decorator |= function is functools.update_wrapper
        return (is_method and first is os.environ) or (
            is_decorator or module in _PURE_MODULES
        )
    # Such a container is the user's or a condition, since no other may be touched.
    receiver = getattr(function, "__objclass__", None) or type(
        getattr(function, "__self__", _UNKNOWN)
    )
    if receiver in (*_IMMUTABLE, *_CONTAINERS) and receiver is not type(None):
        return True
    return getattr(function, "__module__", None) in _PURE_MODULES


def _is_listed(function: object) -> bool:
    return any(
        _member(module, name) is function
        for module, names in _HARMLESS_CALLS.items()
        for name in names.split()
    )


def _member(module: str, path: str) -> object:
    """It is unknown while the module is not imported."""
    first, _, second = path.partition(".")
    found = getattr(sys.modules.get(module), "__dict__", {}).get(first, _UNKNOWN)
    return getattr(found, second, _UNKNOWN) if second else found


def _variable(frame: FrameType, name: str, is_global: bool) -> object:
    scopes = [frame.f_globals, frame.f_builtins]
    for scope in scopes if is_global else [frame.f_locals, *scopes]:
        if name in scope:
            return scope[name]
    return _UNKNOWN


def _is_module(value: object) -> bool:
    return issubclass(type(value), ModuleType)


def _is_member(value: object) -> bool:
    return issubclass(type(value), enum.Enum)


def _is_installed(kind: type) -> bool:
    file = _member(kind.__module__, "__file__")
    return isinstance(file, str) and paths.is_installed(file)


def _is_immutable(value: Any) -> bool:
    if issubclass(type(value), (tuple, frozenset)):
        return all(_is_immutable(it) or callable(it) for it in value)
    is_annotation = type(value).__module__ == "typing" or isinstance(
        value, type(int | str)
    )
    return type(value) in _IMMUTABLE or _is_member(value) or is_annotation


def _is_in_a_library(value: object) -> bool:
    """Whether a library's module has it too, as after `from library import SETTINGS`."""
    return any(
        any(map(operator.is_, itertools.repeat(value), vars(module).values()))
        and not is_own(module)
        for module in sys.modules.values()
        if _is_module(module)
    )
