"""A trace that real PyTorch writes on the CPU. Its kernels are assembled: one for each matmul."""

import json
import subprocess
from typing import Any

from support import PYTHONS, Workspace, line_of

PROGRAM = """\
import time, torch
from torch.profiler import ProfilerActivity, profile, record_function, schedule
from torch.utils.flop_counter import FlopCounterMode

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.image, self.dense = torch.nn.Conv2d(2, 4, 3, stride=2), torch.nn.Linear(64, 32)
    def forward(self, x):
        return self.dense(self.image(x).flatten(1))

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 24
    def __getitem__(self, index):
        time.sleep(0.002)
        return torch.ones(2, 9, 9)

@torch.compile(backend="eager", dynamic=False)
def double(x):
    return x * 2

def train(x, rows):
    with record_function("model"):
        y = block(x)
    y.sum().backward()
    double(torch.ones(rows))

block = Block()
with FlopCounterMode(display=False) as counter:
    block(torch.ones(8, 2, 9, 9)).sum().backward()
print(counter.get_total_flops())
double(torch.ones(1))
with profile(
    activities=[ProfilerActivity.CPU], schedule=schedule(wait=0, warmup=0, active=9),
    with_stack=True, record_shapes=True, profile_memory=True,
) as profiler:
    for rows, x in zip([1, 1, 2], torch.utils.data.DataLoader(Slow(), batch_size=8)):
        train(x, rows)
        profiler.step()
profiler.export_chrome_trace("cpu.json")
"""
# The CPU's op of a convolution has the same arguments as ROCm's, and is renamed to that.
MATMULS = ["aten::mm", "aten::addmm", "aten::convolution_backward"]


def with_kernels(trace: dict[str, Any]) -> str:
    added = []
    for op in trace["traceEvents"]:
        if op.get("name") == "aten::mkldnn_convolution":
            op["name"] = "aten::miopen_convolution"
        if op.get("name") in [*MATMULS, "aten::miopen_convolution"]:
            ids = {"correlation": len(added)}
            launch = op | {"dur": 0.001, "args": ids}
            added += [launch | {"cat": "cuda_runtime", "name": "cudaLaunchKernel"}]
            added += [launch | {"cat": "kernel", "name": "k", "dur": 1, "pid": 0}]
    return json.dumps(trace | {"traceEvents": trace["traceEvents"] + added})


def test_the_hosts_side_is_read_as_pytorch_writes_it(workspace: Workspace) -> None:
    script = workspace.write("train.py", PROGRAM)
    done = subprocess.run(
        [PYTHONS["triton"], script], cwd=workspace.root, capture_output=True, check=True
    )
    cpu = json.loads((workspace.root / "cpu.json").read_text())
    report = workspace.report(workspace.write("gpu.json", with_kernels(cpu)))
    summary = report["summary"]

    assert summary["steps"]["count"] == 3
    assert summary["peak_memory"] is None
    flops = sum(it["flops"] * it["launches"] for it in report.kernels)
    assert flops == 3 * int(done.stdout)
    scopes = {it["traced"]["scope"] for it in report.kernels}
    assert {
        "model/Block/Linear/aten::addmm",
        "backward/model/Block/Linear/aten::mm",
    } <= scopes
    (dense,) = (it for it in report.kernels if it["variant"].startswith("aten::addmm"))
    assert dense["launch"][0]["line"] == line_of(PROGRAM, "def forward")

    assert summary["compiles"]["count"] == 1
    (finding,) = (
        it for it in report["overview"]["findings"] if it["code"] == "recompile"
    )
    assert "`double` is compiled again in step 2" in finding["message"]
    assert finding["line"] == line_of(PROGRAM, "def train")
