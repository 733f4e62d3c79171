"""The language server's part of the speed benchmark, through the tests' client."""

import itertools
import shutil
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import overhead
from lsp_client import Client
from support import ATTENTION, CAPTURE, Workspace, line_of
from timing import in_turns

TEXT: str = ATTENTION.read_text()
DEF, DOT = line_of(TEXT, "def flash"), line_of(TEXT, "s = jnp.dot")


def bare_compile(python: str, case: str, folder: Path) -> Callable[[], None]:
    return partial(overhead.compile_bare, python, case, folder / "dump")


def until(look: Callable[[], object]) -> None:
    while not look():
        time.sleep(0.005)


def padded(lines: int) -> str:
    helpers = (
        f"def helper_{n}(x):\n    y = x * {n}\n    return y\n\n\n"
        for n in range(lines // 5)
    )
    return TEXT + "".join(helpers)


def keystrokes(client: Any, path: Path, count: int = 1000) -> list[float]:
    """Milliseconds from an edit to its hints, and for a hover: each one's 99th percentile."""
    hints, hovers, row = [], [], len(TEXT.split("\n")) + 10
    for number in range(count):
        start = time.perf_counter()
        client.edit(path, (row, 0), (row, number % 2), "" if number % 2 else " ")
        assert client.raw_hints(path)
        middle = time.perf_counter()
        assert client.hover(path, DOT)
        hints.append(middle - start)
        hovers.append(time.perf_counter() - middle)
    return [statistics.quantiles(times, n=100)[98] * 1000 for times in (hints, hovers)]


def process_figure(client: Any, file: str, fields: slice) -> int:
    text = Path(f"/proc/{client.process.pid}/{file}").read_text()
    return sum(map(int, text.split()[fields]))


def start_server(folder: Path, **settings: object) -> tuple[Any, Any, Path]:
    """Returns a client that shows the recorded attention kernel, its workspace and the file."""
    workspace = Workspace(folder)
    path = workspace.add_recorded_capture()
    client = Client(workspace, **settings)
    client.open(path)
    until(lambda: client.hints(path))
    return client, workspace, path


def measure_requests(folder: Path) -> None:
    client, workspace, path = start_server(folder)
    typing(client, path)
    resting(client, workspace, path)
    client.close()


def measure_save(python: str, folder: Path) -> None:
    client, _, path = start_server(
        folder, python=python, engine="compile", estimateOnSave=True
    )
    factors = itertools.count(2)

    def save() -> None:
        client.save(path, TEXT.replace("HEAD**-0.5", f"{next(factors)}.5"))
        until(
            lambda: "·" in (label := client.hints(path).get(DEF, ""))
            and "date" not in label
        )

    ours, theirs = in_turns(7, save, bare_compile(python, "attention", folder))
    ratio = ours.seconds / theirs.seconds
    print(
        f"save to fresh hints: {ours.seconds:.2f} s, {ratio:.2f} times the bare compile"
    )
    client.close()


def typing(client: Any, path: Path) -> None:
    def show(lines: int, state: str) -> None:
        change = {"text": padded(lines)}
        document = {"uri": path.as_uri(), "version": 2}
        client.notify(
            "textDocument/didChange", textDocument=document, contentChanges=[change]
        )
        hints, hover = keystrokes(client, path)
        print(
            f"{lines} lines{state}, p99: keystroke to hints {hints:.1f} ms, hover {hover:.1f} ms"
        )

    show(3000, "")
    show(30_000, "")
    stop = threading.Event()
    store = path.parent.parent / ".cyclelens"
    template = shutil.copytree(CAPTURE, store / "loading")

    def keep_loading() -> None:
        for number in itertools.count():
            place = template.rename(store / f"captures/0-{number}")
            is_over = stop.wait(0.03)
            place.rename(template)
            if is_over:
                return

    (loader := threading.Thread(target=keep_loading)).start()
    show(3000, " during loads")
    stop.set()
    loader.join()


def resting(client: Any, workspace: Any, path: Path) -> None:
    def megabytes_after(reloads: int) -> float:
        for _ in range(reloads):
            client.command("cyclelens.open", profile=workspace.captures()[0].as_uri())
            client.hints(path)
        return process_figure(client, "statm", slice(1, 2)) * 4096 / 1e6

    first, last = megabytes_after(100), megabytes_after(1000)
    print(f"memory: {first:.0f} MB, and {last:.0f} MB after 1,000 more reloads")
    time.sleep(3)
    before = process_figure(client, "stat", slice(13, 15))
    time.sleep(10)
    print(
        f"idle for 10 s: {process_figure(client, 'stat', slice(13, 15)) - before} ticks of CPU"
    )
