"""Scalar code for a loop whose rows are too short to fill a vector."""

from __future__ import annotations

from dataclasses import dataclass

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.cache_tiles import can_be_scalar, parallel
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest


@dataclass(frozen=True)
class ShortRows(LoopMove):
    """Runs the last axis as a serial loop, and deals out the one before in blocks of `rows`.

    With no `rows`, that axis gets the lanes, which gather what they load but share out heavy
    arithmetic. Either way no vector is partly filled. It regroups reductions.
    """

    rows: int | None
    is_final = True

    def is_legal(self, nest: LoopNest) -> bool:
        has_rows = len(nest.loop.counts) > 1 and not (nest.target.has_groups or nest.inner)
        return has_rows and (self.rows is None or (self.rows > 0 and can_be_scalar(nest)))

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop, rows = nest.loop, self.rows
        *outer, height, width = loop.counts

        def row(places: Values, carried: Values) -> Values:
            def iterate(column: ir.Value, so_far: Values) -> Values:
                copy = Rewriter(build)
                copy.bind(ir.bound_inside(loop), [*places, column, *so_far])
                return copy.inline(loop.body)

            return build.for_(0, width, 1, carried, iterate)

        if rows is None:
            return parallel(build, [*outer, height], row, loop)

        def block(places: Values, carried: Values) -> Values:
            top = build.op("mul", places[-1], rows)
            bottom = build.op("min", build.op("add", top, rows), height)
            return build.for_(top, bottom, 1, carried, lambda n, own: row([*places[:-1], n], own))

        return parallel(build, [*outer, build.ceil_div(height, rows)], block, loop, is_coarse=True)

    def __str__(self) -> str:
        return "its rows are scalar code" if self.rows else "each lane takes a whole row"
