"""Entry point of the driver. Keep its syntax valid on old Pythons."""

import gc
import sys

if __name__ == "__main__":
    # The imports leave no garbage, so searching for it would only take time.
    gc.disable()
    from cyclelens_driver.host import own_bytecode

    own_bytecode.install()
    from cyclelens_driver import main

    gc.freeze()
    gc.enable()
    # The user's program must not see the driver's folder on its import path.
    del sys.path[0]
    main.main(sys.argv[1] if sys.argv[1:] else None)
