"""Which block sizes the tuner may choose: real kernels, described by the driver and then judged."""

import json

import pytest
from support import ATTENTION, BINARY, BUFFERING, KERNELS, PYTHONS, TOOLS

LESS, UNKNOWN, OTHER = "LessWork", "UnknownWork", "OtherProblem"
# The cases of `fixtures/kernels/tiled.py` that are rejected, with words of the reason.
FAULTS = {
    "rows": {
        "dropped": (LESS, "reads 98,304 of the 131,072 elements of `x_ref`"),
        "literal_grid": (UNKNOWN, "1,536 to 2,048 on axis 0 of `x_ref`"),
        "longer": (OTHER, "float32[2048, 128] for `x_ref`"),
        "narrower": (OTHER, "bfloat16[1024, 128] for `x_ref`"),
    },
    "matmul": {
        "dropped": (LESS, "786,432 of the 1,048,576"),
        "unmasked": (UNKNOWN, "axis 1 of `x_ref`, a block of 384"),
        "all_partial": (UNKNOWN, "axis 1 of `x_ref`, a block of 384"),
        "oversized": (UNKNOWN, "axis 1 of `x_ref`, a block of 2,048"),
    },
    "inner_loop": {"dropped": (LESS, "reads 98,304"), "no_trips": (LESS, "reads 0 of")},
    "sliced_value": {
        "dropped": (LESS, "reads 98,304"),
        "no_trips": (LESS, "reads 0 of"),
    },
    "sliced_result": {
        "dropped": (LESS, "2 slices of 384"),
        "one_slice": (LESS, "1 slice of 768"),
        "no_trips": (LESS, "reads 0 of"),
    },
    "scratch_chunks": {
        "dropped": (LESS, "2 slices of 384 on axis 0 of `s_ref`"),
        "no_trips": (LESS, "4 slices of `s_ref`, has no trips"),
        "literal_trips": (LESS, "4 slices of 128"),
    },
    "pipeline": {
        "dropped": (LESS, "294,912 of the 393,216"),
        "inner_dropped": (LESS, "never loads 8,192 of the 32,768"),
        "literal_grid": (UNKNOWN, "which has a length of 1,024"),
    },
    "pipelined_sum": {"dropped": (LESS, "98,304"), "unmasked": (UNKNOWN, "no mask")},
    "ring": {"dropped": (LESS, "98,304 of the 131,072 elements of `x_hbm`")},
    "pairs": {"fewer": (LESS, "268,435,456 FLOPs, and the original's do 536,870,912")},
    "causal": {
        "misses_the_diagonal": (LESS, "98,304 of the 131,072 elements of `q_ref`")
    },
    "repeats": {
        "fewer": (LESS, "`tanh` for 786,432 elements, and the original for 1,572,864"),
        "by_hand_dropped": (LESS, "`tanh` for 1,048,576"),
        "fewer_with_larger": (LESS, "`tanh` for 786,432"),
    },
    "padded": {"longer": (OTHER, "[1008, 128], and not [1000, 128]")},
    "not_padded": {"newly": (OTHER, "a copy that is not timed")},
    "partial_sums": {"larger": (OTHER, "float32[16, 128] for `o_ref`")},
    "steered_by_data": {"dropped": (UNKNOWN, "at most 98,304")},
    "paged": {
        "more_pages": (OTHER, "int8[16, 32, 512]"),
        "longer": (OTHER, "int32[8]"),
    },
    "huge_pipeline": {
        "dropped": (UNKNOWN, "reads 272,734,617,600"),
        "small_dropped": (UNKNOWN, "at most 274,743,705,600"),
    },
    "flat_pipeline": {"dropped": (LESS, "6,144 of the 8,192")},
    "masked_stores": {"dropped": (LESS, "2 slices of 384 on axis 0 of `o_ref`")},
    "counted_in_smem": {"dropped": (LESS, "98,304 of the 131,072")},
    "mapped": {"dropped": (LESS, "294,912 of the 393,216")},
    "not_followed": {"dropped": (UNKNOWN, "at most 98,304")},
}
# Every other case changes the blocks, and nothing else.
EFFECTS = {
    "original": [],
    "longer": [],
    "narrower": [],
    "scaled": [],
    "more": [],
    "repeats__fewer": [],
    "padded__more": ["Blocks"],
    "buffers": ["Buffers"],
    "slots": ["Buffers"],
    "unrolled": ["Unrolling"],
    "by_hand": ["Unrolling"],
    "by_hand_dropped": ["Unrolling"],
}
NOT_FULLY_CHECKED = {"steered_by_data", "huge_pipeline", "not_followed"}


def judge(workspace, kernels):
    """Compares each launch with the first."""
    tilings = json.dumps([it["tiling"] for it in kernels])
    binary = BINARY.parent / "examples/compare_tilings"
    return json.loads(workspace.run(binary=binary, stdin=tilings).stdout)


def assert_interchangeable(workspace, kernels):
    """Any of them may be the original."""
    for first in range(len(kernels)):
        _, *others = judge(workspace, kernels[first:] + kernels[:first])
        assert {
            (it["fault"] and it["fault"]["message"], it["unchecked"]) for it in others
        } == {(None, None)}
        assert all(it["effects"] for it in others)


@pytest.mark.parametrize("jax", ["oldest", "latest"])
def test_only_the_launches_that_do_the_originals_work_pass(workspace, jax):
    workspace.python = PYTHONS[jax]
    workspace.copy(KERNELS / "tiled.py")
    trial = workspace.trial("tiled.py")
    assert trial["warnings"] == []
    by_kernel = {}
    for launch in trial["kernels"]:
        by_kernel.setdefault(launch["name"].split("__")[0], []).append(launch)
    rejected = {}
    for kernel, launches in by_kernel.items():
        for launch, verdict in zip(launches, judge(workspace, launches), strict=True):
            name = launch["name"].removesuffix("_batched")
            case, fault = name.split("__")[1], verdict["fault"]
            effects = EFFECTS.get(name, EFFECTS.get(case, ["Blocks"]))
            assert verdict["effects"] == effects, name
            assert bool(verdict["unchecked"]) == (kernel in NOT_FULLY_CHECKED), name
            if fault is not None:
                _, words = FAULTS.get(kernel, {}).get(case, (None, "?"))
                said = words if words in fault["message"] else fault["message"]
                rejected.setdefault(kernel, {})[case] = (fault["cause"], said)
    assert rejected == FAULTS


def test_the_examples_keep_their_work_only_with_blocks_that_divide_it(workspace):
    def variants(example, old, *news):
        """One program runs the example once for each text."""
        texts = [example.read_text().replace(old, new) for new in (old, *news)]
        names = [workspace.write(f"v{n}.py", it).name for n, it in enumerate(texts)]
        runs = f"import runpy\nfor it in {names}:\n    runpy.run_path(it, run_name='__main__')\n"
        verdicts = judge(
            workspace, workspace.trial(workspace.write("all.py", runs).name)["kernels"]
        )
        return [
            (it["effects"], it["fault"] and it["fault"]["cause"]) for it in verdicts[1:]
        ], verdicts[0]["lengths"]

    blocks = ["1024, 1024", "256, 2048", "256, 768", "256, 4096", "768, 256"]
    verdicts, lengths = variants(ATTENTION, "256, 256", *blocks)
    assert verdicts == [(["Blocks"], it) for it in (None, None, LESS, LESS, LESS)]
    assert lengths == [128, 2048]
    verdicts, _ = variants(
        BUFFERING, "4096, 1024", "4096, 512", "4096, 768", "2048, 1024"
    )
    assert verdicts == [(["Blocks"], it) for it in (None, LESS, OTHER)]


def test_jaxs_own_kernels_pass_with_other_blocks(workspace):
    workspace.copy(KERNELS / "tiled_library.py")
    kernels = workspace.trial("tiled_library.py")["kernels"]
    assert len(kernels) == 7 * 3
    for first in range(0, len(kernels), 3):
        assert_interchangeable(workspace, kernels[first : first + 3])


TOKAMAX = """\
import jax
import jax.numpy as jnp
from tokamax._src.ops.gmm_v2 import gmm_v2
from tokamax._src.ops.linear_softmax_cross_entropy_loss import pallas_mosaic_tpu_kernel as loss

x, w = jnp.zeros((1024, 768), jnp.bfloat16), jnp.zeros((768, 2688), jnp.bfloat16)
labels, lse = jnp.zeros(1024, jnp.int32), jnp.zeros(1024)
names = ["b_block_size", "h_block_size", "v_block_size"]
for sizes in (256, 128, 128), (1024, 512, 1024), (384, 768, 896):
    loss.linear_softmax_cross_entropy_loss_fwd_pallas_mosaic_tpu(x, labels, w, **dict(zip(names, sizes)))
# With other blocks along the last axis, XLA has to cut one gradient to size.
for sizes in (256, 128, 512), (1024, 512, 768), (384, 768, 256):
    loss.linear_softmax_cross_entropy_loss_bwd_pallas_mosaic_tpu(1.0, lse, x, labels, w, **dict(zip(names, sizes)))
weights, groups = jnp.zeros((4, 768, 1024), jnp.bfloat16), jnp.int32([203, 0, 53, 768])
for m, k, n in (128, 256, 256), (512, 512, 384), (256, 1024, 1024):
    tiles = gmm_v2.TileSizes(tile_m=m, tile_k=k, tile_n=n, bucket_base=128)
    gmm_v2.gmm_v2(x, weights, groups, tile_info=tiles)
"""


def test_tokamaxs_kernels_pass_with_other_blocks_on_two_cores(workspace):
    libraries = (TOOLS / it / "site-packages" for it in ("tokamax", "flax"))
    workspace.env["PYTHONPATH"] = ":".join(map(str, libraries))
    stub = "import sys, unittest.mock\nsys.modules['xprof.cli.tools'] = unittest.mock.Mock()\n"
    workspace.write("launches.py", stub + TOKAMAX)
    trial = workspace.trial("launches.py", target="v5p")
    assert len(trial["kernels"]) == 3 * 3, trial["output"]
    for first in (0, 3, 6):
        assert_interchangeable(workspace, trial["kernels"][first : first + 3])
