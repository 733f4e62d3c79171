"""Has the real tools make small inputs for each reader. See `harness.rs` for their form."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from assembled import US, Plane
from support import KERNELS, PYTHONS, REPO, TOOLS, Workspace
from test_triton_masks import RAGGED, RESHAPED
from wire import encode

CAPTURES = REPO / "fixtures/captures"
TINY = """\
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
def kernel(n_ref, x_ref, o_ref):
    @pl.loop(0, n_ref[1, 2] // n_ref[0, 0])
    def _(i):
        with jax.named_scope("s"):
            o_ref[...] = jnp.exp(x_ref[...] @ x_ref[...].T @ x_ref[...])
x, rows = jnp.ones((32, 128)), pl.BlockSpec((8, 128), lambda i: (i, 0))
specs = [pl.BlockSpec(memory_space=pltpu.SMEM), rows]
pl.pallas_call(kernel, x, grid=(4,), in_specs=specs, out_specs=rows)(jnp.ones((2, 3), int), x)
"""


def trace_of(module: bytes) -> bytes:
    call = '%k = f32[] custom-call(), custom_call_target="tpu_custom_call"'
    device = Plane("/device:TPU:0", device_type_string="TPU v6 Lite")
    device.line("XLA Ops", [(call, 0, 9 * US, {})])
    device.line("XLA TraceMe", [("s", n * US, US // 2, {}) for n in range(4)])
    device.line("Tensor Core Sync Flag", [("SyncWait", 5 * US, US, {})])
    device.line(
        "MXU0 Instructions", [("v", n, 0, {"bundle_number": n}) for n in (9, 99)]
    )
    samples = [("COUNT_CYCLES", n * US, 0, {"TC Stats": 1750}) for n in range(10)]
    device.line("_counters_", samples)
    fields: list[tuple[int, str | bytes]] = [(2, "/host:metadata")]
    programs = [
        ("m(0)", "Hlo Proto", encode((1, encode((5, 1))))),
        ("m(1)::k", "llo_proto", module),
    ]
    for key, (name, stat, value) in enumerate(programs, 1):
        kind = encode((2, name), (5, encode((1, key), (6, value))))
        fields += [
            (4, encode((1, key), (2, kind))),
            (5, encode((1, key), (2, encode((2, stat))))),
        ]
    return bytes(device) + encode((1, encode(*fields)))


def graphs() -> Iterator[list[bytes]]:
    """Each predicted kernel's graph, its operands and its chip."""
    for path in sorted((REPO / "fixtures/predicted").glob("*/manifest.json")):
        manifest = json.loads(path.read_text())
        for kernel in manifest["kernels"]:
            folder = path.parent / "kernels" / str(kernel["number"])
            if not (folder / "graph.json").exists():
                continue
            scalars = folder / "scalars.json"
            values = json.loads(scalars.read_text()) if scalars.exists() else {}
            shared = kernel["call"]["shared_with_xla"]
            operands = [
                [it["shape"], it["is_output"], index in shared, values.get(str(index))]
                for index, it in enumerate(kernel["operands"])
            ]
            yield [
                (folder / "graph.json").read_bytes(),
                json.dumps(operands).encode(),
                manifest["target"].encode(),
            ]


def make(workspace: Workspace) -> list[tuple[str, list[bytes]]]:
    def files(folder: Path, *patterns: str) -> list[bytes]:
        found = (next(folder.rglob(pattern), None) for pattern in patterns)
        return [path.read_bytes() if path else b"" for path in found]

    def newest(*patterns: str) -> list[bytes]:
        return files(workspace.captures()[-1], *patterns)

    seeds = [("m", parts) for parts in graphs()]
    dump = ("*post-ra.txt", "*utilization.txt", "*.pb")
    for name in ("steered-v4", "findings-v5e", "fast-v6e", "pipeline-tpu7x"):
        seeds += [("d", files(CAPTURES / name, *dump, "hlo.txt"))]
    small = CAPTURES / "fast-v6e"
    caller = files(CAPTURES / "programs-v6e", "*-TLP-*post-ra.txt")
    seeds += [
        ("d", files(small, *dump[:2])),
        ("f", files(small, *dump) + caller),
        ("l", files(small, "mlir.txt", "hlo.txt")),
        ("p", files(small, "*post-ra.txt")),
        ("p", [trace_of(*files(small, "*.pb"))]),
    ]
    for name in ("fast-v6e", "tuned-sm_90"):
        seeds += [("p", [json.dumps(workspace.report(CAPTURES / name)).encode()])]
    for path in (REPO / "fixtures/assembled").iterdir():
        seeds += [("p", [path.read_bytes()])]
    for program in (CAPTURES / "programs-v6e/programs").iterdir():
        seeds += [("x", files(program, "hlo.txt", "*-TLP-*post-ra.txt"))]
    seeds += [("l", files(CAPTURES / "sparsecore-v6e", "sparsecore.txt"))]
    workspace.env["JAX_PLATFORMS"] = "cpu"
    workspace.write(
        "cpu.py", "import jax\njax.jit(lambda x: x @ x)(jax.numpy.ones((9, 9)))"
    )
    workspace.run("capture", "cpu.py", "--python", PYTHONS["newest"])
    seeds += [("p", newest("*.xplane.pb"))]
    code = ("amdgcn.txt", "*.cubin", "live.txt", "resources.txt", "ptx.txt")
    workspace.copy(KERNELS / "triton_counted.py")
    for target in ("sm_90", "gfx942"):
        for launch in ("matmul:300:200:100", "described", "ragged", "gather"):
            flags = ("--target", target, "--python", PYTHONS["triton"], "--", launch)
            workspace.estimate("triton_counted.py", *flags)
            seeds += [("g", newest(*code, "launch.json", "ttir.txt", "ttgir.txt"))]
        seeds += [("l", newest("ptx.txt"))]
    masked = [
        RESHAPED.replace("CASES", f"['{it}']")
        for it in ("transposed", "summed", "chosen")
    ]
    for program in (RAGGED, *masked):
        workspace.write("masked.py", program)
        target = "gfx942" if program == RAGGED else "sm_80"
        workspace.estimate_triton("masked.py", target=target)
        seeds += [("g", newest(*code, "launch.json", "ttir.txt", "ttgir.txt"))]
    args: dict[str, object] = {
        "External id": 1,
        "correlation": 2,
        "grid": [9, 1, 1],
        "block": [64, 1, 1],
    }
    args |= {"registers per thread": 40, "shared memory": 128}
    kineto = [
        {"cat": category, "name": "k.py(3): f", "ts": 1, "dur": 5, "args": args}
        for category in ("python_function", "cpu_op", "cuda_driver", "kernel")
    ]
    devices = [{"name": "NVIDIA H100", "numSms": 132}]
    trace = {"deviceProperties": devices, "traceEvents": kineto}
    seeds += [("p", [json.dumps(trace).encode()])]
    event = {
        "ph": "X",
        "pid": 1,
        "ts": 1,
        "dur": 2,
        "args": {"hlo_op": "a", "source": "k.py:1"},
    }
    events = [
        {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "CPU"}},
        event,
    ]
    seeds += [("p", [json.dumps({"traceEvents": events}).encode()])]
    seeds += [("f", [b""] * 5 + [json.dumps({"traceEvents": events}).encode()])]
    seeds += [("s", [TINY.encode(), TINY.replace("x_ref", "🙂\r\n").encode()])]
    seeds += [
        (
            "t",
            [b"target='v4'\nhints.floor='2%'\n[[budgets]]\nmaxTime='8us'\nminMxu=0.5"],
        )
    ]
    recorded = list(
        TOOLS.glob("oracles/nsight-*/extras/samples/*/addConstDouble.ncu-rep")
    )
    if data := os.environ.get("CYCLELENS_DATA"):
        gpu = Path(data, "gpu")
        recorded += [
            *gpu.glob("*.hatchet"),
            *gpu.glob("*.csv"),
            *gpu.glob("*/code.json"),
        ]
    return seeds + [("p", [path.read_bytes()]) for path in recorded]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = make(Workspace(Path(scratch, "project")))
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True)
    for number, (reader, parts) in enumerate(made):
        (corpus / f"seed-{number}").write_bytes(reader.encode() + b"@@@@".join(parts))
