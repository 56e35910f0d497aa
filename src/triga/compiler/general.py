"""A kernel compiled ahead of its launches, so that one program serves them whatever their sizes.

What Python would work out for each launch is then left to a *prelude*: a small program for the
host, which takes the lengths, strides and scalars, and gives further scalars. Those are the shapes
of temporaries, the turns of time loops, and the chunks of a CPU's stages.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

from triga.compiler.analysis.general import Unknown, bounds_of_extents
from triga.compiler.analysis.launch import Analysis
from triga.compiler.analysis.ranges import Interval
from triga.compiler.array_program import ArrayProgram, prepared
from triga.compiler.arrays.placement import Placement, Room
from triga.compiler.arrays.shapes import Dimension, ShapeWalk
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.rewriter import NOWHERE
from triga.compiler.ir.types import I64, U32, component
from triga.compiler.program import Program
from triga.compiler.schedule.heuristics.binding import MOST_CHUNKS
from triga.compiler.schedule.moves import Chunk, Schedule
from triga.compiler.signature import LONGEST_AXIS, Options, Target
from triga.compiler.specialisation import Translated

HOST = Target("c", has_groups=False)
_MODEST_LENGTH = 2**12  # a bound up to this is taken for a length that the host cannot work out
_FIRST_GUESS = ir.constant(16)
_MANY = 2**31  # of iterations or operations, beyond which all counts make as many chunks


class Prelude:
    """It fails if the arguments lack a shape that was compiled in.

    Its `values` become the scalars from number `first` on. The earliest are the derived ones.
    """

    def __init__(self, spec: Translated, dimensions: Sequence[int]) -> None:
        self._spec, self._dimensions, self.build = spec, dimensions, Builder(NOWHERE)
        casts = spec.derived.casts if isinstance(spec, ArrayProgram) else []
        self.first = len(spec.translation.scalar_names) - len(casts)
        self.values: list[ir.Value] = []
        self.on_host = cache(self._on_host)
        self._require_shapes()
        self.values += [self.on_host(cast) or ir.ZERO for cast in casts]

    def scalar(self, value: ir.Value) -> ir.Input:
        if value not in self.values:
            self.values.append(value)
        return ir.input_("scalar", self.first + self.values.index(value))

    def _on_host(self, value: ir.Value) -> ir.Value | None:
        """The same value, worked out here, if the caller's arguments alone decide it."""
        if isinstance(value, ir.Op):
            args = [new for arg in value.args if (new := self.on_host(arg))]
            is_whole = len(args) == len(value.args) and value.type.kind != "c"
            return self.build.op(value.name, *args, type=value.type) if is_whole else None
        if not isinstance(value, ir.Input):
            return value if isinstance(value, ir.Constant) else None
        if value.name == "scalar":
            return value if value.key[0] < self.first else self.values[value.key[0] - self.first]
        is_given = value.name in ("extent", "stride") and value.key[0] < len(self._dimensions)
        return value if is_given else None

    def _require_shapes(self) -> None:
        kernel, op = self._spec.translation, self.build.op
        for (number, axis), length in kernel.fixed_extents.items():
            name, extent = kernel.arrays[number].name, ir.input_("extent", number, axis)
            problem = f"axis {axis} of `{name}` must have length {length}, which is compiled in"
            self._require(op("eq", extent, length), f"{problem}, and it has {{}}", extent)
        for condition, outcome, _ in kernel.assumptions:
            holds = self.on_host(condition) or ir.FALSE
            problem = "the axes of length 1 must be those of the example, as the kernel drops them"
            self._require(holds if outcome else op("not", holds), problem)
        for array in (kernel.arrays[number] for number in sorted(kernel.contiguous)):
            packed: ir.Value = ir.constant(array.type.itemsize // component(array.type).itemsize)
            for axis in reversed(range(self._dimensions[array.number])):
                extent, stride = (ir.input_(n, array.number, axis) for n in ("extent", "stride"))
                is_packed = op("or", op("le", extent, 1), op("eq", stride, packed))
                is_empty = op("eq", packed, 0)
                problem = f"`{array.name}` is reshaped and written, so it must be in C's order"
                self._require(op("or", is_packed, is_empty), problem)
                packed = op("mul", packed, extent)

    def _require(self, condition: ir.Value, problem: str, *saved: ir.Value) -> None:
        fault = ir.Fault("the shapes fit", lambda values: ValueError(problem.format(*values)))
        self.build.check(condition, fault, saved)

    def compiled(self) -> tuple[Program, Analysis] | None:
        """Its report holds the values. It is None if there is nothing to do."""
        if not (self.values or self.build.draft.statements):
            return None
        report = ir.Buffer("result", "frame", I64, max(len(self.values), 1))
        for place, value in enumerate(self.values):
            self.build.store(report, [ir.constant(place)], value)
        kernel = replace(
            self._spec.translation,
            name="prelude",
            body=self.build.draft.close(),
            result_buffer=report,
            messages=(),
            fixed_extents={},
        )
        spec = prepared(kernel, Options())
        unfixed = tuple((None,) * count for count in self._dimensions)
        analysis = spec.analyse_any(Unknown(unfixed, frozenset(), None))
        return spec.program(analysis, HOST), analysis


class Sized(NamedTuple):
    """A program for all launches, and the scalars of its prelude that it needs."""

    program: Program
    analysis: Analysis
    prelude: Prelude
    shapes: list[list[ir.Input]]  # of the temporaries
    unseen: dict[ir.Value, ir.Input]  # the scalar for each count of turns or of chunks


class General:
    """Its arrays are the kernel's, then its `rooms`, and last the cells of its watches.

    If it `guesses` some rooms' shapes, it may end in a `RoomError`, and must then be run again.
    It serves only launches whose axes are no shorter than `shortest` says. That may spare it from
    broadcasting and from clipping slices, which would take gathers.
    """

    def __init__(
        self,
        spec: Translated,
        dimensions: Sequence[int],
        may_overlap: bool,
        target: Target,
        shortest: Mapping[ir.Value, int],
    ) -> None:
        self._spec, self._dimensions, self._target = spec, dimensions, target
        self._overlapping = frozenset(range(len(dimensions)) if may_overlap else ())
        kernel, self.guesses = spec.translation, False
        self.rooms: list[Room] = []
        self._lengths: dict[Dimension, list[ir.Value]] = {}
        if isinstance(spec, ArrayProgram):
            bounds = bounds_of_extents(dimensions)
            bounds |= {extent: (length, LONGEST_AXIS) for extent, length in shortest.items()}
            placement = spec.placed_for_any(bounds, may_overlap)
            guessed = self._measure(placement, ShapeWalk(placement.block, {}, bounds).lengths)
            self.rooms, self.guesses = placement.rooms, bool(guessed)
            kernel = replace(kernel, body=placement.body(guessed))
        arrays = (*kernel.arrays, *(room.buffer for room in self.rooms))
        self.cells = ir.Buffer(
            "marks", "argument", I64 if target.atomics64 else U32, number=len(arrays)
        )
        self._general = prepared(replace(kernel, arrays=(*arrays, self.cells)), spec.options)

    def _measure(self, placement: Placement, bounds: dict[Dimension, Interval]) -> list[int]:
        """Find a length for each dimension. Gives the rooms for which that takes a guess."""
        found: dict[Dimension, list[ir.Value]] = {}
        for s in ir.find(placement.block, ir.Allocate, ir.Parallel):
            name, lengths = (
                (s.buffer, s.lengths) if isinstance(s, ir.Allocate) else (s.id, s.counts)
            )
            for axis, length in enumerate(lengths):
                found.setdefault((name, axis), []).append(length)
        trial, uncertain = Prelude(self._spec, self._dimensions), set()
        for dimension, (_, most) in bounds.items():
            if dimension in found and all(map(trial.on_host, found[dimension])):
                self._lengths[dimension] = found[dimension]
            elif most <= _MODEST_LENGTH:
                self._lengths[dimension] = [ir.constant(most)]
            else:
                self._lengths[dimension] = [_FIRST_GUESS]
                uncertain.add(dimension)
        return [
            number
            for number, room in enumerate(placement.rooms)
            if any(uncertain.intersection(factors) for need in room.needs for factors in need)
        ]

    def sized(
        self, strides: Sequence[tuple[int | None, ...]], groups: tuple[int, int, int] | None
    ) -> Sized:
        """For launches whose arguments have these strides, where they are not None."""
        own = [unit_strides(room.buffer, len(room.needs[0])) for room in self.rooms]
        unknown = Unknown((*strides, *own, (1,)), self._overlapping, groups)
        analysis = self._general.analyse_any(unknown)
        program, analysis = self._general.scheduled(analysis, self._target)
        prelude = Prelude(self._spec, self._dimensions)
        shapes = [
            [
                prelude.scalar(self._length(prelude, needs))
                for needs in zip(*room.needs, strict=True)
            ]
            for room in self.rooms
        ]
        counts = {loop.turns: prelude.on_host(loop.turns) for loop in program.loops if loop.turns}
        for schedule in program.schedules:
            counts[schedule.nest.stage.pieces] = _chunks(prelude, schedule, analysis)
        unseen = {value: prelude.scalar(count) for value, count in counts.items() if count}
        return Sized(program, analysis, prelude, shapes, unseen)

    def _length(self, prelude: Prelude, needs: Sequence[Sequence[Dimension]]) -> ir.Value:
        """The greatest of some products. A dimension that no path reaches needs nothing."""
        build = prelude.build

        def longest(dimension: Dimension) -> ir.Value:
            lengths = filter(None, map(prelude.on_host, self._lengths.get(dimension, ())))
            return _greatest(build, list(lengths))

        return _greatest(build, [_product(build, [*map(longest, each)]) for each in needs])


def unit_strides(array: ir.Buffer, ndim: int) -> tuple[int | None, ...]:
    """As a variant has them, for an array whose rows have no gaps."""
    unit = array.type.itemsize // component(array.type).itemsize
    return (*[None] * (ndim - 1), unit)[:ndim]


def _greatest(build: Builder, values: Sequence[ir.Value]) -> ir.Value:
    return reduce(partial(build.op, "max"), [ir.ZERO, *values])


def _product(build: Builder, factors: Sequence[ir.Value], most: int = LONGEST_AXIS) -> ir.Value:
    """Of numbers that are not negative. It stops at `most`, and so cannot wrap."""
    total: ir.Value = ir.ONE
    for factor in factors:
        fits = build.op("le", total, build.op("floordiv", most, build.op("max", factor, 1)))
        total = build.op("select", fits, build.op("mul", total, factor), most)
    return total


def _chunks(prelude: Prelude, schedule: Schedule, analysis: Analysis) -> ir.Value | None:
    """As `cpu.count_chunks` has it, so that a sum is grouped as in a launch from Python."""
    stage, chunk, build = schedule.nest.stage, schedule.find(Chunk), prelude.build
    extent = stage.extent(analysis.extents)
    axes = [
        [prelude.on_host(count) for count in counts]
        for counts in zip(*(region.counts for region in stage.regions), strict=True)
    ]
    if not (chunk and extent and all(map(all, axes))):
        return None
    counts = [_greatest(build, list(filter(None, axis))) for axis in axes]
    iterations = _product(build, counts, _MANY)
    worth = build.op("floordiv", build.op("mul", iterations, min(extent.work, _MANY)), chunk.work)
    return build.op("max", 1, build.op("min", build.op("min", worth, iterations), MOST_CHUNKS))
