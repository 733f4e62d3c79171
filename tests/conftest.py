"""End-to-end tests: the real binary, real JAX and Triton, and real editors.

Run them with `scripts/test`, which installs what they need into `.tools`.
"""

import functools
import os
from pathlib import Path

import pytest
from lsp_client import Client
from seam.environment import Seam
from support import KERNELS, PYTHONS, Workspace, wait_for

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
pytest_plugins = ["suites"]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "project")


@pytest.fixture
def seam(workspace):
    """The workspace's estimates get recordings in place of libtpu."""
    yield (seam := Seam(workspace))
    seam.check()


@pytest.fixture
def plain_jax(workspace):
    """The workspace's Python has no libtpu, even after `scripts/setup --libtpu`."""
    workspace.python = PYTHONS["latest"]


@pytest.fixture(params=["latest", "oldest"])
def refusing(request, workspace):
    """At both ends of the range of JAX, the workspace's estimates do all but compile."""
    return Seam(workspace, request.param).refuse()


@pytest.fixture(scope="session")
def data():
    """Profiles and timings that other people recorded."""
    folder = Path(os.environ["CYCLELENS_DATA"]).resolve()
    assert folder.is_dir(), f"CYCLELENS_DATA names {folder}, which is not a folder"
    return folder


@pytest.fixture(scope="session")
def estimated(tmp_path_factory):
    """Estimates one of `fixtures/kernels`, once for all the tests that ask."""
    known = {}

    def estimate(name, *args, jax="newest", target="v6e", engine="compile"):
        key = (name, args, jax, target, engine)
        if key not in known:
            place = Workspace(tmp_path_factory.mktemp("estimated"))
            place.copy(KERNELS / name)
            flags = ["--python", PYTHONS[jax], "--target", target, "--engine", engine]
            known[key] = place.estimate(name, *flags, "--", *args, status=None)
        return known[key]

    return estimate


@pytest.fixture(params=["predict", pytest.param("compile", marks=pytest.mark.libtpu)])
def engine(request, workspace):
    """What both engines must get right is tested with each. The workspace estimates with it."""
    workspace.engine = request.param
    return request.param


@pytest.fixture
def by_engine(estimated, engine):
    return functools.partial(estimated, engine=engine)


@pytest.fixture
def connect(workspace):
    clients = []

    def start(path, **settings):
        clients.append(client := Client(workspace, **settings))
        client.open(path)
        return client

    yield start
    for client in clients:
        if client.process.poll() is None:
            client.close()


@pytest.fixture
def recorded(workspace, connect):
    path = workspace.add_recorded_capture()
    client = connect(path)
    wait_for(lambda: client.hints(path))
    return client, path
