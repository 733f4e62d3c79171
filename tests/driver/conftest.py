"""Unit tests of the driver. They need no binary, install no hook, and take seconds."""

import json
import os
import sys

import pytest

# A new file in the driver's folder would have Cargo build the binary again.
sys.dont_write_bytecode = True
os.environ.update(TPU_SKIP_MDS_QUERY="1", JAX_PLATFORMS="cpu")


@pytest.fixture(autouse=True)
def said(tmp_path, monkeypatch):
    """Returns the events that the driver has written so far."""
    from cyclelens_driver.protocol import events

    monkeypatch.setattr(events, "FILE", tmp_path / "events.jsonl")
    events.FILE.touch()
    return lambda: [json.loads(line) for line in events.FILE.read_text().splitlines()]
