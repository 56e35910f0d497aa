"""A variant of a kernel as code for one target, with all that a runtime needs to launch it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from triga.compiler import limits, pipeline
from triga.compiler.analysis.launch import Analysis, Variant
from triga.compiler.analysis.walk import Extent
from triga.compiler.emit.maths import called_once
from triga.compiler.emit.module import Function, Module, entry_name, function_name
from triga.compiler.emit.prelude import Prelude
from triga.compiler.emit.scalar import Unit
from triga.compiler.frontend.exports import LOG, LOG_LENGTH
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.requests import (
    REQUEST,
    Leg,
    Replay,
    arrays_requested,
    legs_in,
    makes_request,
)
from triga.compiler.ir.types import component
from triga.compiler.reports import STATUS_HEADER_WORDS, decode, replay_log
from triga.compiler.schedule import cpu, gpu
from triga.compiler.schedule.apply import apply
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.binding import propose
from triga.compiler.schedule.moves import Stream, Vectorise
from triga.compiler.schedule.stage_nest import StageNest
from triga.compiler.signature import Options, Target, Triple
from triga.compiler.transform.stages import Repeat, Stage, split_stages, stages_in
from triga.compiler.transform.turns import for_the_host

_tags = itertools.count(1)
_SMALL_PART = 4  # times less than the whole


class StageCall(NamedTuple):
    """One function to start. Its last parameter is `words` and then the program's `scalars`.

    On the CPU, the first count of groups is the number of chunks. If the stage may ask for a
    library's routine, `request` is the place for that in the frame, and `foreseen` has the
    request's words if the host can work them out. `leg` names one for messages or a replay.
    """

    name: str
    groups: Triple
    size: Triple
    words: Sequence[int]
    request: int | None = None
    foreseen: Sequence[ir.Value] = ()
    leg: Leg | Replay | None = None


class StageLoop(NamedTuple):
    """Launches to make again and again, as a `Repeat` says."""

    body: Sequence[StageCall | StageLoop]
    turns: ir.Value | None
    can_end: bool


class Program:
    """`report_bytes` at the start of the frame hold the result and what was printed.

    If moves have made other regions than the analysis saw, `reshaped` is the kernel with those.
    """

    def __init__(
        self,
        kernel: Translation,
        body: ir.Block,
        variant: Variant,
        options: Options,
        target: Target,
        reshaped: ir.Block | None = None,
    ) -> None:
        self._kernel, self._target, self._reshaped = kernel, target, reshaped
        self.tag, self.fast_math = next(_tags), options.fast_math
        self.heeds_alignment = bool(variant.alignments)
        self._steps = split_stages(body, variant.aliased | arrays_requested(body))
        self.loops = list(_repeats_in(self._steps))
        self._by_turns = _indexed_by_turns(body)
        self.has_open_loop = any(loop.can_end for loop in self.loops)
        self.talks = bool(legs_in(body))
        self.can_fail = self.has_open_loop or bool(ir.find(body, ir.Check))
        nests = []
        for stage in stages_in(self._steps):
            open_ended = any(region.id in variant.open_ended for region in stage.regions)
            nests.append(StageNest(stage, open_ended, variant.aliased))
        self.choices = Choices(options.choices)
        self.schedules = propose(nests, options, target, self.choices)
        functions, finishing = [], pipeline.finishing()
        for number, block in enumerate(apply(self.schedules, target)):
            name, block = function_name(kernel.name, number), pipeline.run(finishing, block)
            if target.has_groups:
                size = gpu.group_size(self.schedules[number])
                region = nests[number].stage.region
                wanted = region.registers if isinstance(region, ir.Groups) else None
                functions.append(
                    Function(name, block, size, False, options.max_registers or wanted)
                )
            else:
                lanes = (self.schedules[number].find(Vectorise) or Vectorise(1)).lanes
                asks = not nests[number].is_chain  # whose steps mostly find their data in the cache
                functions.append(Function(name, block, (1, 1, 1), lanes > 1, prefetches=asks))
        limits.check(kernel.name, functions, target)

        reported = [
            *filter(None, [kernel.result_buffer]),
            *[LOG_LENGTH, LOG] * bool(kernel.messages),
        ]
        moves = filter(None, (schedule.find(Vectorise) for schedule in self.schedules))
        vectors = max(moves, key=lambda move: move.lanes, default=Vectorise(1))
        unit = Unit(Prelude(target, vectors.lanes, vectors.lane_bytes), called_once(kernel.body))
        self._module = Module(unit, functions, kernel.arrays, variant, reported)
        self.source = self._module.text()
        self.frame_bytes, self.report_bytes = self._module.frame_bytes, self._module.report_bytes
        self.libraries = ("mvec", "m") if "_ZGV" in unit.prelude.text() else ("m",)
        self.address_units = [component(array.type).itemsize for array in kernel.arrays]
        self.notes = list(unit.notes)
        self.scalars, self.scalar_names = self._module.scalars, kernel.scalar_names
        self.faults = list(unit.faults)  # each with the types of what it saves
        self.function_names = [function.name for function in functions]
        self.offsets = self._module.offsets  # in the frame

    def launches(
        self, analysis: Analysis, unseen: Mapping[ir.Value, int] | None = None
    ) -> list[StageCall | StageLoop]:
        """`unseen` has the inputs that the analysis did without. It may count a CPU's chunks."""
        analysis = (
            analysis.of_reshaped(self._reshaped, self._target) if self._reshaped else analysis
        )
        inputs, numbers = {**analysis.inputs, **(unseen or {})}, itertools.count()

        def of(steps: Sequence[Stage | Repeat]) -> Iterator[StageCall | StageLoop]:
            for step in steps:
                if isinstance(step, Repeat):
                    yield StageLoop(list(of(step.body)), step.turns, step.can_end)
                else:
                    yield from self._launches(next(numbers), analysis, inputs)

        return list(of(self._steps))

    def _launches(self, stage: int, analysis: Analysis, inputs: gpu.Inputs) -> Iterator[StageCall]:
        """It adds to the `inputs`, since the next stage may ask how many pieces this one had."""
        schedule, function = self.schedules[stage], self._module.functions[stage]
        region, name = schedule.nest.stage.region, function.name
        extent = schedule.nest.stage.extent(analysis.extents)
        if self._target.has_groups:
            grids = list(gpu.launches(schedule, extent, self._target))
            inputs[schedule.nest.stage.pieces] = 0
        else:
            chunks = cpu.count_chunks(schedule, extent) if region else 1
            chunks = inputs.get(schedule.nest.stage.pieces, chunks) if region else chunks
            name = entry_name(stage)
            grids = [((chunks, 1, 1), {schedule.nest.stage.pieces: chunks})]
            if (stream := schedule.find(Stream)) and (output := schedule.nest.output):
                row_bytes = extent.counts[-1] * output.buffer.type.itemsize if extent else 0
                is_large = self._footprint(analysis, extent) > stream.least_bytes
                inputs[cpu.STREAMING] = is_large and row_bytes >= stream.least_row_bytes
        may_ask = REQUEST in self._module.offsets and makes_request(function.body)
        request = self._module.offsets[REQUEST] if may_ask else None
        foreseen = _foreseen(schedule.nest.stage) if may_ask else ()
        leg = region.id if region and isinstance(region.id, Leg | Replay) else None
        for groups, position in grids:
            inputs |= position
            words = [inputs.get(word, 0) for word in self._module.words]
            yield StageCall(name, groups, function.size, words, request, foreseen, leg)

    def _footprint(self, analysis: Analysis, extent: Extent | None) -> int:
        """Roughly the bytes that a launch touches: the largest box of each array. One of which each
        turn takes a small part, as of a tape, leaves the others in the cache, so is not counted."""
        total, part = 0, math.prod(extent.counts) if extent else 0
        for array, *boxes in zip(self._kernel.arrays, analysis.reads, analysis.writes, strict=True):
            sizes = (math.prod(b - a for a, b in box) for box in itertools.chain(*boxes))
            size = max(sizes, default=0)
            if not (array.number in self._by_turns and size > _SMALL_PART * part):
                total += size * array.type.itemsize
        return total

    def finish(self, report: bytes, arrays: Sequence[Any]) -> Any:
        """Print what the kernel printed, and give what it returned."""
        kernel, offsets = self._kernel, self.offsets
        if kernel.messages:
            replay_log(report, offsets[LOG_LENGTH], offsets[LOG], kernel.messages)
        return kernel.result and kernel.result.read(report, 0, arrays)

    def error(self, status: bytes) -> BaseException:
        fault, types = self.faults[int.from_bytes(status[:4], "little") - 1]
        return fault.make(decode(status, STATUS_HEADER_WORDS, types))


def _indexed_by_turns(body: ir.Block) -> set[int]:
    """The arguments whose index follows the counter of a loop round regions."""
    loops = (loop for loop in ir.find(body, ir.Loop) if ir.holds_region(loop))
    moving: set[ir.Value] = {loop.span.counter for loop in loops if loop.span}
    for op in ir.find(body, ir.Op) if moving else ():
        moving.update(() if moving.isdisjoint(op.args) else [op])
    return {s.buffer.number for s in ir.accesses(body) if not moving.isdisjoint(s.index)}


def _foreseen(stage: Stage) -> Sequence[ir.Value]:
    """A region that a branch skips has no groups, which makes the first word zero."""
    assert stage.region is not None
    first, *others = (store.value for store in ir.find(stage.region.body, ir.Store))
    first = Builder(stage.region.at).op("mul", first, stage.region.counts[0])
    words = [word for each in (first, *others) if (word := for_the_host(each))]
    return words if len(words) > len(others) and not stage.versions else ()


def _repeats_in(steps: Sequence[Stage | Repeat]) -> Iterator[Repeat]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from [step, *_repeats_in(step.body)]
