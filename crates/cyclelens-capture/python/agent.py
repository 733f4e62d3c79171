"""Runs the driver for a cyclelens on another machine, and sends back what it made.

It is read from standard input by the machine's own `python3`, so it keeps to the
standard library and to old syntax. It leaves nothing behind.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import IO, Any

# Keeps a line, once encoded, below what the other side reads at once.
PIECE = 8192
_lock = threading.Lock()
_sent = [0]


def send(kind: str, value: Any) -> None:
    with _lock:
        print("@cyclelens " + json.dumps({kind: value}), flush=True)
        _sent[0] += 1


def send_file(kind: str, name: str, path: Path) -> None:
    with path.open("rb") as file:
        while True:
            piece = file.read(4 * PIECE)
            send(kind, [name, base64.b64encode(piece).decode()])
            if len(piece) < 4 * PIECE:
                return


def relay(stream: IO[bytes]) -> None:
    for line in iter(lambda: stream.readline(PIECE), b""):
        send("output", line.decode(errors="replace").rstrip())


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def serve(job: dict[str, Any], home: Path) -> None:
    root, output, driver = home / "workspace", home / "output", home / "driver"
    for name, text in job["files"].items():
        write(root / name, base64.b64decode(text))
    for name, text in job["driver"].items():
        write(driver / name, text.encode())
    request = dict(job["request"], root=str(root), output=str(output))
    write(driver / "request.json", json.dumps(request).encode())
    write(driver / "events.jsonl", b"")
    (root / request["directory"]).mkdir(parents=True, exist_ok=True)
    output.mkdir()

    python = os.path.expanduser(job["python"])
    python = os.path.join(python, "bin/python") if os.path.isdir(python) else python
    if shutil.which(python) is None:
        sys.exit(f"there is no Python at `{python}` there; set `runnerPython`")
    child = subprocess.Popen(
        [os.path.abspath(python) if "/" in python else python, "-u", "start.py"],
        cwd=driver,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    def kill() -> None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)

    def end_with_connection() -> None:
        os.read(0, 1)
        kill()

    threading.Thread(target=end_with_connection, daemon=True).start()
    reader = threading.Thread(target=relay, args=(child.stdout,), daemon=True)
    reader.start()
    log = driver / "events.jsonl"
    try:
        with log.open() as events:
            while True:
                code, text = child.poll(), events.read(PIECE)
                if text:
                    send("events", text)
                elif code is None:
                    time.sleep(0.02)
                else:
                    break
    finally:
        kill()
    reader.join(5)

    for path in sorted(output.rglob("*")):
        if path.is_file():
            send_file("file", str(path.relative_to(output)), path)
    named = {json.loads(name) for name in re.findall(r'"[^"]*\.py"', log.read_text())}
    for name in sorted(named - job["files"].keys()):
        if (root / name).is_file():
            send_file("source", name, root / name)
    send("ended", [code, _sent[0]])


with tempfile.TemporaryDirectory(prefix="cyclelens-") as folder:
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(1))
    serve(json.loads(sys.stdin.readline()), Path(folder).resolve())
