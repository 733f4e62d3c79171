"""Runs the driver for a cyclelens on another machine, and sends back what it made.

It is read from standard input by the machine's own `python3`, so it keeps to the
standard library and to old syntax. It leaves nothing behind, except what a captured
program wrote and cyclelens has not received.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

# Data is sent in pieces, so that no encoded line is longer than cyclelens reads at once.
PIECE = 8192
# A sign of life goes out this often, in seconds.
HEARTBEAT = 1
# With fewer bytes free than this, a folder counts as full.
LEAST_FREE = 1 << 20
# If a program writes more than this, it all stays here, since the link is a slow way to copy.
MOST_MEBIBYTES = 256
# Python and pytest write these folders by themselves.
CACHES = ("__pycache__", ".pytest_cache")
# After these events, cyclelens reads the files of a kernel or of a program.
FOLDERS = {"ready": "kernels", "error-wanted": "kernels", "program-ready": "programs"}
_lock = threading.RLock()
# cyclelens's answers to the last message. Only `#received` says that it has everything.
_answers: queue.Queue[bytes] = queue.Queue()
_sent = [0]
# The size and the time of each file of the capture, as it was sent.
_sent_files: dict[Path, tuple[int, int]] = {}


@dataclass(frozen=True)
class DriverFile:
    name: str
    text: str


@dataclass(frozen=True)
class Job:
    """The twin of the struct in `src/remote/agent.rs`."""

    # The driver's request, without the folders that are chosen here.
    request: dict[str, Any]
    python: str
    # After this many seconds without a line from cyclelens, the link counts as lost.
    patience: int
    # The user's `LIBTPU_INIT_ARGS`.
    libtpu_flags: str
    driver: list[DriverFile]
    # The workspace's files in base 64, by path.
    files: dict[str, str]

    @property
    def may_write(self) -> bool:
        """An estimate holds back the program's writes, except in folders that the user names."""
        task = self.request["task"]
        return "recording" in task or bool(task["estimate"]["writable"])


def read_job() -> Job:
    fields = json.loads(sys.stdin.readline())
    return Job(driver=[DriverFile(**file) for file in fields.pop("driver")], **fields)


def send(kind: str, value: Any) -> None:
    with _lock:
        print("@cyclelens " + json.dumps({kind: value}), flush=True)
        _sent[0] += 1


def send_file(kind: str, name: str, path: Path) -> None:
    with path.open("rb") as file:
        while True:
            is_first, piece = file.tell() == 0, file.read(4 * PIECE)
            text = base64.b64encode(piece).decode()
            send(kind, {"name": name, "base64": text, "is_first": is_first})
            if len(piece) < 4 * PIECE:
                return


def send_output(output: Path, folder: Path) -> None:
    """Sends the capture's files in `folder`, as far as they are new or have changed."""
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            status = path.stat()
            if _sent_files.get(path) != (status.st_size, status.st_mtime_ns):
                _sent_files[path] = status.st_size, status.st_mtime_ns
                send_file("file", str(path.relative_to(output)), path)


def send_events(lines: str, output: Path) -> None:
    """The files that an event speaks of arrive before it does."""
    pattern = r'^{"event": "(' + "|".join(FOLDERS) + r')", "number": (\d+)'
    named = re.findall(pattern, lines, re.MULTILINE)
    for event, number in named:
        send_output(output, output / FOLDERS[event] / number)
    # cyclelens must neither read a kernel that lacks a file, nor miss a question.
    if named:
        send_count()
    for start in range(0, len(lines), PIECE):
        send("events", lines[start : start + PIECE])
    if named:
        send_count()


def send_count() -> None:
    with _lock:
        send("count", _sent[0])


def relay(stream: IO[bytes]) -> None:
    for line in iter(lambda: stream.readline(PIECE), b""):
        send("output", line.decode(errors="replace").rstrip())


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def main() -> None:
    threading.Thread(target=beat, daemon=True).start()
    job = read_job()
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(1))
    home = Path(tempfile.mkdtemp(prefix="cyclelens-")).resolve()
    is_delivered = False
    try:
        is_delivered = serve(job, home)
    finally:
        is_needed = job.may_write and not is_delivered
        is_needed = is_needed and bool(written(job, home) or files_in(home / "output"))
        shutil.rmtree(home / "driver" if is_needed else home, ignore_errors=True)


def serve(job: Job, home: Path) -> bool:
    """Runs the job. Returns whether cyclelens now has all that is worth keeping."""
    root, output, driver = home / "workspace", home / "output", home / "driver"
    unpack(job, root, output, driver)
    log = driver / "events.jsonl"
    python = find_python(job.python)
    if job.may_write:
        send("folder", str(home))
    code = follow(start(python, driver, job.libtpu_flags), log, output, job.patience)
    if shutil.disk_usage(home).free < LEAST_FREE:
        sys.exit(
            f"its temporary folder {home.parent} is full. Make room, or set TMPDIR"
        )
    send_output(output, output)
    named = {json.loads(name) for name in re.findall(r'"[^"]*\.py"', log.read_text())}
    for name in sorted(named - job.files.keys()):
        if (root / name).is_file():
            send_file("source", name, root / name)
    is_all_sent = not job.may_write or send_written(job, home)
    send("ended", {"code": code, "sent": _sent[0]})
    with contextlib.suppress(queue.Empty):
        return _answers.get(timeout=job.patience) == b"#received" and is_all_sent
    return False


def send_written(job: Job, home: Path) -> bool:
    """Sends the files that the program wrote, and returns whether that was all of them."""
    root, paths = home / "workspace", written(job, home)
    names = {path: os.path.relpath(path, root) for path in paths}
    plain = [path for path in paths if can_send(path, names[path])]
    if sum(path.stat().st_size for path in plain) > MOST_MEBIBYTES << 20:
        send("left", f"it is over {MOST_MEBIBYTES} MiB")
        return False
    for path in plain:
        send_file("written", names[path], path)
    others = sorted(set(paths) - set(plain))
    if others:
        send("left", f"{names[others[0]]!a} is not a plain file of the workspace")
    return not others


def can_send(path: Path, name: str) -> bool:
    is_plain = path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
    return is_plain and name.isprintable() and not name.startswith("../")


def written(job: Job, home: Path) -> list[Path]:
    """Lists what the program has created or changed, in its workspace or beside it."""
    root = home / "workspace"
    ours = (home / "driver", home / "output", root / job.request["generated"])
    uploads = {root / name: text for name, text in job.files.items()}
    spellings = {root / unicodedata.normalize("NFC", name) for name in job.files}

    def is_as_sent(path: Path) -> bool:
        if path not in uploads:
            return path in spellings and path.is_symlink()
        sent = base64.b64decode(uploads[path])
        is_as_long = path.is_file() and path.stat().st_size == len(sent)
        return is_as_long and path.read_bytes() == sent

    return [path for path in files_in(home, ours) if not is_as_sent(path)]


def files_in(top: Path, skipped: tuple[Path, ...] = ()) -> list[Path]:
    """Lists all but folders and caches. A link is listed, and not followed."""
    found: list[Path] = []
    for path in sorted(top.iterdir()) if top.is_dir() else []:
        if path.is_symlink() or not path.is_dir() or not os.access(path, os.R_OK):
            found.append(path)
        elif path not in skipped and path.name not in CACHES:
            found += files_in(path, skipped)
    return found


def unpack(job: Job, root: Path, output: Path, driver: Path) -> None:
    for name, text in job.files.items():
        write(root / name, base64.b64decode(text))
    for name in job.files:
        # macOS finds a file under either of Unicode's spellings, and Python imports the composed one.
        composed = root / unicodedata.normalize("NFC", name)
        if not composed.exists():
            composed.parent.mkdir(parents=True, exist_ok=True)
            composed.symlink_to(root / name)
    for file in job.driver:
        write(driver / file.name, file.text.encode())
    request = dict(job.request, root=str(root), output=str(output))
    write(driver / "request.json", json.dumps(request).encode())
    write(driver / "events.jsonl", b"")
    (root / request["directory"]).mkdir(parents=True, exist_ok=True)
    output.mkdir()


def find_python(python: str) -> str:
    python = os.path.expanduser(python)
    python = os.path.join(python, "bin/python") if os.path.isdir(python) else python
    if shutil.which(python) is None:
        sys.exit(f"there is no Python at `{python}` there; set `runnerPython`")
    return os.path.abspath(python) if "/" in python else python


def start(python: str, driver: Path, libtpu_flags: str) -> subprocess.Popen[bytes]:
    environment = dict(os.environ)
    if libtpu_flags:
        # This machine's own flags stay, except where the user's give another value.
        given = {flag.partition("=")[0] for flag in libtpu_flags.split()}
        own = environment.get("LIBTPU_INIT_ARGS", "").split()
        kept = [flag for flag in own if flag.partition("=")[0] not in given]
        environment["LIBTPU_INIT_ARGS"] = " ".join([*kept, libtpu_flags])
    return subprocess.Popen(
        [python, "-u", "start.py"],
        cwd=driver,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def follow(
    child: subprocess.Popen[bytes], log: Path, output: Path, patience: int
) -> int:
    """Sends the driver's output and events until it ends, and returns its exit code."""

    def kill() -> None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)

    heard = [time.monotonic()]

    def obey() -> None:
        # Each order is a comment to a shell, in case a runner that reconnects gives it to one.
        with open(0, "rb", buffering=0, closefd=False) as orders:
            for line in orders:
                heard[0] = time.monotonic()
                order, _, argument = line.rstrip().partition(b" ")
                if order == b"#stop":
                    write(log.with_name("stop"), b"interrupted")
                elif order == b"#answer":
                    question, _, text = argument.partition(b" ")
                    write(output / "answer.part", base64.b64decode(text))
                    (output / "answer.part").replace(
                        output / f"answer-{int(question)}.json"
                    )
                elif order == b"#input":
                    inputs.put(base64.b64decode(argument))
                elif order in (b"#received", b"#damaged"):
                    _answers.put(order)
        kill()
        _answers.put(b"")

    def feed(stream: IO[bytes]) -> None:
        with contextlib.suppress(OSError), stream:
            for piece in iter(inputs.get, b""):
                stream.write(piece)
                stream.flush()

    inputs: queue.Queue[bytes] = queue.Queue()
    threading.Thread(target=obey, daemon=True).start()
    threading.Thread(target=feed, args=(child.stdin,), daemon=True).start()
    reader = threading.Thread(target=relay, args=(child.stdout,), daemon=True)
    reader.start()
    try:
        unsent = ""
        with log.open() as events:
            while True:
                code, text = child.poll(), events.read()
                if text:
                    lines, end, unsent = (unsent + text).rpartition("\n")
                    send_events(lines + end, output)
                elif code is None:
                    if time.monotonic() - heard[0] > patience:
                        kill()
                    time.sleep(0.02)
                else:
                    break
    finally:
        kill()
    reader.join(5)
    return code


def beat() -> None:
    while True:
        # This is not counted among the messages, and `print` would hold a lock at the exit.
        with _lock:
            os.write(1, b'@cyclelens "alive"\n')
        time.sleep(HEARTBEAT)


main()
