"""What the driver hands the TPU compiler is what a real one was handed.

`UPDATE=1` writes the input file of a recording that has none. It changes no other.
"""

import json
import os

import pytest
from seam import recordings
from support import CAPTURE, FAST, SHAPES

each_capture = pytest.mark.parametrize("capture", recordings.captures())


def estimate_again(workspace, capture, status=None):
    workspace.add_sources(capture)
    manifest = json.loads((CAPTURE.with_name(capture) / "manifest.json").read_text())
    flags = [
        "--target",
        manifest["target"],
        *["--programs"] * bool(manifest.get("programs")),
    ]
    return workspace.estimate(manifest["command"]["script"], *flags, status=status)


def figures(report):
    def of(entry):
        lines = [(it["line"], it["cycles"]) for it in entry["lines"]]
        return (
            entry["name"],
            entry["cycles"],
            lines,
            [it["code"] for it in entry["findings"]],
        )

    return [of(entry) for entry in report["kernels"] + report["programs"]]


def write_missing_inputs(workspace, seam, capture):
    seam.refuse()
    estimate_again(workspace, capture)
    handed = seam.take_handed()
    for recording in recordings.of_capture(capture):
        if not (path := recording.input_file).exists():
            path.parent.mkdir(exist_ok=True)
            given = handed[path.stem]
            path.write_text(
                given["program"] + given["mosaic"] * bool(recording.entry["error"])
            )
    (seam.folder / "refuses").unlink()


@each_capture
def test_each_recorded_program_gives_its_input_and_its_figures_again(
    workspace, seam, capture
):
    if os.environ.get("UPDATE"):
        write_missing_inputs(workspace, seam, capture)
    report = estimate_again(workspace, capture)
    recorded = recordings.of_capture(capture)
    assert seam.take_handed().keys() == {it.input_file.stem for it in recorded}
    assert figures(report) == figures(
        workspace.report(CAPTURE.with_name(capture), status=None)
    )
    assert (recordings.ONLY_KERNELS in seam.flags()) == (not report["programs"])


@each_capture
def test_other_versions_of_jax_put_the_ops_on_the_same_lines(
    workspace, refusing, capture
):
    """No output of their libtpu was recorded."""
    estimate_again(workspace, capture, status=1)
    handed = refusing.take_handed()
    for recording in recordings.of_capture(capture):
        frames = handed[recording.input_file.stem]["frames"]
        files = [it / "frames.json" for it in recording.kernel_folders]
        # A failed compile, and the first format, kept no frames.
        if all(it.exists() for it in files):
            recorded = [json.loads(it.read_text()) for it in files]
            assert [{f["line"] for f in it} for it in frames] == [
                {f["line"] for f in it} for it in recorded
            ]


@pytest.mark.parametrize(
    ("text", "target", "flags", "difference"),
    [
        (
            FAST.replace("jnp.exp", "jnp.log"),
            "v6e",
            "",
            r"(?m)^- +%7 = math.exp.*\n\+ +%7 = math.log",
        ),
        ("\n" + FAST, "v6e", "", r'(?m)^\+#loc3 = loc\("k.py":9:5'),
        (FAST, "v5e", "", r"-topology: v6e:2x2\n\+topology: v5e:2x2"),
        (FAST, "v6e", "--more", r"\+--more"),
        (
            FAST
            + "from jax._src import tpu_custom_call as it\nit.ir_version_override = lambda: 9\n",
            "v6e",
            "",
            "encoded kernels differ",
        ),
    ],
    ids=["an op", "a line", "a chip", "a flag", "an encoding"],
)
def test_another_input_fails_the_test_with_a_diff(
    workspace, seam, text, target, flags, difference
):
    workspace.write("k.py", text + "run()\n")
    workspace.env["LIBTPU_INIT_ARGS"] = flags
    with pytest.raises(pytest.fail.Exception, match=difference):
        workspace.estimate("k.py", "--target", target, status=None)
    assert workspace.captures() == []


def test_a_compile_is_reused_only_under_the_same_flags(workspace, seam):
    workspace.write("k.py", FAST + "run()\n")
    workspace.estimate("k.py")
    seam.refuse().take_handed()
    workspace.estimate("k.py")
    assert seam.take_handed() == {}
    workspace.env["LIBTPU_INIT_ARGS"] = "--xla_tpu_scoped_vmem_limit_kib=1024"
    workspace.estimate("k.py", status=1)
    assert seam.flags()[0] == "--xla_tpu_scoped_vmem_limit_kib=1024"


def test_mosaics_lowering_is_told_libtpus_version(workspace, seam):
    ask = "from jax._src.pallas.mosaic.lowering import is_libtpu_at_least as has\n"
    workspace.write("k.py", f"{FAST}{ask}print(has('0.0.53'), has('0.0.54'))\nrun()\n")
    assert "True False" in workspace.estimate("k.py").stderr


OPTIONS = """\
import jax
def limit(kib):
    return {"xla_tpu_scoped_vmem_limit_kib": kib}
x = jnp.ones((8, 512))
call = pl.pallas_call(kernel, x)
"""


@pytest.mark.parametrize(
    ("launch", "handed"),
    [
        ("jax.jit(call, compiler_options=limit(65536))(x)", "kernels-0"),
        ("jax.jit(call, compiler_options=limit(65536)).lower(x)", "kernels-0"),
        (
            "jax.eval_shape(call, x)\njax.jit(call).lower(x).compile(limit(65536))(x)",
            "kernels-0",
        ),
        (
            "first = jax.jit(call).lower(x)\njax.jit(jnp.sin)(x)\nfirst.compile(limit(65536))",
            "kernels-0",
        ),
        (
            "jax.jit(lambda x: call(x) + 1, compiler_options=limit(65536))(x)",
            "programs-0",
        ),
        (
            "jax.jit(lambda x: call(x) + 1).lower(x).compile(compiler_options=limit(65536))",
            "programs-0",
        ),
    ],
)
def test_the_tpus_options_reach_the_compiler_and_not_the_cpu(
    workspace, refusing, launch, handed
):
    report = workspace.estimate(
        workspace.write("k.py", SHAPES + OPTIONS + launch), status=1
    )
    assert (len(report.kernels), report["warnings"]) == (1, [])
    inputs = refusing.take_handed()
    assert handed in inputs
    for given in inputs.values():
        assert "options: {'xla_tpu_scoped_vmem_limit_kib': 65536}\n" in given["program"]


def test_each_choice_of_options_is_a_variant(workspace, refusing):
    sweep = "for kib in (1024, 2048, 1024):\n    jax.jit(call, compiler_options=limit(kib))(x)\n"
    report = workspace.estimate(
        workspace.write("k.py", SHAPES + OPTIONS + sweep), status=1
    )
    assert sorted(kernel["variant"] for kernel in report.kernels) == [
        f"f32[8,512] xla_tpu_scoped_vmem_limit_kib={kib}" for kib in (1024, 2048)
    ]
    assert [it["runs"]["launches"] for it in workspace.records()] == [2, 1]


def test_options_that_come_too_late_are_not_dropped_silently(workspace, refusing):
    late = "lowered = jax.jit(call).lower(x)\nlowered.compile()\nlowered.compile(limit(1024))\n"
    report = workspace.estimate(
        workspace.write("k.py", SHAPES + OPTIONS + late), status=1
    )
    assert "only its first `compile` is estimated" in report["warnings"][0]


@pytest.mark.parametrize(
    "launch",
    [
        "jax.jit(call).lower(x).compile(limit(64))",
        pytest.param(
            "first = jax.jit(call).lower(x)\njnp.sin(x)\nfirst.compile(limit(64))",
            id="after another compile",
        ),
        "jax.jit(call, compiler_options=limit(64))(x)",
    ],
)
def test_a_kernel_that_is_picked_has_its_options(workspace, refusing, launch):
    script = workspace.write("k.py", f"{SHAPES}{OPTIONS}{launch}\nprint('went on')")
    assert (
        "went on"
        not in workspace.estimate(script, "--kernel", "kernel", status=1).stderr
    )
    assert "kib': 64}" in refusing.take_handed()["kernels-0"]["program"]
