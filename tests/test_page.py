"""`report --format html`, in real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support import SHAPES
from vscode import BROWSER_FLAGS

pytestmark = pytest.mark.skipif(
    not shutil.which("chromium"), reason="there is no chromium on PATH"
)
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def show(workspace):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
        )
        page, requests = browser.new_page(), []
        page.on("request", lambda request: requests.append(request.url))

        def open_page(*args):
            done = workspace.run("report", "--format", "html", *args, status=None)
            assert "holds the kernels' source" in done.stderr
            page.goto(address := workspace.write("page.html", done.stdout).as_uri())
            assert {url.partition("#")[0] for url in requests} == {address}
            return page

        yield open_page


def test_users_text_stays_text(seam, workspace, show):
    name, comment = f"{MARKUP}.py", f"# </span><script>alert(1)</script>{MARKUP}"
    text = SHAPES.replace("# cause", comment)
    # The later estimates reuse these compiles.
    workspace.estimate(workspace.write("shapes.py", SHAPES + "run(8)\nrun(32)\n"))
    for rows in (8, 32):
        workspace.write(name, f"{text}run({rows})\n")
        workspace.estimate(name)
    page = show("--baseline", "@1")
    expect(page.locator("img, script")).to_have_count(0)
    expect(page.locator(".source")).to_contain_text(comment)
    expect(page.locator("h3", has_text=name)).to_be_visible()
    expect(page.locator(".comparison")).to_contain_text("not comparable")


def test_a_tpu_page_has_heat_findings_loops_and_instructions(workspace, show):
    workspace.add_recorded_capture()
    page = show()
    expect(page.locator(".note", has_text="stall")).to_be_visible()
    expect(page.locator("h3", has_text="One iteration of the loop")).to_be_visible()
    assert page.locator("svg path").count() > 20
    line = page.locator("details", has_text="p = jnp.exp(s")
    expect(line.locator("pre")).to_be_hidden()
    line.locator("summary").click()
    expect(line.locator("pre")).to_contain_text("vexp2")
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).color"))
    assert len(colours) == 2


def test_the_page_opens_with_the_answer_and_reads_on_a_phone(workspace, show):
    workspace.add_recorded_capture()
    page = show()
    hottest = page.locator(".hottest tr")
    expect(hottest).to_have_count(5)
    expect(page.locator("h3", has_text="Next step")).to_be_in_viewport()
    hottest.first.get_by_role("link").click()
    row = page.locator(":target")
    expect(row).to_contain_text("s = jnp.dot")
    colour = "swatch => getComputedStyle(swatch).backgroundColor"
    swatches = [hottest.first.locator("i"), row.locator("i")]
    swatches += page.locator(".key a", has_text="attention.py:18").locator("i").all()
    assert len(swatches) == 4
    assert len({swatch.evaluate(colour) for swatch in swatches}) == 1
    page.get_by_role("link", name="k_ref in").click()
    expect(page.locator(":target")).to_contain_text("pl.BlockSpec((LENGTH")

    workspace.add_capture("programs-v6e")
    page.set_viewport_size({"width": 390, "height": 800})
    overflow = "[...document.querySelectorAll('html, .source')].some(it => it.scrollWidth > it.clientWidth)"
    for capture, sections in (("@1", 0), ("@0", 6)):
        page = show(capture)
        assert not page.evaluate(overflow)
        expect(page.locator("nav tr")).to_have_count(sections)


def test_a_gpu_page_has_its_stalls(show, data):
    page = show(data / "gpu/gh200-silu.source.csv")
    expect(page.locator(".note").first).to_contain_text("global memory")
    expect(page.locator("pre", has_text="LDG")).to_have_count(1)
    expect(page.locator("h3", has_text="of the cost").first).to_contain_text(
        "its text was not found"
    )


def test_a_traces_page_opens_with_where_the_time_goes(show, data):
    page = show(data / "gpu/mi300-jax-attention.xplane.pb")
    expect(page.locator(".timeline")).to_contain_text("(88%)")
    expect(page.locator("h3", has_text="Next step")).to_be_in_viewport()
    expect(page.locator("h3:has-text('Next step') + p")).to_contain_text("idle")
    page.locator(".groups a", has_text=".py:31").first.click()
    expect(page.locator(":target")).to_contain_text("in transformer_block")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
