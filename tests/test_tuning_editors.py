"""Real searches, through the language server. Each has few candidates, and no time limit."""

import json
import re
from pathlib import Path

import pytest
from lsp_client import Client, at
from support import line_of, wait_for

UNHURRIED = "tune.budget = '1h'\nengine = 'predict'\n"
TUNABLE = """\
import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

ROWS = 8


def kernel(x_ref, o_ref):
    o_ref[...] = x_ref[...] + 1  # body


x = jax.ShapeDtypeStruct((128, 512), jnp.float32)
spec = pl.BlockSpec((ROWS, 512), lambda i: (i, 0))
call = pl.pallas_call(kernel, x, grid=(128 // ROWS,), in_specs=[spec], out_specs=spec)
call(jnp.ones(x.shape))
"""
# The group is the new value.
TITLE = r"ROWS 8 → (\d+): about [\d.]+× faster"


@pytest.fixture
def client(plain_jax, workspace):
    workspace.write("cyclelens.toml", UNHURRIED)
    client = Client(workspace)
    yield client
    client.close()


def fixes(client, path, line):
    actions = client.actions(path, line).values()
    return [action for action in actions if action.get("kind") == "quickfix"]


def edited(text, edits):
    """Makes the protocol's edits, each within one line. Its columns count UTF-16's units."""
    lines = [line.encode("utf-16-le") for line in text.split("\n")]
    for edit in sorted(edits, key=lambda it: -it["range"]["start"]["character"]):
        start, end = edit["range"]["start"], edit["range"]["end"]
        line, new = lines[start["line"]], edit["newText"].encode("utf-16-le")
        before, after = line[: 2 * start["character"]], line[2 * end["character"] :]
        lines[start["line"]] = before + new + after
    return "\n".join(line.decode("utf-16-le") for line in lines)


def test_one_fix_edits_two_files_and_survives_a_new_estimate(workspace, client):
    sizes = "\ufeffFACE, ROWS = '😀', 8\r\n"
    text = (
        TUNABLE.replace("ROWS = 8", "from sizes import ROWS\nWIDTH = 128")
        .replace("(ROWS, 512), lambda i: (i, 0)", "(ROWS, WIDTH), lambda i, j: (i, j)")
        .replace("(128 // ROWS,)", "(128 // ROWS, 512 // WIDTH)")
        .replace("\n", "\r\n")
    )
    other, path = workspace.write("sizes.py", sizes), workspace.write("k.py", text)
    client.open(path)
    vary, body = ["ROWS=64", "WIDTH=512"], line_of(text, "# body")
    client.command("cyclelens.tune", uri=path.as_uri(), line=body, vary=vary)
    # On a busy machine, the interpreter may run out of time.
    title = client.take_message().removesuffix(" (results not checked)")
    assert re.fullmatch(r"ROWS 8 → 64, WIDTH 128 → 512: about [\d.]+× faster", title)
    assert [it.read_bytes().decode() for it in (other, path)] == [sizes, text]

    text = "# A comment.\r\n" + text
    client.save(path, text)
    client.command("cyclelens.estimate", uri=path.as_uri())
    client.wait_until_idle(path)
    (fix,) = fixes(client, path, line_of(text, "def kernel"))
    assert fix["title"] == title
    assert fixes(client, other, 1) == [fix]
    changes = fix["edit"]["changes"]
    assert edited(sizes[1:], changes[other.as_uri()]) == "FACE, ROWS = '😀', 64\r\n"
    assert edited(text, changes[path.as_uri()]) == text.replace("H = 128", "H = 512")


def test_a_fix_lands_in_a_notebooks_cell(workspace, client):
    cells = TUNABLE.split("\n\n\n")
    path = workspace.write_notebook("k.ipynb", *cells)
    uris = [f"vscode-notebook-cell:/k.ipynb#{index}" for index in range(len(cells))]
    client.notify(
        "notebookDocument/didOpen",
        notebookDocument={
            "uri": path.as_uri(),
            "notebookType": "jupyter-notebook",
            "version": 1,
            "cells": [{"kind": 2, "document": uri} for uri in uris],
        },
        cellTextDocuments=[
            {"uri": uri, "languageId": "python", "version": 1, "text": text}
            for uri, text in zip(uris, cells, strict=True)
        ],
    )
    client.command("cyclelens.tune", uri=uris[1], line=1, vary=["ROWS=64"])
    assert re.match(TITLE, client.take_message())
    fix = client.request(
        "textDocument/codeAction",
        textDocument={"uri": uris[1]},
        range={"start": at(1), "end": at(1)},
        context={"diagnostics": [], "only": ["quickfix"]},
    )[0]
    ((uri, edits),) = fix["edit"]["changes"].items()
    assert (uri, edited(cells[0], edits)) == (uris[0], cells[0].replace("= 8", "= 64"))


def test_a_cancelled_search_offers_what_it_has_found(workspace, client):
    # The last candidate never ends, so the search cannot end before it is cancelled.
    stuck = "ROWS = 8\nif ROWS == 64:\n    import time\n    time.sleep(3600)"
    path = workspace.write("k.py", TUNABLE.replace("ROWS = 8", stuck))
    client.open(path)
    client.command("cyclelens.tune", uri=path.as_uri(), vary=["ROWS=16,64"])
    best = wait_for(
        lambda: [
            it for it in client.progress if "→ 16" in it["value"].get("message", "")
        ]
    )
    client.notify("window/workDoneProgress/cancel", token=best[0]["token"])
    assert re.fullmatch(
        rf"{TITLE} \(cancelled, results not checked\)", client.take_message()
    )
    (fix,) = fixes(client, path, line_of(TUNABLE, "ROWS = 8"))
    assert re.fullmatch(TITLE, fix["title"])[1] == "16"
    table = client.command("cyclelens.candidates", uri=path.as_uri())["uri"]
    assert "was cancelled" in Path(table.removeprefix("file://")).read_text()


def test_an_overflow_is_mended_by_the_smallest_change(workspace, client):
    text = TUNABLE.replace("ROWS = 8", "ROWS = 8192").replace("128", "16384")
    text = text.replace("call(jnp.ones(x.shape))", "jax.jit(call).lower(x)")
    path, spec = workspace.write("k.py", text), line_of(text, "spec = ")
    client.open(path)
    client.command("cyclelens.estimate", uri=path.as_uri())
    assert "did not compile" in client.take_message()
    (error,) = wait_for(lambda: client.found(path, "compile-error"))
    # Two operands have two buffers each.
    assert f"the buffers alone need {4 * 8192 * 512 * 4}," in error["message"]

    action = client.actions(path, spec)["Tune this kernel until it fits in VMEM (v6e)"]
    client.command(action["command"], **action["arguments"][0], vary=["ROWS=1024,2048"])
    assert "fits in VMEM" in client.take_message()
    smallest = "the smallest that fits is ROWS 8192 → 2048."
    wait_for(lambda: smallest in client.found(path, "compile-error")[0]["message"])
    (fix,) = (it for it in fixes(client, path, spec) if "→ 2048" in it["title"])
    path.write_text(edited(text, fix["edit"]["changes"][path.as_uri()]))
    assert workspace.estimate("k.py").kernel()["cycles"]


def test_a_search_in_a_terminal_reaches_estimates_and_the_editor(workspace, client):
    path = workspace.write("k.py", TUNABLE)
    client.open(path)
    workspace.run("tune", "k.py", "--python", workspace.python, "--vary", "ROWS=64")
    findings = json.dumps(workspace.estimate("k.py").kernel()["findings"])
    assert "Tuning found ROWS 8" in findings
    assert "Try blocks" not in findings
    (fix,) = wait_for(lambda: fixes(client, path, line_of(TUNABLE, "def kernel")))
    assert re.fullmatch(TITLE, fix["title"])
