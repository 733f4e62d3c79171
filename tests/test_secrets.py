"""Nothing that a run leaves behind holds the rest of a kernel's configuration."""

import pytest
from support import PYTHONS, SMALL_TRITON, wait_for

CONFIG = """\
import dataclasses, os

@dataclasses.dataclass(frozen=True)
class Config:
    scale: float = 0.5
    token: str = os.environ["TOKEN"]

config = Config()
"""

PALLAS = """\
import jax.numpy as jnp
from jax.experimental import pallas as pl

def scale(x_ref, o_ref):
    o_ref[...] = x_ref[...] * config.scale

x = jnp.ones((128, 128))
pl.pallas_call(scale, x)(x)
"""

TRITON = """\
import triton, triton.language as tl

@triton.jit
def scale(x, CONFIG: tl.constexpr):
    tl.store(x, tl.load(x) * CONFIG.scale)

scale[(1,)](triton.runtime.jit.MockTensor(tl.float32), config)
"""
TOKEN = "hf_0123456789"


@pytest.fixture(autouse=True)
def nothing_holds_the_token(workspace):
    workspace.env["TOKEN"] = TOKEN
    yield
    files = [path for path in workspace.root.rglob("*") if path.is_file()]
    assert any(path.name == "manifest.json" for path in files)
    assert [path for path in files if TOKEN.encode() in path.read_bytes()] == []


def test_a_pallas_kernel_has_the_one_field_that_it_reads(workspace, refusing):
    workspace.write("k.py", CONFIG + PALLAS)
    assert TOKEN not in str(workspace.estimate("k.py", status=1))
    assert workspace.records()[0]["parameters"] == [["config.scale", "0.5"]]


def test_so_has_a_triton_kernel_in_its_baseline(workspace):
    workspace.write("k.py", CONFIG + TRITON)
    workspace.write("cyclelens.toml", 'check.scripts = ["k.py"]')
    workspace.run("check", "--python", PYTHONS["triton"], "--write-baseline", "b.json")
    assert "CONFIG=Config(scale=0.5)" in (workspace.root / "b.json").read_text()


def test_a_module_that_git_ignores_is_followed_and_not_copied(workspace, connect):
    workspace.write(".gitignore", "keys.py")
    keys = workspace.write("keys.py", f"TOKEN, ROWS = {TOKEN!r}, 64\n")
    path = workspace.write("k.py", f"{SMALL_TRITON}import keys\nrun(keys.ROWS)\n")
    workspace.env["PYTHONDONTWRITEBYTECODE"] = "1"
    workspace.estimate_triton("k.py")
    keys.write_text("ROWS = 128\n")
    client = connect(path)
    hints = wait_for(
        lambda: client.command("cyclelens.status", uri=path.as_uri())["hints"], 30
    )
    assert {hint["stale"] for hint in hints} == {True}
