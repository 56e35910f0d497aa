"""Splits a long inner loop into pieces, where the loop around it is too short to fill a device."""

from __future__ import annotations

from dataclasses import dataclass, replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.positions import product, ravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.pieces import Pieces

_ALIGNMENT = 32  # of a piece's start, so that its accesses are as well aligned as the row's


@dataclass(frozen=True)
class Split(LoopMove):
    """Cuts the first inner loop into pieces of at least `shortest` iterations, `room` at most.

    If they are `interleaved`, each takes every so many iterations, so that neighbouring lanes with
    a piece each read neighbouring rows. It costs a launch, and regroups the reductions. The outer
    loop must have at most `room` iterations, which the proposer vouches for.
    """

    room: int
    shortest: int
    interleaved: bool = False

    def is_legal(self, nest: LoopNest) -> bool:
        return Pieces.are_legal(nest) and ir.is_invariant(nest.inner[0].counts[0], nest.varying)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop, pieces, copy = nest.loop, Pieces(nest, self.room), Rewriter(build)
        length = copy.recompute(pieces.inner.counts[0], nest.varying)
        most = build.op("floordiv", self.room, build.op("max", product(build, loop.counts), 1))
        count = build.op(
            "max", build.op("min", build.op("floordiv", length, self.shortest), most), 1
        )
        each = build.op("floordiv", length, count)

        piece, counters = ir.Variable(I64), copy.fresh(loop.counters)
        counts = count, *loop.counts
        with build.inside(Draft(repeats=True)) as body:
            copy.inline(pieces.lead)
            place = ravel(build, [piece, *counters], counts)
            if self.interleaved:
                has_more = build.op(
                    "lt", piece, build.op("sub", length, build.op("mul", each, count))
                )
                pieces.run(
                    copy, piece, count, build.op("add", each, build.cast(has_more, I64)), place
                )
            else:
                each = build.op("and", build.op("add", each, _ALIGNMENT), -_ALIGNMENT)
                first = build.op("mul", piece, each)
                own = build.op("max", build.op("min", build.op("sub", length, first), each), 0)
                pieces.run(copy, first, ir.ONE, own, place)
        parts = (piece, *counters), counts, (), (), body.close(), ()
        build.emit(ir.Parallel(*parts, at=loop.at, id=(loop.id, "pieces")))

        with build.inside(Draft(repeats=True)) as body:
            yields = pieces.finish(
                Rewriter(build), count, lambda piece: ravel(build, [piece, *loop.counters], counts)
            )
        return build.emit(replace(loop, body=body.close(yields))).results

    def __str__(self) -> str:
        return f"its inner loop is split into {'interleaved ' * self.interleaved}pieces"
