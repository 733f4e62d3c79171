"""Holds back what an estimated program writes, since its kernels' results are stand-ins.

The program seems to change files as usual, and reads back what it wrote. The changes
really go to the driver's private folder, and are dropped with it.

| module | its job |
|---|---|
| `guard` | Sets up the best protection that the system offers. |
| `places` | Decides which folders the program may really change. |
| `overlay` | Has Linux divert every write, also of native code and of children. |
| `copies`, `redirect`, `entries`, `libraries` | Divert Python's writes where Linux will not. |
| `refusal` | Refuses Python's writes on Windows, where nothing diverts them. |
| `moves` | Lets a rename cross from one protected folder to another. |
| `stores` | Refuses Orbax's writes to cloud storage. |
| `landlock` | Has Linux refuse each write that was not diverted. |
| `held` | Tells what was held back, and saves Python's bytecode from it. |
"""
