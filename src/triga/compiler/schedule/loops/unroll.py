"""Compiles in the lengths of a nest's short inner loops."""

from __future__ import annotations

from dataclasses import dataclass

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import fused


@dataclass(frozen=True)
class Unroll(LoopMove):
    """Writes out every turn of the inner loops, which makes a stencil of a convolution.

    It costs a compilation for each length. The `turns` must be those that `Sizes` found to be
    exact, so that the guards of a launch hold them.
    """

    turns: tuple[tuple[ir.RegionId, int], ...]

    def is_legal(self, nest: LoopNest) -> bool:
        loops = ir.find(nest.serial.loop.body, ir.Loop)
        are_counted = all(s.span and s.head.yields[0] is ir.TRUE for s in loops)
        return are_counted and [s.id for s in loops] == [id for id, _ in self.turns]

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop = fused(nest).loop
        lengths = dict(zip(ir.find(loop.body, ir.Loop), self.turns, strict=True))

        def unroll(copy: Rewriter, s: ir.Statement) -> Values | None:
            if not (isinstance(s, ir.Loop) and s.span):
                return None
            start, _, step = copy.values(s.span[1:])
            values = copy.values(s.initial)
            for turn in range(lengths[s][1]):
                copy.bind(ir.bound_inside(s), [build.multiply_add(step, turn, start), *values])
                copy.inline(s.head)
                values = copy.inline(s.body)
            return values

        return Rewriter(build, unroll).rewrite(loop)

    def __str__(self) -> str:
        return f"inner loops of {', '.join(str(n) for _, n in self.turns)} turns written out"
