"""Tiles a contraction, such as a product of matrices, for a GPU's local memory and registers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import is_op, known
from triga.compiler.schedule.loops import tiles
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import ITEMS, GroupTile, IterationCopier
from triga.compiler.signature import WIDEST_ACCESS
from triga.compiler.transform.turns import is_counted

SIDE = 16  # of a group's square of items


class Contraction(NamedTuple):
    """An inner loop that is the same all over the plane of two axes.

    Its `factors` are the loads that change from turn to turn and along only one of the two, each
    with that axis. A load that is only converted counts in its new type.
    """

    before: Sequence[ir.Statement]
    loop: ir.Loop
    span: ir.Span
    factors: Mapping[ir.Value, int]


def contraction(nest: LoopNest, down: int, across: int) -> Contraction | None:
    """The first loop in the nest, if it has factors on both axes and can run before all writes."""
    statements, slope = nest.loop.body.statements, nest.strides.slope
    loop = next((s for s in statements if isinstance(s, ir.Loop)), None)
    if not (loop and is_counted(loop) and (span := loop.span) and known(span.step)):
        return None
    before = statements[: statements.index(loop)]
    head = ir.Block((*before, loop))
    if ir.contains(loop, ir.Store) or ir.find(head, ir.Atomic, ir.Declare, ir.Fence):
        return None
    if tiles.unaffected_loads(nest, head.statements) != set(ir.find(head, ir.Load)):
        return None
    early = tiles.early_values(nest, [*before, *loop.body.statements], [span.counter])

    def axes_of(value: ir.Value) -> list[int]:
        return [axis for axis in (down, across) if slope(value, nest.loop.counters[axis]) != 0]

    late = nest.varying - {*early, *nest.loop.counters}
    if any(end in late or axes_of(end) for end in span[1:]):
        return None
    loads = (s for s in early if isinstance(s, ir.Load) and slope(s, span.counter) != 0)
    uses = Counter(ir.uses(loop.body))
    converted = {s.args[0]: s for s in early if is_op(s, "cast") and uses[s.args[0]] == 1}
    factors: dict[ir.Value, int] = {
        converted.get(s, s): axes[0] for s in loads if len(axes := axes_of(s)) == 1
    }
    return Contraction(before, loop, span, factors) if len({*factors.values()}) == 2 else None


@dataclass(frozen=True)
class Contract(LoopMove):
    """Has each item run the inner loops of `rows` by `columns` iterations at once, in registers.

    The group copies the factors of `depth` turns to local memory, and fetches the next while it
    works on those. An element is then loaded once for a whole row or column of the tile. Each
    iteration takes its turns in order. It costs registers, many copies of the body, and the work on
    the parts of tiles that hang over the loop.
    """

    down: int
    across: int
    rows: int
    columns: int
    depth: int
    registers: int | None = None

    @property
    def patch(self) -> dict[int, int]:
        return {self.across: self.columns, self.down: self.rows}

    @property
    def lengths(self) -> dict[int, int]:
        return {axis: SIDE * length for axis, length in self.patch.items()}

    def pitch(self, factor: ir.Value, axis: int) -> int:
        """Of the rows of a slab, one for each turn, which start in different banks."""
        return self.lengths[axis] + _run(factor)

    def is_legal(self, nest: LoopNest) -> bool:
        found = contraction(nest.serial, self.down, self.across)
        if not (found and tiles.can_tile(nest)):
            return False
        row = sum(self.pitch(s, axis) * s.type.itemsize for s, axis in found.factors.items())
        is_even = all(length * self.depth % ITEMS == 0 for length in self.lengths.values())
        return is_even and 2 * self.depth * row <= tiles.local_room(nest.target)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        def run(tile: GroupTile) -> None:
            _Item(self, tile).run()

        nest = tiles.fused(nest)
        return tiles.emit_groups(nest, build, self.lengths, run, registers=self.registers)

    def __str__(self) -> str:
        tile, patch = f"{SIDE * self.rows} x {SIDE * self.columns}", f"{self.rows} x {self.columns}"
        return f"tiles of {tile} x {self.depth} in local memory, and of {patch} in registers"


def _run(factor: ir.Value) -> int:
    """How many such elements one instruction can move."""
    return min(WIDEST_ACCESS // factor.type.itemsize, 4)


class _Share(NamedTuple):
    """An element of each slab that this item copies."""

    factor: ir.Value
    turn: ir.Value
    offset: ir.Value


class _Ahead(IterationCopier):
    """Leaves the stores until the whole iteration is run, with its inner loop's results."""

    def rewrite(self, statement: ir.Statement) -> Values:
        return () if isinstance(statement, ir.Store) else super().rewrite(statement)


class _Item:
    def __init__(self, move: Contract, tile: GroupTile) -> None:
        found = contraction(tile.nest, move.down, move.across)
        assert found is not None
        self.move, self.tile, self.build, self.nest = move, tile, tile.build, tile.nest
        self.before, self.loop, self.span, self.factors = found
        self.has_checks = bool(ir.find(ir.Block((*self.before, self.loop)), ir.Check))
        self.slabs = {
            factor: tiles.local_buffer(n, factor.type, 2 * move.depth * move.pitch(factor, axis))
            for n, (factor, axis) in enumerate(self.factors.items())
        }
        # Neighbouring lanes read the same runs by pairs, which halves the traffic in local memory.
        pair, odd = tiles.split(self.build, tile.item, 2)
        band, column = tiles.split(self.build, pair, SIDE)
        rows = self._spread(move.down, self.build.multiply_add(band, 2, odd))
        pairs = itertools.product(rows, self._spread(move.across, column))
        self.places = [{move.down: row, move.across: column} for row, column in pairs]

    def _spread(self, axis: int, position: ir.Value) -> list[ir.Value]:
        """This item's offsets on an axis: in runs, with those of the other items between."""
        length = self.move.patch[axis]
        run = min(length, *(_run(factor) for factor, own in self.factors.items() if own == axis))
        offsets = (n // run * run * SIDE + n % run for n in range(length))
        return [self.build.multiply_add(position, run, offset) for offset in offsets]

    def _shares(self, factor: ir.Value, axis: int) -> list[_Share]:
        """Neighbouring items copy neighbours in memory."""
        build, depth, side = self.build, self.move.depth, self.move.lengths[axis]
        count, counters = side * depth // ITEMS, (self.span.counter, self.nest.loop.counters[axis])
        load = factor.args[0] if is_op(factor, "cast") else factor
        assert isinstance(load, ir.Load)
        by_turn, by_offset = (self.nest.strides.distance(load, counter) for counter in counters)
        if by_turn is None or (by_offset is not None and by_offset <= by_turn):
            turn, offset = tiles.split(build, self.tile.item, side)
            turns = range(0, depth, ITEMS // side)
            return [_Share(factor, build.op("add", turn, n), offset) for n in turns]
        run = min(count, _run(factor), depth)
        offset, part = tiles.split(build, self.tile.item, depth // run)
        return [
            _Share(factor, build.multiply_add(part, run, n), build.op("add", offset, further))
            for further in range(0, side, ITEMS * run // depth)
            for n in range(run)
        ]

    def _place(
        self, factor: ir.Value, half: ir.Value, turn: ir.Value, offset: ir.Value
    ) -> ir.Value:
        row = self.build.multiply_add(half, self.move.depth, turn)
        return self.build.multiply_add(row, self.move.pitch(factor, self.factors[factor]), offset)

    def run(self) -> None:
        build, tile, move, loop = self.build, self.tile, self.move, self.loop
        self.patch = [
            _Ahead(self.nest, build, tile.iteration(place, clamped=True).mapping)
            for place in self.places
        ]
        for each in self.patch:
            each.inline(ir.Block(tuple(self.before)))
        corner = tile.iteration({})
        self.start, stop, _ = (corner.early(end, self.has_checks) for end in self.span[1:])
        step = known(self.span.step)
        low, high = (self.start, stop) if step > 0 else (stop, self.start)
        way = build.op("select", build.op("lt", low, high), build.op("sub", high, low), 0)
        turns = build.ceil_div(way, abs(step))
        slabs = build.op("quot", turns, move.depth)

        sums = self._in_slabs(slabs, [v for each in self.patch for v in each.values(loop.initial)])
        sums = build.for_(build.op("mul", slabs, move.depth), turns, 1, sums, self._turn)
        build.barrier()  # an item beyond the edge may still be reading what another is to write

        def finish(is_whole: bool) -> None:
            for place, own in zip(self.places, self._of_each(sums), strict=True):
                run = partial(tile.run, place, dict(zip(loop.results, own, strict=True)))
                build.if_(ir.TRUE if is_whole else tile.holds(place), run)

        build.if_(tile.holds(self.places[-1]), partial(finish, True), partial(finish, False))

    def _of_each(self, sums: Values) -> list[Values]:
        count = len(self.loop.carried)
        return [sums[n * count : (n + 1) * count] for n in range(len(self.places))]

    def _counter(self, turn: ir.Value) -> ir.Value:
        return self.build.multiply_add(turn, self.span.step, self.start)

    def _in_slabs(self, slabs: ir.Value, sums: Values) -> Values:
        """Two slabs take turns in local memory, so that each needs only one barrier."""
        build, depth = self.build, self.move.depth
        shares = [each for factor in self.factors.items() for each in self._shares(*factor)]

        def fetch(slab: ir.Value) -> Values:
            values = []
            for factor, turn, offset in shares:
                copy = self.tile.iteration({self.factors[factor]: offset}, clamped=True)
                copy.bind(
                    [self.span.counter], [self._counter(build.multiply_add(slab, depth, turn))]
                )
                values.append(copy.early(factor, self.has_checks))
            return values

        def work(slab: ir.Value, carried: Values) -> Values:
            half = build.op("and", slab, 1)
            for (factor, turn, offset), value in zip(shares, carried, strict=False):
                build.store(self.slabs[factor], [self._place(factor, half, turn, offset)], value)
            build.barrier()
            fetched = fetch(build.op("min", build.op("add", slab, 1), build.op("sub", slabs, 1)))

            def turn_of_slab(turn: ir.Value, sums: Values) -> Values:
                staged = [
                    {
                        factor: build.load(
                            self.slabs[factor], self._place(factor, half, turn, at[axis])
                        )
                        for factor, axis in self.factors.items()
                    }
                    for at in self.places
                ]
                return self._turn(build.multiply_add(slab, depth, turn), sums, staged)

            return [*fetched, *build.for_(0, depth, 1, carried[len(shares) :], turn_of_slab)]

        zeros = [ir.constant(0, share.factor.type) for share in shares]
        first = build.if_(build.op("lt", 0, slabs), lambda: fetch(ir.ZERO), lambda: zeros)
        return build.for_(0, slabs, 1, [*first, *sums], work)[len(shares) :]

    def _turn(
        self, turn: ir.Value, sums: Values, staged: Sequence[Mapping[ir.Value, ir.Value]] = ()
    ) -> Values:
        following: list[ir.Value] = []
        for n, own in enumerate(self._of_each(sums)):
            copy = IterationCopier(self.nest, self.build, self.patch[n].mapping)
            copy.bind(ir.bound_inside(self.loop), [self._counter(turn), *own])
            copy.mapping.update(staged[n].items() if staged else ())
            following += copy.inline(self.loop.body)
        return following
