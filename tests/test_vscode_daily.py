"""The ways around the main path, in a real VS Code. Recorded captures stand for TPU estimates."""

import re
import shutil

import pytest
from playwright.sync_api import expect
from support import (
    ATTENTION,
    BUFFERING,
    CAPTURE,
    PYTHONS,
    REPO,
    SMALL_TRITON,
    line_of,
    wait_for,
)
from test_tuning_editors import TITLE, TUNABLE, UNHURRIED
from vscode import editor

pytestmark = pytest.mark.skipif(
    not shutil.which("chromium"), reason="there is no chromium on PATH"
)
ASSEMBLED = REPO / "fixtures/assembled"
WITH_TRITON = {"cyclelens.python": str(PYTHONS["triton"])}


def test_a_profile_finds_its_source_and_all_choices_survive_a_reload(workspace):
    profile = workspace.copy(ASSEMBLED / "proton.hatchet")
    source = workspace.write("renamed.py", (ASSEMBLED / "transpose.py").read_text())
    for name in ("mended-v6e", "mended-v4"):
        workspace.add_capture(name)
    with editor(workspace) as code:
        page = code.page
        code.open("k.py")
        code.status.click()
        code.choose("estimated for v6e")
        code.command("cyclelens: Compare with")
        code.choose("estimated for v4")
        code.command("cyclelens: Switch Between")
        compared = re.compile(r"s\s[▲▼]\S+\svs\sv4\s·\sv6e\sestimated")
        expect(code.line("def kernel")).to_contain_text(compared)

        code.command("cyclelens: Open Profile…")
        code.type_path(profile, "Open profile")
        expect(code.line("Hottest lines")).to_be_visible()
        expect(code.toasts).to_contain_text("transpose.py was not found")
        code.look("summary")
        code.press("Locate source…")
        code.type_path(source, "Use this file")
        expect(code.line("tl.load")).to_contain_text("%")
        assert "renamed.py" in (workspace.root / "cyclelens.toml").read_text()

        page.reload()
        code.open("renamed.py")
        expect(code.line("tl.load")).to_contain_text("%")
        code.open("k.py")
        expect(code.line("def kernel")).to_contain_text(compared)
        code.status.click()
        choices = page.locator(".quick-input-list")
        expect(choices).to_contain_text(re.compile(r"baseline:[^:]*:[^:]*for v4"))
        expect(choices).to_contain_text("now: time")
        code.look("picker")
        code.choose("Clear figures")
        expect(code.line("def kernel")).not_to_contain_text("estimated")
        code.status.click()
        code.choose("Bring back")
        expect(code.line("def kernel")).to_contain_text("estimated")


def test_views_follow_the_text_and_the_newest_run(workspace):
    workspace.add_capture("mended-v6e")
    text = (workspace.root / "k.py").read_text()
    body = line_of(text, "# body")
    with editor(workspace) as code:
        page = code.page
        groups = page.locator(".editor-group-container")

        def add_line_above():
            code.click("# body")
            page.keyboard.press("Control+Home")
            page.keyboard.press("Enter")

        code.open("k.py")
        expect(code.line("# body")).to_contain_text("cy")
        # The key works once the status has come, which may be after the hints.
        expect(code.status).to_contain_text("v6e estimated")
        code.click("# body")
        page.keyboard.press("Control+Alt+g")
        listing = groups.nth(1)
        expect(
            listing.locator(".view-line", has_text=re.compile("^>")).first
        ).to_be_visible()
        code.look("listing")
        add_line_above()
        page.keyboard.press("Control+2")
        page.keyboard.press("F12")
        code.is_at(body + 1)
        expect(listing.locator(".tab")).to_have_count(1)

        code.command("cyclelens: Show the Pipeline and the Units")
        picture = page.frame_locator("iframe.webview").frame_locator("#active-frame")
        expect(picture.locator(".summary")).to_contain_text("for v6e")
        add_line_above()
        picture.get_by_text("# body").last.click()
        code.is_at(body + 2)
        expect(groups).to_have_count(2)

        workspace.add_capture("mended-v4")
        expect(picture.locator(".summary")).to_contain_text("for v4")
        listing.locator(".tab", has_text=".llo").click()
        page.keyboard.press("Control+Home")
        expect(listing.locator(".view-lines")).to_contain_text(re.compile(r"for\sv4"))


def test_the_walkthrough_leads_from_no_kernel_to_its_pictures(workspace):
    with editor(workspace, {"cyclelens.python": str(PYTHONS["bare"])}) as code:
        page = code.page

        def step(title, button):
            page.locator(".getting-started-step", has_text=title).click()
            page.locator(".getting-started-step.expanded").get_by_role(
                "button", name=button
            ).click()

        def open_walkthrough():
            code.command("Welcome: Open Walkthrough")
            code.choose("Get started with cyclelens")

        expect(page.locator(".explorer-folders-view")).to_be_visible()
        open_walkthrough()
        page.get_by_role("button", name="Open an example kernel").click()
        expect(code.line("def flash")).to_be_visible()
        example = workspace.root / "cyclelens-example/attention.py"
        assert example.read_text() == ATTENTION.read_text()
        code.command("View: Close Editors in Other Groups")
        # This time, the walkthrough covers the file.
        open_walkthrough()
        step("Estimate a kernel", "Estimate Cycles")
        for cure in ("Install a private copy", "Choose an interpreter"):
            expect(code.toasts.get_by_role("button", name=cure)).to_be_visible()
        code.look("walkthrough")
        code.press("Choose an interpreter")
        expect(page.locator(".quick-input-title")).to_have_text(
            "Choose a Python interpreter"
        )
        page.keyboard.press("Escape")
        step("Find what to fix", "Show the hot lines")
        expect(code.toasts).to_contain_text("There are no figures yet")
        code.press("Show the log")
        expect(page.locator(".part.panel")).to_contain_text(re.compile(r"JAX\sis\snot"))
        page.keyboard.press("Control+j")

        workspace.store(CAPTURE)
        expect(code.line("s = jnp.dot")).to_contain_text("33%")
        step("Find what to fix", "Show the hot lines")
        expect(
            page.get_by_role("treeitem").filter(has_text="s = jnp.dot")
        ).to_be_visible()
        code.look("hot-lines")
        step("Look underneath", "Show the hottest line's code")
        expect(page.locator(".tab", has_text="flash-18.llo")).to_be_visible()

        page.locator(".tab", has_text="attention.py").first.click()
        code.command("View: Close Editors in Other Groups")
        code.click("p = jnp.exp")
        code.command("cyclelens: Show the Pipeline and the Units")
        picture = page.frame_locator("iframe.webview").frame_locator("#active-frame")
        expect(picture.locator(".label", has_text="MXU")).to_contain_text("16%")
        code.look("pictures")
        picture.get_by_text("k_ref in").click()
        code.is_at(41)


def test_the_tutorial_works_by_the_default_keys(plain_jax, workspace):
    workspace.copy(BUFFERING)
    with editor(workspace) as code:
        page = code.page
        code.open("buffering.py")
        code.click("def matmul")
        code.act("Estimate for tpu7x")
        definition = code.line("def matmul")
        # By hand: the matmuls take 131k cycles, and the first and last transfers 23k.
        # With one buffer, seven steps also wait 8k each for a read that shares HBM.
        expect(definition).to_contain_text(re.compile(r"~2[1-4]\dk\scy"))
        expect(code.status).to_contain_text("tpu7x predicted")

        expect(page.locator(".squiggly-warning").first).to_be_visible()
        page.keyboard.press("F8")
        expect(page.locator(".marker-widget")).to_contain_text("Try 3 buffers")
        code.look("warning")
        page.keyboard.press("Escape")
        wait_for(workspace.captures)
        code.act("Give this operand 3 buffers")
        expect(code.line("pl.Buffered(3)")).to_contain_text("stale")

        page.keyboard.press("Control+Alt+e")
        expect(definition).to_contain_text(re.compile(r"~1[5-7]\dk\scy.*~▼[23]\d%"))
        code.command("cyclelens: Show the Pipeline and the Units")
        picture = page.frame_locator("iframe.webview").frame_locator("#active-frame")
        expect(picture.get_by_text("x_hbm in")).to_be_visible()
        code.look("predicted")

        code.click("def matmul")
        code.command("View: Close Editors in Other Groups")
        code.act("Clear")
        expect(definition).not_to_contain_text("predicted")


def test_a_notebook_has_figures_and_errors_in_its_cells(workspace):
    imports, kernel, run = SMALL_TRITON.split("\n\n\n")
    workspace.write_notebook(
        "k.ipynb", "# A title", imports, kernel, run + "%time run()"
    )
    with editor(workspace, WITH_TRITON) as code:
        page = code.page
        # Until the extensions have started, a notebook opens as JSON.
        code.open(workspace.write("first.py", SMALL_TRITON).name)
        expect(code.status).to_be_visible()
        code.command("View: Close All Editors")
        code.open("k.ipynb")
        expect(code.line("def kernel")).to_be_visible()
        code.line("def kernel").click(position={"x": 50, "y": 8})
        code.act("Estimate instructions (sm_90)")
        expect(code.line("# body")).to_contain_text("instr")
        expect(code.line("def kernel")).to_contain_text(re.compile(r"sm_90\sstatic"))
        expect(code.hover("# body", "store")).to_contain_text("instructions")
        code.look("hover")
        page.keyboard.press("Escape")
        code.look("notebook")

        code.click("# body")
        code.command("Notebook: Move Cell Down")
        expect(code.line("# body")).to_contain_text("instr")
        code.command("Notebook: Move Cell Up")

        code.click("%time")
        page.keyboard.press("Home")
        page.keyboard.type("1 / 0\n")
        page.keyboard.press("Control+Alt+e")
        expect(page.locator(".squiggly-error").first).to_be_visible()
        expect(code.status).to_contain_text("the last run failed")
        expect(code.hover("1 / 0", "1")).to_contain_text("ZeroDivisionError")
        code.look("error")
        page.keyboard.press("Escape")
        code.click("1 / 0")
        page.keyboard.press("Control+Shift+k")
        expect(page.locator(".squiggly-error")).to_have_count(0)


def test_a_kernel_is_tuned_and_the_fix_is_applied(plain_jax, workspace):
    workspace.write("cyclelens.toml", UNHURRIED)
    path = workspace.write("k.py", TUNABLE)
    with editor(workspace) as code:
        code.open("k.py")
        code.click("def kernel")
        code.act("Tune this kernel (v6e)")
        # The progress shows such a title too.
        expect(code.toasts.get_by_role("button", name="Apply")).to_be_visible()
        title = re.search(
            TITLE,
            code.toasts.locator(
                ".notification-list-item", has_text="Apply"
            ).inner_text(),
        )
        code.look("tuned")
        code.press("Show the candidates")
        expect(code.line("not compiled")).to_be_visible()
        code.look("candidates")

        code.open("k.py")
        code.click("def kernel")
        code.act(title[0])
        code.page.keyboard.press("Control+Home")
        expect(code.line(f"ROWS = {title[1]}")).to_be_visible()
        code.command("File: Revert File")
        expect(code.line("ROWS = 8")).to_be_visible()

        # This search finds all its candidates in the cache.
        code.command("cyclelens: Tune This Kernel")
        code.press("Apply")
        expect(code.line(f"ROWS = {title[1]}")).to_be_visible()
        assert path.read_text() == TUNABLE
