"""The moves that settle which loops of a nest stay parallel, and so which get the lanes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.items import SUBGROUP
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.transform.serialise import as_serial, serialised
from triga.compiler.transform.turns import is_counted

_BROADCAST_BYTES = 48  # a number of each type, for the first item to tell the others


@dataclass(frozen=True)
class Serialise(LoopMove):
    """Runs a whole nest as serial code, which needs no launch of its own."""

    def is_legal(self, nest: LoopNest) -> bool:
        return not any(sums.region == nest.loop.id for sums in nest.variant.widened)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        return Rewriter(build).inline(serialised(ir.Block((nest.loop,), nest.loop.results)))

    def __str__(self) -> str:
        return "runs as serial code"


@dataclass(frozen=True)
class Unnest(LoopMove):
    """Runs the outer loop serially, so that each inner one has the whole device.

    It costs a launch or two for each inner loop in each turn.
    """

    def is_legal(self, nest: LoopNest) -> bool:
        return bool(nest.inner) and Serialise().is_legal(nest)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        return build.emit(as_serial(nest.loop)).results

    def __str__(self) -> str:
        return "runs serially around its inner loops"


@dataclass(frozen=True)
class OuterLanes(LoopMove):
    """Leaves the lanes to the outer loop: each runs its own iteration's inner loops in order."""

    def is_legal(self, nest: LoopNest) -> bool:
        return True

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        return build.emit(replace(nest.loop, body=serialised(nest.loop.body))).results

    def __str__(self) -> str:
        return "lanes take the outer loop"


@dataclass(frozen=True)
class InnerLanes(LoopMove):
    """Gives each iteration a team of lanes, which share out some of its inner loops.

    `shared` has those loops, each with the axis that gets the lanes. The team joins their
    reductions, which regroups them. All other code takes as long for a team as for one lane.
    Teams that are spaced out stand abreast, so that neighbouring items still differ in the outer
    loop's counter.
    """

    team: ir.Team
    shared: tuple[tuple[ir.RegionId, int], ...]

    def is_legal(self, nest: LoopNest) -> bool:
        loops = [s for s in ir.find(nest.loop.body, ir.Parallel) if s.id in dict(self.shared)]
        inside = {s for loop in loops for s in ir.walk(loop.body)}
        if not loops or not inside.isdisjoint(loops) or math.prod(self.team).bit_count() != 1:
            return False
        used = set(ir.uses(nest.loop.body))
        if any(s in used and s not in inside for s in ir.find(nest.loop.body, ir.Atomic)):
            return False
        around = list(_loops_around(nest.loop.body, loops))
        if any(isinstance(s, ir.Loop) and not is_counted(s) for s in around):
            return False
        return not nest.target.has_groups or self._is_legal_on_a_gpu(nest, inside, around)

    def _is_legal_on_a_gpu(
        self, nest: LoopNest, inside: Collection[ir.Statement], around: Collection[ir.Statement]
    ) -> bool:
        """No item can reach another's private array, and a group's teams must turn together."""
        own = {s.buffer for s in ir.find(nest.loop.body, ir.Declare) if s not in inside}
        if any(isinstance(s, ir.Access) and s.buffer in own for s in inside):
            return False
        target, (width, spacing) = nest.target, self.team
        is_too_wide = width * spacing > target.widest_group
        if is_too_wide or (spacing > 1 and width > SUBGROUP) or not target.runs_items_together:
            return False
        # Where a team joins its results in local memory, each item has room for all of them.
        carried = (v for loop in ir.find(nest.loop.body, ir.Parallel) for v in loop.carried)
        by_shuffles = target.has_shuffles and spacing == 1
        room = sum(v.type.itemsize for v in (*carried, *nest.loop.carried)) + _BROADCAST_BYTES
        if not by_shuffles and room * max(width * spacing, 256) > target.local_bytes:
            return False
        return width > SUBGROUP or all(
            ir.is_invariant(value, nest.varying) for loop in around for value in ir.controls(loop)
        )

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        lanes = dict(self.shared)

        def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
            if not isinstance(s, ir.Parallel):
                return None
            if s.id not in lanes:
                return copy.rewrite(as_serial(s))
            order = sorted(range(len(s.counters)), key=lambda axis: axis == lanes[s.id])
            return copy.rewrite(s.with_axes(order))

        return Rewriter(build, rule).rewrite(replace(nest.loop, team=self.team))

    def __str__(self) -> str:
        abreast = f", {self.team.spacing} abreast," * (self.team.spacing > 1)
        return f"teams of {self.team.width} lanes{abreast} share the inner loops"


def _loops_around(
    block: ir.Block, inner: Collection[ir.Parallel]
) -> Iterator[ir.Loop | ir.Parallel]:
    """Those that will be serial, and hold one of these."""
    for s in ir.find(block, ir.Loop, ir.Parallel):
        if s not in inner and any(each in inner for each in ir.find(ir.Block((s,)), ir.Parallel)):
            yield s
