"""The tuner holds a winner's results against the original's, in Pallas's interpreter."""

import pytest
from support import ATTENTION, PYTHONS
from test_tune import by_value, tune

HEAD = """\
import jax.numpy as jnp
import numpy as np
from jax.experimental.pallas.ops.tpu import flash_attention, megablox, splash_attention

BLOCK = 128
x = jnp.ones((2, 1024, 128), jnp.bfloat16)
"""
# Its integers are not in SMEM.
FLASH = """\
segments = flash_attention.SegmentIds(*[jnp.arange(1024)[None] // 300] * 2)
sizes = flash_attention.BlockSizes(BLOCK, BLOCK, BLOCK, 1)
flash_attention.flash_attention(*[x[None]] * 3, segment_ids=segments, block_sizes=sizes)
"""
# Its integers follow the block size.
SPLASH = """\
mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((1024, 1024))] * 2)
sizes = splash_attention.BlockSizes(BLOCK, BLOCK)
splash_attention.make_splash_mha_single_device(mask, block_sizes=sizes)(x, x, x)
"""
# Its groups are drawn without a seed, and leave the last rows unwritten.
GMM = """\
groups = np.random.default_rng().multinomial(900, [0.25] * 4).astype(np.int32)
weights = jnp.ones((4, 512, 512), jnp.bfloat16)
megablox.gmm(x.reshape(1024, 256), weights[:, :256], groups, tiling=(128, 128, BLOCK))
"""


@pytest.mark.parametrize(
    ("program", "jax"),
    [(FLASH, "oldest"), (SPLASH, "latest"), (GMM, "latest")],
    ids=["flash", "splash", "gmm"],
)
def test_jaxs_own_kernels_pass_with_larger_blocks(workspace, program, jax):
    workspace.python = PYTHONS[jax]
    workspace.write("k.py", HEAD + program)
    found = tune(workspace, "k.py", "--vary", "BLOCK=512")
    assert found["best"]["parameters"] == {"BLOCK": 512}
    assert found["checks"]["results"] is True


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        # The mask takes a block's rows for the first ones.
        ("top, s.max(", "top, (s := jnp.where(jnp.tri(*s.shape) > 0, s, -1e30)).max("),
        # The last block of keys is loaded, and has no part in the sums.
        ("jnp.exp(s - new_top)", "jnp.exp(s - new_top) * (j < LENGTH // BLOCK_K - 1)"),
    ],
    ids=["mask", "reduction"],
)
def test_a_kernel_that_is_right_only_for_inputs_of_ones_is_rejected(
    workspace, plain_jax, right, wrong
):
    workspace.write("k.py", ATTENTION.read_text().replace(right, wrong))
    found = tune(workspace, "k.py", "--vary", "BLOCK_K=1024")
    candidate = by_value(found, "BLOCK_K")[1024]
    assert candidate["rejected_as"] == "other-results"
    assert "the output differs in" in candidate["rejected"]
    assert found["best"] == found["original"]
