"""Which part of a JAX program's run is recorded, and with which options. All of it is on the CPU."""

import json
import signal

import pytest
from support import PYTHONS, Report, line_of, wait_for

STEP = """\
import itertools, os, pathlib, time
import jax
import jax.numpy as jnp


@jax.jit
def step(x):
    return x @ x  # hot


@jax.jit
def tally(x):
    return x.sum()


x = jnp.ones((64, 64))
"""
ENDLESS = f"""{STEP}
for number in itertools.count(1):
    jnp.zeros(3), jnp.zeros(3)
    step(x).block_until_ready()
    pathlib.Path("ran.tmp").write_text(str(number))
    os.rename("ran.tmp", "ran")
    time.sleep(0.01)
"""
COMMAND = ("capture", "k.py", "--python", PYTHONS["newest"], "--format", "json")


@pytest.fixture
def capture(workspace):
    workspace.env["JAX_PLATFORMS"] = "cpu"

    def run(program, *flags):
        workspace.write("k.py", program)
        return Report(workspace.run(*COMMAND, *flags))

    return run


def runs(report):
    return report.overview.at(line_of(STEP, "# hot"), "k.py")["executions"]


@pytest.mark.parametrize(
    "window",
    [
        "with jax.profiler.trace('own'):\n    three()",
        "jax.profiler.start_trace('own')\nthree()\njax.profiler.stop_trace()",
    ],
)
@pytest.mark.parametrize("warm_up", ["", "step(x)"])
def test_a_program_that_profiles_itself_chooses_the_window(
    workspace, capture, window, warm_up
):
    three = "def three():\n    jax.block_until_ready([step(x) for _ in range(3)])"
    report = capture(f"{STEP}\n{three}\n{warm_up}\n{window}\nstep(x)")
    assert (runs(report), report["warnings"]) == (3, [])
    assert runs(workspace.report("own")) == 3


def test_steps_are_recorded_after_the_warm_up_and_the_program_is_stopped(
    workspace, capture
):
    report = capture(ENDLESS, "--warm-up", "5", "--steps", "3")
    assert (runs(report), (workspace.root / "ran").read_text()) == (3, "8")
    assert (report["warnings"], report["ended_early"]) == ([], False)

    workspace.write("cyclelens.toml", "[capture]\nlength = 2\nstep = 'tally'")
    assert (
        runs(capture(f"{STEP}\nwhile True:\n    tally(x), [step(x) for _ in range(4)]"))
        == 8
    )


def test_a_window_can_be_a_time(workspace, capture):
    report = capture(ENDLESS, "--warm-up", "1s", "--duration", "1s")
    assert 0 < runs(report) < int((workspace.root / "ran").read_text())
    workspace.write("k.py", STEP + "step(x), step(x)")
    assert "during its warm-up, after 2 of `step`'s runs" in workspace.refuse(
        *COMMAND, "--warm-up", "9"
    )


def test_ctrl_c_keeps_what_was_recorded(workspace, capture):
    workspace.write("k.py", ENDLESS)
    process = workspace.start(*COMMAND)
    wait_for((workspace.root / "ran").exists)
    process.send_signal(signal.SIGINT)
    report = json.loads(process.communicate(timeout=120)[0])
    assert (process.returncode, report["ended_early"]) == (0, True)
    assert "was interrupted" in report["warnings"][0]
    assert runs(workspace.report()) > 0


def test_a_spawned_worker_is_recorded(capture):
    spawn = """
import multiprocessing
def work():
    step(x), step(x)
if __name__ == "__main__":
    worker = multiprocessing.get_context("spawn").Process(target=work)
    worker.start()
    worker.join()
"""
    program = STEP.replace(
        "x = jnp.ones((64, 64))", "import numpy\nx = numpy.ones((64, 64))"
    )
    assert runs(capture(program + spawn)) == 2


# A CPU stands for the chip, and the options that the profiler would get are printed.
AS_CHIP = """
import sys, types
options = sys.modules["cyclelens_driver.record.tpu_options"]
chip = types.SimpleNamespace(platform=sys.argv[1], device_kind=sys.argv[2])
options.jax = types.SimpleNamespace(local_devices=lambda: [chip])
recorder = sys.modules["cyclelens_driver.record.jax_profiler"]
start = recorder._Session
def show(given):
    assert given.raise_error_on_start_failure
    print("keys:", *sorted(given.advanced_configuration), os.environ["LIBTPU_INIT_ARGS"])
    return start(given)
recorder._Session = show
"""


@pytest.mark.parametrize(
    ("chip", "keys", "warning"),
    [
        (("gpu", "NVIDIA H100"), [], "needs tpu7x"),
        (("tpu", "TPU v6 lite"), ["tpu_trace_mode"], "needs tpu7x"),
        (
            ("tpu", "TPU7x"),
            [
                "tpu_enable_periodic_counter_sampling",
                "tpu_tc_perf_counter_sampling_options",
                "tpu_trace_mode",
            ],
            "no sets of counters",
        ),
    ],
)
def test_options_fit_the_chip_and_its_libtpu(workspace, capture, chip, keys, warning):
    """The library is assembled. Like libtpu 0.0.42.1, it has neither lanes nor sets of counters."""
    flag = "xla_xprof_register_llo_debug_info"
    workspace.env["TPU_LIBRARY_PATH"] = str(workspace.write("libtpu.so", f"\0{flag}\0"))
    program = STEP.replace("x = jnp.ones", f"{AS_CHIP}\nx = jnp.ones") + "step(x)"
    report = capture(
        program, "--lanes", "--counters", "TC_MEMORY,SYNC_WAIT", "--", *chip
    )
    assert " ".join(["keys:", *keys, f"--{flag}=true\n"]) in report.stderr
    warnings = " ".join(report["warnings"])
    for part in (
        warning,
        "no `--xla_xprof_enable_custom_call_tracing=true`",
        "no op in the trace has samples",
    ):
        assert part in warnings
