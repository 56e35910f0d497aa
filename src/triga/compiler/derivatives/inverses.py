"""Solves the index of a scattered sum for the iterations that reach a given element.

On each axis that a nest moves along, one counter is the *pivot*, and follows from the element. The
other counters are summed over. Limits on counters, and conditions, are kept as affine forms that
must not be negative.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, form_of, term, weighted_sum
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.types import I64

UNIT = Affine(offset=1)


class Pivot(NamedTuple):
    """The index is `weight * place + base`, where `place` is `counter + shift`, or that modulo
    `period`. The shift may hold a counter that is summed over."""

    counter: ir.Value
    weight: int
    base: Affine
    shift: Affine
    period: ir.Value | None = None


class Term(NamedTuple):
    """An addition to an array, in a nest whose index has been solved."""

    addition: ir.Atomic
    nest: Nest
    pivots: Sequence[Pivot | None]  # for each axis
    conditions: Sequence[Affine]

    @property
    def moving(self) -> list[Pivot]:
        return [pivot for pivot in self.pivots if pivot]

    @property
    def summed(self) -> list[ir.Value]:
        return [c for c in self.nest.counts if all(c is not p.counter for p in self.moving)]


def terms_in(loop: ir.Parallel) -> list[Term]:
    """Those that stand only in parallel loops and branches."""
    varying = ir.varying_in(loop)

    def visit(block: ir.Block, nest: Nest, conditions: Sequence[Affine]) -> Iterator[Term]:
        for s in block.statements:
            if isinstance(s, ir.Atomic) and (pivots := nest.solve(s.index)):
                yield Term(s, nest, pivots, conditions)
            elif isinstance(s, ir.Parallel):
                yield from visit(s.body, Nest([*nest.loops, s], varying), conditions)
            elif isinstance(s, ir.If):
                for holds, side in zip((True, False), s.blocks, strict=True):
                    yield from visit(
                        side, nest, (*conditions, *nest.implied_by(s.condition, holds))
                    )

    return list(visit(loop.body, Nest([loop], varying), ()))


def plus(one: Affine, other: Affine, factor: int = 1) -> Affine:
    return weighted_sum([(one, 1), (other, factor)])


def excess(one: Affine, other: Affine) -> int | None:
    """`one - other`, if that is a constant."""
    terms, offset = plus(one, other, -1)
    return None if terms else offset


def unclipped(count: ir.Value) -> Affine:
    """A loop of `max(n, 0)` turns is one of `n`."""
    form = form_of(count)
    for value, weight in form.terms:
        if weight == 1 and is_op(value, "max", "larger"):
            sides = [plus(plus(form, term(value), -1), form_of(side)) for side in value.args]
            for floor, other in (sides, sides[::-1]):
                if not floor.terms and floor.offset <= 0:
                    return other
    return form


class Nest:
    """Some parallel loops inside each other, in the outermost of which the `varying` values do."""

    def __init__(self, loops: Sequence[ir.Parallel], varying: Collection[ir.Value]) -> None:
        self.loops, self._varying = tuple(loops), varying
        pairs = (pair for loop in loops for pair in zip(loop.counters, loop.counts, strict=True))
        self.counts: dict[ir.Value, Affine] = {c: unclipped(count) for c, count in pairs}

    def moving(self, form: Affine) -> dict[ir.Value, int]:
        return {v: weight for v, weight in form.terms if not ir.is_invariant(v, self._varying)}

    def is_affine(self, form: Affine) -> bool:
        return self.moving(form).keys() <= self.counts.keys()

    def solve(self, index: Sequence[ir.Value]) -> list[Pivot | None] | None:
        """For each axis its pivot, or None if the index is fixed. None if the nest is irregular."""
        pivots: list[Pivot | None] = []
        taken: list[ir.Value] = []
        for form in map(form_of, index):
            pivot = self._pivot(form) if self.moving(form) else None
            if self.moving(form) and pivot is None:
                return None
            pivots.append(pivot)
            taken += [pivot.counter, *self.moving(pivot.shift)] if pivot else []
        is_regular = len(taken) == len(set(taken)) and all(
            map(self.is_affine, self.counts.values())
        )
        return pivots if taken and is_regular else None

    def _pivot(self, form: Affine) -> Pivot | None:
        moving = self.moving(form)
        fixed = weighted_sum([(form, 1), *((term(v), -weight) for v, weight in moving.items())])
        if [*moving.values()] == [1] and is_op(wrapped := next(iter(moving)), "mod"):
            return self._cyclic(wrapped, fixed)
        counters = [counter for counter in self.counts if counter in moving]
        if not len(counters) == len(moving) <= 2:
            return None
        weight = moving[counters[0]]
        if len(counters) == 2 and {*map(abs, moving.values())} != {1}:
            return None
        steps, residue = divmod(fixed.offset, weight)
        others = ((term(counter), moving[counter] * weight) for counter in counters[1:])
        shift = weighted_sum([(UNIT, steps), *others])
        return Pivot(counters[0], weight, fixed._replace(offset=residue), shift)

    def _cyclic(self, wrapped: ir.Op, base: Affine) -> Pivot | None:
        """As in `(i + 1) % n`, which no two of n turns share."""
        form, period = form_of(wrapped.args[0]), wrapped.args[1]
        if [*self.moving(form).values()] != [1] or self.moving(form_of(period)):
            return None
        (counter,) = self.moving(form)
        spare = excess(form_of(period), self.counts[counter]) if counter in self.counts else None
        if spare is None or spare < 0:
            return None
        return Pivot(counter, 1, base, plus(form, term(counter), -1), period)

    def limits(self) -> Iterator[Affine]:
        for counter, count in self.counts.items():
            yield term(counter)
            yield weighted_sum([(count, 1), (term(counter), -1), (UNIT, -1)])

    def implied_by(self, condition: ir.Value, holds: bool) -> Iterator[Affine]:
        if is_op(condition, "lt", "le", "eq") and condition.args[0].type == I64:
            gap = plus(form_of(condition.args[1]), form_of(condition.args[0]), -1)
            opposite = weighted_sum([(gap, -1)])
            if self.is_affine(gap) and condition.name == "eq":
                yield from (gap, opposite) * holds
            elif self.is_affine(gap):
                is_strict = (condition.name == "lt") == holds
                yield plus(gap if holds else opposite, UNIT, -is_strict)
