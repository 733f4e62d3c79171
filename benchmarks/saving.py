"""Times the way from a save to fresh hints, when a warm worker predicts the kernel."""

import itertools
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lsp_client import Client
from serving import DEF, TEXT
from support import BINARY, Workspace
from timing import Usage, in_turns, run

RUNS = 15
# Nobody saves again at once, so the work that follows one run is over before the next.
PAUSE_SECONDS = 0.3
# For each line of its input, this runs the file again and lowers its kernel.
RELOWER = """\
import runpy, sys
import jax, jax.numpy as jnp
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh
x = jax.ShapeDtypeStruct((2048, 128), jnp.bfloat16)
with use_abstract_mesh(AbstractMesh((), (), abstract_device=AbstractDevice("TPU v6 lite", 1, "tpu"))):
    for _ in sys.stdin:
        attention = runpy.run_path(sys.argv[1])["attention"]
        jax.jit(attention).trace(x, x, x).lower(lowering_platforms=("tpu",))
        print(flush=True)
"""


@contextmanager
def warm_python(python: str, path: Path) -> Iterator[Callable[[], None]]:
    """Gives a function that has one plain Python trace and lower the file's kernel again."""
    command = [python, "-c", RELOWER, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as it:

        def lower() -> None:
            assert it.stdin and it.stdout
            it.stdin.write(b"\n")
            it.stdin.flush()
            assert it.stdout.readline()

        yield lower


def after_a_pause(work: Callable[[], object]) -> Usage:
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    work()
    return Usage(time.perf_counter() - start)


def measure(python: str, folder: Path) -> None:
    folder.mkdir()
    edited, apart = Workspace(folder / "edited"), Workspace(folder / "apart")
    path = edited.write("attention.py", TEXT)
    apart.write("attention.py", TEXT)
    client = Client(edited, python=python, engine="predict", estimateOnSave=True)
    client.open(path)
    factors = itertools.count(2)

    def save() -> None:
        client.save(path, TEXT.replace("HEAD**-0.5", f"{next(factors)}.5"))
        # As an editor does, this asks again whenever the server says so.
        while True:
            refreshes = client.refreshes
            label = client.hints(path).get(DEF, "")
            if "·" in label and "date" not in label:
                return
            while client.refreshes == refreshes:
                time.sleep(0.001)

    estimate = [BINARY, "estimate", "attention.py", "--engine", "predict"]
    cold = partial(run, *estimate, "--python", python, cwd=apart.root)
    with warm_python(python, path) as lower:
        works = [partial(after_a_pause, it) for it in (save, cold, lower)]
        in_turns(2, *works)
        ours, whole, bare = (it.seconds for it in in_turns(RUNS, *works))
    client.close()
    print(
        f"save to fresh hints: {ours:.3f} s, which is {ours / whole:.2f} of a cold estimate "
        f"({whole:.3f} s), and {ours / bare:.1f} times a warm Python's lowering ({bare:.3f} s)"
    )
