"""Has each program and kernel compiled, and keeps the files that belong to it."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cyclelens_driver.host import log, room
from cyclelens_driver.host.reporter import Reporter
from cyclelens_driver.pallas import frames, jax_internals, op_graph, p_state, vmem
from cyclelens_driver.pallas.compile import failures, hlo_text, libtpu, lowering, reuse
from cyclelens_driver.pallas.compile.compiler_input import CompilerInput
from cyclelens_driver.pallas.compile.hlo_text import KernelOp
from cyclelens_driver.pallas.compile.lowering import Call, ChipModule
from cyclelens_driver.pallas.compile.slices import Slice
from cyclelens_driver.pallas.hooks.locations import MosaicNotes
from cyclelens_driver.pallas.records import ProgramRecord, Record
from cyclelens_driver.protocol import events
from cyclelens_driver.protocol.request import Estimate, Request

_SPARSECORE = r"jit_.*_\d+_bundles\.txt"
# A file of the dump is named by a time, its op, a pass's number and a label. From
# libtpu 0.0.55 on, the number comes before the op.
_DUMPED = re.compile(
    r"\d+-(?:\d+-)?(.*?)(?:-\d+)?-(packed-bundles|pre-delay|llo_module).*"
)


@dataclass
class Unit:
    """A program that is ready to be compiled."""

    program: ProgramRecord
    number: int
    # Its own ops are wanted, and not only its kernels.
    is_wanted: bool
    # The kernels that no earlier program has had compiled.
    records: list[Record]
    # It is None if the program could not be lowered, or has crashed the compiler.
    lowered: ChipModule | None = None
    # It is known once JAX has chosen the program's devices and shardings.
    placement: jax_internals.Placement | None = None


class Compiler:
    def __init__(
        self, request: Request, estimate: Estimate, slice_: Slice, reporter: Reporter
    ) -> None:
        self._request = request
        self._estimate = estimate
        self._slice = slice_
        self._reporter = reporter

    def compile_program(self, unit: Unit) -> list[Record]:
        """Returns the kernels that it leaves no schedule for, which may still compile alone."""
        done: list[Record] = []
        if unit.lowered is not None and unit.placement is not None:
            self._reporter.emit(
                events.CompilingProgram(unit.number, unit.program.function)
            )
            try:
                done = self._compile_program(unit, unit.lowered, unit.placement)
            except OSError as error:
                self._reporter.fail("cannot-write", str(error))
            except Exception as error:
                self.report_failure(unit, error)
        unit.lowered = None
        return [record for record in unit.records if record not in done]

    def report_failure(self, unit: Unit, error: Exception) -> None:
        stack = frames.of_exception(error)
        self._reporter.emit(
            events.ProgramFailed(unit.number, log.summary(error), stack)
        )

    def compile_alone(self, record: Record) -> None:
        """Leaves the dump in the kernel's folder, or reports why there is none."""
        self._slice.devices([0])
        self._reporter.emit(events.Compiling(record.number))
        with failures.reported(self._reporter, record) as notes:
            self._compile_alone(record, notes)

    def _compile_alone(self, record: Record, notes: MosaicNotes) -> None:
        given, call = lowering.of_kernel(record, notes, self._slice)
        key = reuse.key(given, self._slice.flags)
        is_reused = self._restore(call, key)
        if not is_reused:
            folder = self._request.kernel_folder(record.number)
            with self._emptied_dump() as dump:
                module, _ = hlo_text.split(libtpu.compile(given).hlo)
                (op, *_) = hlo_text.kernel_ops(module)
                _copy(_dumped(dump).get(op.name, []), folder)
                for path in dump.iterdir():
                    if re.fullmatch(_SPARSECORE, path.name):
                        shutil.move(path, folder / "sparsecore.txt")
            (folder / "hlo.txt").write_text(module, encoding="utf-8")
            reuse.remember(notes, folder)
        program = record.kernel.program
        is_apart = program is not None and program.has_other_ops
        self._report_kernel(call, given, key, is_reused, lacks_surroundings=is_apart)

    def _compile_program(
        self, unit: Unit, lowered: ChipModule, placement: jax_internals.Placement
    ) -> list[Record]:
        """Returns the kernels that it has dealt with."""
        devices = self._slice.devices(
            placement.device_ids or list(range(unit.program.devices))
        )
        given = CompilerInput(
            unit.program.name,
            lowered.module,
            lowered.host_callbacks,
            [call.notes for call in lowered.calls] + lowered.others,
            self._slice.topology,
            devices,
            placement,
            unit.program.compiler_options,
        )
        key, places = reuse.key(given, self._slice.flags), reuse.places_of(given)
        # JAX may lower one kernel several times, and the first stands for them all.
        calls = {call.record: call for call in reversed(lowered.calls)}
        keys = {
            call: reuse.part_of(key, call.stem)
            for call in lowered.calls
            if calls[call.record] is call and call.record in unit.records
        }
        folder = self._request.program_folder(unit.number) if unit.is_wanted else None
        whole_key = reuse.part_of(key, places.outline)
        is_reused = all(k in self._estimate.compiled for k in keys.values())
        if is_reused and folder is not None:
            earlier = self._estimate.compiled.get(whole_key)
            is_reused = bool(earlier and places.restore(Path(earlier), folder))
        is_reused = is_reused and all(self._restore(*each) for each in keys.items())
        done = list(keys)
        if not is_reused:
            with self._emptied_dump() as dump:
                output = libtpu.compile(given)
                module, table = hlo_text.split(output.hlo)
                dumped, ops = _dumped(dump), hlo_text.kernel_ops(module)
                done = [c for c in keys if self._store(c, lowered, module, ops, dumped)]
                if folder is not None:
                    stacks = hlo_text.stacks(table, unit.program.definition)
                    _store_program(folder, module, dumped, output.memory())
                    places.remember(stacks, folder)
        for call in done:
            self._report_kernel(
                call, given, keys[call], is_reused, lacks_surroundings=False
            )
        self._reporter.emit(
            events.ProgramCompiled(
                unit.number,
                whole_key,
                files=reuse.files_of(folder) if folder is not None else [],
                slice=self._slice.shape,
                devices=[(*d.coords, d.core_on_chip) for d in devices],
                kernels=[record.number for record in unit.program.all_records()],
                p_state=p_state.asked_for(self._slice.flags, given.options),
            )
        )
        return [call.record for call in done]

    def _store(
        self,
        call: Call,
        lowered: ChipModule,
        module: str,
        ops: list[KernelOp],
        dumped: dict[str, list[Path]],
    ) -> bool:
        """Stores one schedule for each way in which XLA has placed the kernel's operands.

        Returns False if one is missing, as when XLA has fused the kernel into another op.
        """

        def ops_of(calls: list[Call]) -> list[KernelOp]:
            stems = {other.stem for other in calls}
            return [op for op in ops if ".".join(op.name.split(".")[:2]) in stems]

        own = ops_of([c for c in lowered.calls if c.record is call.record])
        # XLA compiles only one of several ops that are alike.
        alike = ops_of([c for c in lowered.calls if c.notes.is_like(call.notes)])
        compiled = {op.types: op for op in [*alike, *own] if op.name in dumped}
        placements = list(dict.fromkeys(op.types for op in own))
        if not own or not all(types in compiled for types in placements):
            return False
        folder = self._request.kernel_folder(call.record.number)
        shutil.rmtree(folder)
        is_together = len({op.computation for op in own}) == 1 or len(placements) == 1
        listed = []
        for index, types in enumerate(placements):
            here = [op for op in own if op.types == types]
            part = folder / str(index) if index else folder
            _copy(dumped[compiled[types].name], part)
            text = module if len(ops) == 1 else here[0].excerpt
            (part / "hlo.txt").write_text(text, encoding="utf-8")
            # Ops of different loops need not run equally often.
            share = len(here) / len(own) if is_together else None
            listed.append({"ops": [op.name for op in here], "share": share})
        (folder / "placements.json").write_text(json.dumps(listed))
        reuse.remember(call.notes, folder)
        return True

    @contextmanager
    def _emptied_dump(self) -> Iterator[Path]:
        try:
            yield self._slice.dump
        finally:
            # libtpu may cut a file short without a word, or fail with another reason.
            room.check(self._reporter)
            for path in self._slice.dump.iterdir():
                if path.is_file():
                    path.unlink()

    def _restore(self, call: Call, key: str) -> bool:
        earlier = self._estimate.compiled.get(key)
        folder = self._request.kernel_folder(call.record.number)
        return bool(earlier and reuse.restore(call.notes, Path(earlier), folder))

    def _report_kernel(
        self,
        call: Call,
        given: CompilerInput,
        key: str,
        is_reused: bool,
        lacks_surroundings: bool,
    ) -> None:
        number, notes = call.record.number, call.notes
        folder = self._request.kernel_folder(number)
        (folder / "mlir.txt").write_text(notes.mlir, encoding="utf-8")
        described = None
        with log.survive("a compiled kernel is stored without its op graph"):
            (folder / op_graph.FILE).write_text(notes.graph(), encoding="utf-8")
            described = call.record.describe_call()
        self._reporter.emit(
            events.Compiled(
                number,
                notes.files,
                key,
                is_reused,
                matmuls=notes.matmuls.describe(),
                pipelined=notes.pipelined,
                vmem_limit=vmem.limit(self._slice.flags, given.options),
                p_state=p_state.asked_for(self._slice.flags, given.options),
                lacks_surroundings=lacks_surroundings,
                slice=self._slice.shape,
                call=described,
            )
        )


def _store_program(
    folder: Path, module: str, dumped: dict[str, list[Path]], memory: dict[str, int]
) -> None:
    for op, paths in dumped.items():
        # XLA's ops have no locations, and the proto has nothing else that the text lacks.
        _copy([p for p in paths if p.suffix == ".txt" and op[0] != "<"], folder)
    (folder / "hlo.txt").write_text(module, encoding="utf-8")
    (folder / "memory.json").write_text(json.dumps(memory))


def _dumped(dump: Path) -> dict[str, list[Path]]:
    """Lists the files that libtpu has written for each op."""
    by_op: dict[str, list[Path]] = {}
    for path in sorted(dump.iterdir()):
        if match := _DUMPED.fullmatch(path.name):
            by_op.setdefault(match[1], []).append(path)
    return by_op


def _copy(paths: list[Path], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for path in paths:
        shutil.copyfile(path, folder / path.name)
