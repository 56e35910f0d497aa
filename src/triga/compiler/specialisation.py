"""A kernel compiled for one set of argument types: the compiler as the runtime sees it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from triga.compiler import pipeline
from triga.compiler.analysis.general import Unknown, analyse_any
from triga.compiler.analysis.launch import Analyser, Analysis, Variant
from triga.compiler.analysis.overflow import overflow_checks
from triga.compiler.analysis.scalars import indexing_scalars, magnitude, sized_scalars
from triga.compiler.explain import explain
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.listing import Step, listing, steps
from triga.compiler.program import Program
from triga.compiler.schedule.apply import apply
from triga.compiler.schedule.choices import Choices, Setting
from triga.compiler.schedule.heuristics.lanes import is_worth_splitting
from triga.compiler.schedule.loops.expose import outermost_in_parallel
from triga.compiler.schedule.loops.nest import Remark
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.schedule.reshape import Reshaper
from triga.compiler.signature import (
    Layout,
    Options,
    Target,
    Triple,
    no_routines,
)
from triga.compiler.transform.checks import without_checks
from triga.compiler.transform.phases import Division
from triga.compiler.transform.prune import prune


class _Scheduled(NamedTuple):
    """A program, with the reshaped kernel that it came from and the analysis of that."""

    program: Program
    body: ir.Block
    analysis: Analysis
    remarks: Sequence[Remark]
    choices: Choices


class Translated:
    """`written` numbers the arrays that it may write. `scalar_key(scalars)` is equal for launches
    that one analysis serves, which knows the `indexing` scalars exactly and the `sized` ones
    roughly. `is_current()` says whether its globals, closures and helpers are unchanged."""

    def __init__(
        self, kernel: Translation, body: ir.Block, options: Options, indexing: Sequence[ir.Input]
    ) -> None:
        self.translation, self._body, self.options = kernel, body, options
        self.name = kernel.name
        self.outer_arrays, self.tables = kernel.outer_arrays, kernel.tables
        self.contiguous = kernel.contiguous
        self.has_particulars = bool(kernel.outer_arrays or kernel.tables or kernel.contiguous)
        self.prints = bool(kernel.messages)
        self.routes = [each.route for each in ir.messages(body) if each.route]
        self.exchanged = kernel.exchanged
        marks = (s.routine.recording for s in ir.find(body, ir.Loop) if s.routine)
        self.recordings = sorted({number for number in marks if number is not None})
        self.array_names = tuple(array.name for array in kernel.arrays)
        writes = ir.find(body, ir.Store, ir.Atomic)
        self.written = frozenset(s.buffer.number for s in writes if s.buffer.space == "argument")
        self._indexing = indexing
        self._sized = [scalar for scalar in sized_scalars(body) if scalar not in indexing]
        self.indexing = tuple(scalar.key[0] for scalar in indexing)
        self.steering = [*indexing, *self._sized]  # all that an analysis sees
        self.scalar_key = key_of(self.indexing, [scalar.key[0] for scalar in self._sized])
        self.is_current = kernel.captures.are_current

    def fits(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether these shapes have the lengths that were compiled in."""
        extents = self.translation.fixed_extents.items()
        given = len(shapes)  # the outer arrays' shapes are watched as globals are
        agree = all(shapes[n][axis] == length for (n, axis), length in extents if n < given)
        return agree and all(each.holds(shapes) for each in self.translation.assumptions)


class Specialisation(Translated):
    def __init__(
        self, kernel: Translation, body: ir.Block, options: Options, indexing: Sequence[ir.Input]
    ) -> None:
        super().__init__(kernel, body, options, indexing)
        self._divisions: dict[object, Division] = {}
        self._analyser = Analyser(
            kernel, body, indexing, self._sized, self.written, options.checked
        )
        self._reshapers: dict[tuple[Variant, Target], Reshaper] = {}
        self._programs: dict[tuple[ir.Block, Variant], Program] = {}

    def analyse(
        self, layouts: Sequence[Layout], scalars: Sequence[Any], groups: Triple | None
    ) -> Analysis:
        """Work out one launch. It is slow, and raises ValueError if iterations depend on others."""
        return self._analyser.analyse(layouts, scalars, groups)

    def analyse_any(self, unknown: Unknown) -> Analysis:
        """For all launches at once."""
        return analyse_any(self._analyser, unknown)

    @property
    def accumulates_floats(self) -> bool:
        """Whether a loop carries a float other than an extreme, or stores one where it read one."""
        for loop in ir.find(self._body, ir.Loop, ir.Parallel):
            names = loop.reductions or ["add"] * len(loop.carried)
            floats = (n for n, v in zip(names, loop.carried, strict=True) if v.type.kind in "fc")
            if any(name.startswith(("add", "mul")) for name in floats):
                return True
        places = {(s.buffer, s.index) for s in ir.find(self._body, ir.Load)}
        writes = (s for s in ir.find(self._body, ir.Store, ir.Atomic) if s.buffer.type.kind in "fc")
        return any(isinstance(s, ir.Atomic) or (s.buffer, s.index) in places for s in writes)

    def program(self, analysis: Analysis, target: Target) -> Program:
        return self._scheduled(analysis, target).program

    def scheduled(self, analysis: Analysis, target: Target) -> tuple[Program, Analysis]:
        """With the analysis of the regions that its moves have made."""
        scheduled = self._scheduled(analysis, target)
        return scheduled.program, scheduled.analysis

    def choices(self, analysis: Analysis, target: Target) -> dict[str, tuple[Setting, ...]]:
        """The decisions that `Options.choices` could change: what was picked, then the others."""
        scheduled = self._scheduled(analysis, target)
        return scheduled.choices.open | scheduled.program.choices.open

    def _scheduled(self, analysis: Analysis, target: Target) -> _Scheduled:
        variant, options = analysis.variant, self.options
        if not target.has_groups:  # a CPU's vectors need no alignment
            variant = variant._replace(alignments=())
        if not options.libraries:
            target = replace(target, has_routine=no_routines)
        if (variant, target) not in self._reshapers:
            passes = pipeline.specialising(variant, self._analyser.updates, target)
            body = pipeline.run(passes, self._body)
            self._reshapers[variant, target] = Reshaper(body, variant, target)
        reshaper, choices = self._reshapers[variant, target], Choices(options.choices)
        body, remarks = reshaper.reshape(analysis.inputs, choices)
        reshaped = None if body is reshaper.body else body
        if reshaped:
            analysis = analysis.of_reshaped(reshaped, target)
            variant = variant._replace(open_ended=analysis.variant.open_ended)
        if (key := (body, variant)) not in self._programs:
            lowered = pipeline.run(pipeline.lowering(variant, options, target), body)
            self._programs[key] = Program(
                self.translation, lowered, variant, options, target, reshaped
            )
        return _Scheduled(self._programs[key], body, analysis, remarks, choices)

    def divide(self, analysis: Analysis) -> Division:
        """The kernel in phases, for a launch with this analysis."""
        variant, sizes = analysis.variant, Sizes(self._body, analysis.inputs)
        # A phase could not see that a later one masks its result, so the whole kernel decides.
        idle = frozenset(overflow_checks(self._body)) - variant.checks
        loops = _sweeps(self._body)
        long = frozenset(loop.id for loop in loops if is_worth_splitting(loop, sizes))
        if (key := (idle, variant.aliased, variant.recurrences, long)) not in self._divisions:
            body = outermost_in_parallel(prune(without_checks(self._body, idle)), variant, long)
            self._divisions[key] = Division(self.translation, body, variant.aliased, self._phase)
        return self._divisions[key]

    def _phase(
        self, kernel: Translation, body: ir.Block, place: Sequence[ir.Input]
    ) -> Specialisation:
        # Pieces are planned once for all the launches that the whole kernel's analysis stands for,
        # so they may rely on no scalar that it does not.
        used = set(ir.uses(body))
        indexing = [s for s in indexing_scalars(body) if s in self._indexing]
        return Specialisation(
            kernel, body, self.options, indexing + [s for s in place if s in used]
        )

    def explain(self, analysis: Analysis, target: Target) -> str:
        program, body, analysis, remarks, _ = self._scheduled(analysis, target)
        return explain(self.translation, body, analysis, program, remarks)

    def show(self, analysis: Analysis, target: Target, after: str) -> str:
        return listing(self._steps(analysis, target), after)

    def _steps(self, analysis: Analysis, target: Target) -> Iterator[Step]:
        yield "translate", self.translation.body
        yield from steps(pipeline.preparing(self.translation), self.translation.body)
        passes = pipeline.specialising(analysis.variant, self._analyser.updates, target)
        yield from steps(passes, self._body)
        program, body, *_ = self._scheduled(analysis, target)
        yield "reshape", body
        yield from steps(pipeline.lowering(analysis.variant, self.options, target), body)
        yield "schedule", (stages := apply(program.schedules, target))
        yield from steps(pipeline.finishing(), stages)


def _sweeps(block: ir.Block) -> Iterator[ir.Loop]:
    """The loops at the top, and those in a time loop that visit the same elements at each turn."""
    for s in block.statements:
        if isinstance(s, ir.Loop) and not s.routine:
            yield s
            turning = {*ir.find(s.body, ir.Op), *(s.span[:1] if s.span else ())}
            for inner in _sweeps(s.body):
                indices = (index for access in ir.accesses(inner.body) for index in access.index)
                if all(ir.is_invariant(index, turning) for index in indices):
                    yield inner


def key_of(indexing: Sequence[int], sized: Sequence[int]) -> Callable[[Sequence[Any]], Hashable]:
    """It runs at every launch, so with no sized scalars it is no Python function."""
    exact: Callable[[Sequence[Any]], Hashable] = operator.itemgetter(*indexing) if indexing else len
    if not sized:
        return exact
    return lambda scalars: (exact(scalars), *[magnitude(scalars[number]) for number in sized])
