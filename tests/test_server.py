"""The language server, running real JAX before recordings of the compiler."""

import pytest
from support import (
    ATTENTION,
    LINGERING,
    MENDED,
    PYTHONS,
    SHAPES,
    is_alive,
    line_of,
    lingering_pids,
    wait_for,
)

TEXT = ATTENTION.read_text()
DEF, DOT, EXP, LOOP, LAUNCH = (
    line_of(TEXT, text)
    for text in ("def flash", "s = jnp.dot", " p = jnp.exp", "fori_loop", "pallas_call")
)
SHAPES_DEF, SHAPES_BODY = line_of(SHAPES, "def kernel"), line_of(SHAPES, "# cause")


def test_a_code_action_brings_hints_diagnostics_and_hovers(seam, workspace, connect):
    path = workspace.write("examples/attention.py", TEXT)
    client = connect(path)
    assert client.hints(path) == {}
    assert client.actions(path, DOT) == {}
    assert client.actions(path, LAUNCH).keys() == client.actions(path, DEF).keys()
    client.act(path, DEF, "Estimate cycles (v6e)")
    hints = wait_for(lambda: client.hints(path))
    assert hints[DEF].endswith("v6e estimated")
    assert "MXU" in hints[LOOP]
    assert max(len(label) for line, label in hints.items() if line != DEF) <= 22
    assert wait_for(lambda: client.found(path, "stall"))[0]["severity"] == 2
    assert "64 iterations" in client.hover(path, LOOP)
    assert "8 grid steps" in client.hover(path, LAUNCH)
    assert "`jnp.exp(s - new_top)`" in client.hover(path, EXP)
    assert "Accuracy: " in client.hover(path, DEF)
    wait_for(lambda: client.refreshes and client.progress[-1]["value"]["kind"] == "end")
    assert "compiling flash for v6e" in [
        p["value"].get("message") for p in client.progress
    ]

    line = next(
        entry for entry in workspace.report().kernel()["lines"] if entry["line"] == DOT
    )
    assert f"**{line['inclusive_cycles']:,} cycles" in client.hover(path, DOT)


def test_a_stall_names_the_line_that_waits(seam, workspace, connect):
    text = SHAPES + "run(8)\n"
    path = workspace.write("shapes.py", text)
    client = connect(path)
    workspace.estimate("shapes.py")
    (stall,) = wait_for(lambda: client.found(path, "stall"))
    assert stall["range"]["start"] == {
        "line": line_of(text, "# cause") - 1,
        "character": 4,
    }
    waiter = stall["relatedInformation"][0]["location"]
    assert waiter["range"]["start"]["line"] == line_of(text, "# waiter") - 1


def test_shapes_can_be_chosen_and_cleared(seam, workspace, connect):
    path = workspace.write("shapes.py", SHAPES + "run(8)\nrun(32)\n")
    client = connect(path)
    workspace.estimate(path)
    wait_for(lambda: client.hints(path))
    assert r"f32\[32,512\]" in client.hover(path, SHAPES_BODY)
    client.act(path, SHAPES_DEF, "Show f32[8,512]")
    client.act(path, SHAPES_DEF, "Estimate cycles")
    wait_for(lambda: len(workspace.captures()) == 2)
    client.wait_until_idle(path)
    assert r"f32\[8,512\]" in client.hover(path, SHAPES_BODY)
    client.act(path, SHAPES_DEF, "Clear")
    assert client.hints(path) == {}
    assert len(workspace.captures()) == 2
    client.act(path, SHAPES_DEF, "Estimate only kernel")
    assert wait_for(lambda: client.hints(path))


def test_another_chips_capture_can_be_chosen(seam, workspace, connect):
    path, definition = (
        workspace.write("k.py", MENDED + "run()\n"),
        line_of(MENDED, "def kernel"),
    )
    client = connect(path)
    workspace.estimate(path)
    wait_for(lambda: client.hints(path))
    client.act(path, definition, "Estimate for v4")
    client.wait_until_idle(path)
    assert "v4" in client.hints(path)[definition]
    (choice,) = (
        it for it in client.actions(path, definition) if it.startswith("Show f32")
    )
    client.act(path, definition, choice)
    assert "v6e" in client.hints(path)[definition]


def test_a_library_kernel_runs_through_a_script(seam, workspace, connect):
    path = workspace.write("shapes.py", SHAPES)
    workspace.write(
        "main.py", "import sys\nimport shapes as ops\nops.run(int(sys.argv[1]))\n"
    )
    client = connect(path)
    client.act(path, SHAPES_DEF, "Estimate cycles")
    assert "`scripts` setting" in client.take_message()

    workspace.estimate("main.py", "--", "8")
    wait_for(lambda: client.hints(path))
    client.act(path, SHAPES_DEF, "Estimate cycles (v6e, through main.py 8)")
    wait_for(lambda: len(workspace.captures()) == 2)

    workspace.write("cyclelens.toml", "[scripts]\n'shapes.py' = ['-m', 'main', '32']")
    wait_for(
        lambda: "Estimate cycles (v6e, through -m main 32)"
        in client.actions(path, SHAPES_DEF)
    )
    client.act(path, SHAPES_DEF, "Estimate cycles")
    wait_for(lambda: r"f32\[32,512\]" in client.hover(path, SHAPES_BODY))


def test_saving_estimates_only_when_the_user_has_opted_in(seam, workspace, connect):
    workspace.write("cyclelens.toml", "estimateOnSave = true")
    text = SHAPES + "run()\n"
    path = workspace.write("shapes.py", text)
    client = connect(path)
    assert "only your own settings" in client.take_message()
    client.save(path, text)
    client.wait_until_idle(path)
    assert not (workspace.root / ".cyclelens").exists()

    workspace.write("cyclelens.toml", "")
    client = connect(path, estimateOnSave=True)
    client.save(path, text)
    client.wait_until_idle(path)
    good = client.hints(path)

    client.save(path, text.replace("/ total", "/ jnp.sort(total)"))
    assert "did not compile" in client.take_message()
    assert "sort" in wait_for(lambda: client.found(path, "compile-error"))[0]["message"]
    figure = good[SHAPES_BODY].split()[0]
    assert client.hints(path)[SHAPES_BODY] == f"{figure} cy · out of date"
    assert "last compile failed" in client.hover(path, SHAPES_BODY)
    assert "out of date" in client.hints(path)[SHAPES_DEF]

    client.save(path, text.replace("rows=8", "rows=32"))
    wait_for(lambda: "out of date" not in client.hints(path)[SHAPES_DEF])
    wait_for(lambda: not client.found(path, "compile-error"))


@pytest.mark.parametrize("how", ["cancel", "vanish"])
def test_requests_are_answered_during_a_run_which_leaves_nothing(
    workspace, recorded, how
):
    client, path = recorded
    script = workspace.write("slow.py", f"DETACHED = True\n{LINGERING}")
    client.command("cyclelens.estimate", uri=script.as_uri())
    pids = lingering_pids(workspace)
    assert client.hints(path)
    if how == "cancel":
        client.notify(
            "window/workDoneProgress/cancel", token=client.progress[0]["token"]
        )
    else:
        client.process.stdin.close()
        client.process.wait(30)
    wait_for(lambda: not any(map(is_alive, pids)), 30)


def test_a_missing_jax_is_named_and_the_figures_stay(recorded):
    client, path = recorded
    before = client.hints(path)
    client.command("cyclelens.estimate", uri=path.as_uri(), python=str(PYTHONS["bare"]))
    assert "JAX is not installed" in client.take_message()
    assert client.hints(path) == before
