"""When a CPU should go through a loop in another order than row by row."""

from __future__ import annotations

from collections import defaultdict

from triga.compiler.analysis.branchless import greatest, least
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.costs import LINE_BYTES, SECOND_CACHE_BYTES, Costs
from triga.compiler.schedule.loops.cache_transpose import CacheTranspose, stageable
from triga.compiler.schedule.loops.nest import LoopNest, Proposal
from triga.compiler.schedule.loops.short_rows import ShortRows
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.schedule.loops.strips import Strips

MOST_STAGED = 4
SHORTEST_SIDE = 16  # of a loop that is worth tiling
# A core's share of all the caches, on a processor that has many cores.
SHARED_CACHE_BYTES = 4 << 20
HEAVY_WORK = 160  # in one iteration, which hides the wait for memory
FEWEST_IN_SHORT_ROWS = 1 << 13  # iterations


def transpose(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop, distance = nest.loop, nest.strides.distance
    *others, last = loop.counters

    def is_crossed(access: ir.Access, counter: ir.Value) -> bool:
        """Whether each lane takes a line of its own, of which the next row wants more."""
        along, across = distance(access, last), distance(access, counter)
        size = access.buffer.type.itemsize
        return bool(along and across and across * size < LINE_BYTES <= along * size)

    crossed = [[s for s in nest.accesses if is_crossed(s, counter)] for counter in others]
    if nest.inner or not any(crossed):
        return None
    axis = max(range(len(others)), key=lambda axis: len(crossed[axis]))
    staged = tuple(load for load in stageable(nest) if load in crossed[axis])[:MOST_STAGED]
    costs, size = Costs(nest, sizes), sum(s.buffer.type.itemsize for s in crossed[axis])
    is_large = costs.iterations * size > SECOND_CACHE_BYTES
    rows, columns = costs.counts[axis] or 0, costs.counts[-1] or 0
    pays = is_large and rows > 1 and columns >= SHORTEST_SIDE
    staged = staged if not pays or rows >= SHORTEST_SIDE else ()
    if not choices.whether(loop.at, "transpose", pays and not ir.find(loop.body, ir.Loop)):
        return None
    # Tall tiles read long runs. What is not staged must find all its lines in the cache again.
    # Checks limit what is staged, and they must not change how a sum is grouped.
    is_tall = staged and not any(value.type.kind in "fc" for value in loop.carried)
    height = choices.pick(loop.at, "tile rows", 256 if is_tall else 32, (4, 32, 64, 128, 256))
    width = 64 if is_tall and sum(load.type.itemsize for load in staged) <= 8 else 32
    width = 256 if pays and rows < SHORTEST_SIDE else width
    width = choices.pick(loop.at, "tile columns", width, (4, 16, 32, 64))
    why = f"`{crossed[axis][0].buffer.name}` lies along axis {axis}, and the lanes along the last"
    staged = staged[: 2 if any(load.type.itemsize > 8 for load in staged) else None]
    return Proposal(CacheTranspose(axis, height, width, staged), why)


def strips(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop = nest.loop
    if len(loop.counts) < 3 or nest.inner:
        return None
    planes: dict[ir.Buffer, set[int]] = defaultdict(set)
    for access in nest.accesses:
        moving = (index for index in access.index if nest.strides.slope(index, loop.counters[-3]))
        planes[access.buffer].update(form_of(index).offset for index in moving)
    # The bytes that one column of a row keeps in the cache, from its first use to its last.
    deep = sum(len(each) * array.type.itemsize for array, each in planes.items() if len(each) > 1)
    if not deep:
        return None
    costs = Costs(nest, sizes)
    *_, depth, height, width = (count or 0 for count in costs.counts)
    rows = next((n for n in (64, 32) if 2 * n * width * deep <= SECOND_CACHE_BYTES), 16)
    is_large = height * width * deep > SHARED_CACHE_BYTES and height >= 2 * rows and depth >= 4
    pays = is_large and width >= 64 and costs.work(loop.body) < HEAVY_WORK
    if not choices.whether(loop.at, "strips", pays):
        return None
    move = Strips(choices.pick(loop.at, "strip rows", rows, (3, 8, 16, 32, 64)))
    return Proposal(move, "the planes of the stencil would leave the cache")


def short_rows(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop = nest.loop
    if not ShortRows(0).is_legal(nest):
        return None
    costs = Costs(nest, sizes)
    *counts, width = (count or 0 for count in costs.counts)
    widest = max([4, *(access.buffer.type.itemsize for access in nest.accesses)])
    lanes = nest.target.vector_bytes // min(widest, 8)
    spare = least(costs.iterations - FEWEST_IN_SHORT_ROWS, greatest(*counts) - SHORTEST_SIDE)
    if not choices.whether(loop.at, "short rows", 0 < width < min(lanes, 8) and spare >= 0):
        return None
    axis = max((n for n, count in enumerate(counts) if count >= SHORTEST_SIDE), default=0)
    return Proposal(ShortRows(axis), "a row would not fill a vector")
