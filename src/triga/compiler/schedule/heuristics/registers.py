"""When a CPU should take a patch of iterations through their inner loops together."""

from __future__ import annotations

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import component
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.costs import (
    FIRST_CACHE_BYTES,
    SECOND_CACHE_BYTES,
    Costs,
    work_of,
)
from triga.compiler.schedule.loops.jam import Jam, Parts
from triga.compiler.schedule.loops.nest import LoopNest, Proposal
from triga.compiler.schedule.loops.sizes import Sizes

LEAST_WORK = 1 << 21  # below which the longer compilation would take thousands of calls to repay
REPEATS = 64  # that a serial loop round a nest is taken to make
LARGEST_PATCH = 192  # in additions, for each turn. The processor overlaps longer turns by itself
CHAINS = 8  # of sums, which keep two adders busy while each addition takes four cycles
STREAMS = 8  # the rows that a processor fetches ahead at once
PAGE_BYTES = 4096
FEWEST_TILES = 16


def jam(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop, at = nest.loop, nest.loop.at
    if not ir.find(loop.body, ir.Loop, ir.Parallel):
        return None
    found = [Parts(nest, axis) for axis in (None, *range(len(loop.counts) - 1))]
    found = [parts for parts in found if parts.can_divide]
    if not found:
        return None
    plan = _Plan(max(found, key=lambda parts: _sharing(parts, sizes)), sizes)
    if not plan.fits(1, plan.lanes, 1) or not choices.whether(at, "jam", plan.pays()):
        return None
    rows, vectors = plan.patch()
    rows = choices.pick(at, "patch rows", rows, (1, 2, 3, 4, 6) if plan.can_stack else ())
    vectors = choices.pick(at, "patch vectors", vectors, (1, 2, 4))
    depth = choices.pick(at, "turns", plan.depth(), (1, 3, 8, 32, 128))
    packs = plan.has_rows and choices.whether(at, "pack", plan.should_pack())
    tile = plan.tile(rows, vectors * plan.lanes, depth)
    if choices.whether(at, "small tiles", False):
        tile = min(tile[0], 2 * rows), min(tile[1], 2 * vectors * plan.lanes)
    if not plan.fits(*tile, depth):
        return None
    move = Jam(plan.parts.axis, plan.lanes, (rows, vectors), tile, plan.fewest(), depth, packs)
    return Proposal(move, plan.why())


def _sharing(parts: Parts, sizes: Sizes) -> int:
    """The vector loads that a patch's rows would share."""
    if parts.axis is None:
        return 0
    is_long = (sizes.of(parts.nest.loop.counts[parts.axis]) or 0) > 1
    shared = sum(len(parts.shared_loads(loop, parts.column)) for loop in parts.loops)
    return shared if is_long else 0


class _Plan:
    def __init__(self, parts: Parts, sizes: Sizes) -> None:
        self.parts, self.nest = parts, parts.nest
        self.costs = costs = Costs(self.nest, sizes)
        counts = [count or 0 for count in costs.counts]
        self.has_rows = parts.axis is not None
        self.height, self.width = 1 if parts.axis is None else counts[parts.axis], counts[-1]
        self.can_stack = self.has_rows and parts.can_repeat
        self.inner = ir.Block(tuple(parts.loops))
        self.turns = max(costs.turns(loop) for loop in parts.loops)

        # The lanes that the nest will get. A wrong guess costs only time.
        values = [s for s in ir.walk(parts.body) if isinstance(s, ir.Op) and s.type.kind in "fc"]
        types = [each.type for each in (*values, *parts.kept, *self.nest.loop.carried)]
        types += [s.buffer.type for s in self.nest.accesses]
        self.itemsize = max([4, *(component(type).itemsize for type in types)])
        self.lanes = self.nest.target.vector_bytes // self.itemsize

        self.of_rows, self.of_columns = (
            [load for loop in parts.loops for load in parts.shared_loads(loop, counter)]
            * self.has_rows
            for counter in (parts.row, parts.column)
        )
        # The accesses whose lanes differ and which move on at each turn, with both distances.
        self.moving: list[tuple[ir.Access, int | None, int | None]] = []
        for loop in parts.loops:
            inner = [loop, *ir.find(loop.body, ir.Loop)]
            counters = [each.span.counter for each in inner if each.span]
            for s in ir.accesses(loop.body):
                along, *onward = (
                    self.nest.strides.distance(s, c) for c in (parts.column, *counters)
                )
                if along != 0 and any(step != 0 for step in onward):
                    self.moving.append((s, along, onward[0]))

    def pays(self) -> bool:
        costs = self.costs
        total, inside = costs.work(self.parts.body), costs.work(self.inner)
        least = LEAST_WORK // (REPEATS if self.nest.is_repeated else 1)
        if costs.iterations * total < least or self.width < 2 * self.lanes:
            return False
        if 2 * inside < total or ir.find(self.inner, ir.Atomic):
            return False
        gathered = [access for access, along, _ in self.moving if along != 1]
        if gathered:
            return self.should_pack() and set(gathered) <= set(self.of_columns)
        return inside >= 48 and (self.patch() != (1, 1) or self.walks_columns())

    def why(self) -> str:
        if self.has_rows:
            return "the rows and the columns of a tile share what they load"
        return "memory lies across the inner loop" if self.walks_columns() else "sums wait in turn"

    def walks_columns(self) -> bool:
        """Whether each turn takes a few bytes from another row, of too many for the cache."""
        return self.turns > 4 * STREAMS and any(step != 1 for _, _, step in self.moving)

    def patch(self) -> tuple[int, int]:
        sums = max(
            sum(1 + (value.type.kind == "c") for value in loop.carried) for loop in self.parts.loops
        )
        turn = sum(map(work_of, ir.walk(self.inner)))
        # A quarter of the registers is left for what is loaded.
        registers = 24 if self.nest.target.vector_bytes == 64 else 12
        most = min(registers // max(sums, 1), LARGEST_PATCH // max(turn, 1)) if sums else 1
        across = self.width // self.lanes
        if self.can_stack and most >= 2:
            vectors = _largest((2, 4), min(most // 6 if most >= 12 else most // 3, across))
            return _largest((2, 3, 4, 6), min(most // vectors, self.height)), vectors
        if self.walks_columns() and 2 * self.width * self.itemsize > PAGE_BYTES:
            most = min(most, 2)  # memory is quickest if each of the rows gives one line at a time
        chains = -(-CHAINS // max(sums, 1))
        return 1, _largest((2, 4, 8), min(most, chains, LARGEST_PATCH // 3 // max(turn, 1), across))

    def should_pack(self) -> bool:
        is_gathered = any(along != 1 for _, along, _ in self.moving)
        size = sum(load.type.itemsize for load in self.of_columns) * self.turns * self.width
        is_shared = self.height >= (8 if is_gathered else 24)
        return is_shared and (is_gathered or size > FIRST_CACHE_BYTES)

    def depth(self) -> int:
        if self.has_rows and (self.should_pack() or self.turns <= 128):
            return 128
        if not self.walks_columns() or self.width <= self.patch()[1] * self.lanes:
            return 128
        # Short rows lie one after another, and are fetched ahead only if they are read so.
        is_short = not self.has_rows and 2 * self.width * self.itemsize <= PAGE_BYTES
        return 1 if is_short else max(STREAMS // len(self.moving), 2)

    def fits(self, height: int, width: int, depth: int) -> bool:
        kept, rows, columns = (
            sum(value.type.itemsize for value in values)
            for values in (self.parts.kept, self.of_rows, self.of_columns)
        )
        size = height * width * kept + depth * (height * rows + width * columns)
        return size <= SECOND_CACHE_BYTES

    def tile(self, rows: int, columns: int, depth: int) -> tuple[int, int]:
        """The largest that fits the cache."""
        height, width = (32 * rows, 256) if self.has_rows else (1, 4 * PAGE_BYTES // self.itemsize)
        while not self.fits(height, width, depth) and (height > rows or width > columns):
            if width > columns and (width > height or height == rows):
                width //= 2
            else:
                height //= 2
        return height, max(width, columns)

    def fewest(self) -> int:
        """The tiles along each of their axes that leave enough for the threads."""
        others = self.costs.iterations // max(self.height * self.width, 1)
        return 1 if others >= FEWEST_TILES else 4 if self.has_rows else FEWEST_TILES


def _largest(sizes: tuple[int, ...], most: int) -> int:
    return max((size for size in sizes if size <= most), default=1)
