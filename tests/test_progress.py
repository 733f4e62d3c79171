"""Figures while the program still runs, cancelled and superseded runs, and errors on request."""

import json
import signal

import pytest
from support import PROGRAMS, PYTHONS, SHAPES, SMALL_TRITON, line_of, wait_for
from test_runner import set_runner

# `wait(name)` holds the program until the test calls `let_go`.
WAIT = """
import os, time
def wait(name):
    while not os.path.exists(f"{FOLDER}/{name}"):
        time.sleep(0.02)
"""
KERNELS = """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

def first(n_ref, x_ref, o_ref):
    @pl.loop(0, n_ref[0])
    def _(i):
        o_ref[...] = jnp.exp(x_ref[...] + o_ref[...])

def second(x_ref, o_ref):
    o_ref[...] = jnp.tanh(x_ref[...])

x = jnp.ones((256, 512))
specs = [pl.BlockSpec(memory_space=pltpu.SMEM), pl.BlockSpec()]
steered = jax.jit(pl.pallas_call(first, x, in_specs=specs))
TRIPS = 7
for _ in range(2):
    steered(jnp.array([TRIPS]), x)
wait(f"after-{TRIPS}")
steered(jnp.array([TRIPS]), x)
pl.pallas_call(second, x)(x)
"""
FIRST, SECOND = (line_of(KERNELS, f"def {name}") for name in ("first", "second"))


@pytest.fixture
def gates(workspace, tmp_path):
    """A program may not see a new file in a folder whose writes are held back."""
    (folder := tmp_path / "gates").mkdir()
    workspace.write("cyclelens.toml", f"allowWrite = [{json.dumps(str(folder))}]\n")
    return folder


@pytest.fixture
def held(gates):
    """Gives a program `wait`, on its first line so that no other moves."""
    prelude = f"FOLDER = {str(gates)!r}{WAIT}"
    return lambda text: f"exec({prelude!r}); {text}"


@pytest.fixture
def let_go(gates):
    return lambda name: (gates / name).touch()


def with_trips(trips):
    return KERNELS.replace("TRIPS = 7", f"TRIPS = {trips}")


def fresh(client, path, line):
    hint = client.hints(path).get(line, "out of date")
    return None if "out of date" in hint else hint


def messages(client):
    return [it["value"].get("message") for it in client.progress]


def cancel(client, path):
    begun = [it["token"] for it in client.progress if it["value"]["kind"] == "begin"]
    client.notify("window/workDoneProgress/cancel", token=begun[-1])
    assert "was cancelled" in client.take_message()
    client.wait_until_idle(path)


@pytest.mark.parametrize("place", ["here", "runner"])
def test_a_kernels_hints_come_while_the_program_runs(
    plain_jax, workspace, connect, held, let_go, place
):
    if place == "runner":
        set_runner(workspace, ["env"])
    path = workspace.write("k.py", held(KERNELS))
    client = connect(path, engine="predict")
    client.act(path, FIRST, "Estimate cycles")
    early = wait_for(lambda: client.hints(path))
    assert SECOND not in early
    assert workspace.captures() == []
    assert "launches" not in client.hover(path, FIRST)

    let_go("after-7")
    client.wait_until_idle(path)
    final = client.hints(path)
    assert early.items() < final.items() and SECOND in final
    assert "3 launches" in client.hover(path, FIRST)
    wait_for(lambda: "lowering second for v6e (2 of 2)" in messages(client))


def test_a_save_supersedes_the_run_and_a_cancelled_one_keeps_its_kernels(
    plain_jax, workspace, connect, held, let_go
):
    path = workspace.write("k.py", held(KERNELS))
    client = connect(path, engine="predict", estimateOnSave=True)
    let_go("after-7")
    client.save(path, held(KERNELS))
    client.wait_until_idle(path)
    compared = f"Was \\{client.hints(path)[FIRST].split()[0]} cy"

    client.save(path, held(with_trips(70)))
    superseded = wait_for(lambda: fresh(client, path, FIRST))
    assert "out of date" in client.hints(path)[SECOND]

    client.save(path, held(with_trips(21)))
    wait_for(lambda: fresh(client, path, FIRST) not in (None, superseded))
    early = client.hints(path)[FIRST]
    assert compared in client.hover(path, FIRST)
    let_go("after-70")
    cancel(client, path)
    assert client.hints(path)[FIRST] == early
    assert "out of date" in client.hints(path)[SECOND]
    assert len(workspace.captures()) == 2

    client.save(path, held(with_trips(14)))
    wait_for(lambda: fresh(client, path, FIRST) not in (None, early))
    assert compared in client.hover(path, FIRST)


def test_a_choice_that_is_offered_during_a_run_can_be_taken_after_it(
    plain_jax, workspace, connect, held, let_go
):
    path = workspace.write("k.py", SHAPES + "run(8)\nrun(32)\n" + held("wait('end')\n"))
    client = connect(path, engine="predict")
    client.command("cyclelens.estimate", uri=path.as_uri())

    def choices():
        kernels = client.command("cyclelens.status", uri=path.as_uri())["kernels"]
        return [it for kernel in kernels for it in kernel["choices"]]

    wait_for(lambda: len(choices()) == 2)
    (other,) = (it["argument"] for it in choices() if not it["shown"])
    let_go("end")
    client.wait_until_idle(path)
    client.command("cyclelens.show", uri=path.as_uri(), **other)
    (shown,) = (it["argument"] for it in choices() if it["shown"])
    assert shown["variant"] == other["variant"] and shown["capture"] != other["capture"]


def test_a_save_starts_a_whole_estimate_again_and_not_a_narrower_one(
    plain_jax, workspace, connect, held, let_go
):
    def text(trips):
        return held(with_trips(trips).replace("x = jnp", f"wait('{trips}'); x = jnp"))

    for gate in ("7", "after-7", "21", "after-21"):
        let_go(gate)
    path = workspace.write("k.py", text(7))
    client = connect(path, engine="predict", estimateOnSave=True)
    client.act(path, FIRST, "Estimate only")
    client.wait_until_idle(path)
    assert SECOND not in client.hints(path)

    path.write_text(text(14))
    client.command("cyclelens.estimate", uri=path.as_uri())
    assert "unsaved changes" in client.take_message()
    client.save(path, text(21))
    wait_for(lambda: fresh(client, path, FIRST))
    client.wait_until_idle(path)
    assert fresh(client, path, SECOND)


@pytest.mark.parametrize("is_first_run", [True, False])
def test_a_module_that_no_capture_knows_is_saved_during_a_run(
    plain_jax, workspace, connect, held, gates, let_go, is_first_run
):
    sizes = workspace.write("sizes.py", "ROWS = 8\n")
    main = workspace.write("main.py", SHAPES + "run(16)\n")
    client = connect(sizes, engine="predict", estimateOnSave=True)
    if not is_first_run:
        client.command("cyclelens.estimate", uri=main.as_uri())
        client.wait_until_idle(main)
    steps = "open(f'{FOLDER}/read', 'w').close(); wait(ROWS); run(ROWS)"
    main.write_text(SHAPES + held(f"from sizes import ROWS; {steps}\n"))
    client.command("cyclelens.estimate", uri=main.as_uri())
    wait_for((gates / "read").exists)

    let_go("32")
    client.save(sizes, "ROWS = 32\n")
    # A first run is superseded. A later one ends, and only then is known to be out of date.
    if not is_first_run:
        # Its answer shows that the server has heard of the save.
        client.hints(sizes)
        let_go("8")
        assert "changed while the program ran" in client.take_message()
    client.wait_until_idle(main)
    assert len(workspace.captures()) == (1 if is_first_run else 3)
    assert workspace.records()[0]["operands"][0]["shape"][0] == 32


def test_ctrl_c_keeps_what_is_finished_and_check_refuses_it(
    seam, workspace, held, let_go
):
    text = SHAPES + "run(8)\n" + held("wait('second')\n") + "run(32)\n"
    workspace.write("shapes.py", text)
    process = workspace.start(
        "estimate", "shapes.py", "--python", seam.python, "--format", "json"
    )
    counted = ".cyclelens/draft-*/kernels/0/counted.json"
    wait_for(lambda: any(workspace.root.glob(counted)))
    with seam.held():
        seam.take_handed()
        let_go("second")
        while "compiling kernel for v6e (2 of 2)" not in (
            said := process.stderr.readline()
        ):
            assert said
        process.send_signal(signal.SIGINT)
        printed, said = process.communicate(timeout=60)
    assert process.returncode == 130 and "was cancelled" in said
    report = json.loads(printed)
    assert report["ended_early"] and report["cancelled"]
    (kernel,) = report["kernels"]
    assert kernel["cycles"] > 0 and kernel["launches"] is None
    (capture,) = workspace.captures()
    assert [it.name for it in (capture / "kernels").iterdir()] == ["0"]

    workspace.write("report.json", printed)
    workspace.write("cyclelens.toml", "[[budgets]]\naccept = ['ended-early']\n")
    for profile in ("@0", "report.json"):
        done = workspace.run("check", profile, "--max-cycles", "1000000", status=1)
        assert "cancelled" in done.stdout + done.stderr


def test_whole_programs_are_shown_when_they_are_ready(
    seam, workspace, connect, held, let_go
):
    path = workspace.write("programs.py", PROGRAMS + held("wait('end')\n"))
    client = connect(path, programs=True)
    client.command("cyclelens.estimate", uri=path.as_uri())
    early = wait_for(lambda: client.hints(path))
    assert workspace.captures() == []
    let_go("end")
    client.wait_until_idle(path)
    assert "cannot run on this chip" in client.take_message()
    final = client.hints(path)
    headers = {line: hint for line, hint in early.items() if "estimated" in hint}
    assert headers and headers.items() <= final.items()


def test_a_triton_kernels_hints_come_while_the_program_runs(
    workspace, connect, held, let_go
):
    workspace.python = PYTHONS["triton"]
    path = workspace.write("k.py", held(SMALL_TRITON) + "run()\nwait('end')\nrun()\n")
    client = connect(path, target="sm_90")
    client.command("cyclelens.estimate", uri=path.as_uri())
    early = wait_for(lambda: client.hints(path))
    assert workspace.captures() == []
    line = line_of(SMALL_TRITON, "# body")
    view = client.command("cyclelens.code", uri=path.as_uri(), line=line, kind="ttir")
    assert "math.exp" in view["text"]
    let_go("end")
    client.wait_until_idle(path)
    assert client.hints(path) == early
    assert workspace.report().kernel()["launches"] == 2


SWEEP = """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl

def fine(x_ref, o_ref):
    o_ref[...] = jnp.exp(x_ref[...])

def unsupported(x_ref, o_ref):
    o_ref[...] = jnp.sort(x_ref[...])  # refused

x = jnp.ones((8192, 1024))
def call(kernel, rows):
    spec = pl.BlockSpec((rows, 1024), lambda i: (i, 0))  # too large
    return pl.pallas_call(kernel, x, grid=(8192 // rows,), in_specs=[spec], out_specs=spec)

for kernel, rows in [(fine, 512), (unsupported, 512), (fine, 4096)]:
    jitted = jax.jit(call(kernel, rows))
    for use in (jitted, jitted, lambda x: jitted.lower(x).compile()):
        try:
            use(x)
            print("sees nothing")
        except Exception as error:
            print("sees", type(error).__name__, str(error).split(":")[0])
call(fine, 8192)(x)
print("sees the end")
"""


@pytest.mark.parametrize("jax, place", [("oldest", "here"), ("latest", "runner")])
def test_on_request_the_program_sees_its_kernels_errors(workspace, jax, place):
    workspace.python, workspace.engine = PYTHONS[jax], "predict"
    workspace.write("k.py", SWEEP)
    if place == "runner":
        set_runner(workspace, ["env"], "raiseErrors = true\n")
    report = workspace.estimate(
        "k.py", *["--raise-errors"] * (place == "here"), status=1
    )
    seen = [
        it.split()[1:] for it in report.stderr.splitlines() if it.startswith("sees")
    ]
    assert [words[0] for words in seen[:6]] == 3 * ["nothing"] + 3 * [
        "NotImplementedError"
    ]
    assert seen[6:] == 3 * [["JaxRuntimeError", "RESOURCE_EXHAUSTED"]]
    findings = [it for kernel in report.kernels for it in kernel["findings"]]
    lines = sorted(it["line"] for it in findings if it["code"] == "compile-error")
    assert lines == [line_of(SWEEP, "# refused")] + 2 * [line_of(SWEEP, "# too large")]
    assert len(report.kernels) == 4 and report["ended_early"]
    assert "--compute" not in report.stderr


def test_on_request_the_program_sees_a_compilers_error(seam, workspace):
    seam.refuse()
    caught = "try:\n    run()\nexcept RuntimeError:\n    print('caught')\n"
    workspace.write("shapes.py", SHAPES + caught)
    assert "caught" not in workspace.estimate("shapes.py", status=1).stderr
    assert (
        "caught" in workspace.estimate("shapes.py", "--raise-errors", status=1).stderr
    )


def test_on_request_the_program_sees_tritons_errors(workspace):
    caught = "try:\n    run(3)\nexcept triton.CompilationError:\n    print('caught')\nrun()\n"
    workspace.write("k.py", SMALL_TRITON + caught)
    flags = ("--python", PYTHONS["triton"], "--target", "sm_90", "--raise-errors")
    report = workspace.estimate("k.py", *flags, status=1)
    assert "caught" in report.stderr and len(report.kernels) == 2
