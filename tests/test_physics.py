"""Generated kernels have the FLOPs and bytes of their closed forms, and obey physics.

`scripts/bench physics` is a longer run, with other seeds.
"""

import physical_limits
import pytest
from support import PYTHONS, TARGETS

RUNS = [*(("newest", target) for target in TARGETS), ("oldest", "v6e")]


@pytest.mark.parametrize(("jax", "target"), RUNS)
def test_generated_kernels(workspace, engine, jax, target):
    seed = list(PYTHONS).index(jax)
    found = physical_limits.faults(workspace, PYTHONS[jax], target, seed, count=12)
    assert not found, "\n".join(found)
