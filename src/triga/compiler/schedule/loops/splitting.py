"""Splits a long reduction into pieces, where the loop around it is too short to fill a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.transform.reductions import combine
from triga.compiler.transform.stages import product


@dataclass(frozen=True)
class SplitReduction(LoopMove):
    """Cuts the first inner loop into pieces of at least `shortest` iterations along its first axis.

    One nest leaves the result of each piece in the frame, which has `room` for so many. A second
    joins them and does the rest. That costs a launch, and regroups the reductions. The outer loop
    must have at most `room` iterations, which the proposer vouches for.
    """

    room: int
    shortest: int

    def is_legal(self, nest: LoopNest) -> bool:
        statements = nest.loop.body.statements
        if not nest.inner or (inner := nest.inner[0]) not in statements or not inner.carried:
            return False
        before = statements[: statements.index(inner)]
        needed = set(ir.free_values(ir.Block((replace(inner, initial=()),))))
        lost = ir.definitions(ir.Block(before)) - ir.definitions(_repeatable(nest, before))
        # The pieces run ahead of what stood before them.
        mine, earlier = (
            {s.buffer for s in ir.accesses(block) if not nest.is_read_only(s.buffer)}
            for block in (inner.body, ir.Block(before))
        )
        return (
            ir.is_invariant(inner.counts[0], nest.varying)
            and needed.isdisjoint([*lost, *nest.loop.carried])
            and mine.isdisjoint(earlier)
            and not any(map(nest.effects.is_aliased, mine))
            and not any(s.buffer.space == "private" for s in ir.find(ir.Block(before), ir.Declare))
            and not any(sums.array in mine for sums in nest.variant.widened)
        )

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop, inner = nest.loop, nest.inner[0]
        partials = [ir.Buffer("partial", "frame", v.type, self.room) for v in inner.carried]
        count, total = (
            Rewriter(build).recompute(inner.counts[0], nest.varying),
            product(build, loop.counts),
        )
        most = build.op("floordiv", self.room, build.op("max", total, 1))
        pieces = build.op(
            "max", build.op("min", build.op("floordiv", count, self.shortest), most), 1
        )
        # Whole multiples keep the pieces as well aligned as the row is.
        length = build.op("and", build.op("add", build.op("floordiv", count, pieces), 32), -32)

        def place(piece: ir.Value, counters: Values) -> ir.Value:
            for counter, extent in zip(counters, loop.counts, strict=True):
                piece = build.multiply_add(piece, extent, counter)
            return piece

        copy, piece = Rewriter(build), ir.Variable(I64)
        counters = copy.fresh(loop.counters)
        with build.inside(Draft(repeats=True)) as body:
            statements = loop.body.statements
            copy.inline(_repeatable(nest, statements[: statements.index(inner)]))
            first = build.op("mul", piece, length)
            own = build.op("max", build.op("min", build.op("sub", count, first), length), 0)
            shares = copy.rewrite(_stretch(inner, first, own))
            for buffer, share in zip(partials, shares, strict=True):
                build.store(buffer, [place(piece, counters)], share)
        parts = (piece, *counters), (pieces, *loop.counts), (), (), body.close(), ()
        build.emit(ir.Parallel(*parts, at=loop.at, id=(loop.id, "pieces")))

        def join(copy: Rewriter, s: ir.Statement) -> Values | None:
            if s is not inner:
                return None
            piece, carried = ir.Variable(I64), copy.fresh(inner.carried)
            with build.inside(Draft(repeats=True)) as body:
                at = place(piece, copy.values(loop.counters))
                joined = combine(
                    build, inner.reductions, carried, [build.load(b, at) for b in partials]
                )
            initial, results = tuple(copy.values(inner.initial)), copy.fresh(inner.results)
            parts = (piece,), (pieces,), carried, initial, body.close(joined), results
            return build.emit(ir.Parallel(*parts, inner.reductions, at=inner.at)).results

        return Rewriter(build, join).rewrite(loop)

    def __str__(self) -> str:
        return "its inner reduction is split into pieces"


def _repeatable(nest: LoopNest, statements: Sequence[ir.Statement]) -> ir.Block:
    """Those that can be run again without the others."""
    kept, lost = [], set[ir.Value](nest.loop.carried)
    for s in statements:
        if nest.effects.is_repeatable(s) and lost.isdisjoint(ir.uses(ir.Block((s,)))):
            kept.append(s)
        else:
            lost.update(s.defined)
    return ir.Block(tuple(kept))


def _stretch(loop: ir.Parallel, first: ir.Value, count: ir.Value) -> ir.Parallel:
    """Some iterations along the first axis, with reductions that start from nothing."""
    copy, counter = Rewriter(Builder(loop.at)), ir.Variable(I64)
    copy.mapping[loop.counters[0]] = copy.build.op("add", counter, first)
    pairs = zip(loop.reductions, loop.carried, strict=True)
    return replace(
        loop,
        counters=(counter, *loop.counters[1:]),
        counts=(count, *loop.counts[1:]),
        initial=tuple(identity(name, value.type) for name, value in pairs),
        body=copy.run(loop.body),
    )
