"""A rough model of what a nest costs, for comparing the ways to give out its lanes.

The unit is one operation in one lane, and a byte that moves counts as one too. Checks cost
nothing here, so that a kernel gets the same schedule with `checked=False`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.schedule.loops.nest import LoopNest
from triga.compiler.schedule.loops.sizes import Sizes

LINE_BYTES = 64
FIRST_CACHE_BYTES, SECOND_CACHE_BYTES = 32 << 10, 512 << 10  # which nearly every core has at least
TURNS_IF_UNKNOWN = 16
JOIN = 8  # for each step in which a team joins a reduction


def traffic(nest: LoopNest, accesses: Iterable[ir.Access], counter: ir.Value) -> int:
    """The bytes that move for each lane, if the lanes lie along a counter.

    A store counts twice, as its line is read and written. Lanes that update one element take turns.
    """
    total = 0
    for access in accesses:
        distance = nest.strides.distance(access, counter)
        if distance is None or (distance == 0 and isinstance(access, ir.Atomic)):
            distance = LINE_BYTES
        moved = min(distance * access.buffer.type.itemsize, LINE_BYTES)
        total += moved if isinstance(access, ir.Load) else 2 * moved
    return total


class Costs:
    """Of one iteration of a nest's outer loop."""

    def __init__(self, nest: LoopNest, sizes: Sizes) -> None:
        self.nest, self.sizes = nest, sizes
        self.counts = [sizes.of(count) for count in nest.loop.counts]
        # If only the device knows, the loop is taken to be long.
        self.iterations = math.prod(2**20 if n is None else n for n in self.counts)

    def length(self, loop: ir.Parallel, axis: int) -> int:
        """Of an inner loop, on average."""
        count, counter = loop.counts[axis], loop.counters[axis]
        if (most := self.sizes.of(count)) is not None:
            return most if ir.is_invariant(count, self.nest.varying) else (most + 1) // 2
        # Ragged rows mostly share out the array that they walk along.
        for access in ir.accesses(loop.body):
            for n, index in enumerate(access.index if access.buffer.space == "argument" else ()):
                if self.nest.strides.slope(index, counter):
                    extent = self.sizes.extent(access.buffer, n)
                    is_own = len(access.index) > 1
                    return extent // (2 if is_own else max(self.iterations, 1)) + 1
        return TURNS_IF_UNKNOWN

    def turns(self, loop: ir.Loop | ir.Parallel) -> int:
        if isinstance(loop, ir.Parallel):
            return math.prod(self.length(loop, axis) for axis in range(len(loop.counts)))
        turns = loop.span and self.sizes.turns(loop.span)
        return TURNS_IF_UNKNOWN if turns is None else turns

    def runs(self, block: ir.Block, times: int = 1) -> Iterator[tuple[ir.Statement, int]]:
        """Every statement, with about how often it runs."""
        for s in block.statements:
            yield s, times
            repeats = self.turns(s) if isinstance(s, ir.Loop | ir.Parallel) else 1
            for inner in s.blocks:
                yield from self.runs(inner, times * repeats)

    def work(self, block: ir.Block) -> int:
        """Leaving aside the bytes that move."""
        return sum(work_of(s) * times for s, times in self.runs(block))

    def in_lanes(self, block: ir.Block, counter: ir.Value) -> int:
        """If each lane has its own value of a counter, and runs all the loops in the block."""
        total = 0
        for s in block.statements:
            inside = sum(self.in_lanes(inner, counter) for inner in s.blocks)
            if isinstance(s, ir.Loop | ir.Parallel):
                inside = self.turns(s) * (inside + 1)
            total += inside + work_of(s)
            if isinstance(s, ir.Access) and s.buffer.space in ("argument", "frame"):
                total += traffic(self.nest, [s], counter)
        return total

    def in_team(self, block: ir.Block, width: int) -> tuple[int, dict[ir.Parallel, int]]:
        """The least for a team, and the loops that it then shares, each with the lanes' axis."""
        total, shared = 0, dict[ir.Parallel, int]()
        for s in block.statements:
            parts = [self.in_team(inner, width) for inner in s.blocks]
            cost = sum(cost for cost, _ in parts)
            within = {loop: axis for _, loops in parts for loop, axis in loops.items()}
            if isinstance(s, ir.Loop | ir.Parallel):
                cost = self.turns(s) * (cost + width)
            if isinstance(s, ir.Parallel):
                axes = range(len(s.counters))[::-1]
                axis = min(axes, key=lambda axis: self._shared(s, axis, width))
                own = self._shared(s, axis, width)
                if not within or own <= cost:
                    cost, within = own, {s: axis}
            total += cost + width * work_of(s)
            shared |= within
        return total, shared

    def _shared(self, loop: ir.Parallel, axis: int, width: int) -> int:
        length = max(self.length(loop, axis), 1)
        slots = self.turns(loop) // length * -(-length // width) * width
        joining = JOIN * width * width.bit_length() * len(loop.carried)
        return slots * (self.in_lanes(loop.body, loop.counters[axis]) + 1) + joining


def work_of(s: ir.Statement) -> int:
    if isinstance(s, ir.Op):
        return OPERATIONS[s.name].cost if s.type.kind in "fc" else 0
    return 2 if isinstance(s, ir.Access) else 0
