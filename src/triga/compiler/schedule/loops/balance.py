"""Balances ragged rows on a GPU, where one long row would keep the whole device waiting."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.items import SUBGROUP
from triga.compiler.ir.positions import ravel, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I32, I64
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.pieces import Pieces

_NO_ROW = -1


@dataclass(frozen=True)
class Balance(LoopMove):
    """Puts off the rows beyond the `longest`, and deals them out in pieces of one `length`.

    The first nest lists the pieces in the frame, the second runs them, and the third finishes their
    rows. That costs a few launches, even if no row is long. The list comes in any order, so the
    outer loop must not be a reduction. A row that finds no `room` in it is not put off.
    """

    longest: int
    length: int
    room: int
    is_final: ClassVar[bool] = True

    def is_legal(self, nest: LoopNest) -> bool:
        loop, target = nest.loop, nest.target
        return (
            target.has_groups
            and target.atomics64
            and target.widest_group >= SUBGROUP
            and loop.team != ir.Team()
            and not loop.carried
            and Pieces.are_legal(nest)
            and not any(sums.region == loop.id for sums in nest.variant.widened)
        )

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        _Balancer(self, nest, build).emit()
        return ()

    def __str__(self) -> str:
        return f"rows beyond {self.longest} are dealt out in pieces of {self.length}"


class _Balancer:
    def __init__(self, move: Balance, nest: LoopNest, build: Builder) -> None:
        self.move, self.loop, self.build = move, nest.loop, build
        self.pieces = Pieces(nest, move.room)
        self.piece_count, self.row_count = (ir.Buffer("listed", "frame", I64, 1) for _ in range(2))
        # For each piece, its row and its number in that; for each row, its first piece.
        self.rows = ir.Buffer("rows", "frame", I64, move.room)
        self.numbers, self.firsts = (ir.Buffer("pieces", "frame", I32, move.room) for _ in range(2))

    def emit(self) -> None:
        build, loop, counters = self.build, self.loop, (self.piece_count, self.row_count)
        for counter in counters:
            build.store(counter, [ir.ZERO], ir.ZERO)
        with build.inside(Draft(repeats=True)) as body:
            length = self._length(Rewriter(build))
            is_long = build.op("lt", self.move.longest, length)
            (is_listed,) = build.if_(is_long, lambda: self._list(length), lambda: [ir.FALSE])
            build.if_(build.op("not", is_listed), lambda: Rewriter(build).inline(loop.body))
        build.emit(replace(loop, body=body.close()))
        pieces, rows = (build.load(counter, ir.ZERO) for counter in counters)
        self._for_each(pieces, self._run, "pieces", SUBGROUP)
        self._for_each(rows, self._finish, "rows", max(loop.team.width, SUBGROUP))

    def _length(self, copy: Rewriter, row: ir.Value | None = None) -> ir.Value:
        if row is not None:
            copy.bind(self.loop.counters, unravel(self.build, row, self.loop.counts))
        copy.inline(self.pieces.lead)
        return copy.value(self.pieces.inner.counts[0])

    def _list(self, length: ir.Value) -> Values:
        build, room = self.build, self.move.room
        count = build.op("min", build.ceil_div(length, self.move.length), room + 1)
        first = build.atomic("add", self.piece_count, [ir.ZERO], count)
        stop = build.op("add", first, count)
        fits = build.op("le", stop, room)
        row = build.op("select", fits, ravel(build, self.loop.counters, self.loop.counts), _NO_ROW)

        def list_piece(piece: ir.Value, _: Values) -> None:
            build.store(self.rows, [piece], row)
            build.store(self.numbers, [piece], build.cast(build.op("sub", piece, first), I32))

        def list_row() -> None:
            place = build.atomic("add", self.row_count, [ir.ZERO], ir.ONE)
            build.store(self.firsts, [place], build.cast(first, I32))

        build.for_(first, build.op("min", stop, room), 1, (), list_piece)
        build.if_(fits, list_row)
        return [fits]

    def _for_each(
        self, count: ir.Value, action: Callable[[ir.Value], None], name: str, width: int
    ) -> None:
        build, loop, place = self.build, self.loop, ir.Variable(I64)
        with build.inside(Draft(repeats=True)) as body:
            action(place)
        parts = (place,), (build.op("min", count, self.move.room),), (), (), body.close(), ()
        build.emit(ir.Parallel(*parts, at=loop.at, id=(loop.id, name), team=ir.Team(width)))

    def _run(self, piece: ir.Value) -> None:
        build, each = self.build, self.move.length
        row, number = build.load(self.rows, piece), build.load(self.numbers, piece)

        def run() -> None:
            copy, first = Rewriter(build), build.op("mul", build.cast(number, I64), each)
            length = self._length(copy, row)
            own = build.op("min", build.op("sub", length, first), each)
            self.pieces.run(copy, first, ir.ONE, own, piece)

        build.if_(build.op("ne", row, _NO_ROW), run)

    def _finish(self, place: ir.Value) -> None:
        build, copy = self.build, Rewriter(self.build)
        first = build.cast(build.load(self.firsts, place), I64)
        count = build.ceil_div(self._length(copy, build.load(self.rows, first)), self.move.length)
        self.pieces.finish(copy, count, lambda piece: build.op("add", first, piece))
