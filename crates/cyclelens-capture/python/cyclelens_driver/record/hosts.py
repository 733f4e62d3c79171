"""Notices a slice of several hosts, on which a program that runs on one would wait for ever."""

from __future__ import annotations

import os
import threading

import jax

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas import jax_internals

# JAX itself takes 60 seconds for a sign of missing hosts.
_PATIENCE_SECONDS = 120


def refuse_several(reporter: Reporter) -> None:
    """A runner starts the program on one host only."""

    def guard(original: Original[T], *args: object, **kwargs: object) -> T:
        names = os.environ.get("TPU_WORKER_HOSTNAMES", "").split(",")
        # With this, a program asks for only its own host's chips.
        is_alone = os.environ.get("TPU_PROCESS_BOUNDS") == "1,1,1"
        if len(names) > 1 and not is_alone:
            reporter.fail(
                "several-hosts", f"it is one of {len(names)} hosts of a slice"
            )
        waited = f"JAX has waited {_PATIENCE_SECONDS} s to start, as it does for a slice's other hosts"
        timer = threading.Timer(
            _PATIENCE_SECONDS, reporter.fail, ("several-hosts", waited)
        )
        timer.daemon = True
        timer.start()
        try:
            return original(*args, **kwargs)
        finally:
            timer.cancel()

    jax_internals.init_backend.around(guard)
    jax_internals.init_distributed.around(guard)


def warn_of_others(reporter: Reporter) -> None:
    if (count := jax.process_count()) > 1:
        reporter.warn(
            f"The program runs on {count} hosts, and this capture has only this one's devices."
        )
