"""A prediction's instructions are those of Mosaic's own passes, for generated kernels.

`PYTHONPATH=tests .tools/jax/bin/python -m oracle` prints more of each, and takes other seeds.
"""

import re
from collections import Counter
from pathlib import Path

import pytest
from oracle import comparison
from support import PYTHONS, REPO


def test_generated_kernels_have_the_instructions_of_mosaics_passes() -> None:
    outcomes = list(comparison.compare(comparison.generate(seed=0)))
    checked = [it for it in outcomes if it.is_checked]
    wrong = [f"{it}: {'; '.join(it.mismatches)}" for it in checked if it.mismatches]
    assert not wrong, "\n".join(wrong)

    # Guesses and refusals must not leave a family unchecked.
    drawn, compared = (
        Counter(it.case.family for it in some) for some in (outcomes, checked)
    )
    assert {family for family in drawn if compared[family] < drawn[family] / 2} == set()
    # A difference that explains nothing would only hide a later fault.
    needed = {difference for it in checked for difference in it.explained}
    assert set(comparison.DIFFERENCES) - needed == set()


# The kernels of `every_op.py` that have an op whose cost was never checked.
UNCHECKED = """
    pow_float32 atan2_float32 erf_float32 logistic_float32 reciprocal_float32
    reduce_precision_float32 to_unsigned_float32 to_float8_float32 rsqrt_bfloat16 div_bfloat16
    argmax_bfloat16 by_ten_int32 mulhi_int32 random_bits_int32 max_uint32 to_float_uint32
"""


def test_no_function_is_free_and_each_guess_is_named(estimated) -> None:
    report = estimated("every_op.py", jax="latest", engine="predict")
    assert (report.status, report["warnings"]) == (0, [])
    work, unchecked = {}, set()
    for kernel in report.kernels:
        busy = sum(kernel["utilization"][unit] for unit in ("valu", "eup", "xlu"))
        work[kernel["name"]] = busy * kernel["cycles"]
        assert not any("does not know" in text for text in kernel["assumptions"])
        if any("never checked" in text for text in kernel["assumptions"]):
            unchecked.add(kernel["name"])
    assert len(work) == 67
    assert unchecked == set(UNCHECKED.split())
    # The cheapest is one instruction on each vreg of a packed type.
    assert min(work.values()) == pytest.approx(work["add_float32"] / 2, rel=0.01) != 0
    # A long division has about nine instructions for each of its 32 bits.
    assert 280 < work["div_uint32"] / work["add_int32"] < 290


def _listed(*names: str) -> set[str]:
    table = (REPO / "crates/cyclelens-predict/src/expand/dialect.rs").read_text()
    lists = dict(re.findall(r'const (\w+): &str = "([^"]*)"', table))
    return {op for name in names for op in lists[name].split()}


def _ops(packages: Path, dialect: str) -> dict[str, str]:
    """Finds each op of a dialect under the names of its class and of its function."""
    (path,) = packages.glob(f"jaxlib/**/_{dialect}_ops_gen.py")
    pattern = r'^class (\w+)\(_ods_ir.OpView\):.*?OPERATION_NAME = "([^"]+)"'
    classes = dict(re.findall(pattern, path.read_text(), re.MULTILINE | re.DOTALL))
    return classes | {op.partition(".")[2]: op for op in classes.values()}


@pytest.mark.parametrize("jax", ["oldest", "newest", "latest"])
def test_the_table_has_every_op_that_jax_has(jax: str) -> None:
    (packages,) = PYTHONS[jax].parent.parent.glob("lib/python*/site-packages")
    priced = _listed("WITH_RULES", "SCALAR", "SMALL")
    whole_dialect = set(_ops(packages, "tpu").values())
    assert len(whole_dialect) > 70
    assert whole_dialect - priced - _listed("ELSEWHERE") == set()

    lowering = (packages / "jax/_src/pallas/mosaic/lowering.py").read_text()
    written = set()
    for dialect in ("tpu", "arith", "math", "vector", "memref", "scf", "cf"):
        ops = _ops(packages, dialect)
        calls = re.findall(rf"\b(?:mlir_)?{dialect}\.(\w+?)_?\(", lowering)
        written |= {ops[name] for name in calls if name in ops}
    assert len(written) > 100
    assert written - priced == set()
