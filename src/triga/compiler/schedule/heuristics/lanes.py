"""Which loop of a nest gets the lanes: the one along which memory lies, if it fills the device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection

from triga.compiler.analysis.branchless import greatest, least
from triga.compiler.analysis.launch import Variant
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.items import SUBGROUP
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.costs import Costs, traffic
from triga.compiler.schedule.loops.balance import Balance
from triga.compiler.schedule.loops.lanes import InnerLanes, OuterLanes, Serialise, Unnest
from triga.compiler.schedule.loops.nest import LoopNest, Proposal
from triga.compiler.schedule.loops.order import Reorder
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.schedule.loops.splitting import Split
from triga.compiler.signature import Target

SHORTEST_ROW = 8  # that is worth giving the lanes to
FEWEST_EXPOSED, FEWEST_FOR_A_LAUNCH = 16, 128  # iterations of a `range` nest
ITEMS_PER_UNIT = 2048  # that keep a GPU's memory busy
PIECES_FOR_THREADS = 64  # enough for a large CPU. Sums must not depend on the real number
TURNS_PER_ITEM = 8  # of a team, which make up for joining its reductions
WIDTHS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)
FEWEST_COUNTED, MOST_COUNTERS = 2**17, 2**17  # for a CPU's threads to count in copies
FEWEST_ABREAST = 512  # iterations, for teams that stand a subgroup to a group
LONG_ROW = 2**16  # that is worth a launch of its own
FEWEST_BALANCED = 2**21  # elements of ragged rows, which make up for the further launches

_IDLE = "the outer loop alone would leave much of the device idle"


def is_worth_exposing(loop: ir.Loop, sizes: Sizes, choices: Choices) -> bool:
    """A nest of a few turns is left exactly as it was written."""
    return choices.whether(loop.at, "parallel", _has_turns(loop, sizes, FEWEST_EXPOSED))


def is_worth_atomics(
    loop: ir.Loop,
    arrays: Collection[ir.Buffer],
    variant: Variant,
    target: Target,
    sizes: Sizes,
    choices: Choices,
) -> bool:
    """On a CPU they are slower than a serial loop, unless each thread can have its own copy."""
    axes = ((array, range(len(variant.strides[array.number]))) for array in arrays)
    elements = sum(math.prod(sizes.extent(array, axis) for axis in each) for array, each in axes)
    fewest = FEWEST_FOR_A_LAUNCH if target.has_groups else max(FEWEST_COUNTED, 32 * elements)
    pays = _has_turns(loop, sizes, fewest) and (target.has_groups or elements <= MOST_COUNTERS)
    return target.atomics64 and choices.whether(loop.at, "atomics", pays)


def is_worth_splitting(loop: ir.Loop, sizes: Sizes) -> bool:
    """Between devices."""
    is_bounded = loop.span is not None and sizes.turns(loop.span) is not None
    return is_bounded and _has_turns(loop, sizes, FEWEST_FOR_A_LAUNCH)


def _has_turns(loop: ir.Loop, sizes: Sizes, fewest: int) -> bool:
    """Whether the product of all the lengths in a nest may reach a number."""
    spans = [each.span for each in ir.find(ir.Block((loop,)), ir.Loop) if each.span]
    counts = [count for each in ir.find(loop.body, ir.Parallel) for count in each.counts]
    turns = 1
    for length in itertools.chain(map(sizes.turns, spans), map(sizes.of, counts)):
        if length is None:
            return True
        turns = least(turns * greatest(least(length, fewest), 1), fewest)
    return turns >= fewest


def serialise(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    """A `range` loop that is short had better stay in the serial code around it."""
    loop = nest.loop
    if not any(each.loop == loop.id for each in nest.variant.recurrences):
        return None
    costs = Costs(nest, sizes)
    if None in costs.counts:
        is_short, why = nest.is_repeated, "it is in a serial loop, and its length is in the data"
    else:
        inner = (costs.turns(s) for s in ir.find(loop.body, ir.Loop, ir.Parallel))
        is_short = costs.iterations * max(inner, default=1) < FEWEST_FOR_A_LAUNCH
        why = "it is too short for a launch of its own"
    if Serialise().is_legal(nest) and choices.whether(loop.at, "serial", is_short):
        return Proposal(Serialise(), why)
    return None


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


def split(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    """Where the outer loop is too short to fill the device, an inner one must help."""
    if not nest.inner or None in (costs := Costs(nest, sizes)).counts:
        return None
    loop, inner, target = nest.loop, nest.inner[0], nest.target
    along_inner = min(traffic(nest, ir.accesses(inner.body), each) for each in inner.counters)
    in_teams = along_inner < traffic(nest, ir.accesses(inner.body), loop.counters[-1])
    in_teams = in_teams or (not target.has_groups and (costs.counts[-1] or 0) < SHORTEST_ROW)
    if target.has_groups:
        wanted = target.compute_units * (16 if in_teams else 2 * ITEMS_PER_UNIT)
        enough, shortest = wanted // 8 if in_teams else wanted // 4, 4096 if in_teams else 16
    else:
        wanted = PIECES_FOR_THREADS * (1 if in_teams else 512)
        enough, shortest = wanted // 4, 16384 if in_teams else 256
    length, others = costs.length(inner, 0), costs.turns(inner) // max(costs.length(inner, 0), 1)
    while shortest > 1 and others > 1:
        shortest, others = shortest // 2, others // 2
    if target.has_groups and len(nest.inner) > 1 and not in_teams:
        enough = FEWEST_ABREAST  # as teams that stand abreast share all the inner loops
    room, is_across = 1 << (wanted - 1).bit_length(), target.has_groups and not in_teams
    if not Split(room, 1, is_across).is_legal(nest) or costs.iterations > room:
        return None
    starvation = least(enough - 1 - costs.iterations, length - 4 * shortest)
    pays = least(starvation, costs.iterations * costs.turns(inner) - LONG_ROW) >= 0
    if not choices.whether(loop.at, "split", pays):
        return None
    return Proposal(Split(room, shortest if starvation >= 0 else 1, is_across), _IDLE)


def unnest(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    if not Unnest().is_legal(nest):
        return None
    costs, target = Costs(nest, sizes), nest.target
    few = target.compute_units // 8 if target.has_groups else PIECES_FOR_THREADS // 8
    is_starved = max(map(costs.turns, nest.inner)) >= 4 * LONG_ROW and costs.iterations < few
    if choices.whether(nest.loop.at, "unnest", is_starved):
        return Proposal(Unnest(), _IDLE)
    return None


def place_lanes(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    """Every nest that still has inner parallel loops gets one of two moves."""
    if not nest.inner:
        return None
    loop, target, costs = nest.loop, nest.target, Costs(nest, sizes)
    width = _width(nest, costs)
    if target.has_groups:
        width = choices.pick(
            loop.at, "team", width, [n for n in WIDTHS if n <= widest_team(target)]
        )
    inner_cost, shared = costs.in_team(loop.body, width)
    outer_cost = costs.in_lanes(loop.body, loop.counters[-1])
    team = ir.Team(width)
    why = "memory lies along those" if inner_cost < outer_cost else _IDLE
    if target.has_groups:
        enough = target.compute_units * ITEMS_PER_UNIT // 4
        idleness = enough // 2 - 1 - costs.iterations
        breadth = least((costs.counts[-1] or 0) - SUBGROUP, costs.iterations - FEWEST_ABREAST)
        pays = width >= 4 and least(idleness, breadth) >= 0 and outer_cost < inner_cost
        if choices.whether(loop.at, "abreast", pays):
            team = ir.Team(min(width, 16, widest_team(target) // SUBGROUP or 1), SUBGROUP)
            inner_cost = least(inner_cost, outer_cost + costs.work(_around(nest)) * team.width)
        # With too few items, each takes as long as if there were enough.
        outer_cost *= greatest(costs.iterations, enough)
        inner_cost *= greatest(costs.iterations, enough // team.width)
    elif (row := costs.counts[-1]) and row < width:
        outer_cost = outer_cost * width // row
    move = InnerLanes(team, tuple((inner.id, axis) for inner, axis in shared.items()))
    if not move.is_legal(nest):
        return Proposal(OuterLanes(), "a team could not share the inner loops")
    if choices.whether(loop.at, "teams", inner_cost < outer_cost or _is_ragged(nest, costs)):
        return Proposal(move, why)
    return Proposal(OuterLanes(), "a team would be no quicker")


def _around(nest: LoopNest) -> ir.Block:
    """The code outside the inner parallel loops."""
    return ir.Block(tuple(s for s in nest.loop.body.statements if not ir.holds_region(s)))


def widest_team(target: Target) -> int:
    return min(target.widest_group, 1024 if target.has_shuffles else 256)


def _width(nest: LoopNest, costs: Costs) -> int:
    """Narrow teams spend less on joining, and wide ones keep fewer rows in the cache at once."""
    target, loops = nest.target, ir.find(nest.loop.body, ir.Parallel)
    if not target.has_groups:
        return target.vector_bytes // 8
    longest = max(costs.length(loop, axis) for loop in loops for axis in range(len(loop.counts)))
    # It is doubled while each item keeps enough turns, or while the device has items to spare.
    idle = (target.compute_units * ITEMS_PER_UNIT // 2 - 1) // greatest(costs.iterations, 1)
    width, doubled = 2, greatest(longest // (2 * TURNS_PER_ITEM), least(longest - 1, idle))
    while 2 * width <= widest_team(target) and width <= doubled:
        if width == 256 and len(nest.inner) == 1 and costs.iterations >= 1024:
            break
        width *= 2
    return width


def _is_ragged(nest: LoopNest, costs: Costs) -> bool:
    """Whether it is a large nest, on a GPU, in which some rows may be far longer than the rest."""
    inner = nest.inner[0]
    is_uneven = nest.target.has_groups and costs.sizes.of(inner.counts[0]) is None
    return is_uneven and costs.iterations * costs.turns(inner) >= FEWEST_BALANCED


def balance(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop = nest.loop
    if loop.team.width == 1 or ir.is_invariant(nest.inner[0].counts[0], nest.varying):
        return None
    if not Balance(1, 1, 1).is_legal(nest):
        return None
    costs = Costs(nest, sizes)
    if not choices.whether(loop.at, "balance", _is_ragged(nest, costs)):
        return None
    longest = loop.team.width * choices.pick(loop.at, "turns of a team", 32, [1, 16, 64])
    length = choices.pick(loop.at, "piece", 512, [3, 256, 1024, 2048])
    # Rounding each row up to whole pieces at most doubles their number.
    most, room = 2 * costs.iterations * costs.turns(nest.inner[0]) // min(longest, length), 2**12
    while room < min(most, 2**22):
        room *= 2
    return Proposal(Balance(longest, length, room), "the lengths of its rows are in the data")
