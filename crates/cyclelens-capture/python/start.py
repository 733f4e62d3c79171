"""Entry point of the driver. Keep its syntax valid on old Pythons."""

import sys

if __name__ == "__main__":
    from cyclelens_driver.host import own_bytecode

    own_bytecode.install()
    from cyclelens_driver import main

    # The user's program must not see the driver's folder on its import path.
    del sys.path[0]
    main.main(is_wrapped=sys.argv[1:] == ["wrapped"])
