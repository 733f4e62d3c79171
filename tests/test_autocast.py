"""Under autocast, a Triton kernel gets the types that it would get on a GPU."""

import json
import subprocess

from support import PYTHONS, REPO, SMALL_TRITON

HABITS = """\
import threading, torch, torch.utils.checkpoint, triton, triton.language as tl

@triton.jit
def clear(x):
    tl.store(x, 0.0)

class Op(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x):
        assert x.dtype == torch.float32 and not torch.is_autocast_enabled()
        return x

x, layer = torch.ones(8, 8, device="cuda", requires_grad=True), torch.nn.Linear(8, 8).cuda()
with torch.autocast("cuda"):
    assert torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
    assert not torch.is_autocast_enabled("cpu")
    clear[(1,)](half := layer(x))
    Op.apply(half)
    with torch.autocast("cuda", enabled=False):
        assert layer(x).dtype == torch.float32
    again = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)
again.sum().backward()
with torch.autocast(x.device.type, dtype=torch.bfloat16):
    clear[(1,)](layer(x))
    clear[(1,)](torch.nn.functional.layer_norm(layer(x), (8,)))
    assert torch.nn.GRU(8, 8).cuda()(x)[0].dtype == torch.float16
    assert torch.compile(lambda x: x.bfloat16().softmax(0))(x).dtype == torch.float32

@torch.compile
def inside(x):
    with torch.autocast("cuda", dtype=torch.bfloat16):
        return x @ x, (x @ x).exp()
assert [it.dtype for it in inside(x)] == [torch.bfloat16, torch.float32]
with torch.autocast("cpu"):
    assert layer(x).dtype == torch.float32
"""


def test_each_op_has_the_type_that_pytorchs_rules_for_a_gpu_give_it(workspace):
    script = workspace.copy(REPO / "tests/autocast_types.py")
    right = json.loads(subprocess.check_output([PYTHONS["triton"], script]))
    assert right["F.layer_norm(m,(3,)) of torch.bfloat16"] == "torch.float32"
    told = "import autocast_types, json\nprint(json.dumps(autocast_types.types()))\n"
    workspace.write("k.py", SMALL_TRITON + told + "run()\n")
    said = workspace.estimate_triton("k.py").stderr.splitlines()
    assert json.loads(next(it for it in said if it.startswith("{"))) == right


def test_a_kernel_is_compiled_for_those_types(workspace):
    workspace.write("k.py", HABITS)
    report = workspace.estimate_triton("k.py")
    assert report["warnings"] == [] and "verriding" not in report.stderr
    clears = (it for it in workspace.records() if it["name"] == "clear")
    types = [it["operands"][0]["dtype"] for it in clears]
    assert types == ["float16", "bfloat16", "float32"]
