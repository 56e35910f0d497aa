"""The order of a parallel loop's axes."""

from __future__ import annotations

from dataclasses import dataclass

from triga.compiler.ir.builder import Builder, Values
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest


@dataclass(frozen=True)
class Reorder(LoopMove):
    """Puts the axes in this order, the last running fastest and getting the lanes.

    Neighbouring lanes then touch neighbouring elements. It costs nothing and regroups reductions.
    """

    axes: tuple[int, ...]

    def is_legal(self, nest: LoopNest) -> bool:
        return sorted(self.axes) == list(range(len(nest.loop.counters)))

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        return build.emit(nest.loop.with_axes(self.axes)).results

    def __str__(self) -> str:
        return f"axes in the order {', '.join(map(str, self.axes))}"
