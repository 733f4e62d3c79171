"""Starts the driver in each Python that the user's program starts in its turn.

Python imports this by itself, since the driver has put its folder on `PYTHONPATH`.
Keep its syntax valid on old Pythons.
"""

import contextlib
import importlib
import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != _folder]

# Another environment has other libraries, and perhaps no use for the driver's hooks.
if os.environ.get("CYCLELENS_PREFIX") == sys.prefix:
    sys.path.insert(0, os.path.dirname(_folder))
    from cyclelens_driver.host import own_bytecode

    own_bytecode.install()
    from cyclelens_driver import main

    del sys.path[0]
    main.work()

# This file hides any other of its name, which must still run.
_own = sys.modules.pop(__name__)
with contextlib.suppress(ImportError):
    importlib.import_module(__name__)
sys.modules.setdefault(__name__, _own)
