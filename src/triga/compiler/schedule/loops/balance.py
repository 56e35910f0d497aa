"""Balances ragged rows on a GPU, by giving each a team that suits its length."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I32, I64
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.transform.stages import unravel


@dataclass(frozen=True)
class Balance(LoopMove):
    """Puts off the rows that are too long for the nest's team, to further loops with wider ones.

    Each of the `classes` is the length beyond which a row belongs to it, and its team's width. A
    class lists its rows in the frame, and has `room` for so many. It costs a few launches, even if
    no row is long. The list comes in any order, so the outer loop must not be a reduction. A row
    that finds its list full is not put off.
    """

    classes: tuple[tuple[int, int], ...]
    room: int
    is_final: ClassVar[bool] = True

    def is_legal(self, nest: LoopNest) -> bool:
        loop, statements = nest.loop, nest.loop.body.statements
        if loop.team == 1 or loop.carried or not nest.target.has_groups:
            return False
        if nest.inner[0] not in statements or any(
            s.region == loop.id for s in nest.variant.widened
        ):
            return False
        largest = min(nest.target.max_group_size, nest.target.max_group_shape[0])
        count, lead = nest.inner[0].counts[-1], _lead(nest)
        is_known = count in ir.definitions(lead) or count not in nest.varying
        has_loops = any(ir.holds_region(s) for s in ir.find(loop.body, ir.Loop))
        return is_known and not has_loops and all(width <= largest for _, width in self.classes)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop, lead, classes = nest.loop, _lead(nest), range(len(self.classes))
        listed = ir.Buffer("listed", "frame", I32, len(classes))
        rows = ir.Buffer("rows", "frame", I64, len(classes) * self.room)
        for n in classes:
            build.store(listed, [ir.constant(n)], ir.constant(0, I32))

        copy = Rewriter(build)
        counters = copy.fresh(loop.counters)

        def put_off(number: ir.Value) -> Values:
            slot = build.cast(build.atomic("add", listed, [number], ir.constant(1, I32)), I64)
            fits = build.op("and", build.op("le", 0, slot), build.op("lt", slot, self.room))
            row: ir.Value = ir.ZERO
            for counter, count in zip(counters, loop.counts, strict=True):
                row = build.multiply_add(row, count, counter)
            build.if_(
                fits, lambda: build.store(rows, [build.multiply_add(number, self.room, slot)], row)
            )
            return [fits]

        with build.inside(Draft(repeats=True)) as body:
            copy.inline(lead)
            length = copy.value(nest.inner[0].counts[-1])
            number: ir.Value = ir.constant(-1)
            for n, (least, _) in enumerate(self.classes):
                number = build.op("select", build.op("lt", least, length), n, number)
            (is_put_off,) = build.if_(
                build.op("le", 0, number), lambda: put_off(number), lambda: [ir.FALSE]
            )
            rest = ir.Block(loop.body.statements[len(lead.statements) :])
            build.if_(build.op("not", is_put_off), lambda: copy.inline(rest))
        build.emit(replace(loop, counters=counters, body=body.close()))

        counts = [build.cast(build.load(listed, ir.constant(n)), I64) for n in classes]
        for n in reversed(classes):
            copy, slot = _Renamer(build), ir.Variable(I64)
            with build.inside(Draft(repeats=True)) as body:
                row = build.load(rows, build.op("add", slot, n * self.room))
                copy.bind(loop.counters, unravel(build, row, loop.counts))
                copy.inline(loop.body)
            parts = (slot,), (build.op("min", counts[n], self.room),), (), (), body.close(), ()
            build.emit(ir.Parallel(*parts, at=loop.at, id=(loop.id, n), team=self.classes[n][1]))
        return ()

    def __str__(self) -> str:
        classes = (f"{width} beyond {least}" for least, width in self.classes)
        return f"longer rows get wider teams ({', '.join(classes)})"


def _lead(nest: LoopNest) -> ir.Block:
    """The start of the body, as far as it changes nothing."""
    statements = nest.loop.body.statements
    ends = (
        n
        for n, s in enumerate(statements)
        if ir.holds_region(s) or not nest.effects.is_repeatable(s)
    )
    return ir.Block(statements[: next(ends)])


class _Renamer(Rewriter):
    """Each copy of an inner loop is a region of its own."""

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        return super().rewrite_parallel(replace(loop, id=object()))
