"""Spares a program's next runs the imports of its installed packages.

A program starts with its *opening*: imports, and between them code that no library can
notice. The opening ends at the first thing that may do more.

    import os
    os.environ["JAX_ENABLE_X64"] = "1"    # becomes a condition of the next step
    import jax                            # step 1
    import my_kernels                     # the user's own, which always runs afresh
    import flax                           # step 2
    jax.devices()                         # the opening ends

A cold run writes down those steps. A worker then takes them, each under its conditions,
hides what they have made, and forks a child for each run. The child runs the whole program,
and where that reaches the next step under the same conditions, the step's modules appear.
If the program does anything else before its last step, the child ends and cyclelens runs it
cold. Nothing has happened twice then, because an opening has no effects.

| module | its job |
|---|---|
| `plan` | The steps and their conditions, as they are stored. |
| `jax_settings` | Reads and writes `jax.config`, which is one of those conditions. |
| `harmless` | Watches the user's code, and tells when it may affect a library. |
| `opening` | Follows an opening: writes its plan, and shows the steps that a worker took. |
| `changes` | What a step has changed in the interpreter, so that it can be hidden and shown. |
| `inputs` | The files that the steps depended on, and whether those have changed. |
| `preloading` | Takes the steps in a worker, and gives up on one that a fork cannot share. |
| `worker` | Talks to cyclelens, and forks the runs. |

It needs Linux, where such a fork is safe, and Python 3.12, for `sys.monitoring`.
"""
