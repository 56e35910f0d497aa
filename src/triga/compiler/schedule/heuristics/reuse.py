"""When a GPU's group, or one of its items, should share the accesses of several iterations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.items import SUBGROUP
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.types import BOOL, F16
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.heuristics.binding import BATCH, LARGEST_BATCHED_BODY
from triga.compiler.schedule.heuristics.costs import traffic
from triga.compiler.schedule.loops import tiles
from triga.compiler.schedule.loops.contract import SIDE, Contract, Contraction, contraction
from triga.compiler.schedule.loops.local_transpose import LocalTranspose
from triga.compiler.schedule.loops.local_updates import UpdateLocally, local_updates
from triga.compiler.schedule.loops.march import MARCHING_ITEMS, March
from triga.compiler.schedule.loops.nest import LoopNest, Proposal
from triga.compiler.schedule.loops.runs import Runs
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.schedule.loops.tiles import ITEMS
from triga.compiler.schedule.loops.unroll import Unroll
from triga.compiler.signature import WIDEST_ACCESS
from triga.compiler.transform.stages import is_small

LARGEST_BODY = 450  # operations. One that is larger needs the registers for itself
LEAST_WORK = 2**20  # iterations or turns, below which the launch itself takes most of the time
MOST_KEPT = 200  # registers, from one step of a march to the next
MOST_UNROLLED = 16  # turns of one loop
FEWEST_CONTENDED = 2**17  # updates
FEWEST_IN_RUNS = 2**18  # iterations, below which a GPU would be short of items
GPU_LINE_BYTES = 128
MOST_HELD = 160  # registers, for the sums and the factors of one turn of a contraction
REGISTERS_FOR_TWO = 128  # groups on a compute unit

Tiling = TypeVar("Tiling", Contract, March, LocalTranspose, UpdateLocally)


def runs(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    """Loads of two bytes are too small to keep a GPU's memory busy."""
    loop, counter = nest.loop, nest.loop.counters[-1]
    moving = [s for s in nest.accesses if nest.strides.distance(s, counter) != 0]
    halves = [s.buffer for s in moving if s.buffer.type == F16 and s.buffer.space == "argument"]
    if not (halves and Runs(1).is_legal(nest) and is_small(loop.body, LARGEST_BATCHED_BODY)):
        return None
    widest = max(s.buffer.type.itemsize for s in moving)
    length = min(WIDEST_ACCESS // F16.itemsize, 2 * WIDEST_ACCESS // widest)
    is_stream = all(
        nest.strides.distance(s, counter) == 1
        and (isinstance(s, ir.Load) or counter in s.index)
        and s.buffer.space == "argument"
        and nest.variant.alignments[s.buffer.number] == WIDEST_ACCESS
        for s in moving
    )
    counts = _counts(nest, sizes)
    pays = is_stream and counts[-1] >= 8 * length and math.prod(counts) >= FEWEST_IN_RUNS
    length = choices.pick(loop.at, "run", length if pays else 1, (1, 2, 4, 8, 16))
    return Proposal(Runs(length), "its elements are narrow") if length > 1 else None


def contract(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    if not (_is_candidate(nest) and ir.find(nest.loop.body, ir.Loop, ir.Parallel)):
        return None
    nest = nest.serial
    pairs = itertools.combinations(reversed(range(len(nest.loop.counts))), 2)
    if not (found := next(filter(None, (contraction(nest, *pair) for pair in pairs)), None)):
        return None
    counters = nest.loop.counters
    stores, axes = ir.find(nest.loop.body, ir.Store), sorted({*found.factors.values()})[::-1]
    across, down = sorted(axes, key=lambda axis: traffic(nest, stores, counters[axis]))
    counts, turns = _counts(nest, sizes), sizes.turns(found.span) or 0

    moves = _contractions(nest, found, Contract(down, across, 8, 8, 16), counts, turns)
    if not (move := next((move for move in moves if move.is_legal(nest)), None)):
        return None
    loads = ir.find(found.loop.body, ir.Load)
    short, long = sorted(axes, key=counts.__getitem__)
    # With few rows or columns there is little to share, but a tile also turns its factors round.
    own = [load for load in loads if nest.strides.slope(load, counters[long]) != 0]
    is_turned = traffic(nest, own, found.span.counter) < traffic(nest, own, counters[long])
    pays = (
        all(any(nest.strides.slope(load, counters[axis]) == 0 for axis in axes) for load in loads)
        and len(ir.find(nest.loop.body, ir.Loop)) == 1
        and turns >= 2
        and (counts[short] >= 8 or (is_turned and turns >= 64))
        and counts[down] * counts[across] >= ITEMS
        and math.prod(counts) * turns >= 4 * LEAST_WORK
        and 4 * _groups(counts, move.lengths) >= nest.target.compute_units
    )
    if not choices.whether(nest.loop.at, "contract", pays):
        return None
    sides = (1, 2, 4, 8)
    move = _varied(move, nest, choices, rows=sides, columns=sides, depth=(4, 8, 16, 32))
    # Such a patch needs only a few more registers than leave room for two groups.
    needed = move.rows * move.columns * _words(found.loop.carried)
    if 32 < needed <= 64 and _words(found.factors) == 2:
        move = replace(move, registers=REGISTERS_FOR_TWO)
    return Proposal(move, f"each load of the inner loop serves all of axis {down} or axis {across}")


def _contractions(
    nest: LoopNest, found: Contraction, move: Contract, counts: list[int], turns: int
) -> Iterable[Contract]:
    """From the largest patch that fits the registers, the extents and the device, downwards."""
    words, work = _words(found.loop.carried), _work(found.loop.body)
    rest = _work(nest.loop.body) - work
    while True:
        patch = move.rows * move.columns
        is_starved = 2 * _groups(counts, move.lengths) < 3 * nest.target.compute_units
        held = patch * words + sum(move.patch[a] * _words([f]) for f, a in found.factors.items())
        is_heavy = held > MOST_HELD or patch * work > 512 or patch * rest > 4096
        overhanging = [a for a, n in move.lengths.items() if n > SIDE and 2 * counts[a] <= n]
        if patch == 1 or not (overhanging or is_heavy or (is_starved and patch > 4)):
            depths = sorted((16, 8, 4), key=lambda n: -n if 2 * n <= turns else n)
            yield from (replace(move, depth=depth) for depth in depths)
        if patch == 1:
            return
        axis = max(overhanging or (move.down, move.across), key=move.patch.__getitem__)
        rows, columns = (move.patch[a] // (1 + (a == axis)) for a in (move.down, move.across))
        move = replace(move, rows=rows, columns=columns)


def transpose(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop = nest.loop
    if len(loop.counts) < 2 or not _is_candidate(nest):
        return None
    axes, early = range(len(loop.counts))[::-1], tiles.early_loads(nest)
    others = [s for s in nest.accesses if s not in early]
    across = min(axes, key=lambda axis: traffic(nest, others, loop.counters[axis]))
    moves = (LocalTranspose(down, across, 32) for down in axes if down != across)
    move = max(moves, key=lambda move: len(move.staged(nest)))
    if not move.is_legal(nest):
        return None
    counts, staged = _counts(nest, sizes), move.staged(nest)
    shortest = min(counts[move.down], counts[across])
    covered = _groups(counts, {move.down: move.side, across: move.side}) * move.side**2
    pays = (
        counts[across] >= move.side
        and math.prod(counts) >= LEAST_WORK
        and 3 * covered <= 5 * math.prod(counts)
        and not ir.find(loop.body, ir.Loop, ir.Parallel)
    )
    if not choices.whether(loop.at, "transpose", pays):
        return None
    # Narrow elements need a larger tile to keep as many bytes in flight.
    if _words(early) == 1 and shortest >= 256 and is_small(loop.body, 32):
        move = replace(move, side=64) if replace(move, side=64).is_legal(nest) else move
    names = ", ".join(dict.fromkeys(load.buffer.name for load in staged))
    why = f"memory lies along axis {move.down} for {names}, and along axis {across} for the rest"
    return Proposal(_varied(move, nest, choices, side=(16, 32, 64)), why)


def unroll(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    """For short loops that slide over an array, so that neighbours load the same elements."""
    if not ir.find(nest.loop.body, ir.Loop, ir.Parallel) or _work(nest.loop.body) > LARGEST_BODY:
        return None
    body, slope = nest.serial.loop.body, nest.serial.strides.slope
    loops, loads = ir.find(body, ir.Loop), ir.find(body, ir.Load)
    moving = [i for s in loads for i in s.index if any(slope(i, c) for c in nest.loop.counters)]
    if not any(slope(index, s.span.counter) for index in moving for s in loops if s.span):
        return None
    turns, copies = [], dict.fromkeys(ir.walk(body), 1)
    for loop in loops:
        count = loop.span and sizes.exact_turns(loop.span)
        if count is None or not 0 < count <= MOST_UNROLLED:
            return None
        turns.append((loop.id, int(count)))
        copies |= {s: copies[s] * int(count) for s in ir.walk(loop.body)}
    work = sum(copies[s] * _work(ir.Block((s,))) for s in copies if not s.blocks)
    if work > 4 * LARGEST_BODY or not (move := Unroll(tuple(turns))).is_legal(nest):
        return None
    fits = sum(copies[s] * _words([s]) for s in loads) <= MOST_KEPT
    is_large = math.prod(_counts(nest, sizes)) >= LEAST_WORK
    if choices.whether(nest.loop.at, "unroll", fits and is_large):
        return Proposal(move, "neighbouring iterations can then share their loads")
    return None


def march(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    loop, last = nest.loop, len(nest.loop.counts) - 1
    if not last or not _is_candidate(nest):
        return None
    downs = (max({*range(last)} - {along}, default=None) for along in range(last))
    moves = [March(along, down, 8, 1, 1, MARCHING_ITEMS) for along, down in enumerate(downs)]
    windows = {move: move.windows(nest) for move in moves if move.is_legal(nest)}
    saved = {move: sum(len(window) - 1 for window in own) for move, own in windows.items()}
    if not any(saved.values()):
        return None
    first = max(saved, key=saved.__getitem__)
    counts, units = _counts(nest, sizes), nest.target.compute_units
    reach, is_flat = max(map(max, windows[first])), first.along == last - 1
    move = _with_patch(first, nest, counts[last], is_flat)
    while not is_flat and move.steps < min(4 * reach, 32):  # to make up for filling the windows
        if _groups(counts, move.lengths(nest)) < 64 * units:
            break
        move = replace(move, steps=2 * move.steps)
    # Without it, a batch of rows and the cache serve a stencil that is small, or flat and short.
    pays = (
        saved[first] >= 4
        and (reach > BATCH or not is_flat or 3 * len(nest.accesses) > LARGEST_BATCHED_BODY)
        and not ir.find(loop.body, ir.Loop, ir.Parallel)
        and _kept(move, nest) <= MOST_KEPT
        and counts[last] >= 64
        and counts[move.along] >= 8
        and (move.down is None or counts[move.down] >= 8)
        and math.prod(counts) >= LEAST_WORK
        and _groups(counts, move.lengths(nest)) >= 2 * units
    )
    if not choices.whether(loop.at, "march", pays):
        return None
    sides, steps, widths = (1, 2, 4), (4, 8, 16, 32, 64), (16, 32, 64, 128)
    move = _varied(move, nest, choices, steps=steps, rows=sides, columns=sides, width=widths)
    start, size = _start_of_output(nest)
    if move.columns * size < WIDEST_ACCESS:  # wider rows lose little on the lines at their ends
        move = replace(move, margin=start % (GPU_LINE_BYTES // size) // move.columns * move.columns)
    return Proposal(move, f"that saves {saved[first]} loads in each iteration")


def _with_patch(move: March, nest: LoopNest, length: int, is_flat: bool) -> March:
    """Columns, if one access takes them all and none are left over. Then rows, if there is room."""
    start, size = _start_of_output(nest)
    wide = (s for s in tiles.early_loads(nest) if nest.strides.distance(s, nest.loop.counters[-1]))
    alignment = min((nest.variant.alignments[s.buffer.number] for s in wide), default=1)
    for columns in (4, 2):
        is_aligned = is_flat or (start % columns == 0 and alignment >= columns * size)
        is_even = columns * size <= WIDEST_ACCESS and is_aligned and length % columns == 0
        if is_even and _kept(wider := replace(move, columns=columns), nest) <= MOST_KEPT:
            move = wider
            break
    if move.down is None:
        return move
    move = replace(move, width=32)
    taller = replace(move, rows=2)
    return taller if move.columns * size < WIDEST_ACCESS and _kept(taller, nest) <= 48 else move


def _kept(move: March, nest: LoopNest) -> int:
    """The registers that hold elements from one step to the next."""
    windows = move.windows(nest)
    return sum((max(w) or move.is_fixed(nest, w)) * _words([w[0][0].load]) for w in windows)


def _start_of_output(nest: LoopNest) -> tuple[int, int]:
    """The column at which the loop's first store starts, and the size of its elements."""
    counter = nest.loop.counters[-1]
    for access in (*ir.find(nest.loop.body, ir.Store), *nest.accesses):
        for terms, offset in map(form_of, access.index):
            if terms == {(counter, 1)}:
                return offset, access.buffer.type.itemsize
    return 0, WIDEST_ACCESS


def update_locally(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    """For updates that go where the data say, in an array that fits."""
    loop = nest.loop
    if not (ir.contains(loop, ir.Atomic) and _is_candidate(nest)):
        return None
    counts, move, updates = _counts(nest, sizes), UpdateLocally((), 1, ITEMS, 1, 1), 0
    inner = ir.find(nest.serial.loop.body, ir.Loop)
    turns = math.prod(sizes.turns(s.span) or 1 for s in inner if s.span)
    for array, own in local_updates(nest).items():
        if any(nest.strides.distance(s, loop.counters[-1]) is None for s in own):
            extents = (sizes.extent(array, axis) for axis in range(len(own[0].index)))
            size = _power_of_two(math.prod(extents), 32, 2**15)
            if (larger := replace(move, sizes=(*move.sizes, (array, size)))).is_legal(nest):
                move, updates = larger, updates + len(own) * turns
    if not move.sizes:
        return None
    elements, iterations = sum(size for _, size in move.sizes), math.prod(counts)
    # Long enough to make up for handing in a copy, and longer if that leaves enough groups.
    length, units = ITEMS, nest.target.compute_units
    while length < 2**14 and not inner:
        if length * updates >= 2 * elements and iterations < 16 * length * units:
            break
        length *= 4
    pays = (
        iterations * updates >= max(FEWEST_CONTENDED, 64 * elements)
        and length * updates >= 2 * elements
        and counts[-1] >= ITEMS // 2
    )
    if not choices.whether(loop.at, "local updates", pays):
        return None
    columns = _power_of_two(counts[-1], ITEMS, length) if len(counts) > 1 else length
    move = replace(move, rows=length // columns, columns=columns, batch=min(columns // ITEMS, 4))
    replicated = replace(move, replicas=_power_of_two(1024 // elements, 1, SUBGROUP))
    move = replicated if replicated.is_legal(nest) else move
    lengths = [ITEMS << n for n in range(0, 9, 2)]
    move = _varied(move, nest, choices, batch=(1, 2, 4, 8), columns=lengths, replicas=(1, 4, 32))
    return Proposal(move, "many updates meet in few elements")


def _is_candidate(nest: LoopNest) -> bool:
    return tiles.can_tile(nest) and _work(nest.loop.body) <= LARGEST_BODY


def _varied(move: Tiling, nest: LoopNest, choices: Choices, **among: Iterable[int]) -> Tiling:
    """With some of its fields as they were chosen, among the values that leave it legal."""
    for field, values in among.items():
        changes: dict[int, Any] = {value: {field: value} for value in values}
        legal = [value for value in changes if replace(move, **changes[value]).is_legal(nest)]
        picked = choices.pick(nest.loop.at, f"tile {field}", getattr(move, field), legal)
        move = replace(move, **changes.get(picked, {}))
    return move


def _counts(nest: LoopNest, sizes: Sizes) -> list[int]:
    """One that only the data bound counts as zero, so that no move seems to pay."""
    return [sizes.of(count) or 0 for count in nest.loop.counts]


def _groups(counts: list[int], lengths: dict[int, int]) -> int:
    return math.prod(-(-count // lengths.get(axis, 1)) for axis, count in enumerate(counts))


def _power_of_two(count: int, least: int, most: int) -> int:
    """The first that holds a count. It is found by comparing, as the count may be a formula."""
    while least < most and least < count:
        least *= 2
    return least


def _words(values: Iterable[ir.Value]) -> int:
    return sum(-(-value.type.itemsize // 4) for value in values)


def _work(block: ir.Block) -> int:
    """Of the code, whatever its loops' turns. It is the same with and without checks."""
    ops = (op for op in ir.find(block, ir.Op) if op.type != BOOL)
    return len(ir.accesses(block)) + sum(OPERATIONS[op.name].cost for op in ops)
