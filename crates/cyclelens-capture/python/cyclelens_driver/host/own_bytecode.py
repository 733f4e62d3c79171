"""Keeps the driver's bytecode between runs.

The driver is unpacked into a new folder each time, where Python would have to compile it
again. That takes as long as lowering a kernel.
"""

from __future__ import annotations

import _imp
import contextlib
import marshal
import os
import sys
from importlib.machinery import FileFinder, SourceFileLoader
from importlib.util import source_hash
from types import CodeType

# It names the folder. cyclelens sets it only on the user's own machine.
VARIABLE = "CYCLELENS_BYTECODE"
_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def install() -> None:
    if os.environ.get(VARIABLE):
        for folder, _, names in os.walk(_PACKAGE):
            if "__init__.py" in names:
                sys.path_importer_cache[folder] = FileFinder(folder, (_Loader, [".py"]))


class _Loader(SourceFileLoader):
    """Each module has one file for each version of Python. It starts with the source's hash."""

    def get_code(self, fullname: str) -> CodeType | None:
        if not (folder := os.environ.get(VARIABLE)):
            return super().get_code(fullname)
        source = self.get_data(self.path)
        header = source_hash(source)
        kept = os.path.join(folder, f"{fullname}.{sys.implementation.cache_tag}")
        with contextlib.suppress(OSError, EOFError, ValueError, TypeError):
            content = self.get_data(kept)
            if content.startswith(header):
                code: CodeType = marshal.loads(content[len(header) :])
                _imp._fix_co_filename(code, self.path)  # type: ignore[attr-defined]  # noqa: SLF001
                return code
        code = compile(source, self.path, "exec", dont_inherit=True, optimize=0)
        # This replaces the file in one step, and passes over a folder that it cannot write.
        self.set_data(kept, header + marshal.dumps(code))
        return code
