"""A Python that has a real JAX, and recordings in place of libtpu."""

import contextlib
import json
import os

import pytest
from support import PYTHONS, REPO

from seam.recordings import REFUSAL


class Seam:
    """Gives a workspace a virtual environment whose every process loads `double`."""

    def __init__(self, workspace, jax="newest"):
        real = PYTHONS[jax].parents[1]
        (packages,) = real.glob("lib/*/site-packages")
        self.folder = folder = workspace.root.with_name(f"{workspace.root.name}-seam")
        self.python, self.packages = (
            folder / "bin/python",
            folder / packages.relative_to(real),
        )
        for part in (self.python.parent, self.packages, folder / "handed"):
            part.mkdir(parents=True)
        self.python.symlink_to(os.path.realpath(PYTHONS[jax]))
        (folder / "pyvenv.cfg").write_text((real / "pyvenv.cfg").read_text())
        (self.packages / "seam").symlink_to(REPO / "tests/seam")
        (self.packages / "seam.pth").write_text(f"{packages}\nimport seam.double\n")
        # Otherwise an editor would show a prediction first, and a test might take that.
        workspace.write("../config/cyclelens/config.toml", "engine = 'compile'\n")
        self.workspace = workspace
        workspace.seam, workspace.python = self, self.python

    def refuse(self):
        """From now on, each kernel is lowered for the target, and then fails to compile."""
        (self.folder / "refuses").touch()
        return self

    @contextlib.contextmanager
    def held(self):
        """No compile ends inside this."""
        (self.folder / "held").touch()
        try:
            yield
        finally:
            (self.folder / "held").unlink()

    def take_handed(self):
        """Returns what the compiler was handed, by a name such as `kernels-0`."""
        files = sorted(self.folder.glob("handed/*.json"))
        handed = {path.stem: json.loads(path.read_text()) for path in files}
        for path in files:
            path.unlink()
        return handed

    def flags(self):
        return json.loads((self.folder / "flags.json").read_text())

    def check(self):
        """Fails the test if the compiler was handed something that was never recorded."""
        if (path := self.folder / "complaints.txt").exists():
            complaints = path.read_text()
            path.unlink()
            pytest.fail(complaints, pytrace=False)
        # A refusal must not hide that a kernel never got as far as the compiler.
        for capture in (
            self.workspace.captures() if (self.folder / "refuses").exists() else ()
        ):
            manifest = json.loads((capture / "manifest.json").read_text())
            for entry in manifest["kernels"] + manifest["programs"]:
                message = (entry["error"] or {}).get("message", REFUSAL)
                assert REFUSAL in message or "Unimplemented primitive" in message
