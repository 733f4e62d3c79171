"""The parts of the accuracy benchmark that choose constants and ranges."""

import importlib
import tomllib

import pytest
from support import REPO

CHIPS = (REPO / "crates/cyclelens-machine/chips.toml").read_text()


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(REPO / "benchmarks")
    return importlib.import_module


def value(chips, chip, name):
    (entry,) = (it for it in chips["tpu"] if it["name"] == chip)
    for found in (entry, chips["tpu_base"]):
        for part in name.split("."):
            found = found.get(part, {})
        if found:
            return found["value"]


def test_a_fit_is_written_for_its_own_chips_and_no_others(load):
    fitting, before = load("fitting"), tomllib.loads(CHIPS)
    chosen = dict.fromkeys(fitting.CONSTANTS, 0)
    after = tomllib.loads(fitting.with_constants(CHIPS, chosen))
    names = {name for it in fitting.CONSTANTS for name in it.choices[0]}
    for chip in ("v5e", "v5p", "v6e", "tpu7x"):
        fitted = fitting.settings(chosen, chip)
        for name in names:
            expected = fitted.get(name, value(before, chip, name))
            assert value(after, chip, name) == expected, (chip, name)


def test_a_range_needs_rows_on_its_chip_and_holds_nine_in_ten(load):
    rows, fitting = load("timed_rows"), load("fitting")
    kernel, ceiling = rows.Role.KERNEL, rows.Role.CEILING
    times = {
        ("v5e", kernel): [96.5] * 9 + [150],
        ("v5p", kernel): [101] * 5,
        ("v6e", kernel): [101] * 4,
        ("v6e", ceiling): [92.5, 200],
        ("tpu7x", kernel): [101] * 2,
        ("tpu7x", ceiling): [100, 100] + [200] * 20,
    }
    unfitted = {
        rows.Row(chip, "", str(n), time, role, ()): fitting.Priced(100, "kind", False)
        for (chip, role), own in times.items()
        for n, time in enumerate(own)
    }
    assert load("ranges").earned(unfitted) == {
        "v5e": {"kind": 0.04},
        "v5p": {"kind": 0.04},
        "v6e": {"kind": 0.08},
    }
