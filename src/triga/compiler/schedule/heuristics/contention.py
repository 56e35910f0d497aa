"""When a CPU's threads should update copies of an array, and not the array itself."""

from __future__ import annotations

import math

from triga.compiler.ir import nodes as ir
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.costs import Costs
from triga.compiler.schedule.loops.nest import LoopNest, Proposal
from triga.compiler.schedule.loops.privatise import GAP, Privatise, capacity, type_of_copy
from triga.compiler.schedule.loops.sizes import Sizes

SHARES = (1, 2, 4, 8, 16, 32, 64, 128)
FEWEST_UPDATES = 1 << 15  # which take a third of a millisecond as atomics
UPDATES_FOR_EACH_ELEMENT = 4  # of all the copies, which must be cleared and read
ATOMIC = 100  # additions that take as long as an atomic, if other cores want its line too
# The choice must not follow the real number of threads, as the grouping of sums follows it.
THREADS = 32
WORK_FOR_LANES = 24  # beside each update, from which on vectors make up for taking them apart


def privatise(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop, names = nest.loop, nest.accumulators
    shapes = {a: range(len(nest.variant.strides[a.number])) for a in names}
    lengths = {a: math.prod(sizes.extent(a, axis) for axis in shapes[a]) + GAP for a in names}

    def fits(array: ir.Buffer, shares: int) -> bool:
        room = capacity(len(names), type_of_copy(array, names[array]))
        return shares * lengths[array] <= room

    arrays = tuple(array for array in names if fits(array, 1))
    if not arrays or not Privatise(arrays, 1, True).is_legal(nest):
        return None
    legal = [shares for shares in SHARES if all(fits(array, shares) for array in arrays)]
    costs = Costs(nest, sizes)
    runs = costs.runs(loop.body)
    each = sum(times for s, times in runs if isinstance(s, ir.Atomic) and s.buffer in arrays)
    updates, size = each * costs.iterations, sum(map(lengths.__getitem__, arrays))
    shares = max((n for n in legal if n * size * UPDATES_FOR_EACH_ELEMENT <= updates), default=0)
    work, saved = costs.work(loop.body), ATOMIC * each
    is_faster = work * THREADS < (work + saved) * min(shares, costs.iterations) and work < 4 * saved
    is_many = None not in costs.counts and updates >= FEWEST_UPDATES
    if not choices.whether(loop.at, "privatise", is_many and is_faster):
        return None
    shares = choices.pick(loop.at, "copies", shares or legal[:2][-1], legal)
    move, is_heavy = Privatise(arrays, shares, False), work >= WORK_FOR_LANES * each
    if not move.is_legal(nest) or choices.whether(
        loop.at, "updates in lanes", is_heavy and not nest.inner
    ):
        move = Privatise(arrays, shares, True)
    return Proposal(move, "many updates fall on each element")
