"""`diff`, `check` and `captures`, on a real kernel that is made slower."""

import json
import os
import shutil
import subprocess

import pytest
from support import PYTHONS, REPO, SMALL, TOOLS, Workspace, line_of, wait_for

FAST = (
    SMALL.replace("    o_ref[...] =", "    x = x_ref[...]\n    o_ref[...] =").replace(
        "exp(x_ref[...])", "exp(x)"
    )
    + "run()\n"
)
SLOWER = "    x = jnp.sin(x) * jnp.cos(x) if 1 | 1 else 0\n"
SLOW = "# moved\n" + FAST.replace("    o_ref[...] =", SLOWER + "    o_ref[...] =")
PLANTED = line_of(SLOW, "jnp.sin")
SETTINGS = f'python = "{PYTHONS["newest"]}"\ncheck.scripts = ["k.py"]\n'
BASELINE = ("--baseline", "base.json")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("history") / "project")
    workspace.write("cyclelens.toml", SETTINGS)
    workspace.write("k.py", FAST)
    workspace.run("check", "--write-baseline", "base.json")
    workspace.write("k.py", SLOW)
    workspace.estimate("k.py")
    return workspace


@pytest.fixture
def slowed(history, workspace):
    """A copy in another folder, as a CI runner's checkout is."""
    shutil.copytree(history.root, workspace.root, dirs_exist_ok=True)
    return workspace


def test_check_fails_on_the_line_that_grew_until_it_is_reverted(slowed):
    shutil.rmtree(slowed.root / ".cyclelens")
    limit = (*BASELINE, "--max-regression", "5%")
    out = slowed.run("check", *limit, status=1).stdout
    assert f"k.py:{PLANTED}: This line is new" in out
    slowed.write("k.py", FAST)
    assert slowed.run("check", *limit).stdout.endswith("passed\n")


def test_diff_follows_lines_through_the_edit(slowed):
    (kernel,) = json.loads(slowed.run("diff", "@1", "@0", "--format", "json").stdout)[
        "kernels"
    ]
    assert kernel["change"] > 0.5
    grown = kernel["lines"][0]
    assert (grown["line"], grown["before"]) == (PLANTED, None)
    (body,) = (line for line in kernel["lines"] if line["line"] == PLANTED + 1)
    assert None not in (body["before"], body["after"])
    assert "removed" in slowed.run("diff", "@0", "base.json").stdout
    table = slowed.run("diff", "base.json", "@0", "--format", "markdown").stdout
    assert (
        rf"| `k.py:{PLANTED}` | `x = jnp.sin(x) * jnp.cos(x) if 1 \| 1 else 0` |"
        in table
    )


def test_unlike_figures_are_labelled_and_never_pass(slowed):
    slowed.estimate("k.py", "--target", "v5e")
    assert (
        "unlike: v6e estimated → v5e estimated" in slowed.run("diff", "@1", "@0").stdout
    )
    assert "cannot be compared" in slowed.run("check", "@0", *BASELINE, status=1).stdout


def test_a_baseline_of_other_versions_is_flagged(slowed):
    baseline = json.loads((slowed.root / "base.json").read_text())
    baseline["versions"]["libtpu"] = "0.0.1"
    slowed.write("base.json", json.dumps(baseline))
    assert "libtpu 0.0.1, now" in slowed.run("check", "@1", *BASELINE).stderr


def test_budgets_hold_break_and_never_pass_in_silence(slowed):
    cycles = slowed.report().kernel()["cycles"]
    slowed.run("check", "@0", "--max-cycles", str(cycles), "--max-time", "1ms")
    for flags, message in [
        (["--max-cycles", str(cycles - 1)], f"at most {cycles - 1:,}"),
        (["--max-time", "10ns"], "at most 10 ns"),
        (["--min-mxu", "1%"], "MXU use is 0%"),
        (["--kernel", "other", "--max-spills", "9"], "matches no kernel"),
    ]:
        assert message in slowed.run("check", "@0", *flags, status=1).stdout
    assert "nothing to check" in slowed.refuse("check", "@0")
    slowed.write("cyclelens.toml", "[[budgets]]\nmax_cycle = 5")
    assert "could hide a budget" in slowed.refuse("check", "@0")


def test_an_unknown_figure_keeps_no_budget(workspace, data):
    dump = data / "tpu/v6e-final-only-dump"
    assert (
        "unknown"
        in workspace.run("check", dump, "--max-cycles", "999999", status=1).stdout
    )


def test_the_formats_suit_their_consumers(slowed):
    def check(form):
        return slowed.run("check", "@0", *BASELINE, "--format", form, status=1).stdout

    assert check("github").startswith(f"::error file=k.py,line={PLANTED},")
    assert json.loads(check("json"))["passed"] is False
    (result,) = json.loads(check("sarif"))["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "k.py"},
        "region": {"startLine": PLANTED},
    }
    (schema,) = (TOOLS / "sarif").rglob("sarif-2.1.0*.json")
    instance = slowed.write("out.sarif", check("sarif"))
    subprocess.run(
        [PYTHONS["xprof"], "-m", "jsonschema", "-i", instance, schema], check=True
    )

    promtool = shutil.which(
        "promtool", path=f"{TOOLS}/prometheus/usr/bin:{os.environ['PATH']}"
    )
    metrics = check("openmetrics")
    assert "cyclelens_failures 1\n" in metrics
    subprocess.run([promtool, "check", "metrics"], input=metrics, text=True, check=True)


def test_captures_are_named_pinned_and_removed(slowed):
    def listed():
        entries = json.loads(slowed.run("captures", "list", "--format", "json").stdout)
        return [(entry["name"], entry["pinned"]) for entry in entries]

    slowed.run("captures", "name", "@1", "fast")
    assert listed() == [(None, False), ("fast", True)]
    assert "▲" in slowed.run("diff", "fast", "@0").stdout
    assert "is pinned" in slowed.refuse("captures", "remove", "fast")
    assert "no capture" in slowed.refuse("captures", "remove", REPO)
    slowed.run("captures", "unpin", "fast")
    slowed.run("captures", "remove", "fast")
    assert listed() == [(None, False)]


def test_the_editor_shows_changes_and_broken_budgets(slowed, connect):
    path, definition = slowed.root / "k.py", line_of(SLOW, "def kernel")
    client = connect(path)
    wait_for(lambda: "▲" in client.hints(path).get(definition, ""))
    assert " new " in client.hints(path)[PLANTED]
    assert "Was " in client.hover(path, definition)

    client.save(path, SLOW.replace(" * jnp.cos(x)", ""))
    client.act(path, definition, "Estimate cycles")
    wait_for(lambda: "▼" in client.hints(path)[definition])
    assert "▼" in client.hints(path)[PLANTED]

    budget = 'baseline = "base.json"\n[[budgets]]\nkernel = "kernel"\nmaxCycles = 10\n'
    slowed.write("cyclelens.toml", SETTINGS + budget)
    (broken,) = wait_for(lambda: client.found(path, "budget"))
    assert broken["range"]["start"]["line"] == definition - 1
    wait_for(lambda: "▲" in client.hints(path)[definition])

    client.act(path, definition, "Estimate for v4")
    wait_for(lambda: "vs v6e" in client.hints(path)[definition])
