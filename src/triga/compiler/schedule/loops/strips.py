"""Strips for a stencil whose planes are too large for the cache."""

from __future__ import annotations

from dataclasses import dataclass

from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.cache_tiles import parallel
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest


@dataclass(frozen=True)
class Strips(LoopMove):
    """Cuts the planes of the last two axes into strips of so many `rows`, and takes one strip
    through all the planes before the next.

    What a stencil reads from a neighbouring plane is then still in the cache. The rows at the edges
    of a strip are fetched twice, each row costs two divisions, and it regroups reductions.
    """

    rows: int

    def is_legal(self, nest: LoopNest) -> bool:
        return len(nest.loop.counts) >= 3 and self.rows > 0

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop = nest.loop
        *outer, planes, height, width = loop.counts

        def iterate(counters: Values, carried: Values) -> Values:
            *others, number, column = counters
            strip = build.op("quot", number, build.op("mul", planes, self.rows))
            top = build.op("mul", strip, self.rows)
            rest = build.op("sub", number, build.op("mul", top, planes))
            rows = build.op("min", build.op("sub", height, top), self.rows)  # fewer in the last
            plane = build.op("quot", rest, rows)
            row = build.op("add", top, build.op("sub", rest, build.op("mul", plane, rows)))
            copy = Rewriter(build)
            copy.bind((*loop.counters, *loop.carried), [*others, plane, row, column, *carried])
            return copy.inline(loop.body)

        counts = [*outer, build.op("mul", planes, height), width]
        return parallel(build, counts, iterate, loop)

    def __str__(self) -> str:
        return f"in strips of {self.rows} rows"
