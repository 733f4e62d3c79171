"""Runs a notebook's cells in order, with the line numbers of its joined text."""

from __future__ import annotations
import __future__

import ast
import functools
import importlib
import importlib.util
import inspect
import io
import linecache
import os
import re
import sys
from types import CodeType, ModuleType
from typing import Any

from cyclelens_driver.host import paths, reads
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol.request import SCRATCH, Cell, Notebook

# IPython would run the code of these many times, or under another file's name.
_TIMING = re.compile(
    r"(\s*(?:[\w, ]+=\s*)?)(%%?(?:timeit|time|prun)\b(?:\s+-[nrpls]\s*\w+|\s+--?[a-z-]+)*\s*)(.*)"
)
_MAGIC = re.compile(r"(\s*)((?:[\w.,\s]+=\s*)?[%!].*|\?.*|[\w.*]+\?\??)")
_COMPOUND = re.compile(r"(for|while|with|if)\b")
_RUN_MAGIC = "_cyclelens_magic"


def run(path: str, notebook: Notebook, reporter: Reporter) -> None:
    # Tracebacks and Triton read the source through this cache.
    lines = io.StringIO(notebook.text).readlines()
    linecache.cache[path] = (len(notebook.text), None, lines, path)
    # Jupyter starts a notebook in its own folder.
    os.chdir(os.path.dirname(path))
    sys.path.insert(0, "")
    main = sys.modules["__main__"] = ModuleType("__main__")
    shell = functools.cache(lambda: _shell(reporter))

    def run_magic(text: str) -> None:
        caller = sys._getframe(1)
        exec(shell().transform_cell(text), caller.f_globals, caller.f_locals)

    vars(main).update({_RUN_MAGIC: run_magic, "get_ipython": shell, "display": print})
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for cell in notebook.cells:
        code = _compile(path, cell, flags)
        flags |= code.co_flags & __future__.annotations.compiler_flag
        result = eval(code, vars(main))
        if inspect.iscoroutine(result):
            importlib.import_module("asyncio").run(result)


def _compile(path: str, cell: Cell, flags: int) -> CodeType:
    """A line is taken for a magic only once Python has refused it."""
    lines = [""] * (cell.first_line - 1) + cell.text.split("\n")
    filled = [at for at, line in enumerate(lines) if line.strip()]
    if filled and lines[filled[0]].startswith("%%capture"):
        lines[filled.pop(0)] = ""
    head = filled[0] if filled else 0
    if lines[head].startswith("%%") and not _TIMING.fullmatch(lines[head]):
        magic = "\n".join(lines[head:])
        lines[head:] = [f"{_RUN_MAGIC}({magic!r})"]
    elif head > 0 and lines[head][0] in " \t" and lines[head].strip()[0] != "#":
        # Jupyter accepts a cell that is indented as a whole.
        lines[head - 1] = "if True:"
    while True:
        try:
            code: CodeType = compile(
                "\n".join(lines), path, "exec", flags, dont_inherit=True
            )
            return code
        except SyntaxError as error:
            at = (error.lineno or 0) - 1
            if not (0 <= at < len(lines) and _replace_magic(lines, at)):
                # Python has quoted the notebook's JSON, since that is what is on disk.
                error.text = lines[at] if 0 <= at < len(lines) else None
                raise


def _replace_magic(lines: list[str], at: int) -> bool:
    """Turns a magic into Python, and keeps the user's code in its place."""
    if timing := _TIMING.fullmatch(lines[at]):
        before, magic, code = timing.groups()
        filler = ("" if before.strip() else "0;").ljust(len(magic))
        # A loop must start its line, so only there do the columns move.
        lines[at] = before + ("" if _COMPOUND.match(code) else filler) + code
        return True
    found = _MAGIC.fullmatch(lines[at])
    if found is None:
        return False
    indent, magic = found.groups()
    for below in range(at + 1, len(lines)):
        if not magic.endswith("\\"):
            break
        magic, lines[below] = f"{magic}\n{lines[below]}", ""
    lines[at] = f"{indent}{_RUN_MAGIC}({magic!r})"
    return True


def _shell(reporter: Reporter) -> Any:
    if importlib.util.find_spec("IPython") is None:
        raise ModuleNotFoundError(
            f"this magic needs IPython. Run `{sys.executable} -m pip install ipython`"
        )
    shells = importlib.import_module("IPython.core.interactiveshell")
    config = importlib.import_module("traitlets.config").Config()
    config.HistoryManager.enabled = False
    main, folder = sys.modules["__main__"], SCRATCH / "ipython"
    folder.mkdir(exist_ok=True)
    shell = shells.InteractiveShell.instance(
        config=config, ipython_dir=str(folder), user_module=main, user_ns=vars(main)
    )
    # `%matplotlib` asks for an event loop, and there is no window to serve.
    shell.enable_gui = lambda gui=None: None
    run_file = shell.safe_execfile

    # `%run` would print an exception and go on, and its file would not count as a source.
    def run_strictly(file: str, *namespaces: object, **options: object) -> None:
        file = os.path.abspath(file)
        if name := paths.workspace_module(file):
            reads.note_script(reporter, name, file)
        run_file(file, *namespaces, **options | {"raise_exceptions": True})

    def refuse(file: str, **_: object) -> None:
        raise NotImplementedError(
            f"`%run` cannot run {file}. Move its code to a .py file"
        )

    shell.safe_execfile, shell.safe_execfile_ipy = run_strictly, refuse
    return shell
