"""Runs a serial loop whose running values are scans in blocks of turns.

One region works out the totals of each block, with a copy of the loop that writes nothing. In a
second, each block joins the totals before its own, and runs its turns from there. No group waits
for another, so the grouping follows from the count alone. The price is reading the terms twice.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.ir.verifier import verify
from triga.compiler.schedule.loops.scannable import ScanLoop
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import Reducer, combine, count_turns


@dataclass(frozen=True)
class Blocked:
    """Cuts the turns into at most `most` blocks of whole tiles, and gives each block a group.

    A tile has `run` turns for each of the group's `size` items. Items take the turns side by
    side, and trade their terms in local memory so that each can scan a run of them. A group of one
    item just runs the loop. The totals are found by groups of `adders`, which must divide a tile.
    """

    most: int
    size: int
    run: int
    adders: int

    def __str__(self) -> str:
        return f"is a scan in up to {self.most} blocks"


def in_blocks(body: ir.Block, moves: Sequence[tuple[ir.Loop, ScanLoop, Blocked]]) -> ir.Block:
    replacements: dict[ir.Statement, ir.Block] = {}
    for loop, scan, move in moves:
        build = Builder(loop.at)
        build.draft.statements += scan.before.statements
        ends = _Blocks(move, scan, build).emit()
        replacements[loop] = build.draft.close(ends[: len(loop.results)])

    def splice(copy: Rewriter, s: ir.Statement) -> Values | None:
        return copy.inline(replacements.pop(s)) if s in replacements else None

    verify(blocked := prune(Rewriter(rule=splice).run(body)))
    return blocked


class _Blocks:
    def __init__(self, move: Blocked, scan: ScanLoop, build: Builder) -> None:
        loop, running = scan.loop, scan.totals.carried
        assert loop.span is not None
        self.move, self.scan, self.build, self.span = move, scan, build, loop.span
        self.tile, self.count = move.size * move.run, count_turns(build, loop.span)
        self.tiles = build.ceil_div(self.count, self.tile)
        self.blocks = build.op("min", self.tiles, move.most)
        self.others = Reducer(build, loop, scan.others)
        self.identities = [*map(identity, scan.operations, (value.type for value in running))]
        self.totals = _buffers("frame", running, move.most)
        self.ends = _buffers("frame", running, 1)
        self.partials = _buffers("frame", self.others.variables, move.most)

    def emit(self) -> Values:
        build, loop, running = self.build, self.scan.loop, self.scan.totals.carried
        # The last block's totals are not needed, so every tile that is added up is whole.
        but_last = build.op("max", build.op("sub", self.blocks, 1), 0)
        self._groups((loop.id, "totals"), but_last, self.move.adders, self._add_up)
        self._groups(loop.id, self.blocks, self.move.size, self._run)
        ends = self.others.conclude(self._join_partials())
        has_turns = build.op("lt", 0, self.count)
        for value, initial, end in zip(running, self.scan.totals.initial, self.ends, strict=True):
            ends[value] = build.op("select", has_turns, build.load(end, ir.ZERO), initial)
        return [ends[value] for value in loop.carried]

    def _groups(
        self, id: ir.RegionId, count: ir.Value, size: int, run: Callable[[ir.Value, ir.Value], None]
    ) -> None:
        counters = tuple(ir.Variable(I64) for _ in range(6))
        with self.build.inside(Draft(repeats=True)) as body:
            run(counters[0], counters[3] if size > 1 else ir.ZERO)
        parts = counters, (count, ir.ONE, ir.ONE), (size, 1, 1), body.close()
        self.build.emit(ir.Groups(*parts, at=self.scan.loop.at, id=id))

    def _stretch(self, block: ir.Value) -> list[ir.Value]:
        """The turns at which a block's first tile starts and its last one stops."""
        build = self.build
        shares = (build.op("mul", self.tiles, end) for end in (block, build.op("add", block, 1)))
        return [build.op("mul", build.op("quot", x, self.blocks), self.tile) for x in shares]

    def _enter(self, copy: Rewriter, turn: ir.Value) -> None:
        copy.bind(
            [self.span.counter], [self.build.multiply_add(turn, self.span.step, self.span.start)]
        )

    def _add_term(self, turn: ir.Value, so_far: Values) -> Values:
        copy, totals = Rewriter(self.build), self.scan.totals
        self._enter(copy, turn)
        copy.bind(totals.carried, so_far)
        return copy.inline(totals.body)

    def _turn(self, turn: ir.Value, running: Values, others: Values) -> tuple[Values, Values]:
        copy, loop, carried = self.others.copy, self.scan.loop, self.scan.totals.carried
        self._enter(copy, turn)
        copy.bind(carried, running)
        others = self.others.turn(others, turn)
        return copy.values(loop.body.yields[loop.carried.index(v)] for v in carried), others

    def _join(self, left: Values, right: Values) -> Values:
        return combine(self.build, self.scan.operations, left, right)

    def _over_group(self, size: int, values: Values, prefix: str = "") -> Values:
        pairs = zip(self.scan.operations, values, strict=True)
        return [self.build.collective(prefix + name, v) if size > 1 else v for name, v in pairs]

    def _load(self, buffers: list[ir.Buffer], at: ir.Value) -> Values:
        return [self.build.load(buffer, at) for buffer in buffers]

    def _store(self, buffers: list[ir.Buffer], at: ir.Value, values: Values) -> None:
        for buffer, value in zip(buffers, values, strict=True):
            self.build.store(buffer, [at], value)

    def _add_up(self, block: ir.Value, item: ir.Value) -> None:
        build, size = self.build, self.move.adders

        def add_tile(first: ir.Value, so_far: Values) -> Values:
            own = build.op("add", first, item)
            return build.for_(
                *(0, self.tile, size, so_far),
                lambda k, so_far: self._add_term(build.op("add", own, k), so_far),
            )

        first, stop = self._stretch(block)
        totals = self._over_group(
            size, build.for_(first, stop, self.tile, self.identities, add_tile)
        )
        build.if_(build.op("eq", item, 0), lambda: self._store(self.totals, block, totals))

    def _run(self, block: ir.Value, item: ir.Value) -> None:
        build, size, count = self.build, self.move.size, len(self.identities)
        earlier = build.for_(
            *(item, block, size, self.identities),
            lambda at, so_far: self._join(so_far, self._load(self.totals, at)),
        )
        earlier = self._over_group(size, earlier)
        values = [*self._join(self.scan.totals.initial, earlier), *self.others.identities]
        first, stop = self._stretch(block)
        if size > 1:
            others = build.for_(first, stop, self.tile, values, self._tiles_of(item))[count:]
            self._leave_partials(block, item, others)
            return

        def turn(at: ir.Value, values: Values) -> Values:
            running, others = self._turn(at, values[:count], values[count:])
            return [*running, *others]

        ends = build.for_(first, build.op("min", stop, self.count), 1, values, turn)
        is_last = build.op("le", self.count, stop)
        build.if_(is_last, lambda: self._store(self.ends, ir.ZERO, ends[:count]))
        self._store(self.partials, block, ends[count:])

    def _tiles_of(self, item: ir.Value) -> Callable[[ir.Value, Values], Values]:
        """What an item does with each tile. It carries the running values, and its own others."""
        build, size, count = self.build, self.move.size, len(self.identities)
        slots = _buffers("local", self.identities, self.tile)

        def run_tile(first: ir.Value, values: Values) -> Values:
            left = build.op("min", build.op("sub", self.count, first), self.tile)

            def put_term(at: ir.Value, _: Values) -> None:
                # With no branch, an item's loads are in flight together. Terms beyond the end only
                # change values beyond the end.
                at = build.op("add", at, item)
                turn = build.op("add", first, build.op("min", at, build.op("sub", left, 1)))
                self._store(slots, at, self._add_term(turn, self.identities))

            def turn(at: ir.Value, others: Values) -> Values:
                turn = build.op("add", first, at)
                running, others = self._turn(turn, self._load(slots, at), others)
                is_last = build.op("eq", build.op("add", turn, 1), self.count)
                build.if_(is_last, lambda: self._store(self.ends, ir.ZERO, running))
                return others

            build.for_(0, self.tile, size, (), put_term)
            after = self._scan_slots(slots, item, values[:count])
            others = build.for_(item, left, size, values[count:], turn)
            build.barrier()  # without which PoCL sends all items the way of the first one
            return [*after, *others]

        return run_tile

    def _scan_slots(self, slots: list[ir.Buffer], item: ir.Value, start: Values) -> Values:
        """Replace each term by the value that its turn starts from. Gives the value after all."""
        build, size, run = self.build, self.move.size, self.move.run
        places = [build.multiply_add(item, run, k) for k in range(run)]
        build.barrier()
        sums = [*accumulate((self._load(slots, at) for at in places), self._join)]
        run_ends = _buffers("local", start, size)
        self._store(run_ends, item, self._over_group(size, sums[-1], "scan."))
        build.barrier()
        below = build.op("sub", item, 1)
        before = build.if_(
            build.op("lt", 0, item),
            lambda: self._join(start, self._load(run_ends, below)),
            lambda: start,
        )
        after = self._join(start, self._load(run_ends, ir.constant(size - 1)))
        for at, earlier in zip(places, [None, *sums], strict=False):
            self._store(slots, at, self._join(before, earlier) if earlier else before)
        build.barrier()
        return after

    def _leave_partials(self, block: ir.Value, item: ir.Value, others: Values) -> None:
        if not others:
            return
        build, shares = self.build, _buffers("local", others, self.move.size)
        self._store(shares, item, others)
        build.barrier()

        def join(at: ir.Value, so_far: Values) -> Values:
            return combine(build, self.others.names, so_far, self._load(shares, at))

        def hand_in() -> None:
            self._store(self.partials, block, build.for_(1, self.move.size, 1, others, join))

        build.if_(build.op("eq", item, 0), hand_in)

    def _join_partials(self) -> Values:
        build, others, block = self.build, self.others, ir.Variable(I64)

        def join(block: ir.Value, so_far: Values) -> Values:
            return combine(build, others.names, so_far, self._load(self.partials, block))

        if self.move.size == 1:  # there are few, and joined in order they keep even a zero's sign
            return build.for_(0, self.blocks, 1, others.initial, join)
        with build.inside(Draft(repeats=True)) as body:
            yields = join(block, others.variables)
        results = tuple(ir.Variable(value.type) for value in others.variables)
        parts = (block,), (self.blocks,), others.variables, others.initial, body.close(yields)
        id = self.scan.loop.id, "partials"
        return build.emit(ir.Parallel(*parts, results, others.names, at=build.at, id=id)).results


def _buffers(space: ir.Space, like: Values, size: int) -> list[ir.Buffer]:
    return [ir.Buffer("scan", space, value.type, size) for value in like]
