"""Serial loops for last axes that are too short to fill a vector."""

from __future__ import annotations

from dataclasses import dataclass

from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.nodes import bound_inside
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.cache_tiles import parallel
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest


@dataclass(frozen=True)
class ShortRows(LoopMove):
    """Gives the lanes to `axis`, and runs the axes after it as serial loops in each lane.

    The lanes must gather what they load, but no vector is partly filled, and memory is still read
    once and in order. It regroups reductions.
    """

    axis: int

    def is_legal(self, nest: LoopNest) -> bool:
        return 0 <= self.axis < len(nest.loop.counts) - 1 and not nest.inner

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop = nest.loop

        def row(places: Values, carried: Values) -> Values:
            if len(places) < len(loop.counts):
                count = loop.counts[len(places)]
                return build.for_(0, count, 1, carried, lambda n, own: row([*places, n], own))
            copy = Rewriter(build)
            copy.bind(bound_inside(loop), [*places, *carried])
            return copy.inline(loop.body)

        return parallel(build, loop.counts[: self.axis + 1], row, loop)

    def __str__(self) -> str:
        return f"the lanes go to axis {self.axis}"
