"""Checks the schedules of one program, and carries them out."""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.ir import nodes as ir
from triga.compiler.schedule import cpu, gpu
from triga.compiler.schedule.moves import Schedule, StrideGrid, Vectorise
from triga.compiler.signature import Target


def apply(schedules: Sequence[Schedule], target: Target) -> list[ir.Block]:
    """The code of each nest, for one chunk or for one item."""
    if len({move for each in schedules if (move := each.find(Vectorise)) and move.lanes > 1}) > 1:
        raise ValueError("the nests of one program must be vectorised alike")
    for each in schedules:
        if illegal := [move for move in each.moves if not move.is_legal(each.nest, target)]:
            raise ValueError(f"{illegal[0]!r} is not legal for this nest and target")
        if target.has_groups and each.nest.needs_bounded_grid and not each.find(StrideGrid):
            raise ValueError("a loop with reductions, or of unknown extent, needs StrideGrid")
    return [(gpu if target.has_groups else cpu).code(each, target) for each in schedules]
