"""Chooses the moment at which a trial that keeps results interprets its kernel."""

from __future__ import annotations

from collections.abc import Callable

import jax

from cyclelens_driver.host.patch import Original, T
from cyclelens_driver.pallas import jax_internals
from cyclelens_driver.pallas.records import Record
from cyclelens_driver.pallas.results import inputs, writing
from cyclelens_driver.protocol.request import Request


class Keeper:
    def __init__(self, request: Request, stop: Callable[[], None]) -> None:
        """`stop` reports the kernels and ends the run."""
        self._request = request
        self.is_wanted = request.trial is not None and request.trial.keeps_results
        # The programs that JAX lowers from now on are the interpreter's, and not the user's.
        self.is_interpreting = False
        self._must_stop = False
        if not self.is_wanted:
            return
        inputs.seed_the_program()

        @jax_internals.execute.around
        def _(original: Original[T], *arguments: object) -> T:
            results = original(*arguments)
            if not self.is_interpreting:
                jax.effects_barrier()
                if self._must_stop:
                    stop()
            return results

    def stop_after_this_program(self) -> None:
        """A launch is heard in a callback, where another program may wait for ever for the CPU."""
        self._must_stop = True

    def write(self, record: Record) -> None:
        if self.is_wanted:
            self.is_interpreting = True
            writing.write(record, self._request.kernel_folder(record.number))
