"""Marches a stencil through a GPU's registers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.types import I64
from triga.compiler.schedule.loops import tiles
from triga.compiler.schedule.loops.narrow import narrowed
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import GroupTile

MARCHING_ITEMS = 128  # in a group. Small ones fill a compute unit, whatever registers they need
_LONGEST_GAP = 4  # steps between two uses of an element, for which it is still kept

Place: TypeAlias = tuple[int, int]  # a row and a column of an item's patch


class Read(NamedTuple):
    load: ir.Load
    place: Place


# The reads that meet the same elements, by how many steps they come after the first.
Window: TypeAlias = dict[int, list[Read]]


@dataclass(frozen=True)
class March(LoopMove):
    """Has each item take a patch of iterations, and move it for some `steps` `along` an axis.

    The patch has `columns` on the last axis, and `rows` on the one `down`, if there is one. An
    element that several of these iterations read is loaded once, and kept in a register until the
    last of them. A group is `width` items across, and starts a `margin` of iterations early, so
    that it can fill whole lines of memory.

    It costs registers and leaves fewer items, and each march starts by filling its windows. A load
    must not pass a check, so the loop may have none.
    """

    along: int
    down: int | None
    steps: int
    rows: int
    columns: int
    width: int
    margin: int = 0

    def is_legal(self, nest: LoopNest) -> bool:
        is_plain = tiles.can_tile(nest) and not ir.find(nest.loop.body, ir.Check)
        has_rows = self.down is not None or (self.rows, self.width) == (1, MARCHING_ITEMS)
        are_apart = len({self.along, self.down, len(nest.loop.counters) - 1}) == 3
        is_even = MARCHING_ITEMS % self.width == self.margin % self.columns == 0
        return is_plain and has_rows and are_apart and is_even

    @property
    def places(self) -> list[Place]:
        return list(itertools.product(range(self.rows), range(self.columns)))

    def windows(self, nest: LoopNest) -> list[Window]:
        """Each takes at most one load at each step."""
        counters = nest.loop.counters

        @cache
        def names(step: int, place: Place) -> _Names:
            shift: dict[ir.Value, int] = {counters[self.along]: step, counters[-1]: place[1]}
            if self.down is not None:
                shift[counters[self.down]] = place[0]
            return _Names(nest, shift)

        reads: dict[Hashable, list[Read]] = {}
        for place, load in itertools.product(self.places, tiles.early_loads(nest)):
            reads.setdefault(names(0, place).of(load), []).append(Read(load, place))

        def origin(name: Hashable) -> tuple[Hashable, int]:
            load, place = reads[name][0]
            for gap in range(1, _LONGEST_GAP + 1):
                if (later := names(gap, place).of(load)) in reads and later != name:
                    first, lag = origin(later)
                    return first, lag + gap
            return name, 0

        windows: dict[Hashable, Window] = {}
        for name, same in reads.items():
            first, lag = origin(name)
            windows.setdefault(first, {}).setdefault(lag, []).extend(same)
        return list(windows.values())

    def is_fixed(self, nest: LoopNest, window: Window) -> bool:
        """Whether it is the same at every step, and so is loaded only once."""
        return nest.strides.slope(window[0][0].load, nest.loop.counters[self.along]) == 0

    def lengths(self, nest: LoopNest) -> dict[int, int]:
        lengths = {len(nest.loop.counters) - 1: self.width * self.columns}
        if self.down is not None:
            lengths[self.down] = MARCHING_ITEMS // self.width * self.rows
        return lengths | {self.along: self.steps}

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        def run(tile: GroupTile) -> None:
            _Item(self, tile).run()

        lengths, margin = self.lengths(nest), self.margin
        return tiles.emit_groups(tiles.fused(nest), build, lengths, run, MARCHING_ITEMS, margin)

    def __str__(self) -> str:
        patch = f"patches of {self.rows} x {self.columns}"
        return f"{patch} marched {self.steps} steps along axis {self.along}"


class _Names:
    """Names for the early values of the iteration whose counters are greater by a `shift`.

    Two values that get equal names are equal, whatever the counters are.
    """

    def __init__(self, nest: LoopNest, shift: Mapping[ir.Value, int]) -> None:
        self._varying, self._shift = nest.varying, shift
        self.of = cache(self._of)

    def _of(self, value: ir.Value) -> Hashable:
        if value.type != I64:
            return self._of_term(value)
        terms, offset = form_of(value)
        weights: Counter[Hashable] = Counter()
        for term, weight in terms:
            weights[self._of_term(term)] += weight
            offset += weight * self._shift.get(term, 0)
        return frozenset(weights.items()), offset

    def _of_term(self, value: ir.Value) -> Hashable:
        if value not in self._varying or not isinstance(value, ir.Op | ir.Load):
            return value
        what = value.name if isinstance(value, ir.Op) else value.buffer
        return what, value.type, *map(self.of, value.operands)


class _Item:
    def __init__(self, move: March, tile: GroupTile) -> None:
        self.move, self.tile, self.build = move, tile, tile.build
        build, counts = tile.build, tile.nest.loop.counts
        self.across = len(counts) - 1
        row, column = tiles.split(build, tile.item, move.width)
        self.top, self.left = build.op("mul", row, move.rows), build.op("mul", column, move.columns)
        self.steps = tile.length(move.along, move.steps)

    def _offsets(
        self, step: ir.Value, row: ir.Value | int, column: ir.Value | int
    ) -> dict[int, ir.Value]:
        move, build = self.move, self.build
        offsets = {move.along: step, self.across: build.op("add", self.left, column)}
        return offsets | ({} if move.down is None else {move.down: build.op("add", self.top, row)})

    def run(self) -> None:
        build, tile = self.build, self.tile
        narrow, fits = narrowed(tile.nest.loop, build)
        nest = replace(tile.nest, loop=narrow)
        march = _Item(self.move, GroupTile(nest, build, tile.corner, tile.item)).march
        is_whole = tile.holds(self._offsets(ir.ZERO, *self.move.places[-1]))
        is_inside = build.op("le", 0, tile.position(self.across, self.left))
        is_inside = build.op("and", is_inside, tile.holds(self._offsets(ir.ZERO, 0, 0)))
        can_march = build.op("and", is_whole, fits) if len(self.move.places) > 1 else fits
        build.if_(is_inside, partial(build.if_, can_march, march, self._one_by_one))

    def _one_by_one(self) -> None:
        """For a patch that hangs over the edge of the loop, or whose integers are not narrow."""
        move, build = self.move, self.build

        def turn(number: ir.Value, _: Values) -> None:
            step, place = tiles.split(build, number, len(move.places))
            offsets = self._offsets(step, *tiles.split(build, place, move.columns))
            build.if_(self.tile.holds(offsets), lambda: self.tile.run(offsets, {}))

        build.for_(0, build.op("mul", self.steps, len(move.places)), 1, (), turn)

    def _load(self, read: Read, step: ir.Value) -> ir.Value:
        return self.tile.iteration(self._offsets(step, *read.place)).early(read.load)

    def march(self) -> None:
        move, build, windows = self.move, self.build, self.move.windows(self.tile.nest)
        last = build.op("sub", self.steps, 1)
        fixed = [window for window in windows if move.is_fixed(self.tile.nest, window)]
        windows = [window for window in windows if window not in fixed]
        lasting: dict[Place, dict[ir.Value, ir.Value]] = {place: {} for place in move.places}
        for window in fixed:
            for read in window[0]:
                lasting[read.place][read.load] = self._load(read, ir.ZERO)

        # The longest windows of an array fetch from memory, so they load a step ahead. The others
        # mostly find in the cache what a neighbour fetched.
        longest: Counter[ir.Buffer] = Counter()
        for window in windows:
            longest[window[0][0].load.buffer] = max(longest[window[0][0].load.buffer], *window)
        leads = [max(w) == longest[w[0][0].load.buffer] for w in windows]
        slots = [(n, age) for n, w in enumerate(windows) for age in range(1 - leads[n], max(w) + 1)]

        def filled(window: Window, age: int) -> ir.Value:
            """By the read that will want it first, unless the march is over by then."""
            lag = min(lag for lag in window if lag >= age)
            step = build.op("min", last, lag - age) if lag > age else ir.ZERO
            return self._load(window[lag][0], step)

        def turn(step: ir.Value, kept: Values) -> Values:
            held, following = dict(zip(slots, kept, strict=True)), build.op("add", step, 1)
            given = {place: dict(values) for place, values in lasting.items()}
            for n, window in enumerate(windows):
                at = build.op("min", following, last) if leads[n] else step
                held[n, -leads[n]] = self._load(window[0][0], at)
                for lag, reads in window.items():
                    for load, place in reads:
                        given[place][load] = held[n, lag]
            for place in move.places:
                self.tile.run(self._offsets(step, *place), given[place])
            return [held[n, age - 1] for n, age in slots]

        build.for_(0, self.steps, 1, [filled(windows[n], age) for n, age in slots], turn)
