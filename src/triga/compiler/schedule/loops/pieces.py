"""Cuts the first inner loop of a nest into pieces along its first axis, and joins them again.

The pieces run in a nest of their own, which repeats what the inner loop needs of the code before
it. They leave their reductions in the frame, and the original nest then joins those in its place.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter, renaming
from triga.compiler.ir.types import I64
from triga.compiler.schedule.loops.nest import LoopNest
from triga.compiler.transform.reductions import combine


class Pieces:
    """The frame gets `room` for the results of so many."""

    def __init__(self, nest: LoopNest, room: int) -> None:
        self.nest, self.inner = nest, nest.inner[0]
        self.lead = _repeatable(nest)
        self._partials = [ir.Buffer("partial", "frame", v.type, room) for v in self.inner.carried]

    @staticmethod
    def are_legal(nest: LoopNest) -> bool:
        """The pieces run ahead of the code that stood before them, so they must not need it."""
        if not nest.inner or (inner := nest.inner[0]) not in nest.loop.body.statements:
            return False
        before = _before(nest)
        lost = {*nest.loop.carried, *ir.definitions(before) - ir.definitions(_repeatable(nest))}
        mine, earlier = (
            {s.buffer for s in ir.accesses(block) if not nest.is_read_only(s.buffer)}
            for block in (inner.body, before)
        )
        return (
            lost.isdisjoint(ir.free_values(ir.Block((replace(inner, initial=()),))))
            and mine.isdisjoint(earlier)
            and not any(map(nest.effects.is_aliased, mine))
            and not ir.find(before, ir.Declare)
            and ir.find(before, ir.Check) == ir.find(_repeatable(nest), ir.Check)
            and not any(sums.array in mine for sums in nest.variant.widened)
        )

    def run(
        self, copy: Rewriter, first: ir.Value, step: ir.Value, count: ir.Value, place: ir.Value
    ) -> None:
        """Emit one piece, after the `lead`."""
        inner, counter = self.inner, ir.Variable(I64)
        shift = Rewriter(Builder(inner.at))
        shift.mapping[inner.counters[0]] = shift.build.multiply_add(counter, step, first)
        pairs = zip(inner.reductions, inner.carried, strict=True)
        piece = replace(
            inner,
            counters=(counter, *inner.counters[1:]),
            counts=(count, *inner.counts[1:]),
            initial=tuple(identity(name, value.type) for name, value in pairs),
            body=shift.run(inner.body),
        )
        for buffer, share in zip(
            self._partials, renaming(copy).rewrite(replace(piece, id=object())), strict=True
        ):
            copy.build.store(buffer, [place], share)

    def finish(
        self, copy: Rewriter, count: ir.Value, place: Callable[[ir.Value], ir.Value]
    ) -> Values:
        """Emit the body of the nest, in which the inner loop only joins so many pieces."""
        copy, build, inner = renaming(copy), copy.build, self.inner
        for s in self.nest.loop.body.statements:
            if s is not inner:
                copy.visit(s)
            elif inner.carried:
                piece, carried = ir.Variable(I64), copy.fresh(inner.carried)
                with build.inside(Draft(repeats=True)) as body:
                    shares = [build.load(buffer, place(piece)) for buffer in self._partials]
                    joined = body.close(combine(build, inner.reductions, carried, shares))
                initial, results = tuple(copy.values(inner.initial)), copy.fresh(inner.results)
                parts = (piece,), (count,), carried, initial, joined, results, inner.reductions
                build.emit(ir.Parallel(*parts, at=inner.at))
        return copy.values(self.nest.loop.body.yields)


def _before(nest: LoopNest) -> ir.Block:
    statements = nest.loop.body.statements
    return ir.Block(statements[: statements.index(nest.inner[0])])


def _repeatable(nest: LoopNest) -> ir.Block:
    """The statements before the inner loop that can be run again without the others."""
    kept, lost = [], set[ir.Value](nest.loop.carried)
    for s in _before(nest).statements:
        if nest.effects.is_repeatable(s) and lost.isdisjoint(ir.uses(ir.Block((s,)))):
            kept.append(s)
        else:
            lost.update(s.defined)
    return ir.Block(tuple(kept))
