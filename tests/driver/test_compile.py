"""The seam's own code, and what lies around it. XLA's CPU compiler takes libtpu's place."""

import json
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest
from cyclelens_driver.pallas import jax_internals, p_state, vmem
from cyclelens_driver.pallas.compile import hlo_text, libtpu, reuse
from cyclelens_driver.pallas.compile.compiler_input import CompilerInput
from cyclelens_driver.protocol.frame import Frame
from jax.experimental import topologies

CAPTURES = Path(__file__).parents[2] / "fixtures/captures"
SOURCE = """\
def helper(x):
    return jnp.sin(x)

def step(x):
    return helper(x) @ x
"""


def input_of(source=SOURCE, file="/far/schicht_ä.py"):
    exec(compile(source, file, "exec"), names := {"jnp": jnp})
    computation = jax_internals.computation_of(
        jax.jit(names["step"]).lower(jnp.ones((8, 8)))
    )
    placement = jax_internals.placement_of(computation, tokens=0)
    module = computation.stablehlo()
    return CompilerInput(
        "jit_step", module, (), [], "v6e:2x2", jax.devices()[:1], placement, ()
    )


def test_a_compile_gives_the_optimized_module_and_its_memory():
    output = libtpu.compile(input_of())
    assert output.hlo.startswith("HloModule jit_step, is_scheduled=true")
    assert (output.memory()["argument"], output.memory()["output"]) == (256, 256)


def test_a_compile_gets_its_options():
    with pytest.raises(
        jax.errors.JaxRuntimeError, match="xla_tpu_scoped_vmem_limit_kib"
    ):
        libtpu.compile(
            replace(input_of(), options=(("xla_tpu_scoped_vmem_limit_kib", 1),))
        )


def test_the_environment_is_ready_before_libtpu_loads(monkeypatch):
    def describe(topology, platform):
        seen.update(os.environ, asked=(topology, platform))
        return SimpleNamespace(devices=[SimpleNamespace(id=1), SimpleNamespace(id=0)])

    seen = {}
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(topologies, "get_topology_desc", describe)
    devices = libtpu.load("v6e:2x2", "v6e-4", ["--a", "--b=1"])
    assert [device.id for device in devices] == [0, 1]
    assert seen == {
        "asked": ("v6e:2x2", "tpu"),
        "LIBTPU_INIT_ARGS": "--a --b=1",
        "TPU_SKIP_MDS_QUERY": "1",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_ACCELERATOR_TYPE": "v6e-4",
    }


def test_xlas_table_of_frames_gives_the_users_stacks():
    module, table = hlo_text.split(libtpu.compile(input_of()).hlo)
    assert "FileNames" not in module
    stacks = hlo_text.stacks(
        table, Frame("/far/schicht_ä.py", 4, function="step")
    ).values()
    (sine,) = (stack for stack in stacks if stack and stack[0].function == "helper")
    assert [(it.file, it.line) for it in sine] == [
        ("/far/schicht_ä.py", 2),
        ("/far/schicht_ä.py", 5),
    ]


def test_a_kernels_op_is_found_with_where_its_operands_lie():
    (op,) = hlo_text.kernel_ops(
        (CAPTURES / "programs-v6e/programs/0/hlo.txt").read_text()
    )
    assert op.name == "pallas.0_kernel.1"
    assert op.types.count("f32[256,128]") == 2
    assert "S(1)" in op.types


def test_the_digest_follows_the_input_and_not_its_lines():
    given = input_of()
    assert input_of("\n\n" + SOURCE, "/other.py").digest() == given.digest()
    others = [
        input_of(SOURCE.replace("sin", "cos")),
        replace(given, topology="v5e:2x2"),
        replace(given, options=(("option", 1),)),
    ]
    assert len({it.digest() for it in [given, *others]}) == 4


def test_the_key_follows_the_compiler_and_not_its_folders(monkeypatch):
    given = input_of()
    key = reuse.key(given, ["--xla_jf_dump_to=/a"])
    assert reuse.key(given, ["--xla_jf_dump_to=/b"]) == key
    assert reuse.key(given, ["--xla_jf_dump_to=/a", "--other"]) != key
    monkeypatch.setattr(libtpu, "version", lambda: "9")
    assert reuse.key(given, ["--xla_jf_dump_to=/a"]) != key


def test_a_reused_programs_stacks_move_and_a_damaged_one_is_not_reused(tmp_path):
    earlier, folder = tmp_path / "earlier", tmp_path / "now"
    earlier.mkdir()
    reuse.Places([Frame("k.py", 2)], "").remember(
        {1: (Frame("k.py", 2, function="f"),)}, earlier
    )
    assert reuse.Places([Frame("k.py", 9)], "").restore(earlier, folder)
    (frame,) = json.loads((folder / "stacks.json").read_text())["1"]
    assert (frame["line"], frame["function"]) == (9, "f")
    (earlier / "stacks.json").write_text("{")
    assert not reuse.Places([Frame("k.py", 9)], "").restore(earlier, folder)
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "option", "limit"),
    [([], None, None), ([1, 2], None, 2048), ([1], 4, 4096), ([], "8", 8192)],
)
def test_the_last_vmem_limit_counts_and_an_option_before_a_flag(flags, option, limit):
    name = "xla_tpu_scoped_vmem_limit_kib"
    options = ((name, option),) if option else ()
    assert vmem.limit([f"--{name}={it}" for it in flags], options) == limit


@pytest.mark.parametrize(
    ("flags", "option", "found"),
    [
        ("--a=1 --no_xla_tpu_dvfs_p_state=7", None, None),
        ("--xla_tpu_dvfs_p_state=3 --a --xla_tpu_dvfs_p_state=7", None, "7"),
        ("--xla_tpu_dvfs_p_state 5", None, "5"),
        ("--xla_tpu_dvfs_p_state=7", 0, "0"),
    ],
)
def test_the_last_p_state_counts_and_an_option_before_a_flag(flags, option, found):
    options = [] if option is None else [("xla_tpu_dvfs_p_state", option)]
    assert p_state.asked_for(flags.split(), options) == found


def test_a_program_that_is_called_at_the_start_of_a_line_is_reused(tmp_path):
    earlier = CAPTURES / "programs-v6e/programs/1"
    places = [Frame(**it) for it in json.loads((earlier / "frames.json").read_text())]
    assert any(place.column == 0 < place.end_column for place in places)
    assert reuse.Places(places, "").restore(earlier, tmp_path)
