"""A Python that has a real JAX, and recordings in place of libtpu."""

import json
import os


from support import PYTHONS, REPO


class Seam:
    """A virtual environment whose every process loads `double`, however it is started."""

    def __init__(self, folder, jax="newest", compiles=True):
        real = PYTHONS[jax].parents[1]
        (packages,) = real.glob("lib/*/site-packages")
        self.folder, self.python = folder, folder / "bin/python"
        self.packages = folder / packages.relative_to(real)
        for part in (self.python.parent, self.packages, folder / "handed"):
            part.mkdir(parents=True)
        self.python.symlink_to(os.path.realpath(PYTHONS[jax]))
        (folder / "pyvenv.cfg").write_text((real / "pyvenv.cfg").read_text())
        (self.packages / "seam").symlink_to(REPO / "tests/seam")
        (self.packages / "seam.pth").write_text(f"{packages}\nimport seam.double\n")
        if not compiles:
            self.refuse()

    def refuse(self):
        """From now on, each compile fails once it has been lowered."""
        (self.folder / "refuses").touch()

    def handed(self):
        """What the compiler was handed, by a name such as `kernels-0`."""
        files = sorted(self.folder.glob("handed/*.json"))
        return {path.stem: json.loads(path.read_text()) for path in files}

    def flags(self):
        return json.loads((self.folder / "flags.json").read_text())

    def take_complaints(self):
        path = self.folder / "complaints.txt"
        text = path.read_text() if path.exists() else ""
        path.unlink(missing_ok=True)
        return text
