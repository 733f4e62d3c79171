"""A Triton launch's counts are never above what its masks leave of the machine code."""

import pytest


def by_case(report):
    return {it["parameters"]["CASE"].strip("'"): it for it in report.kernels}


def elements_read(cases):
    return {
        case: (kernel["hbm_bytes"]["read"] // 4, kernel["roofline"]["certainty"])
        for case, kernel in cases.items()
    }


def tallies(workspace):
    """Reads what a program has counted in the machine code of each case."""
    lines = (
        (workspace.root / ".cyclelens/generated/tallies.txt").read_text().splitlines()
    )
    return {case: int(count) for case, count in map(str.split, lines)}


def loaded(workspace):
    """Each load in the machine code takes 4 elements for each of 128 threads."""
    return {case: count * 4 * 128 for case, count in tallies(workspace).items()}


def shares_of_dots(workspace, program, target, flops):
    """Gives each case's share of `flops` and its certainty, once no share is above the machine code's."""
    workspace.write("k.py", program)
    cases = by_case(workspace.estimate_triton("k.py", target=target))
    instructions = tallies(workspace)
    assert cases.keys() == instructions.keys()
    shares = {}
    for case, kernel in cases.items():
        share = kernel["flops"] / flops
        assert share <= instructions[case] / instructions["whole"], case
        shares[case] = share, kernel["roofline"]["certainty"]
    return shares


HEAD = """\
import torch, triton, triton.language as tl

def tally(case, kernel, *, nvidia="MMA"):
    code = kernel.asm
    count = code["amdgcn"].count("v_mfma") if torch.version.hip else code["sass"].count(nvidia)
    with open(".cyclelens/generated/tallies.txt", "a") as file:
        print(case, count, file=file)
"""


MASKED_LATER = f"""{HEAD}
@triton.jit
def masked(a, c, CASE: tl.constexpr):
    i = tl.arange(0, 4096)
    x = tl.load(a + i, i >= 512) if CASE == "twice" else tl.load(a + i)
    if CASE == "store" or CASE == "twice":
        tl.store(c + i, tl.exp(x) + 1, i < 1024)
    if CASE == "where":
        tl.store(c + i, tl.where(i < 1024, x, 0))
    if CASE == "otherwise":
        tl.store(c + i, tl.where(i < 1024, 0, x))
    if CASE == "summed":
        tl.store(c + i, x / tl.sum(x), i < 1024)
    if CASE == "by_data":
        tl.store(c + i, tl.where(x > 0, x, 0))
    if CASE == "all_used":
        tl.store(c + i, tl.where(i < 1024, x * 2, 0) + tl.where(i < 1024, 1, x))

a, c = (torch.empty(4096, device="cuda") for _ in range(2))
for case in "store twice where otherwise summed by_data all_used".split():
    tally(case, masked[(1,)](a, c, case), nvidia="LDG.E.128")
"""


def test_elements_that_a_later_mask_drops_are_left_out(workspace):
    workspace.write("k.py", MASKED_LATER)
    counted = elements_read(by_case(workspace.estimate_triton("k.py")))
    assert counted == {
        "store": (1024, "lower-bound"),
        "twice": (512, "lower-bound"),
        "where": (1024, "lower-bound"),
        "otherwise": (3072, "lower-bound"),
        "summed": (4096, "modelled"),
        "by_data": (4096, "modelled"),
        "all_used": (4096, "modelled"),
    }
    assert loaded(workspace) == {
        case: elements for case, (elements, _) in counted.items()
    }


MASKED_BY_LAUNCH = f"""{HEAD}
@triton.jit
def masked(a, c, n, CASE: tl.constexpr):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.load(a + i)
    if CASE == "store":
        tl.store(c + i, x + 1, i < n)
    if CASE == "otherwise":
        tl.store(c + i, tl.where(i < n, 0, x))

a, c = (torch.empty(4096, device="cuda") for _ in range(2))
for case in ("store", "otherwise"):
    masked[(4,)](a, c, 1500, case)
"""


def test_a_later_mask_is_evaluated_with_the_launchs_arguments(workspace):
    workspace.write("k.py", MASKED_BY_LAUNCH)
    assert elements_read(by_case(workspace.estimate_triton("k.py"))) == {
        "store": (1500, "lower-bound"),
        "otherwise": (4096 - 1500, "lower-bound"),
    }


MASKED_DOT = f"""{HEAD}
@triton.jit
def masked(a, c, n, CASE: tl.constexpr):
    i, total = tl.arange(0, 128), tl.zeros((128, 128), tl.float32)
    at, is_lower = i[:, None] * 128 + i, i[:, None] >= i
    for t in range(n):
        block = tl.load(a + at + t * 16384)
        total += tl.dot(block, block)
    if CASE == "where":
        total = tl.where(is_lower, total * 2, 0)
    if CASE == "otherwise":
        total = tl.where(i[:, None] < i, 0, total)
    if CASE == "joined":
        total = tl.where(is_lower & (i < n * 100), total, 0)
    if CASE == "shifted":
        place = tl.program_id(0) * 128 + i
        total = tl.where(place[:, None] >= place, total, 0)
    if CASE == "by_argument":
        total = tl.where(i[:, None] + n >= i, total, 0)
    tl.store(c + at, total, is_lower if CASE == "store" else None)

a, c = (torch.empty(512, 512, dtype=torch.float16, device="cuda") for _ in range(2))
for case in "whole where otherwise joined store shifted by_argument".split():
    tally(case, masked[(1,)](a, c, 3, case))
"""


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_100", "gfx942"])
def test_a_dot_counts_no_more_than_a_constant_mask_leaves(workspace, target):
    shares = shares_of_dots(workspace, MASKED_DOT, target, 3 * 2 * 128**3)
    for case, counted in shares.items():
        # A triangle has a part of each of Hopper's tiles, and Blackwell drops no instruction.
        is_whole = target in ("sm_90", "sm_100") or case in ("whole", "by_argument")
        expected = (1, "modelled") if is_whole else (129 / 256, "lower-bound")
        assert counted == expected, case


RESHAPED = f"""{HEAD}
@triton.jit
def masked(a, c, n, CASE: tl.constexpr):
    i, rows = tl.arange(0, 4096), tl.arange(0, 8)[:, None]
    at, x = rows * 512 + tl.arange(0, 512), tl.load(a + i)
    if CASE == "in_turn":
        tl.store(c + i, tl.where(i >= 512, x, 0), i < 1024)
    if CASE == "apart":
        tl.store(c + i, x, i < 512)
        tl.store(c + 4096 + i, x * 2, i >= 3072)
    if CASE == "reshaped":
        tl.store(c + at, x.reshape(8, 512), rows < 2)
    if CASE == "transposed":
        tl.store(c + at.trans(), x.reshape(8, 512).trans(), at.trans() < 1024)
    if CASE == "repeated":
        tl.store(c + i + rows * 4096, x + rows, i < 1024)
    if CASE == "summed":
        tl.store(c + tl.arange(0, 512), tl.sum(tl.where(rows < 2, x.reshape(8, 512), 0), 0))
    if CASE == "looped":
        for t in range(n):
            x = x * x + 1
        tl.store(c + i, x, i < 1024)
    if CASE == "and_data":
        tl.store(c + i, x, (i < 1024) & (x > 0))
    if CASE == "negated":
        tl.store(c + i, x, ~((i >= 1024) | (x > 0)))
    if CASE == "chosen":
        tl.store(c + i, x, tl.where(x > 0, i < 1024, False))
    if CASE == "shifted":
        start = tl.program_id(0) * 4096
        tl.store(c + at, x.reshape(8, 512), start + rows < start + 2)
    if CASE == "times_zero":
        tl.store(c + i, x.to(tl.int32) * (i < 1024))
    if CASE == "other":
        tl.store(c + i, tl.load(a + 4096 + i, i >= 1024, x))
    if CASE == "by_float":
        tl.store(c + at, x.reshape(8, 512), rows.to(tl.float32) < 1.5)

a, c = (torch.empty(8, 4096, device="cuda") for _ in range(2))
for case in CASES:
    tally(case, masked[(1,)](a, c, 3, case), nvidia="LDG.E.128")
"""


def test_a_load_is_followed_through_any_masks_and_shapes(workspace):
    quarters = "reshaped transposed repeated summed looped and_data negated chosen shifted times_zero"
    expected = dict.fromkeys(quarters.split(), 1024) | {
        "in_turn": 512,
        "apart": 1536,
        "other": 4096,
    }
    workspace.write("k.py", RESHAPED.replace("CASES", repr([*expected, "by_float"])))
    cases = by_case(workspace.estimate_triton("k.py"))
    # Floats are not evaluated, so all that is behind such a mask is left out, and no floor remains.
    assert cases.pop("by_float")["roofline"] is None
    assert elements_read(cases) == {
        case: (count, "lower-bound") for case, count in expected.items()
    }
    assert loaded(workspace) == expected | {"by_float": 1024}


DROPPED_TILES = f"""{HEAD}
@triton.jit
def masked(a, c, n, CASE: tl.constexpr):
    i = tl.arange(0, 128)
    rows, at = i[:, None], i[:, None] * 128 + i
    block = tl.load(a + at)
    x = tl.dot(block, block)
    if CASE == "apart":
        x = tl.where(rows < 16, x, 0) + tl.where((rows >= 32) & (rows < 48), x * x, 1)
    if CASE == "reshaped":
        x = tl.where(tl.arange(0, 16384) < 4096, x.reshape(16384), 0).reshape(128, 128)
    if CASE == "summed":
        x = tl.where(i < 32, tl.sum(x, 1), 0)[:, None].broadcast_to(128, 128)
    if CASE == "assumed":
        tl.assume(n <= 32)
        x = tl.where(rows < n, x, 0)
    if CASE == "chained":
        x = tl.where(rows < 32, tl.dot(x.to(tl.float16), block), 0)
    tl.store(c + at, x)

a, c = (torch.empty(512, 512, dtype=torch.float16, device="cuda") for _ in range(2))
for case in "whole apart reshaped summed assumed chained".split():
    tally(case, masked[(1,)](a, c, 32, case))
"""


@pytest.mark.parametrize(
    ("target", "kept"),
    [("sm_80", 1 / 4), ("gfx942", 1 / 4), ("sm_90", 1 / 2), ("sm_100", 1)],
)
def test_a_dot_is_followed_through_any_masks_and_shapes(workspace, target, kept):
    shares = shares_of_dots(workspace, DROPPED_TILES, target, 2 * 128**3)
    for case, (share, certainty) in shares.items():
        assert share == {"whole": 1, "chained": 2 * kept}.get(case, kept), case
        is_whole = case == "whole" or kept == 1
        assert certainty == ("modelled" if is_whole else "lower-bound")


RAGGED = f"""{HEAD}
@triton.jit
def attend(a, c, KEYS: tl.constexpr, CASE: tl.constexpr):
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    at = i[:, None] * 64 + i
    queries = tl.load(a + at)
    for start in range(0, KEYS, 64):
        keys = tl.load(c + at + start * 64, start + i[:, None] < KEYS, 0)
        scores = tl.dot(queries, keys.trans())  # scores
        total += tl.dot(tl.where(start + i < KEYS, tl.exp(scores), 0).to(tl.float16), keys)
    tl.store(a + at, total)

a, c = (torch.empty(512, 512, dtype=torch.float16, device="cuda") for _ in range(2))
for case, keys in (("whole", 128), ("ragged", 77)):
    tally(case, attend[(1,)](a, c, keys, case, num_stages=3))
"""


def test_the_ragged_last_iteration_of_a_fixed_loop_counts_only_its_keys(workspace):
    workspace.write("k.py", RAGGED)
    cases = by_case(workspace.estimate_triton("k.py", target="gfx942"))
    counted = {
        case: (
            kernel.line("scores")["flops"] / (2 * 64 * 64),
            kernel["roofline"]["certainty"],
        )
        for case, kernel in cases.items()
    }
    assert counted == {"whole": (128, "modelled"), "ragged": (77, "lower-bound")}
    instructions = tallies(workspace)
    share = cases["ragged"]["flops"] / cases["whole"]["flops"]
    assert share <= instructions["ragged"] / instructions["whole"] < 1
