"""Unroll and jam: many iterations of a parallel loop go through its inner loops together.

A tile's iterations run their body a part at a time. An inner loop that is as long for all of them
is one part, and the code between two such loops is another. A value that a later part needs is
worked out again if it can be, and is otherwise kept in an array with a place for each iteration.
Every iteration still does the same operations in the same order.

    for each tile:
        for each iteration:  sums[i, j] = 0
        for each block of turns:
            copy the block of a[i, k], and of b[k, j]
            for each patch of the tile:  load its sums, take the block's turns, store its sums
        for each iteration:  c[i, j] = sums[i, j]
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.cache_tiles import (
    CacheTile,
    Cut,
    Recipes,
    in_lanes,
    over_tiles,
    scratch,
)
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import fused
from triga.compiler.transform.turns import is_counted


class Parts:
    """A nest's body, as it divides if its tiles span the last axis and perhaps `axis`."""

    def __init__(self, nest: LoopNest, axis: int | None) -> None:
        self.nest = nest = nest.serial
        self.body = nest.loop.body
        counters = nest.loop.counters
        self.axis = axis
        self.row, self.column = None if axis is None else counters[axis], counters[-1]
        self._fixed = set(counters) - {self.row, self.column}
        self.recipes = Recipes(nest, self.body.statements)
        self.loops = [s for s in self.body.statements if is_counted(s) and self._is_shared(s)]

    def _is_shared(self, loop: ir.Loop) -> bool:
        assert loop.span is not None
        return bool(known(loop.span.step)) and self.recipes.sources(loop.span[1:]) <= self._fixed

    def __iter__(self) -> Iterator[tuple[list[ir.Statement], ir.Loop | None]]:
        """Each shared loop with the statements before it, and then those after the last."""
        rest = iter(self.body.statements)
        for loop in (*self.loops, None):
            yield list(itertools.takewhile(partial(_is_not, loop), rest)), loop

    @cached_property
    def kept(self) -> list[ir.Value]:
        """The values that outlive their part, and cannot be worked out again."""
        wanted: set[ir.Value] = set()
        for before, loop in self:
            own = ir.Block(tuple(before), loop.initial if loop else self.body.yields)
            wanted |= self.recipes.sources(ir.free_values(own)) - ir.definitions(own)
            wanted |= {*self.recipes.sources(needed_by(loop)), *loop.results} if loop else set()
        return [v for s in self.body.statements for v in s.defined if v in wanted]

    @cached_property
    def can_divide(self) -> bool:
        """Only the last part may add to the nest's reductions, and no array may span parts."""
        if not self.loops or ir.find(self.body, ir.Declare):
            return False
        early = self.body.statements[: self.body.statements.index(self.loops[-1]) + 1]
        done = ir.Block(tuple(s for s in early if s not in self.recipes.statements))
        return self.recipes.sources(ir.uses(done)).isdisjoint(self.nest.loop.carried)

    @property
    def can_repeat(self) -> bool:
        """A patch that hangs over a tile's edge repeats the last row, which must not show."""
        return not any(ir.contains(loop, ir.Store, ir.Atomic) for loop in self.loops)

    def recipes_in(self, loop: ir.Loop) -> Recipes:
        return Recipes(self.nest, (*self.body.statements, *loop.body.statements))

    def shared_loads(self, loop: ir.Loop, counter: ir.Value | None) -> list[ir.Load]:
        """Those in every turn whose place follows from the turn and one of the tile's counters."""
        assert loop.span is not None
        recipes, moving = self.recipes_in(loop), {counter, loop.span.counter}
        loads = (s for s in loop.body.statements if isinstance(s, ir.Load))
        return [s for s in loads if recipes.sources([s]) - self._fixed == moving]


def _is_not(loop: ir.Loop | None, statement: ir.Statement) -> bool:
    return statement is not loop


def needed_by(loop: ir.Loop) -> list[ir.Value]:
    """What its turns read from outside it."""
    own = ir.bound_inside(loop)
    return [value for value in ir.free_values(loop.body) if value not in own]


@dataclass(frozen=True)
class Jam(LoopMove):
    """Runs a patch of iterations through inner loops at once, and a tile of patches in turn.

    The sums of a `patch`, of so many rows and vectors of `lanes`, stay in registers. They do not
    wait for each other, and they share their loads. The patches of a `tile`, of so many rows and
    columns, each take `depth` turns before any goes on, so that what they share stays in the cache.
    With `packs`, that is first copied to where it lies together. Rows lie along `axis`.
    Tiles are smaller where an axis would have less than the `fewest` of them.

    It costs a copy of the inner loop for each part of a patch, and regroups only the reductions of
    the parallel loop itself.
    """

    axis: int | None
    lanes: int
    patch: tuple[int, int]
    tile: tuple[int, int]
    fewest: int
    depth: int
    packs: bool
    is_final = True

    def is_legal(self, nest: LoopNest) -> bool:
        (rows, vectors), (height, width) = self.patch, self.tile
        if nest.target.has_groups or min(self.lanes, *self.patch, *self.tile, self.depth) < 1:
            return False
        if height > 1 if self.axis is None else not 0 <= self.axis < len(nest.loop.counts) - 1:
            return False
        parts = Parts(nest, self.axis)
        is_whole = height % rows == 0 and width % (vectors * self.lanes) == 0
        return parts.can_divide and is_whole and (rows == 1 or parts.can_repeat)

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        (rows, vectors), (height, width) = self.patch, self.tile
        nest = fused(nest)
        cuts = [Cut(len(nest.loop.counts) - 1, width, vectors * self.lanes, self.fewest)]
        cuts += [] if self.axis is None else [Cut(self.axis, height, rows, self.fewest)]

        def run(tile: CacheTile, carried: Values) -> Values:
            return _Jammer(self, Parts(nest, self.axis), tile).emit(carried)

        return over_tiles(nest.loop, build, cuts, run)

    def __str__(self) -> str:
        patch = f"{self.patch[0]} x {self.patch[1] * self.lanes}"
        tiles = f"in tiles of up to {self.tile[0]} x {self.tile[1]}, {self.depth} turns at a time"
        return f"{patch} iterations share inner loops, {tiles}"


class _Jammer:
    """Emits one tile."""

    def __init__(self, move: Jam, parts: Parts, tile: CacheTile) -> None:
        self.move, self.parts, self.tile, self.build = move, parts, tile, tile.build
        self.strip = move.patch[1] * move.lanes  # the columns of a patch
        self.pitch = move.tile[1] + self.strip  # so that rows do not fall in one set of the cache
        self.kept = {
            value: self.build.declare(scratch("kept", value.type, move.tile[0] * self.pitch, n))
            for n, value in enumerate(parts.kept)
        }

    def emit(self, carried: Values) -> Values:
        for before, loop in self.parts:
            if loop is None:
                return self.tile.sweep(partial(self._between, before, None), carried)
            self.tile.sweep(partial(self._between, before, loop))
            self._blocks(loop)
        raise AssertionError("the last part is no loop")

    def iteration(
        self, row: ir.Value, column: ir.Value, wanted: Collection[ir.Value]
    ) -> tuple[Rewriter, ir.Value]:
        """A copier that has the kept ones among these values, and their place."""
        copy, place = (
            self.tile.iteration(row, column),
            self.build.multiply_add(row, self.pitch, column),
        )
        for value in filter(wanted.__contains__, self.kept):
            copy.mapping[value] = self.build.load(self.kept[value], place)
        return copy, place

    def _between(
        self,
        statements: Sequence[ir.Statement],
        loop: ir.Loop | None,
        row: ir.Value,
        column: ir.Value,
        carried: Values,
    ) -> Values:
        """One iteration's statements before a shared loop, or after the last."""
        body, recipes = self.parts.body, self.parts.recipes
        once = tuple(s for s in statements if s not in recipes.statements)
        yields = loop.initial if loop else body.yields
        needed = ir.free_values(ir.Block(once, yields))
        own = [value for s in once for value in s.defined]
        copy, place = self.iteration(row, column, recipes.sources(needed).difference(own))
        copy.bind(() if loop else self.parts.nest.loop.carried, carried)
        steps = {*once, *recipes.steps(needed)}
        values = copy.inline(ir.Block(tuple(s for s in body.statements if s in steps), yields))
        ends = zip((*own, *loop.results), (*copy.values(own), *values), strict=True) if loop else ()
        for value, new in ends:
            if value in self.kept:
                self.build.store(self.kept[value], [place], new)
        return () if loop else values

    def _blocks(self, loop: ir.Loop) -> None:
        assert loop.span is not None
        build, depth, step = self.build, self.move.depth, known(loop.span.step)
        first = self.tile.iteration(ir.ZERO, ir.ZERO)
        start, stop = self.parts.recipes.work_out(first, loop.span[1:3])
        low, high = (start, stop) if step > 0 else (stop, start)
        length = build.op("select", build.op("lt", low, high), build.op("sub", high, low), 0)
        turns = build.op("add", build.op("floordiv", build.op("sub", length, 1), abs(step)), 1)

        def block(done: ir.Value, _: Values) -> None:
            count = build.op("min", build.op("sub", turns, done), depth)
            _Block(self, loop, build.multiply_add(done, step, start), count).emit()

        build.for_(0, turns, depth, (), block)


class _Block:
    """Emits `count` turns of a shared loop from `start` on, for a whole tile."""

    def __init__(self, jammer: _Jammer, loop: ir.Loop, start: ir.Value, count: ir.Value) -> None:
        self.jammer, self.loop, self.start, self.count = jammer, loop, start, count
        self.move, self.parts, self.tile = jammer.move, jammer.parts, jammer.tile
        self.build, self.recipes = jammer.build, jammer.parts.recipes_in(loop)
        # For each load that is packed: its copy, and the steps between its rows and its turns.
        self.of_rows: dict[ir.Load, tuple[ir.Buffer, int, int]] = {}
        self.of_columns: dict[ir.Load, ir.Buffer] = {}

    def emit(self) -> None:
        build, move = self.build, self.move
        if move.packs and not ir.contains(self.loop, ir.Check):  # which may guard a load
            for load in self.parts.shared_loads(self.loop, self.parts.row):
                self._pack_rows(load)
            for load in self.parts.shared_loads(self.loop, self.parts.column):
                self._pack_columns(load)

        def strip(number: ir.Value, count: ir.Value, vectors: int) -> None:
            def patch(top: ir.Value, _: Values) -> None:
                in_lanes(build, count, lambda lane, _: self._patch(top, number, lane, vectors))

            build.for_(0, self.tile.height, move.patch[0], (), patch)

        self._strips(strip)

    def _strips(self, run: Callable[[ir.Value, ir.Value, int], None]) -> None:
        """Run each strip of patches with its lanes and vectors. The rest go a vector at a time."""
        build, move = self.build, self.move
        whole, rest = (build.op(op, self.tile.width, self.jammer.strip) for op in ("quot", "rem"))
        build.for_(0, whole, 1, (), lambda n, _: run(n, ir.constant(move.lanes), move.patch[1]))
        build.if_(build.op("lt", 0, rest), lambda: run(whole, rest, 1))

    def _enter(self, copy: Rewriter, turn: ir.Value) -> None:
        assert self.loop.span is not None
        counter, step = self.loop.span.counter, self.loop.span.step
        copy.mapping[counter] = self.build.multiply_add(turn, step, self.start)

    def _fetch(self, load: ir.Load, row: ir.Value, column: ir.Value, turn: ir.Value) -> ir.Value:
        self._enter(copy := self.tile.iteration(row, column), turn)
        return self.recipes.work_out(copy, [load])[0]

    def _is_along(self, load: ir.Load, counter: ir.Value | None) -> bool:
        return counter is not None and self.parts.nest.strides.distance(load, counter) == 1

    def _pack_rows(self, load: ir.Load) -> None:
        assert self.loop.span is not None
        build, height, depth = self.build, self.move.tile[0], self.move.depth
        buffer = build.declare(scratch("rows", load.type, height * depth, len(self.of_rows)))
        is_across = self._is_along(load, self.parts.row)
        down, onward = (1, height) if is_across else (depth, 1)
        self.of_rows[load] = buffer, down, onward

        def put(row: ir.Value, turn: ir.Value, _: Values = ()) -> None:
            place = build.multiply_add(row, down, build.op("mul", turn, onward))
            build.store(buffer, [place], self._fetch(load, row, ir.ZERO, turn))

        def of_turn(turn: ir.Value, _: Values) -> None:
            in_lanes(build, self.tile.height, lambda row, _: put(row, turn))

        def of_row(row: ir.Value, _: Values) -> None:
            assert self.loop.span is not None
            if self._is_along(load, self.loop.span.counter):
                in_lanes(build, self.count, partial(put, row))
            else:
                build.for_(0, self.count, 1, (), partial(put, row))

        count, each = (self.count, of_turn) if is_across else (self.tile.height, of_row)
        build.for_(0, count, 1, (), each)

    def _in_strip(self, number: ir.Value, turn: ir.Value, offset: ir.Value) -> ir.Value:
        build = self.build
        row = build.multiply_add(number, self.move.depth, turn)
        return build.multiply_add(row, self.jammer.strip, offset)

    def _pack_columns(self, load: ir.Load) -> None:
        build, move, strip = self.build, self.move, self.jammer.strip
        size = move.tile[1] * move.depth
        buffer = build.declare(scratch("columns", load.type, size, len(self.of_columns)))
        self.of_columns[load] = buffer

        def put(number: ir.Value, offset: ir.Value, turn: ir.Value, _: Values = ()) -> None:
            value = self._fetch(load, ir.ZERO, build.multiply_add(number, strip, offset), turn)
            build.store(buffer, [self._in_strip(number, turn, offset)], value)

        def of_turn(turn: ir.Value, _: Values) -> None:
            def run(number: ir.Value, count: ir.Value, vectors: int) -> None:
                columns = build.op("mul", count, vectors)
                in_lanes(build, columns, lambda offset, _: put(number, offset, turn))

            self._strips(run)

        def of_column(column: ir.Value, _: Values) -> None:
            number, offset = (build.op(op, column, strip) for op in ("quot", "rem"))
            build.for_(0, self.count, 1, (), partial(put, number, offset))

        is_along = self._is_along(load, self.parts.column)
        count, each = (self.count, of_turn) if is_along else (self.tile.width, of_column)
        build.for_(0, count, 1, (), each)

    def _patch(self, top: ir.Value, number: ir.Value, lane: ir.Value, vectors: int) -> None:
        build, loop, kept = self.build, self.loop, self.jammer.kept
        last, needed = build.op("sub", self.tile.height, 1), needed_by(loop)
        below = (build.op("add", top, n) for n in range(1, self.move.patch[0]))
        rows = [top, *(build.op("min", row, last) for row in below)]
        offsets = [build.op("add", lane, n * self.move.lanes) for n in range(vectors)]
        members = list(itertools.product(rows, offsets))
        wanted = [*self.recipes.sources(needed), *loop.results]
        copies, places = zip(
            *(
                self.jammer.iteration(row, build.multiply_add(number, self.jammer.strip, j), wanted)
                for row, j in members
            ),
            strict=True,
        )
        for copy in copies:
            self.recipes.work_out(copy, needed)
        packed = {*self.of_rows, *self.of_columns}
        rest = ir.Block(tuple(s for s in loop.body.statements if s not in packed), loop.body.yields)

        def take(turn: ir.Value, sums: Values) -> Values:
            def start(n: int) -> None:
                copy, (row, offset) = copies[n], members[n]
                self._enter(copy, turn)
                for load, (buffer, down, onward) in self.of_rows.items():
                    place = build.multiply_add(row, down, build.op("mul", turn, onward))
                    copy.mapping[load] = build.load(buffer, place)
                for load, buffer in self.of_columns.items():
                    copy.mapping[load] = build.load(buffer, self._in_strip(number, turn, offset))

            _deal(copies, loop.carried, sums)
            return _together(copies, rest, start)

        sums = build.for_(0, self.count, 1, _gather(copies, loop.results), take)
        _deal(copies, loop.results, sums)
        for copy, place in zip(copies, places, strict=True):
            for result in loop.results:
                build.store(kept[result], [place], copy.value(result))


def _gather(copies: Sequence[Rewriter], olds: Values) -> list[ir.Value]:
    return [value for copy in copies for value in copy.values(olds)]


def _deal(copies: Sequence[Rewriter], olds: Values, news: Values) -> None:
    for n, copy in enumerate(copies):
        copy.bind(olds, news[n * len(olds) : (n + 1) * len(olds)])


def _together(
    copies: Sequence[Rewriter], block: ir.Block, start: Callable[[int], None] | None = None
) -> Values:
    """Copy a block for each, with one loop wherever theirs have the same bounds.

    Between loops they go one by one, so that few values wait in registers.
    """
    statements = block.statements
    loop = next(filter(is_counted, statements), None)
    cut = statements.index(loop) if loop else len(statements)
    for n, copy in enumerate(copies):
        if start:
            start(n)
        copy.inline(ir.Block(statements[:cut]))
    if loop is None:
        return _gather(copies, block.yields)
    assert loop.span is not None
    counter, *bounds = loop.span

    def take(turn: ir.Value, carried: Values) -> Values:
        _deal(copies, [counter], [turn] * len(copies))
        _deal(copies, loop.carried, carried)
        return _together(copies, loop.body)

    if len({tuple(copy.values(bounds)) for copy in copies}) == 1:
        first, stop, step = copies[0].values(bounds)
        results = copies[0].build.for_(first, stop, step, _gather(copies, loop.initial), take)
        _deal(copies, loop.results, results)
    else:
        for copy in copies:
            copy.visit(loop)
    return _together(copies, replace(block, statements=statements[cut + 1 :]))
