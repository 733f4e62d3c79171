"""A real VS Code (code-server, on loopback) with the packaged extension, in Chromium."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess

from playwright.sync_api import expect, sync_playwright
from support import BINARY, REPO, TOOLS, free_port, is_listening, wait_for

CODE_SERVER = TOOLS / "conda/bin/code-server"
PACKAGE = REPO / "editors/vscode/cyclelens.vsix"
SERVER_FLAGS = (
    "--auth none --disable-telemetry --disable-update-check "
    "--disable-getting-started-override --disable-proxy"
)
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTINGS = {
    "workbench.startupEditor": "none",
    "workbench.secondarySideBar.defaultVisibility": "hidden",
    "workbench.welcomePage.walkthroughs.openOnInstall": False,
    "chat.disableAIFeatures": True,
    "editor.minimap.enabled": False,
    "editor.stickyScroll.enabled": False,
    "editor.fontSize": 13,
    "files.autoSave": "off",
    "workbench.colorTheme": os.environ.get("CYCLELENS_THEME", "Default Light Modern"),
}
expect.set_options(timeout=60_000)


def python_extension(folder, python):
    """Stands in for the Python extension, which is on no registry that tests reach."""
    manifest = {
        "name": "python",
        "publisher": "ms-python",
        "version": "1.0.0",
        "engines": {"vscode": "^1.95.0"},
        "main": "main.js",
        "activationEvents": [],
    }
    chosen = json.dumps({"path": str(python)})
    api = f"{{ environments: {{ getActiveEnvironmentPath: () => ({chosen}) }} }}"
    extension = folder / "ms-python.python-1.0.0"
    extension.mkdir(parents=True)
    (extension / "package.json").write_text(json.dumps(manifest))
    (extension / "main.js").write_text(f"exports.activate = () => ({api});")


@contextlib.contextmanager
def editor(workspace, settings=None, trusted=True, has_binary=True):
    home = workspace.root.parent / "home"
    (home / "data/User").mkdir(parents=True)
    (home / "data/User/settings.json").write_text(
        json.dumps(SETTINGS | (settings or {}))
    )
    python_extension(home / "extensions", workspace.python)
    if has_binary:
        # Not on PATH, which code-server takes from a login shell.
        (home / ".local/bin").mkdir(parents=True)
        (home / ".local/bin/cyclelens").symlink_to(BINARY)
    folders = [CODE_SERVER.parent, "/usr/bin", "/bin"]
    environment = workspace.env | {
        "HOME": str(home),
        "EXTENSIONS_GALLERY": "{}",
        "PATH": ":".join(map(str, folders)),
    }
    base = [
        CODE_SERVER,
        "--user-data-dir",
        home / "data",
        "--extensions-dir",
        home / "extensions",
    ]
    subprocess.run(
        [*base, "--install-extension", PACKAGE],
        env=environment,
        check=True,
        timeout=120,
    )

    port = free_port()
    flags = [*SERVER_FLAGS.split(), "--bind-addr", f"127.0.0.1:{port}"]
    flags += ["--disable-workspace-trust"] if trusted else []
    server = subprocess.Popen([*base, *flags], env=environment, start_new_session=True)
    try:
        wait_for(lambda: is_listening(port), 60)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=BROWSER_FLAGS
            )
            page = browser.new_page(viewport={"width": 1400, "height": 820})
            page.set_default_timeout(60_000)
            page.goto(f"http://127.0.0.1:{port}/?folder={workspace.root}")
            try:
                yield Editor(page)
            finally:
                page.screenshot(path=home / "last.png")
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


class Editor:
    def __init__(self, page):
        self.page = page

    def open(self, name):
        self.page.locator(".explorer-folders-view").get_by_text(
            name, exact=True
        ).dblclick()
        expect(self.page.locator(".view-line").first).to_be_visible()

    def line(self, text):
        """The row that shows `text`. Its spaces are no-break spaces, which match too."""
        return self.page.locator(".view-line", has_text=text).first

    def click(self, text):
        self.line(text).click(position={"x": 70, "y": 8})

    def choose(self, label, prefix=""):
        """From the open quick pick. Filtering first keeps the list from scrolling."""
        self.page.locator(".quick-input-box input").fill(prefix + label)
        row = self.page.locator(".quick-input-list .monaco-list-row.focused")
        expect(row).to_contain_text(label)
        self.page.keyboard.press("Enter")

    def command(self, title):
        self.page.keyboard.press("F1")
        self.choose(title, prefix=">")

    def act(self, title):
        """Takes a code action by its keys. Extensions that are still starting close the menu."""
        menu = self.page.locator(".action-widget", has_text=title)

        def opens():
            self.page.keyboard.press("Control+.")
            self.page.wait_for_timeout(1000)
            return menu.is_visible()

        def reaches():
            is_there = title in menu.locator(".monaco-list-row.focused").inner_text()
            if not is_there:
                self.page.keyboard.press("ArrowDown")
            return is_there

        wait_for(opens, 60)
        wait_for(reaches, 60)
        self.page.keyboard.press("Enter")

    def hover(self, text, word):
        self.page.keyboard.press("Escape")
        self.line(text).get_by_text(word).first.click()
        self.command("Show or Focus Hover")
        return self.page.locator(".monaco-hover:not(.hidden)").first

    def type_path(self, path, button):
        """Answers the open file dialog."""
        box = self.page.locator(".quick-input-box input")
        expect(box).to_have_value(re.compile("^/"))
        # The dialog writes its folder into the box again once it has listed that.
        expect(self.page.get_by_role("option", name=path.name)).to_be_visible()
        self.page.wait_for_timeout(1000)
        box.fill(f"{path}/" if path.is_dir() else str(path))
        self.page.wait_for_timeout(500)
        self.page.locator(".quick-input-widget").get_by_role(
            "button", name=button
        ).click()

    def press(self, button):
        """Presses a button of a message."""
        self.toasts.get_by_role("button", name=button).click()

    def is_at(self, line):
        position = self.page.locator('[id="status.editor.selection"]')
        expect(position).to_contain_text(f"Ln {line},")

    def look(self, name):
        """Saves a picture of the screen, if `CYCLELENS_SCREENS` names a folder for those."""
        if folder := os.environ.get("CYCLELENS_SCREENS"):
            self.page.wait_for_timeout(700)
            self.page.screenshot(path=f"{folder}/{name}.png")

    @property
    def toasts(self):
        return self.page.locator(".notifications-toasts")

    @property
    def status(self):
        return self.page.locator('[id="cyclelens.cyclelens.status"]')
