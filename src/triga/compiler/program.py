"""A variant of a kernel as code for one target, with all that a runtime needs to launch it."""

from __future__ import annotations

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.compiler import limits, pipeline
from triga.compiler.analysis.survey import Survey, Variant
from triga.compiler.emit.module import Function, Module, function_name
from triga.compiler.emit.prelude import Prelude
from triga.compiler.emit.scalar import Unit
from triga.compiler.frontend.exports import LOG, LOG_LENGTH
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import I64
from triga.compiler.reports import STATUS_HEADER_WORDS, decode, replay_log
from triga.compiler.schedule import cpu, gpu
from triga.compiler.schedule.apply import apply
from triga.compiler.schedule.heuristics import propose
from triga.compiler.schedule.moves import Stream, Vectorise
from triga.compiler.schedule.nest import Nest
from triga.compiler.signature import Options, Target, Triple
from triga.compiler.transform.stages import split_stages, stages_in

_tags = itertools.count(1)


class Launch(NamedTuple):
    """One function to start. Its last parameter is `words` and then the packed scalars."""

    name: str
    groups: Triple
    size: Triple
    words: bytes


class Program:
    """`report_bytes` at the start of the frame hold the result and what was printed."""

    def __init__(
        self,
        kernel: Translation,
        body: ir.Block,
        variant: Variant,
        written: frozenset[int],
        options: Options,
        target: Target,
        gated: bool,
    ) -> None:
        self._kernel, self._target = kernel, target
        self.tag, self.fast_math = next(_tags), options.fast_math
        self.can_fail = bool(ir.find(body, ir.Check))
        nests = []
        for number, stage in enumerate(stages_in(split_stages(body, written | variant.aliased))):
            open_ended = stage.region is not None and stage.region.id in variant.open_ended
            nests.append(Nest(stage, open_ended, gated or (self.can_fail and number > 0)))
        self.schedules = propose(nests, options, target)
        functions, finishing = [], pipeline.finishing()
        for number, block in enumerate(apply(self.schedules, target)):
            name, block = function_name(kernel.name, number), pipeline.run(finishing, block)
            if target.has_groups:
                size = gpu.group_size(self.schedules[number])
                functions.append(Function(name, block, size, None, options.max_registers))
            else:
                stage = nests[number].stage
                pieces = stage.pieces if stage.region else None
                functions.append(Function(name, block, (1, 1, 1), pieces))
        limits.check(kernel.name, functions, target)

        reported = [
            *filter(None, [kernel.result_buffer]),
            *[LOG_LENGTH, LOG] * bool(kernel.messages),
        ]
        vectors = next(filter(None, (s.find(Vectorise) for s in self.schedules)), Vectorise(1))
        unit = Unit(Prelude(target, vectors.lanes, vectors.lane_bytes))
        self._module = Module(unit, functions, kernel.arrays, variant, reported)
        self.source = self._module.text()
        self.frame_bytes, self.report_bytes = self._module.frame_bytes, self._module.report_bytes
        self.libraries = ("mvec", "m") if "_ZGV" in unit.prelude.text() else ("m",)
        self.notes = list(unit.notes)
        self.pack_scalars = _packer(self._module.scalars, kernel.scalar_names)

    def launches(self, survey: Survey) -> tuple[Launch, ...]:
        inputs = {**survey.inputs, ir.input_("tag"): self.tag}
        regions = (schedule.nest.stage.region for schedule in self.schedules)
        extents = [survey.extents.get(region.id) if region else None for region in regions]
        if not self._target.has_groups:
            for schedule, extent in zip(self.schedules, extents, strict=True):
                inputs[schedule.nest.stage.pieces] = cpu.count_chunks(schedule, extent)
                if stream := schedule.find(Stream):
                    inputs[cpu.STREAMING] = self._footprint(survey) > stream.least_bytes
            return (Launch("triga_main", (1, 1, 1), (1, 1, 1), self._words(inputs)),)
        launches = []
        for function, schedule, extent in zip(
            self._module.functions, self.schedules, extents, strict=True
        ):
            for groups, position in gpu.launches(schedule, extent, self._target):
                inputs |= position
                launches.append(Launch(function.name, groups, function.size, self._words(inputs)))
        return tuple(launches)

    def _footprint(self, survey: Survey) -> int:
        """Roughly the bytes that a launch touches: the largest box of each array."""
        total = 0
        for array, *boxes in zip(self._kernel.arrays, survey.reads, survey.writes, strict=True):
            sizes = (math.prod(b - a for a, b in box) for box in itertools.chain(*boxes))
            total += max(sizes, default=0) * array.type.itemsize
        return total

    def _words(self, inputs: dict[ir.Value, int]) -> bytes:
        return np.array([inputs.get(word, 0) for word in self._module.words], I64).tobytes()

    def finish(self, report: bytes, arrays: Sequence[Any]) -> Any:
        """Print what the kernel printed, and give what it returned."""
        kernel, offsets = self._kernel, self._module.offsets
        if kernel.messages:
            replay_log(report, offsets[LOG_LENGTH], offsets[LOG], kernel.messages)
        return kernel.result and kernel.result.read(report, 0, arrays)

    def error(self, status: bytes) -> BaseException:
        fault, types = list(self._module.unit.faults)[int.from_bytes(status[:4], "little") - 1]
        return fault.make(decode(status, STATUS_HEADER_WORDS, types))


def _packer(used: Sequence[ir.Input], names: Sequence[str]) -> Callable[[Sequence[Any]], bytes]:
    """A function from a launch's scalars to the words that the code reads."""
    codes = [_format_code(value) for value in used]
    pack = struct.Struct("=" + "".join(codes)).pack
    numbers = [value.key[0] for value in used]
    in_parts = any(len(value.key) > 1 for value in used)
    in_order = numbers == list(range(len(names))) and not in_parts

    def part(value: ir.Input, scalar: Any) -> Any:
        return (scalar.real, scalar.imag)[value.key[1]] if len(value.key) > 1 else scalar

    def carefully(scalars: Sequence[Any]) -> bytes:
        items = []
        for value in used:
            item = part(value, scalars[value.key[0]])
            if value.type == I64 and not -(2**63) <= item < 2**63:
                raise OverflowError(f"the argument `{names[value.key[0]]}` does not fit 64 bits")
            too_large = (
                value.type.itemsize == 4 and value.type.kind == "f" and abs(item) > 3.4028235e38
            )
            items.append(math.copysign(math.inf, item) if too_large else item)
        return pack(*items)

    def quickly(scalars: Sequence[Any]) -> bytes:
        try:
            return pack(*scalars) if in_order else pack(*[scalars[number] for number in numbers])
        except (struct.error, OverflowError):
            return carefully(scalars)

    return carefully if in_parts else quickly


def _format_code(value: ir.Input) -> str:
    code = {"i": "bh.i...q", "u": "BH.I...Q", "f": "...f...d", "b": "?"}[value.type.kind]
    return f"{code[value.type.itemsize - 1]}{8 - value.type.itemsize}x"
