"""Lowers each kernel for the target with plain JAX, and stores its op graph."""

from __future__ import annotations

from dataclasses import replace

from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas import op_graph, p_state, vmem
from cyclelens_driver.pallas.compile import failures, lowering
from cyclelens_driver.pallas.compile.slices import Slice
from cyclelens_driver.pallas.hooks import locations
from cyclelens_driver.pallas.records import Record
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import Request


class GraphWriter:
    def __init__(self, request: Request, slice_: Slice, reporter: Reporter) -> None:
        self._request = request
        self._slice = slice_
        self._reporter = reporter

    def write(self, record: Record) -> None:
        """Leaves the graph in the kernel's folder, or reports why there is none."""
        self._reporter.emit(events.Lowering(record.number))
        with failures.reported(self._reporter, record) as notes:
            lowering.of_kernel(record, notes, self._slice)
            self._store(record, notes)

    def _store(self, record: Record, notes: locations.MosaicNotes) -> None:
        folder = self._request.kernel_folder(record.number)
        (folder / "mlir.txt").write_text(notes.mlir, encoding="utf-8")
        (folder / op_graph.FILE).write_text(notes.graph(), encoding="utf-8")
        flags, program = self._slice.flags, record.kernel.program
        options = program.compiler_options if program else ()
        is_closed = vmem.is_closed_to_operands(flags, options)
        self._reporter.emit(
            events.Compiled(
                record.number,
                notes.files,
                matmuls=notes.matmuls.describe(),
                pipelined=notes.pipelined,
                vmem_limit=vmem.limit(flags, options),
                p_state=p_state.asked_for(flags, options),
                slice=self._slice.shape,
                call=replace(record.describe_call(), is_vmem_closed=is_closed),
            )
        )
