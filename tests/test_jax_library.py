"""Every TensorCore kernel of JAX's `pallas.ops.tpu` gets a figure that physics allows.

`fixtures/kernels/jax_library.py` has the shapes.
"""

from collections import Counter
from pathlib import Path

import pytest
from physical_limits import own_floor_us
from support import KERNELS, PYTHONS

# One product of two heads' 512 queries with their 512 keys, or of the scores with the values.
PRODUCT = 2 * 2 * 512 * 512 * 128
# Groups of 200, 0, 56 and 256 rows touch 5 tiles of 128 rows.
GROUPED = 2 * 5 * 128 * 256 * 512
# Each of 16 heads meets 256 and 128 keys, and as many values.
PAGED = 2 * 2 * 16 * (256 + 128) * 128
# The FLOPs of the kernels of each file.
FLOPS = {
    "example_kernel.py": [0],
    "matmul.py": [2 * 1024 * 512 * 1024],
    "flash_attention.py": [2 * PRODUCT, 3 * PRODUCT, 4 * PRODUCT],
    "splash_attention_kernel.py": [2 * PRODUCT, 3 * PRODUCT, 4 * PRODUCT, 5 * PRODUCT],
    "paged_attention_kernel.py": [PAGED] * 2,
    # Blocks of 16 queries of 8 heads meet blocks of 128 keys 4 times.
    "kernel.py": [4 * 2 * 2 * 16 * 8 * 128 * 128],
    "gmm.py": [GROUPED] * 3,
    "threefry.py": [0],
    "philox.py": [0],
    "all_gather.py": [0],
}


@pytest.mark.parametrize(
    ("jax", "target"), [("latest", "v5e"), ("newest", "tpu7x"), ("oldest", "v5p")]
)
def test_every_kernel_has_its_flops_and_is_above_its_floor(
    workspace, engine, jax, target
):
    script = workspace.copy(KERNELS / "jax_library.py")
    if engine == "compile" and jax == "latest":
        jax = "newest"
    flags = ["--python", PYTHONS[jax], "--target", target, "--devices", "4"]
    report = workspace.estimate(script, *flags)
    assert report["warnings"] == []

    flops = {name: [] for name in FLOPS}
    for kernel in report.kernels:
        name = Path(kernel["launch"][0]["file"]).name
        flops[name].append(kernel["flops"])
        assert kernel["time_us"] > own_floor_us(kernel, target) > 0, name
        assert kernel["unattributed_cycles"] <= 0.02 * kernel["cycles"], name
        # Only the time of copies between devices rests on a guess.
        assert (kernel["certainty"] == "modelled") == (name != "all_gather.py"), name
    assert {name: sorted(found) for name, found in flops.items()} == FLOPS

    # A kernel that a newer JAX adds must be launched too.
    places = {tuple(kernel["launch"][0].values()) for kernel in report.kernels}
    library = next(
        Path(file).parent for file, _ in places if file.endswith("/matmul.py")
    )
    written = Counter(
        {
            str(it): it.read_text().count("pl.pallas_call(")
            for it in library.rglob("*.py")
        }
    )
    assert Counter(file for file, _ in places) == +written
