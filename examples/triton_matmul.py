"""A Triton matmul. Try: cyclelens estimate examples/triton_matmul.py --target sm_90"""

import torch
import triton
import triton.language as tl

SIZE = 2048


@triton.autotune(
    configs=[
        triton.Config({"BLOCK": 128, "DEPTH": 64}, num_warps=8, num_stages=3),
        triton.Config({"BLOCK": 64, "DEPTH": 32}, num_warps=4, num_stages=1),
    ],
    key=["size"],
)
@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inner = tl.arange(0, DEPTH)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, size, DEPTH):
        left = tl.load(a + rows[:, None] * size + (k + inner)[None, :])
        right = tl.load(b + (k + inner)[:, None] * size + columns[None, :])
        total = tl.dot(left, right, total)
    gated = total * tl.sigmoid(total)
    tl.store(c + rows[:, None] * size + columns[None, :], gated.to(tl.float16))


if __name__ == "__main__":
    x = torch.ones((SIZE, SIZE), device="cuda", dtype=torch.float16)
    out = torch.empty_like(x)
    matmul[lambda meta: (SIZE // meta["BLOCK"],) * 2](x, x, out, SIZE)
    torch.cuda.synchronize()
