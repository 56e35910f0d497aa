"""A kernel compiled for one set of argument types: the compiler as the runtime sees it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import FunctionType
from typing import Any

from triga.compiler import pipeline
from triga.compiler.analysis.overflow import overflow_checks
from triga.compiler.analysis.scalars import decisive_scalars, magnitude
from triga.compiler.analysis.survey import Survey, Surveyor, Variant
from triga.compiler.explain import explain
from triga.compiler.frontend.translate import Translation, translate
from triga.compiler.ir import nodes as ir
from triga.compiler.listing import Step, listing, steps
from triga.compiler.program import Program
from triga.compiler.schedule.apply import apply
from triga.compiler.signature import (
    Argument,
    DescribeArray,
    Layout,
    Options,
    Target,
    Triple,
)
from triga.compiler.transform.checks import without_checks
from triga.compiler.transform.phases import Division
from triga.compiler.transform.prune import prune


def specialise(
    function: FunctionType,
    arguments: Sequence[Argument],
    shapes: Sequence[tuple[int, ...]],
    group_size: Triple | None,
    options: Options,
    describe_array: DescribeArray,
) -> Specialisation:
    """Compile a function, given an argument for each parameter and a shape for each array.

    With a `group_size` it is a group kernel, and without one a loop kernel.
    """
    kernel = translate(function, arguments, shapes, group_size, options, describe_array)
    body = pipeline.run(pipeline.preparing(kernel), kernel.body)
    return Specialisation(kernel, body, options, decisive_scalars(body))


class Specialisation:
    """`written` numbers the arrays that it may write, and `decisive` the scalars that a survey
    knows exactly. `survey_key(scalars)` is equal for launches that one survey serves.
    `is_current()` says whether its globals, closures and helpers are unchanged."""

    def __init__(
        self, kernel: Translation, body: ir.Block, options: Options, decisive: Sequence[ir.Input]
    ) -> None:
        self._kernel, self._body, self._options = kernel, body, options
        self._divisions: dict[object, Division] = {}
        self.name = kernel.name
        self.outer_arrays, self.tables = kernel.outer_arrays, kernel.tables
        self.prints = bool(kernel.messages)
        self._surveyor = Surveyor(kernel, body, decisive)
        self._programs: dict[tuple[Variant, Target], Program] = {}
        self.array_names = tuple(array.name for array in kernel.arrays)
        self.written = self._surveyor.written
        self.decisive = tuple(scalar.key[0] for scalar in decisive)
        self.steering = [*self._surveyor.decisive, *self._surveyor.sized]  # all that a survey sees
        self.survey_key = _key_of(self.decisive, [s.key[0] for s in self._surveyor.sized])
        self.is_current = kernel.captures.are_current

    def fits(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether these shapes have the lengths that were compiled in."""
        extents = self._kernel.fixed_extents.items()
        given = len(shapes)  # the outer arrays' shapes are watched as globals are
        return all(shapes[n][axis] == length for (n, axis), length in extents if n < given)

    def survey(
        self, layouts: Sequence[Layout], scalars: Sequence[Any], groups: Triple | None
    ) -> Survey:
        """Work out one launch. It is slow, and raises ValueError if iterations depend on others."""
        return self._surveyor.survey(layouts, scalars, groups)

    def program(self, survey: Survey, target: Target) -> Program:
        variant, options = survey.variant, self._options
        if not target.has_groups:  # a CPU's vectors need no alignment
            variant = variant._replace(alignments=())
        key = variant, target
        if key not in self._programs:
            passes = pipeline.lowering(variant, self._surveyor.updates, options, target)
            body = pipeline.run(passes, self._body)
            self._programs[key] = Program(
                self._kernel, body, variant, self.written, options, target
            )
        return self._programs[key]

    def divide(self, survey: Survey, aliased: frozenset[int]) -> Division:
        """The kernel in phases, for a launch in which these arrays overlap others."""
        # A phase could not see that a later one masks its result, so the whole kernel decides.
        idle = frozenset(overflow_checks(self._body)) - survey.variant.checks
        if (idle, aliased) not in self._divisions:
            body, changing = prune(without_checks(self._body, idle)), self.written | aliased
            self._divisions[idle, aliased] = Division(self._kernel, body, changing, self._phase)
        return self._divisions[idle, aliased]

    def _phase(
        self, kernel: Translation, body: ir.Block, place: Sequence[ir.Input]
    ) -> Specialisation:
        # Pieces are planned once for all the launches that the whole kernel's survey stands for,
        # so they may rely on no scalar that it does not.
        used = set(ir.uses(body))
        decisive = [s for s in decisive_scalars(body) if s in self._surveyor.decisive]
        return Specialisation(
            kernel, body, self._options, decisive + [s for s in place if s in used]
        )

    def explain(self, survey: Survey, target: Target) -> str:
        return explain(self._kernel, self._body, survey, self.program(survey, target))

    def show(self, survey: Survey, target: Target, after: str) -> str:
        return listing(self._steps(survey, target), after)

    def _steps(self, survey: Survey, target: Target) -> Iterator[Step]:
        yield "translate", self._kernel.body
        yield from steps(pipeline.preparing(self._kernel), self._kernel.body)
        passes = pipeline.lowering(survey.variant, self._surveyor.updates, self._options, target)
        yield from steps(passes, self._body)
        yield "schedule", (stages := apply(self.program(survey, target).schedules, target))
        yield from steps(pipeline.finishing(), stages)


def _key_of(decisive: Sequence[int], sized: Sequence[int]) -> Callable[[Sequence[Any]], Hashable]:
    """It runs at every launch, so with no sized scalars it is no Python function."""
    exact: Callable[[Sequence[Any]], Hashable] = operator.itemgetter(*decisive) if decisive else len
    if not sized:
        return exact
    return lambda scalars: (exact(scalars), *[magnitude(scalars[number]) for number in sized])
