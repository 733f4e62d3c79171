"""With `--compute`, a PyTorch program gets the results of its Triton kernels."""

from support import PYTHONS, TOOLS

KERNELS = """\
import torch, triton, triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import rsqrt

@triton.jit
def halved(x):
    return x * 0.5

@triton.autotune([triton.Config({"B": 16}), triton.Config({"B": 32})], key=[])
@triton.jit
def add_one(x, n, B: tl.constexpr):
    at = tl.program_id(0) * B + tl.arange(0, B)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)

@triton.jit
def mixed(a, b, out, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    x, y = tl.load(a + at), tl.load(b + at)
    z = tl.dot(halved(x + y), y) + tl.max(-x, 1, keep_dims=True) + y.to(tl.float32).sum(0)
    tl.store(out + at, libdevice.tanh(z / 64) * rsqrt(tl.sigmoid(z) + 1))

@triton.jit
def convert(x, y, N: tl.constexpr):
    tl.store(y + tl.arange(0, N), tl.load(x + tl.arange(0, N)))

@triton.jit
def count(n):
    tl.store(n, 5)

@triton.jit
def repeat(x, n):
    for i in range(tl.load(n)):
        tl.store(x + i * 16 + tl.arange(0, 16), 1.0)

@triton.jit
def assembly(n):
    tl.store(n, tl.inline_asm_elementwise("mov.b32 $0, 5;", "=r", [], tl.int32, True, 1))

n, x = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(100, device="cuda")
"""

RESULTS = """
add_one[lambda meta: (triton.cdiv(99, meta["B"]),)](x, 99)
assert x.tolist() == [1.0] * 99 + [0.0]
torch.manual_seed(0)
for dtype in (torch.float32, torch.float16, torch.bfloat16):
    a, b, out = (torch.randn(16, 16, device="cuda").to(dtype) for _ in range(3))
    mixed[(1,)](a, b, out, 16)
    z = ((a + b) * 0.5).float() @ b.float() + (-a).amax(1, keepdim=True) + b.float().sum(0)
    right = torch.tanh(z / 64) * torch.rsqrt(torch.sigmoid(z) + 1)
    torch.testing.assert_close(out, right.to(dtype))
values = torch.cat([torch.randn(252) * 8, torch.tensor([1.99999, 0.0, -1e-3, 448.0])])
for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
    convert[(1,)](values, out := torch.empty(256, dtype=dtype, device="cuda"), 256)
    assert torch.equal(out.float(), values.to(dtype).float())
assert torch.allclose(torch.compile(lambda x: x.softmax(0))(values), values.softmax(0))
"""


def estimate(workspace, text, *flags):
    workspace.write("k.py", text)
    return workspace.estimate("k.py", "--python", PYTHONS["triton"], *flags)


def test_computed_results_are_pytorchs(workspace):
    report = estimate(workspace, KERNELS + RESULTS, "--compute")
    assert report["warnings"] == []
    assert {"add_one", "mixed", "convert"} < {it["name"] for it in report.kernels}


def test_a_computed_integer_steers_a_later_kernel(workspace):
    text = KERNELS + "count[(1,)](n)\nrepeat[(1,)](x, n)\n"
    kernel = estimate(workspace, text, "--compute", "--kernel", "repeat").kernel()
    assert kernel["hbm_bytes"]["written"] == 5 * 16 * 4
    assert kernel["certainty"] in (None, "modelled")


def test_what_the_interpreter_cannot_run_is_told_and_steers_nothing(workspace):
    text = KERNELS + "assembly[(1,)](n)\nn += 3\nrepeat[(1,)](x, n)\n"
    report = estimate(workspace, text, "--compute")
    (warning,) = report["warnings"]
    assert "cannot run `assembly`" in warning and "inline_asm" in warning
    assert report.kernel("repeat")["hbm_bytes"]["written"] == 0


def test_a_librarys_kernels_are_computed(workspace):
    workspace.env["PYTHONPATH"] = str(TOOLS / "triton-libraries/site-packages")
    text = """\
import torch
from liger_kernel.transformers import LigerRMSNorm
x = torch.randn(4, 64, device="cuda", dtype=torch.bfloat16, requires_grad=True)
ours, theirs = LigerRMSNorm(64).bfloat16()(x), torch.nn.RMSNorm(64, 1e-6).bfloat16()(x)
torch.testing.assert_close(ours, theirs)
slopes = [torch.autograd.grad(y[:, 0].sum(), x)[0] for y in (ours, theirs)]
torch.testing.assert_close(*slopes, atol=0.02, rtol=0.02)
"""
    assert estimate(workspace, text, "--compute")["warnings"] == []
