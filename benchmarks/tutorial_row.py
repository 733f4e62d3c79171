"""Launches the tutorial's kernel. Usage: tutorial_row.py BUFFERS, for its left operand."""

import sys
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/buffering.py"

if __name__ == "__main__":
    text = EXAMPLE.read_text().replace("Buffered(1)", f"Buffered({sys.argv[1]})", 1)
    exec(compile(text, EXAMPLE, "exec"), {"__name__": "__main__"})
