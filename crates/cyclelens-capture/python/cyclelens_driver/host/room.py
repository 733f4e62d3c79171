"""Tells a full temporary folder from a kernel that does not compile."""

from __future__ import annotations

import errno
import os
import shutil

from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.protocol.request import SCRATCH

# With fewer bytes free than this, no compiler can be relied on to write its files.
_LEAST = 1 << 20


def check(reporter: Reporter, error: BaseException | None = None) -> None:
    """Ends the run if the folder is full, or if `error` says that some folder is."""
    signs = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
    said = next((sign for sign in signs if sign in str(error)), None)
    if said or shutil.disk_usage(SCRATCH).free < _LEAST:
        reporter.fail("cannot-write", said or f"{SCRATCH.parent} is full")
