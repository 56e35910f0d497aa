"""Stages as functions of one chunk of the work, written for one lane of a vector.

The only trace of vectors here is the input `lane()`. Whatever depends on it, the emitter widens.
A loop is cut into chunks by its shape and its work alone, never by the number of threads, so its
sums come out the same however many there are.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

from triga.compiler.analysis.variance import Variance
from triga.compiler.analysis.walk import Extent
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.operations import CALL, OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.lower.barriers import LANE, cut_at_barriers
from triga.compiler.lower.collectives import Collectives
from triga.compiler.transform.checks import without_checks
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import combine
from triga.compiler.transform.stages import Stage, is_small, product, unravel

CHUNK = ir.input_("chunk")
# Whether this launch's arrays are too large for the cache, so that outputs had better bypass it.
STREAMING = ir.input_("streaming")

MOST_CHUNKS, CHUNKS_IF_UNKNOWN = 1024, 128
# Roughly the operations that take as long as waking another thread does.
WORK_PER_CHUNK = 120_000
# A larger body gains too little from an unmasked copy to be compiled twice.
LARGEST_COPIED_BODY = 600


def has_lone_items(stage: Stage) -> bool:
    """Groups of one item are plain scalar code, each a piece of work for one thread."""
    return isinstance(stage.region, ir.Groups) and stage.region.size == (1, 1, 1)


def is_scalar(stages: list[Stage]) -> bool:
    """Whether a kernel runs without vectors."""
    regions = [stage.region for stage in stages if stage.region]
    return any(map(has_lone_items, stages)) or (bool(regions) and all(map(_walks_rows, regions)))


def _walks_rows(region: ir.Region) -> bool:
    """Whether each iteration only reads along a ragged row of its own, as a sparse product does.

    In a vector, lanes would wait for the longest row, and gather what one alone reads in order.
    """
    if not isinstance(region, ir.Parallel):
        return False
    body = _unchecked(region.body)
    variance = Variance(body, {region.counters[-1]: 1, **dict.fromkeys(region.carried)})
    loops = ir.find(body, ir.Loop)
    if not any(loop.span and variance.stride(loop.span.start) is None for loop in loops):
        return False
    inner = {s for loop in loops for s in ir.walk(loop.body)}
    gathers = sum(isinstance(s, ir.Load) and variance.stride(s.index[0]) is None for s in inner)
    work = [s.name for s in inner if isinstance(s, ir.Op) and s.type.kind == "f"]
    return 0 < gathers >= len(work) and all(OPERATIONS[name].cost < CALL for name in work)


def count_chunks(stage: Stage, extent: Extent | None) -> int:
    if extent is None:
        return 0
    iterations = math.prod(extent.counts)
    if has_lone_items(stage):
        return min(iterations, MOST_CHUNKS)
    most = MOST_CHUNKS if extent.is_exact else CHUNKS_IF_UNKNOWN
    return max(1, min(iterations * extent.work // WORK_PER_CHUNK, iterations, most))


def lane_bytes(stages: list[Stage]) -> int:
    """Four, which doubles the lanes, if no wider value would fill a vector. Else eight."""
    for region in filter(None, (stage.region for stage in stages)):
        seeds: dict[ir.Value, int | None] = {ir.input_("local_id", 0): 1}
        if isinstance(region, ir.Parallel):
            seeds = {region.counters[-1]: 1, **dict.fromkeys(region.carried)}
        body = _unchecked(region.body)  # so a checked twin has the same lanes
        variance = Variance(body, seeds)
        for value in (*ir.definitions(body), *seeds):
            if value.type.itemsize == 8 and variance.stride(value) is None:
                return 8
        if any(s.type.itemsize == 8 for s in ir.find(body, ir.Collective)):
            return 8
    return 4


def _unchecked(block: ir.Block) -> ir.Block:
    return prune(without_checks(block, set(ir.find(block, ir.Check))))


def schedule(stage: Stage, lanes: int) -> ir.Block:
    region = stage.region
    copy = _Alone() if has_lone_items(stage) else _PerLane(lanes)
    build = copy.build
    if region is None:
        if stage.partials:
            build.at = stage.body.statements[0].at
            copy.bind(stage.partials.totals, stage.partials.gather(build, 0, 1))
        return copy.run(stage.body)
    copy.inline(stage.body)
    build.at = region.at
    if isinstance(region, ir.Groups):
        counts = [ir.input_("num_groups", d) for d in (2, 1, 0)]
        body = Collectives(region.size, "c").expand(region.body)

        def run_group(group: ir.Value, _: Values) -> None:
            copy.bind([ir.input_("group_id", d) for d in (2, 1, 0)], unravel(build, group, counts))
            if isinstance(copy, _Alone):
                copy.inline(body)
            else:
                cut_at_barriers(body, region.size, lanes, copy)

        first, last = _share(copy, product(build, counts), stage)
        build.for_(first, last, 1, (), run_group)
    else:
        assert isinstance(copy, _PerLane)
        shares = _LoopNest(copy, region).emit(stage)
        if stage.partials:
            stage.partials.store(build, CHUNK, _across_lanes(copy, region, shares))
    return build.draft.close()


def _share(copy: Rewriter, total: ir.Value, stage: Stage) -> list[ir.Value]:
    """Where this chunk's part of some units of work starts and stops."""
    build = copy.build
    ends = CHUNK, build.op("add", CHUNK, 1)
    return [build.op("quot", build.op("mul", total, end), stage.pieces) for end in ends]


def _across_lanes(copy: _PerLane, loop: ir.Parallel, shares: Values) -> Values:
    build = copy.build
    buffers = [ir.Buffer("lanes", "local", share.type, copy.lanes) for share in shares]
    for buffer, share in zip(buffers, shares, strict=True):
        build.store(buffer, [copy.lane], share)

    def turn(lane: ir.Value, so_far: Values) -> Values:
        return combine(build, loop.reductions, so_far, [build.load(b, lane) for b in buffers])

    return build.for_(0, copy.lanes, 1, loop.initial, turn)


class _Alone(Rewriter):
    """An item that is a whole group has nobody to wait for."""

    def rewrite(self, s: ir.Statement) -> Values:
        return () if isinstance(s, ir.Barrier) else super().rewrite(s)


class _PerLane(Rewriter):
    """Gives each lane its own column of every private array."""

    def __init__(self, lanes: int) -> None:
        super().__init__()
        self.lanes = lanes
        self.lane = LANE if lanes > 1 else ir.ZERO
        self.shortcuts: dict[ir.Statement, ir.Value] = {}
        self._widened = cache(lambda old: replace(old, space="local", size=old.size * lanes))

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self._widened(old) if old.space == "private" else old

    def index(self, access: ir.Access) -> Values:
        (position,) = self.values(access.index)
        is_private = access.buffer.space == "private"
        return [
            self.build.multiply_add(position, self.lanes, self.lane) if is_private else position
        ]

    def rewrite(self, s: ir.Statement) -> Values:
        if s in self.shortcuts:
            return [self.value(self.shortcuts[s])]
        return () if isinstance(s, ir.Declare) else super().rewrite(s)


class _LoopNest:
    """Rows of vectors. Along a row, a fast body takes each run of whole vectors in which no index
    wraps around or is clamped, and a general, masked one takes the rest."""

    def __init__(self, copy: _PerLane, loop: ir.Parallel) -> None:
        self.copy, self.build, self.loop, self.lanes = copy, copy.build, loop, copy.lanes
        *self.outer, self.inner = copy.values(loop.counts)
        self.inside = ir.definitions(loop.body) | set(loop.carried)
        self.variance = Variance(loop.body, {loop.counters[-1]: 1, **dict.fromkeys(loop.carried)})
        self.late: set[ir.Value] = set(loop.carried)  # what is not known before a row starts
        for s in ir.walk(loop.body):
            if not (isinstance(s, ir.Op) and s.type == I64 and self.late.isdisjoint(s.args)):
                self.late.update(s.defined, ir.bound_inside(s))

    def emit(self, stage: Stage) -> Values:
        build = self.build
        output = self._streamed_output()
        slack = build.op("mul", STREAMING, self.lanes - 1) if output else ir.ZERO
        per_row = build.op("max", build.ceil_div(build.op("add", self.inner, slack), self.lanes), 1)
        first, last = _share(self.copy, build.op("mul", per_row, product(build, self.outer)), stage)

        def row(number: ir.Value, values: Values) -> Values:
            self.copy.bind(self.loop.counters[:-1], unravel(build, number, self.outer))
            before = build.op("mul", number, per_row)
            # Only aligned vectors can bypass the cache, so the first may start before the row.
            back: ir.Value = ir.ZERO
            if output:
                origin = ir.input_("address", output.buffer.number)
                place = build.op("add", origin, self._at_start(output.index[0]))
                back = build.op("neg", build.op("and", place, slack))
            start, stop = (
                build.multiply_add(
                    build.op("max", build.op("sub", end, before), 0), self.lanes, back
                )
                for end in (first, last)
            )
            return self._row(start, build.op("min", stop, self.inner), values)

        if not self.outer:
            return row(ir.ZERO, self.loop.initial)
        rows = (
            build.op("quot", end, per_row)
            for end in (first, build.op("add", last, build.op("sub", per_row, 1)))
        )
        return build.for_(next(rows), next(rows), 1, self.loop.initial, row)

    def _streamed_output(self) -> ir.Store | None:
        """A store that fills the rows of an array which the loop never reads. Loops with
        reductions have none, as their sums must not depend on where an array happens to lie."""
        body = self.loop.body
        if self.loop.carried or not is_small(body, LARGEST_COPIED_BODY):
            return None
        read = {s.buffer.number for s in ir.find(body, ir.Load, ir.Atomic)}
        stores = (s for s in body.statements if isinstance(s, ir.Store))
        outputs = (
            s for s in stores if s.buffer.space == "argument" and s.buffer.number not in read
        )
        return next((s for s in outputs if self.slope(s.index[0]) == 1), None)

    def _iterate(self, base: ir.Value, values: Values) -> Values:
        counter = self.build.op("add", base, self.copy.lane)
        self.copy.bind((self.loop.counters[-1], *self.loop.carried), [counter, *values])
        yields = self.copy.inline(self.loop.body)
        self.build.at = self.loop.at
        return yields

    def _masked(self, base: ir.Value, stop: ir.Value, values: Values) -> Values:
        build, counter = self.build, self.build.op("add", base, self.copy.lane)
        exists = build.op("and", build.op("le", 0, counter), build.op("lt", counter, stop))
        return self.build.if_(exists, lambda: self._iterate(base, values), lambda: values)

    def _row(self, start: ir.Value, stop: ir.Value, values: Values) -> Values:
        build, lanes = self.build, self.lanes
        shortcuts, lowest, end = self._plain_stretch(stop)
        if not shortcuts and not is_small(self.loop.body, LARGEST_COPIED_BODY):
            if (known(self.inner) or 1) % lanes == 0:  # no vector is ever partly filled
                return build.for_(start, stop, lanes, values, self._iterate)
            return build.for_(
                start, stop, lanes, values, lambda at, so_far: self._masked(at, stop, so_far)
            )
        base, *carried = variables = [ir.Variable(value.type) for value in (start, *values)]
        with build.inside(Draft(repeats=True)) as head:
            going_on = build.op("lt", base, stop)
            with build.inside(Draft()) as body:
                room = build.op(
                    "select", build.op("le", lowest, base), build.op("sub", end, base), 0
                )
                after = build.op("add", base, build.op("and", build.op("max", room, 0), -lanes))
                self.copy.shortcuts = shortcuts
                so_far = build.for_(base, after, lanes, carried, self._iterate)
                self.copy.shortcuts = {}
                yields = [build.op("add", after, lanes), *self._masked(after, stop, so_far)]
        return build.loop(
            None, variables, [start, *values], head.close([going_on]), body.close(yields)
        )[1:]

    def _plain_stretch(
        self, stop: ir.Value
    ) -> tuple[dict[ir.Statement, ir.Value], ir.Value, ir.Value]:
        """The wraps and clamps of the inner counter, and the stretch in which they do nothing."""
        build = self.build
        shortcuts: dict[ir.Statement, ir.Value] = {}
        lowest: ir.Value = ir.ZERO
        for op in ir.find(self.loop.body, ir.Op):
            is_mask = (
                op.name == "and" and (known(op.args[1]) or 1) & (known(op.args[1]) or 1) + 1 == 0
            )
            is_wrap = op.name in ("mod", "rem", "rem32", "wrap") or (is_mask and known(op.args[1]))
            is_floor, is_ceiling = op.name in ("max", "larger"), op.name in ("min", "smaller")
            if op.type != I64 or not (is_wrap or is_floor or is_ceiling):
                continue
            index, bound = op.args if is_wrap or self.slope(op.args[0]) else op.args[::-1]
            if (self.slope(index), self.slope(bound)) != (1, 0):
                continue
            shortcuts[op] = index
            offset, limit = self._at_start(index), self._at_start(bound)
            # Sums of these must not wrap around, so anything huge leaves no stretch at all.
            for each in (offset, limit):
                is_modest = build.op("eq", build.op("shr", build.op("add", each, 2**60), 61), 0)
                stop = build.op("select", is_modest, stop, 0)
            if not is_ceiling:
                lowest = build.op("max", lowest, build.op("sub", limit if is_floor else 0, offset))
            if not is_floor:
                past = build.op("add", limit, int(is_ceiling or is_mask))
                stop = build.op("min", stop, build.op("sub", past, offset))
        return shortcuts, lowest, stop

    def slope(self, value: ir.Value) -> int | None:
        return None if value in self.late else self.variance.stride(value)

    def _at_start(self, value: ir.Value) -> ir.Value:
        if value is self.loop.counters[-1]:
            return ir.ZERO
        if isinstance(value, ir.Op) and value in self.inside:
            return self.build.op(value.name, *map(self._at_start, value.args), type=value.type)
        return self.copy.value(value)
