"""Repairs the lines of Triton 3.8 and 3.9 on NVIDIA.

LLVM gives each row of an inline assembly block a `.loc` of its own, one source line
further each time, so loads and waits land on later, unrelated lines. Blanking those
rows leaves the block on its own line, and changes no machine code.
"""

from __future__ import annotations

import re

from cyclelens_driver.host.patch import Original
from cyclelens_driver.triton import triton_internals

_BLOCK = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)
_LOCATION = re.compile(r"^[ \t]*\.loc\b.*$", re.MULTILINE)


def install() -> None:
    if triton_internals.make_ptx.exists():

        @triton_internals.make_ptx.around
        def _(original: Original[str], *args: object, **kwargs: object) -> str:
            ptx = original(*args, **kwargs)
            return _BLOCK.sub(lambda block: _LOCATION.sub("", block[0]), ptx)
