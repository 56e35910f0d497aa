"""Through which arrays the turns of a serial loop may depend on each other, in one launch.

Nobody promised that they do not, so only a proof counts. What the loop carries in variables is
another matter, for `reductions`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from triga.compiler.analysis.meetings import Meetings
from triga.compiler.analysis.updates import Update
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import REDUCTIONS
from triga.compiler.ir.types import I64
from triga.compiler.signature import Layout


class Recurrences(NamedTuple):
    """Of one loop. If there are none of either kind, its turns may run in any order."""

    loop: ir.RegionId
    arrays: frozenset[ir.Buffer]
    # Those in which every turn has the same elements, each reached by one index and in no other
    # way. Such an element could as well be a variable.
    elements: frozenset[ir.Buffer]


class CountedLoop:
    """A `range` loop that cannot end early, outside all group kernels."""

    def __init__(self, loop: ir.Loop, counter: ir.Value, is_in_region: bool) -> None:
        self.loop, self.counter, self.is_in_region = loop, counter, is_in_region
        whole = ir.Block((loop,))
        self.varying, self.used = ir.definitions(whole), set(ir.uses(whole))
        own = {s.buffer for s in ir.find(whole, ir.Declare)}
        self.accesses = {s for s in ir.accesses(whole) if s.buffer not in own}
        self.written = {s.buffer for s in self.accesses if not isinstance(s, ir.Load)}

    def recurrences(
        self, walk: Walk, layouts: Sequence[Layout], atomic: Mapping[ir.Store, Update]
    ) -> Recurrences:
        _, low, high = walk.ranges.estimate(self.counter)
        counters, counts = [self.counter], [high - low + 1]
        in_other_turns = Meetings(walk, layouts, counters, counts, self.varying)
        # A further counter, which no index tells apart, makes any two accesses of different turns.
        ever = Meetings(walk, layouts, [*counters, ir.Variable(I64)], [*counts, 2], self.varying)
        unordered = self._unordered_updates(atomic)
        by_memory = defaultdict(list)
        for touch in walk.touches if self.written else ():
            if touch.access in self.accesses:
                by_memory[ever.memory(touch.access.buffer)].append(touch)

        arrays, elements = set[ir.Buffer](), set[ir.Buffer]()
        for write, other in _pairs(by_memory.values()):
            a, b = write.access, other.access
            if a.buffer in arrays or (a in unordered and unordered[a] == unordered.get(b)):
                continue
            is_fixed = all(ir.is_invariant(index, self.varying) for index in a.index)
            if is_fixed and (a.buffer, a.index) == (b.buffer, b.index):
                elements.add(a.buffer)
            elif self.loop.reductions is not None and a is b and isinstance(a, ir.Store):
                continue  # The loop was written as parallel, so any one of its stores may be kept.
            elif (ever if is_fixed else in_other_turns).may_meet(write, other):
                arrays.add(a.buffer)
        return Recurrences(self.loop.id, frozenset(arrays), frozenset(elements))

    def _unordered_updates(self, atomic: Mapping[ir.Store, Update]) -> dict[ir.Access, str]:
        """The accesses of atomics that come in no order anyway, by their operations."""
        names: dict[ir.Access, str] = {}
        for s in self.accesses if self.is_in_region else ():
            update = atomic.get(s) if isinstance(s, ir.Store) else None
            if isinstance(s, ir.Atomic) and s not in self.used and s.name in REDUCTIONS:
                names[s] = s.name
            elif (
                update and update.name in REDUCTIONS and update.owns_loads and not update.overwrites
            ):
                names |= dict.fromkeys([s, *update.loads], update.name)
        return names


def _pairs(groups: Collection[Sequence[Touch]]) -> Iterator[tuple[Touch, Touch]]:
    for group in groups:
        for write in group:
            if not isinstance(write.access, ir.Load):
                yield from ((write, other) for other in group)


def counted_loops(block: ir.Block, is_in_region: bool = False) -> Iterator[CountedLoop]:
    for s in block.statements:
        if isinstance(s, ir.Groups):
            continue
        is_counted = isinstance(s, ir.Loop) and s.head.yields == (ir.TRUE,) and not s.routine
        if is_counted and isinstance(s, ir.Loop) and s.span and not ir.contains(s, ir.Groups):
            yield CountedLoop(s, s.span.counter, is_in_region)
        for inner in s.blocks:
            yield from counted_loops(inner, is_in_region or isinstance(s, ir.Parallel))
