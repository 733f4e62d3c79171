from types import SimpleNamespace

import pytest
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.frame import Frame
from cyclelens_driver.protocol.request import Request


def test_an_event_is_one_line_with_its_name_and_named_frames(said):
    matmul = events.Matmul((Frame("a\nb.py", 3),), instances=2)
    assert events.write(events.Compiled(7, ["k.py"], matmuls=[matmul]))
    assert events.write(events.ReadsInput())
    compiled, reads = said()
    assert (compiled["event"], compiled["number"]) == ("compiled", 7)
    assert compiled["matmuls"][0]["stack"][0]["file"] == "a\nb.py"
    assert reads == {"event": "reads-input"}


def test_a_write_that_fails_says_so(monkeypatch):
    monkeypatch.setattr(events, "FILE", "/dev/full")
    assert not events.write(events.Loaded())


@pytest.mark.parametrize(
    ("asked", "is_wanted"),
    [
        (None, True),
        ("ops::exp", True),
        ("k.py::ops::exp", True),
        ("lib/k.py::kernel", True),
        ("b/k.py::kernel", False),
        ("exp", False),
    ],
)
def test_a_kernel_is_picked_by_a_name_and_the_end_of_its_path(asked, is_wanted):
    request = SimpleNamespace(kernel=asked)
    assert Request.wants(request, "lib/k.py", "kernel", "ops::exp") == is_wanted
