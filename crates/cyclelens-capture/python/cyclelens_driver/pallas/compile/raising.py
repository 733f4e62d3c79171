"""Lets the program see its kernels' errors, as it would on a chip."""

from __future__ import annotations

import json
import time
from pathlib import Path

import jax

from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas.records import Record
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import Request

# How often we look for cyclelens's answer, in seconds.
_POLL = 0.002


class Errors:
    def __init__(self, request: Request, reporter: Reporter) -> None:
        self._request = request
        self._reporter = reporter
        self._answers: dict[Record, str | None] = {}

    def raise_first(self, records: list[Record]) -> None:
        """The compiles of these kernels must have ended."""
        for record in records:
            if record.error is not None:
                raise record.error
            if record not in self._answers:
                self._answers[record] = self._ask(record)
            if (message := self._answers[record]) is not None:
                raise jax.errors.JaxRuntimeError(message)

    def _ask(self, record: Record) -> str | None:
        """Only cyclelens knows of a predicted VMEM overflow, and of a crashed compile."""
        question = self._reporter.next_number("question")
        self._reporter.emit(events.ErrorWanted(record.number, question))
        answer = Path(self._request.output, f"answer-{question}.json")
        # If cyclelens ends, so does this process.
        while not answer.exists():
            time.sleep(_POLL)
        message: str | None = json.loads(answer.read_text("utf-8"))
        answer.unlink()
        return message
