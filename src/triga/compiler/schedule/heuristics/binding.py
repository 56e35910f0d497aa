"""Proposes how each stage's iterations are bound to threads and lanes, or to groups and items."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from triga.compiler.analysis.variance import Variance
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.items import group_for
from triga.compiler.ir.operations import CALL, OPERATIONS
from triga.compiler.ir.types import F16
from triga.compiler.schedule import moves
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.cpu import sums_floats
from triga.compiler.schedule.heuristics.costs import work_of
from triga.compiler.schedule.moves import Move, Schedule
from triga.compiler.schedule.stage_nest import StageNest
from triga.compiler.signature import Options, Target
from triga.compiler.transform.checks import without_checks
from triga.compiler.transform.prune import prune
from triga.compiler.transform.stages import MOST_PIECES, is_small

MOST_CHUNKS, CHUNKS_IF_UNKNOWN = 1024, 128
# Roughly the operations that take as long as waking another thread does.
WORK_PER_CHUNK = 120_000
# A larger body gains too little from an unmasked copy to be compiled twice.
LARGEST_COPIED_BODY = 600
SHORTEST_STREAMED_ROW = 1536  # in bytes
LIGHT_WORK = 16

DEFAULT_GROUP_SIZE, GROUP_SIZES = 256, (64, 128, 256, 512)
BATCH, LARGEST_BATCHED_BODY = 4, 96
GROUPS_PER_UNIT = 12


def propose(
    nests: Sequence[StageNest], options: Options, target: Target, choices: Choices
) -> list[Schedule]:
    if target.has_groups:
        return [Schedule(nest, tuple(_on_a_gpu(nest, options, target, choices))) for nest in nests]
    vectors = _vectors([nest for nest in nests if not nest.has_lone_items], target)
    return [Schedule(nest, tuple(_on_a_cpu(nest, vectors, target, choices))) for nest in nests]


def _on_a_gpu(
    nest: StageNest, options: Options, target: Target, choices: Choices
) -> Iterator[Move]:
    largest = target.widest_group
    size = min(DEFAULT_GROUP_SIZE, largest)
    if loop := nest.loop:
        if nest.inner:
            size = group_for(nest.team, size)
        elif options.group_size:
            size = min(options.group_size, largest)
        else:
            size = choices.pick(loop.at, "group", size, [n for n in GROUP_SIZES if n <= largest])
        yield moves.Group(size)
        is_half = {s.type for s in ir.find(loop.body, ir.Load)} == {F16}  # twice as many in flight
        batch = (1 + is_half) * BATCH if all(map(_is_worth_batching, nest.inner or [loop])) else 1
        batches = (1, 2, 4, 8) if is_small(loop.body, LARGEST_COPIED_BODY) else ()
        if (batch := choices.pick(loop.at, "batch", batch, batches)) > 1:
            yield moves.Batch(batch)
    elif nest.stage.partials:
        yield moves.Group(size)
    if nest.needs_bounded_grid:
        yield moves.StrideGrid(min(MOST_PIECES, GROUPS_PER_UNIT * target.compute_units))


def _is_worth_batching(loop: ir.Parallel) -> bool:
    return is_small(loop.body, LARGEST_BATCHED_BODY) and not ir.contains(loop, ir.Loop, ir.Atomic)


def _on_a_cpu(nest: StageNest, vectors: Move, target: Target, choices: Choices) -> Iterator[Move]:
    if nest.stage.region:
        yield moves.Vectorise(1) if nest.has_lone_items else vectors
        most = CHUNKS_IF_UNKNOWN if nest.is_open_ended else MOST_CHUNKS
        if not nest.is_chain:
            yield moves.Chunk(1 if nest.is_coarse else WORK_PER_CHUNK, most)
    if loop := nest.loop:
        is_short = all(is_small(each.body, LARGEST_COPIED_BODY) for each in nest.inner or [loop])
        if choices.whether(loop.at, "peel", is_short or bool(nest.edges)):
            yield moves.Peel()
        sums = [inner for inner in nest.inner if sums_floats(inner)]
        varying = ir.varying_in(loop)  # ragged rows, as of a sparse matrix, are mostly short
        are_even = all(ir.is_invariant(n, varying) for inner in sums for n in inner.counts)
        if sums and (loop.is_chain or are_even) and all(map(_waits_for_its_sum, sums)):
            batch = choices.pick(loop.at, "batch", BATCH, (1, 2, 8))
            yield from [moves.Batch(batch)] * (batch > 1)
        stream = moves.Stream(target.cache_bytes * 5 // 2, SHORTEST_STREAMED_ROW)
        if is_short and stream.is_legal(nest, target) and choices.whether(loop.at, "stream", True):
            yield stream


def _waits_for_its_sum(loop: ir.Parallel) -> bool:
    """Whether an iteration has less to do than one addition takes."""
    work = sum(map(work_of, ir.walk(_unchecked(loop.body))))
    return work <= LIGHT_WORK and not ir.contains(loop, ir.Loop)


def _unchecked(body: ir.Block) -> ir.Block:
    """For a decision that regroups sums, so that a kernel's unchecked twin gets the same."""
    return prune(without_checks(body, set(ir.find(body, ir.Check))))


def _vectors(nests: Sequence[StageNest], target: Target) -> Move:
    """Lanes of four bytes, which doubles their number, if no wider value would fill a vector."""
    lane_bytes, walk_rows = 4, True
    regions = (each for nest in nests for outer in nest.stage.regions for each in _innermost(outer))
    for region in regions:
        seeds: dict[ir.Value, int | None] = (
            {region.counters[-1]: 1, **dict.fromkeys(region.carried)}
            if isinstance(region, ir.Parallel)
            else {region.counters[3]: 1}
        )
        body = _unchecked(region.body)
        variance = Variance(body, seeds)
        values = {*ir.definitions(body), *seeds} - _evenly_spaced_addresses(body, variance)
        varying = (value for value in values if variance.stride(value) is None)
        if any(value.type.itemsize == 8 for value in (*varying, *ir.find(body, ir.Collective))):
            lane_bytes = 8
        walk_rows = walk_rows and isinstance(region, ir.Parallel) and _walks_rows(body, variance)
    return moves.Vectorise(1 if walk_rows else target.vector_bytes // lane_bytes, lane_bytes)


def _evenly_spaced_addresses(body: ir.Block, variance: Variance) -> set[ir.Op]:
    """As of a column. The emitter works them out lane by lane, and needs no vector of them."""
    spaced: set[ir.Op] = set()
    for op in ir.find(body, ir.Op):
        is_linear = op.name in ("add", "sub") or (
            op.name == "mul" and any(map(variance.is_uniform, op.args))
        )
        if is_linear and all(arg in spaced or variance.stride(arg) is not None for arg in op.args):
            spaced.add(op)
    users = (s for s in ir.walk(body) if s not in spaced and not isinstance(s, ir.Load))
    data = (s.operands[-1:] if isinstance(s, ir.Store) else s.operands for s in users)
    return spaced.difference(*data)


def _innermost(region: ir.Region) -> list[ir.Region]:
    return list(ir.regions(region.body)) or [region]


def _walks_rows(body: ir.Block, variance: Variance) -> bool:
    """Whether each iteration only reads along a ragged row of its own, as a sparse product does.

    In a vector, lanes would wait for the longest row, and gather what one alone reads in order.
    """
    loops = ir.find(body, ir.Loop)
    if not any(loop.span and variance.stride(loop.span.start) is None for loop in loops):
        return False
    inner = {s for loop in loops for s in ir.walk(loop.body)}
    gathers = sum(isinstance(s, ir.Load) and variance.stride(s.index[0]) is None for s in inner)
    work = [s.name for s in inner if isinstance(s, ir.Op) and s.type.kind == "f"]
    return 0 < gathers >= len(work) and all(OPERATIONS[name].cost < CALL for name in work)
