"""A prediction's instructions are those of Mosaic's own passes, for generated kernels.

`PYTHONPATH=tests .tools/jax/bin/python -m oracle` prints more of each, and takes other seeds.
"""

from collections import Counter

from oracle import comparison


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
