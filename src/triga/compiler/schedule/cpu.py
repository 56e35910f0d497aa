"""Stages as functions of one chunk of the work, written for one lane of a vector.

The only trace of vectors here is the input `lane()`. Whatever depends on it, the emitter widens.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

from triga.compiler.analysis.branchless import greatest, least
from triga.compiler.analysis.walk import Extent
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.items import with_local_ids
from triga.compiler.ir.operations import identity
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.lower.barriers import LANE, cut_at_barriers
from triga.compiler.lower.collectives import Collectives
from triga.compiler.schedule.moves import Batch, Chunk, Peel, Schedule, Stream, Vectorise
from triga.compiler.signature import Target
from triga.compiler.transform.reductions import combine
from triga.compiler.transform.serialise import as_serial
from triga.compiler.transform.stages import Stage

LINE_BYTES = 64
_WORTH_ALIGNING = 24  # vectors in a row
CHUNK = ir.input_("chunk")
# Whether this launch's arrays are too large for the cache, so that outputs had better bypass it.
STREAMING = ir.input_("streaming")


def count_chunks(schedule: Schedule, extent: Extent | None) -> int:
    if extent is None:
        return 0
    chunk, iterations = schedule.find(Chunk) or Chunk(1, most=1), math.prod(extent.counts)
    return greatest(least(iterations * extent.work // chunk.work, iterations, chunk.most), 1)


def sums_floats(loop: ir.Parallel) -> bool:
    """And has no other reductions."""
    return {*loop.reductions} == {"add"} and all(value.type.kind == "f" for value in loop.carried)


def code(schedule: Schedule, target: Target) -> ir.Block:
    stage, region = schedule.nest.stage, schedule.nest.stage.region
    lanes = (schedule.find(Vectorise) or Vectorise(1)).lanes
    copy = _Alone() if schedule.nest.has_lone_items else _PerLane(lanes)
    if schedule.nest.inner:
        copy = _AroundLanes(schedule, lanes)
    build = copy.build
    if region is None:
        if stage.partials:
            build.at = stage.body.statements[0].at
            copy.bind(stage.partials.totals, stage.partials.gather(build, 0, 1))
        return copy.run(stage.body)
    copy.inline(stage.body)
    build.at = region.at
    if isinstance(region, ir.Groups):
        stage.branch(copy, lambda one: _groups(copy, one, lanes, target))
    else:
        assert isinstance(copy, _PerLane)
        shares = stage.branch(copy, lambda one: _Rows(copy, schedule.of_version(one)).emit())
        if stage.partials:
            stage.partials.store(build, CHUNK, _across_lanes(copy, region, region.initial, shares))
    return build.draft.close()


def _groups(copy: Rewriter, stage: Stage, lanes: int, target: Target) -> Values:
    build, region = copy.build, stage.region
    assert isinstance(region, ir.Groups)
    counts = copy.values(region.counts)[::-1]
    body = Collectives(region.size, target).expand(with_local_ids(region))

    def run_group(group: ir.Value, _: Values) -> None:
        copy.bind(region.counters[2::-1], unravel(build, group, counts))
        if isinstance(copy, _Alone):
            copy.inline(body)
        else:
            cut_at_barriers(body, region.size, lanes, copy)

    first, last = _share(copy, product(build, counts), stage)
    return build.for_(first, last, 1, (), run_group)


def _share(copy: Rewriter, total: ir.Value, stage: Stage) -> list[ir.Value]:
    """Where this chunk's part of some units of work starts and stops."""
    build = copy.build
    ends = CHUNK, build.op("add", CHUNK, 1)
    return [build.op("quot", build.op("mul", total, end), stage.pieces) for end in ends]


def _across_lanes(copy: _PerLane, loop: ir.Parallel, initial: Values, shares: Values) -> Values:
    build = copy.build
    if copy.lanes == 1:
        return combine(build, loop.reductions, initial, shares)
    buffers = [ir.Buffer("lanes", "local", share.type, copy.lanes) for share in shares]
    for buffer, share in zip(buffers, shares, strict=True):
        build.store(buffer, [copy.lane], share)

    def turn(lane: ir.Value, so_far: Values) -> Values:
        return combine(build, loop.reductions, so_far, [build.load(b, lane) for b in buffers])

    return build.for_(0, copy.lanes, 1, initial, turn) if shares else ()


class _Alone(Rewriter):
    """An item that is a whole group has nobody to wait for."""

    def rewrite(self, s: ir.Statement) -> Values:
        return () if isinstance(s, ir.Barrier) else super().rewrite(s)


class _PerLane(Rewriter):
    """Gives each lane its own column of every private array, but those of the code `around` it."""

    def __init__(self, lanes: int, around: _PerLane | None = None) -> None:
        super().__init__(around.build if around else None)
        self.lanes, self.around = lanes, around
        self.mapping = around.mapping if around else {}
        self.declared: set[ir.Buffer] = set()
        self.lane = LANE if lanes > 1 else ir.ZERO
        self.shortcuts: dict[ir.Statement, ir.Value] = {}
        self._widened = cache(lambda old: replace(old, space="local", size=old.size * lanes))

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        if self.around and old not in self.declared:
            return self.around.buffer(old)
        return self._widened(old) if old.space == "private" else old

    def index(self, access: ir.Access) -> Values:
        (position,) = self.values(access.index)
        is_private = access.buffer.space == "private"
        is_private &= not self.around or access.buffer in self.declared
        return [
            self.build.multiply_add(position, self.lanes, self.lane) if is_private else position
        ]

    def rewrite(self, s: ir.Statement) -> Values:
        if s in self.shortcuts:
            return [self.value(self.shortcuts[s])]
        if isinstance(s, ir.Declare):
            self.declared.add(s.buffer)
            return ()
        return super().rewrite(s)


class _AroundLanes(_PerLane):
    """Scalar code, in which each inner parallel loop runs in vectors of `width` lanes."""

    def __init__(self, schedule: Schedule, width: int) -> None:
        super().__init__(1)
        self.schedule, self.width = schedule, width

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Atomic) and self.width > 1:  # or else each lane would make it
            self.build.if_(
                self.build.op("eq", LANE, 0), lambda: super(_AroundLanes, self).rewrite(s)[:0]
            )
            return [ir.constant(0, s.type)]  # which nothing reads
        return super().rewrite(s)

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        build, count = self.build, self.value(loop.counts[-1])
        outer = self.schedule.nest.loop
        is_ragged = outer and not ir.is_invariant(loop.counts[-1], ir.definitions(outer.body))
        if not (is_ragged and loop.carried) or ir.find(loop.body, ir.Declare, ir.Atomic):
            return self._in_vectors(loop)
        # Joining the lanes' results would take longer than a short row does.
        is_short = build.op("lt", count, 2 * self.width)
        return build.if_(
            is_short, lambda: self.rewrite(as_serial(loop)), lambda: self._in_vectors(loop)
        )

    def _in_vectors(self, loop: ir.Parallel) -> Values:
        copy = _PerLane(self.width, around=self)
        pairs = zip(loop.reductions, loop.carried, strict=True)
        own = replace(loop, initial=tuple(identity(name, value.type) for name, value in pairs))
        shares = _Rows(copy, self.schedule.of_version(Stage(ir.Block(), own))).emit_all()
        return _across_lanes(copy, loop, self.values(loop.initial), shares)


class _Rows:
    """Rows of vectors. If they are peeled, a fast body takes each run of whole vectors in which no
    index wraps around or is clamped, and a general, masked one takes the rest."""

    def __init__(self, copy: _PerLane, schedule: Schedule) -> None:
        loop = schedule.nest.loop
        assert loop is not None
        self.copy, self.build, self.loop, self.lanes = copy, copy.build, loop, copy.lanes
        self.schedule, self.inside = schedule, ir.definitions(loop.body)
        *self.outer, self.inner = copy.values(loop.counts)
        self.output = schedule.nest.output if schedule.find(Stream) else None

    def emit(self) -> Values:
        build, stage = self.build, self.schedule.nest.stage
        is_long = build.op("le", _WORTH_ALIGNING * self.lanes, self.inner)
        aligns = build.op("select", is_long, 1, STREAMING) if self.output else ir.ZERO
        slack = build.op("mul", aligns, self.lanes - 1)
        per_row = build.op("max", build.ceil_div(build.op("add", self.inner, slack), self.lanes), 1)
        first, last = _share(self.copy, build.op("mul", per_row, product(build, self.outer)), stage)

        def row(number: ir.Value, values: Values) -> Values:
            self.copy.bind(self.loop.counters[:-1], unravel(build, number, self.outer))
            before = build.op("mul", number, per_row)
            # Aligned stores are faster, and only they can bypass the cache. So the first vector may
            # start before the row.
            back = build.op("neg", build.op("and", self._output_address(), slack))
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

    def emit_all(self) -> Values:
        """Every row whole, for a loop that one thread runs alone."""
        build = self.build

        def row(number: ir.Value, values: Values) -> Values:
            self.copy.bind(self.loop.counters[:-1], unravel(build, number, self.outer))
            start: ir.Value = ir.ZERO
            if (batch := self.schedule.find(Batch)) and sums_floats(self.loop):
                start, values = self._in_batches(batch.count, values)
            is_whole = (known(self.inner) or 1) % self.lanes == 0
            if self.schedule.nest.edges or is_whole or not self.schedule.find(Peel):
                return self._row(start, self.inner, values)
            end = build.op("and", self.inner, -self.lanes)
            values = build.for_(start, end, self.lanes, values, self._iterate)
            return self._masked(end, self.inner, values)

        return build.for_(0, product(build, self.outer), 1, self.loop.initial, row)

    def _in_batches(self, count: int, values: Values) -> tuple[ir.Value, Values]:
        """Each vector of a batch has sums of its own. Gives where the batches end, too.

        The vectors come from distant parts of the row, since memory is quicker for several streams.
        """
        build, size = self.build, len(values)
        part = build.op("mul", build.op("quot", self.inner, count * self.lanes), self.lanes)
        end = build.op("mul", part, count)

        def turn(base: ir.Value, sums: Values) -> Values:
            starts = (build.multiply_add(part, n, base) for n in range(count))
            own = (self._iterate(at, sums[n * size :][:size]) for n, at in enumerate(starts))
            return [value for each in own for value in each]

        sums = build.for_(0, part, self.lanes, [*values, *self.loop.initial * (count - 1)], turn)
        while len(sums) > size:
            sums = [
                *sums[2 * size :],
                *combine(build, self.loop.reductions, sums[:size], sums[size : 2 * size]),
            ]
        return end, sums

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
        is_peeled, edges = self.schedule.find(Peel), self.schedule.nest.edges
        # Whether no vector is ever partly filled.
        is_whole = (known(self.inner) or 1) % lanes == 0 and not self.output
        if is_whole and (
            not is_peeled or (self.copy.around and not edges) or self.schedule.nest.inner
        ):
            return build.for_(start, stop, lanes, values, self._iterate)
        if not is_peeled:
            return build.for_(
                start, stop, lanes, values, lambda at, so_far: self._masked(at, stop, so_far)
            )
        lowest, end = self._whole_lines(*self._plain_stretch(stop))
        base, *carried = variables = [ir.Variable(value.type) for value in (start, *values)]
        with build.inside(Draft(repeats=True)) as head:
            going_on = build.op("lt", base, stop)
            with build.inside(Draft()) as body:
                room = build.op(
                    "select", build.op("le", lowest, base), build.op("sub", end, base), 0
                )
                after = build.op("add", base, build.op("and", build.op("max", room, 0), -lanes))
                self.copy.shortcuts = {edge.op: edge.outcome or edge.operand for edge in edges}
                so_far = build.for_(base, after, lanes, carried, self._iterate)
                self.copy.shortcuts = {}
                yields = [build.op("add", after, lanes), *self._masked(after, stop, so_far)]
        return build.loop(
            None, variables, [start, *values], head.close([going_on]), body.close(yields)
        )[1:]

    def _plain_stretch(self, stop: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Where in this row the wraps and clamps of the inner counter do nothing."""
        build = self.build
        lowest: ir.Value = ir.ZERO
        for _, kind, index, bound, margin, _ in self.schedule.nest.edges:
            offset = self._at_start(index)
            limit = build.op("add", self._at_start(bound), margin if kind == "floor" else -margin)
            # Sums of these must not wrap around, so anything huge leaves no stretch at all.
            for each in (offset, limit):
                is_modest = build.op("eq", build.op("shr", build.op("add", each, 2**60), 61), 0)
                stop = build.op("select", is_modest, stop, 0)
            if index in self.loop.counters[:-1]:  # A whole row is at the edge, or none of it.
                pair = (limit, offset) if kind == "floor" else (offset, limit)
                stop = build.op("select", build.op("le", *pair), stop, 0)
                continue
            if kind != "ceiling":
                least = limit if kind == "floor" else 0
                lowest = build.op("max", lowest, build.op("sub", least, offset))
            if kind != "floor":
                past = build.op("add", limit, int(kind != "wrap"))
                stop = build.op("min", stop, build.op("sub", past, offset))
        return lowest, stop

    def _output_address(self) -> ir.Value:
        """Of this row's start, counted in elements."""
        if self.output is None:
            return ir.ZERO
        origin = ir.input_("address", self.output.buffer.number)
        return self.build.op("add", origin, self._at_start(self.output.index[0]))

    def _whole_lines(self, low: ir.Value, high: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Only the fast body streams. A line that both bodies wrote to would be very slow."""
        if self.output is None:
            return low, high
        build, address = self.build, self._output_address()
        slack = build.op("mul", STREAMING, LINE_BYTES // self.output.buffer.type.itemsize - 1)
        ahead = build.op("and", build.op("neg", build.op("add", address, low)), slack)
        behind = build.op("and", build.op("add", address, high), slack)
        return build.op("add", low, ahead), build.op("sub", high, behind)

    def _at_start(self, value: ir.Value) -> ir.Value:
        if value is self.loop.counters[-1]:
            return ir.ZERO
        if isinstance(value, ir.Op) and value in self.inside:
            return self.build.op(value.name, *map(self._at_start, value.args), type=value.type)
        return self.copy.value(value)
