"""Holds the estimates of generated kernels to their closed forms and to physics."""

import generated_kernels
import pytest

# Google's figures for one device: bf16 FLOPs, int8 operations and HBM bytes a second.
# They are those of JAX's tpu_info, but for v5p's bandwidth, which is higher in Cloud TPU's
# documentation. A device is one core of tpu7x, and both of v4 and v5p.
# Its peak for tpu7x is at 2.2 GHz, and the chip runs at 1.9 by default.
PEAKS = {
    "v4": (275e12, 275e12, 1230e9),
    "v5e": (197e12, 394e12, 820e9),
    "v5p": (459e12, 918e12, 2765e9),
    "v6e": (920e12, 1840e12, 1640e9),
    "tpu7x": (1155e12 * 1.9 / 2.2, 1155e12 * 1.9 / 2.2, 3700e9),
}
# Otherwise XLA moves small arrays into VMEM before the kernel starts.
OPERANDS_IN_HBM = "--xla_msa_enable=false"


def faults(workspace, python, target: str, seed: int, count: int) -> list[str]:
    """Estimates `count` kernels in one run, with the workspace's engine, and describes whatever is wrong."""
    # libtpu compiles for one core of a v4.
    has_two = target == "v5p" or (target, workspace.engine) == ("v4", "predict")
    cases = generated_kernels.generate(seed, target, 1 + has_two, count)
    workspace.write("generated.py", generated_kernels.script(cases))
    workspace.env["LIBTPU_INIT_ARGS"] = OPERANDS_IN_HBM
    flags = ["--target", target, "--python", python]
    report = workspace.estimate("generated.py", *flags, status=None)
    found = [f"warning: {warning}" for warning in report["warnings"]]
    for case in cases:
        kernels = [kernel for kernel in report.kernels if kernel["name"] == case.name]
        wrong = _compare(case, kernels[0], target) if kernels else ["no estimate"]
        if wrong:
            found.append(f"{case.name}: {'; '.join(wrong)}\n{case.source}")
    return found


def floor_us(case, target: str) -> float:
    floats, integers, bandwidth = PEAKS[target]
    moved = sum(case.read.values()) + sum(case.written.values())
    rate = integers if case.dtype == "int8" else floats
    return 1e6 * max(case.flops / rate, moved / bandwidth)


def own_floor_us(kernel, target: str) -> float:
    """The least time for the FLOPs of floats, and the bytes, that an estimate reports."""
    floats, _, bandwidth = PEAKS[target]
    moved = sum(kernel["hbm_bytes"].values())
    return 1e6 * max(kernel["flops"] / floats, moved / bandwidth)


def _compare(case, kernel, target: str) -> list[str]:
    moved = {operand["name"]: operand["moved_bytes"] for operand in kernel["operands"]}
    traffic = {"read": sum(case.read.values()), "written": sum(case.written.values())}
    # A table of integers is read into SMEM as one row of 128 words, unless it is there.
    if case.has_table and kernel["hbm_bytes"]["read"] != traffic["read"]:
        traffic["read"] += 128 * 4
    arrays = case.read | case.written
    # No schedule of an int8 matmul has been seen, so a prediction must say that it guesses.
    certainty = kernel["certainty"]
    if (kernel["basis"], case.dtype, certainty) == ("predicted", "int8", "guessed"):
        doubts = [text for text in kernel["assumptions"] if "never checked" in text]
        certainty = "modelled" if doubts and "`tpu.matmul`" in doubts[0] else certainty
    figures = {
        "certainty": (certainty, "modelled"),
        "flops": (kernel["flops"], pytest.approx(case.flops, rel=1e-6)),
        "hbm_bytes": (kernel["hbm_bytes"], traffic),
        "moved_bytes": ({name: moved.get(name) for name in arrays}, arrays),
    }
    wrong = [
        f"{name} is {found}, not {right}"
        for name, (found, right) in figures.items()
        if found != right
    ]
    if (kernel["time_us"] or 0) < (floor := floor_us(case, target)):
        wrong.append(f"{kernel['time_us']} us is under the floor of {floor:.3f} us")
    return wrong
