import sys
from types import ModuleType

import pytest
from cyclelens_driver.host import log, notebook, paths
from cyclelens_driver.host.background import Background
from cyclelens_driver.host.imports import on_import
from cyclelens_driver.host.parts import MissingParts, Parts
from cyclelens_driver.protocol.frame import Frame
from cyclelens_driver.protocol.request import Cell


@pytest.fixture
def modules(monkeypatch):
    """Three modules have one function under one name. The last is not the library's."""
    made = [ModuleType(name) for name in ("library", "library.user", "other")]
    for module in made:
        module.size = len
        monkeypatch.setitem(sys.modules, module.__name__, module)
    return made


def test_a_patch_reaches_the_librarys_earlier_imports(modules):
    Parts().add("library:size").around(lambda original, text: original(text) + 1)
    assert [module.size("ab") for module in modules] == [3, 3, 2]


def test_a_patch_leaves_a_namesake_alone(modules):
    modules[1].size = max
    Parts().add("library:size").set(min)
    assert [module.size for module in modules] == [min, max, len]


def test_every_missing_part_is_named_at_once(modules):
    parts = Parts()
    for path in (
        "library:size",
        "library:gone",
        "library:Gone.method",
        "no_library:size",
    ):
        parts.add(path)
    parts.add("library:new", is_optional=True)
    with pytest.raises(MissingParts) as raised:
        parts.require()
    assert (
        str(raised.value)
        == "it has no `library:gone`, `library:Gone.method`, `no_library:size`"
    )


def test_an_exception_that_is_survived_is_logged_with_its_cost(said):
    with log.survive("the count is unknown"):
        raise KeyError(7)
    (line,) = said()
    assert line["level"] == "warn"
    assert line["message"].startswith(
        "the count is unknown: KeyError: 7 (test_host.py:"
    )
    with pytest.raises(KeyboardInterrupt), log.survive("nothing"):
        raise KeyboardInterrupt


def test_a_hook_runs_around_the_import_of_its_package(tmp_path, monkeypatch):
    (tmp_path / "awaited.py").write_text("import sys\nsys.order.append('import')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "order", [], raising=False)
    on_import(
        "awaited", lambda: sys.order.append("after"), lambda: sys.order.append("before")
    )
    assert sys.order == []
    __import__("awaited")
    assert sys.order == ["before", "import", "after"]


def test_jobs_go_on_after_one_fails_and_the_failure_is_not_lost():
    background, done = Background(), []
    background.submit(lambda: 1 / 0)
    background.submit(lambda: done.append(1))
    with pytest.raises(ZeroDivisionError):
        background.wait()
    assert done == [1]


def test_only_the_users_frames_are_kept_with_portable_names(tmp_path):
    paths.set_root(str(tmp_path))
    files = [
        tmp_path / "a/k.py",
        paths.__file__,
        pytest.__file__,
        "<frozen>",
        "/far/ml-packages/k.py",
    ]
    kept = paths.own_places((str(file), 3) for file in files)
    assert kept == (Frame("a/k.py", 3), Frame("/far/ml-packages/k.py", 3))


def test_a_timed_statement_keeps_its_line_and_columns():
    code = notebook._compile("k.ipynb", Cell(5, "a = 1\n%timeit -n 3 b = a % 2"), 0)
    exec(code, names := {})
    assert names["b"] == 1
    assert (6, 6, 17, 22) in code.co_positions()
