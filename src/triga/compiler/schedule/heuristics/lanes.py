"""Which loop of a nest gets the lanes: the one along which memory lies."""

from __future__ import annotations

from collections.abc import Iterable

from triga.compiler.ir import nodes as ir
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.loops.nest import LoopNest, Proposal
from triga.compiler.schedule.loops.order import Reorder
from triga.compiler.schedule.loops.sizes import Sizes

LINE_BYTES = 64
SHORTEST_ROW = 8  # that is worth giving the lanes to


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


def reorder(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop = nest.loop
    axes = range(len(loop.counters))
    if len(axes) < 2:
        return None
    costs = [traffic(nest, nest.accesses, counter) for counter in loop.counters]
    better = (axis for axis in axes[::-1] if costs[axis] < costs[-1])
    long = (
        axis for axis in better if (sizes.of(loop.counts[axis]) or SHORTEST_ROW) >= SHORTEST_ROW
    )
    last = choices.pick(loop.at, "lanes", min(long, key=costs.__getitem__, default=axes[-1]), axes)
    if last == axes[-1]:
        return None

    def reach(axis: int) -> int:
        return sum(nest.strides.distance(s, loop.counters[axis]) or 0 for s in nest.accesses)

    others = sorted((axis for axis in axes if axis != last), key=reach, reverse=True)
    why = f"lanes along axis {last} move {costs[last]} bytes each, and along the last {costs[-1]}"
    return Proposal(Reorder((*others, last)), why)
