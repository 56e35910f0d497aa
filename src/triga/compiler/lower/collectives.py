"""Collectives, from local memory and barriers, or from warp shuffles where the device has them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from triga.compiler.ir import nodes as ir
from triga.compiler.ir import operations
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.items import SUBGROUP, flat_id, place_in
from triga.compiler.ir.operations import OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL, U32, U64, Type, unsigned
from triga.compiler.signature import Target, Triple
from triga.compiler.transform.reductions import combine


class Collectives:
    """Emits them for one stage. Each ends with a barrier, so all can share their scratch memory."""

    def __init__(self, size: Triple, target: Target) -> None:
        self.size, self.items = size, math.prod(size)
        self.has_warps = target.has_shuffles and self.items % SUBGROUP == 0
        self.is_serial = not target.has_groups
        self._scratch = cache(lambda type, size, _: ir.Buffer("exchange", "local", type, size))

    def expand(self, block: ir.Block) -> ir.Block:
        return Rewriter(rule=self._spell_out).run(block) if ir.find(block, ir.Collective) else block

    def _spell_out(self, copy: Rewriter, s: ir.Statement) -> Values | None:
        if not isinstance(s, ir.Collective):
            return None
        if s.name.startswith("scan."):
            return [self.scan(copy.build, s.name.removeprefix("scan."), copy.value(s.args[0]))]
        if s.name in ("broadcast", "shuffle", "ballot", "match"):
            return [getattr(self, s.name)(copy.build, *copy.values(s.args))]
        return self.reduce(copy.build, [s.name], copy.values(s.args))

    def _buffers(self, values: Values, size: int) -> list[ir.Buffer]:
        return [self._scratch(value.type, size, n) for n, value in enumerate(values)]

    def _publish(self, build: Builder, values: Values) -> list[ir.Buffer]:
        buffers = self._buffers(values, self.items)
        _store(build, buffers, flat_id(build, self.size), values)
        build.barrier()
        return buffers

    def reduce_teams(
        self, build: Builder, names: Sequence[str], values: Values, team: ir.Team
    ) -> Values:
        """Over the items of each team, which all get the very same totals."""
        if team.width > SUBGROUP:
            return self.reduce(build, names, values)
        *_, first = place_in(team, build, flat_id(build, self.size))
        if self.has_warps and team.spacing == 1:
            values = self._butterfly(build, names, values, team.width)
            is_symmetric = all(name in OPERATIONS and OPERATIONS[name].commutes for name in names)
            return values if is_symmetric else [self.shuffle(build, v, first) for v in values]
        buffers = self._publish(build, values)

        def turn(lane: ir.Value, so_far: Values) -> Values:
            shares = _load(build, buffers, build.multiply_add(lane, team.spacing, first))
            return combine(build, names, so_far, shares)

        totals = build.for_(1, team.width, 1, _load(build, buffers, first), turn)
        build.barrier()
        return totals

    def _butterfly(
        self, build: Builder, names: Sequence[str], values: Values, width: int
    ) -> Values:
        for level in reversed(range(width.bit_length() - 1)):
            partner = build.op("xor", flat_id(build, self.size), 1 << level)
            values = combine(
                build, names, values, [self.shuffle(build, v, partner) for v in values]
            )
        return values

    def reduce(self, build: Builder, names: Sequence[str], values: Values) -> Values:
        item, starts = flat_id(build, self.size), min(self.items, SUBGROUP)

        def fold(first: ir.Value, stop: int, step: int) -> Values:
            def turn(at: ir.Value, so_far: Values) -> Values:
                return combine(build, names, so_far, _load(build, buffers, at))

            second = build.op("add", first, step)
            return build.for_(second, stop, step, _load(build, buffers, first), turn)

        if self.has_warps:
            values = self._butterfly(build, names, values, SUBGROUP)
            buffers = self._publish_for_warp(build, values, lane=0)
            totals = fold(ir.ZERO, self.items // SUBGROUP, 1)
        else:
            buffers = self._publish(build, values)
            is_start = build.op("lt", item, starts)
            build.if_(
                is_start, lambda: _store(build, buffers, item, fold(item, self.items, starts))
            )
            build.barrier()
            is_first = build.op("eq", item, 0)
            build.if_(is_first, lambda: _store(build, buffers, ir.ZERO, fold(ir.ZERO, starts, 1)))
            build.barrier()
            totals = _load(build, buffers, ir.ZERO)
        build.barrier()
        return totals

    def _publish_for_warp(self, build: Builder, values: Values, lane: int) -> list[ir.Buffer]:
        item, buffers = flat_id(build, self.size), self._buffers(values, self.items // SUBGROUP)
        speaks = build.op("eq", build.op("mod", item, SUBGROUP), lane)
        build.if_(speaks, lambda: _store(build, buffers, build.op("quot", item, SUBGROUP), values))
        build.barrier()
        return buffers

    def scan(self, build: Builder, name: str, value: ir.Value) -> ir.Value:
        """Scan runs of items, then join to each the totals of the runs before its own."""
        item, zero = flat_id(build, self.size), operations.identity(name, value.type)
        length = self.items if self.is_serial else SUBGROUP
        if self.has_warps:
            for distance in (1, 2, 4, 8, 16):
                below = self.shuffle(build, value, build.op("sub", item, distance))
                exists = build.op("le", distance, build.op("mod", item, SUBGROUP))
                value = build.op("select", exists, build.op(name, below, value), value)
            (buffer,), spacing = self._publish_for_warp(build, [value], lane=SUBGROUP - 1), 1
        else:
            (buffer,), spacing = self._publish(build, [value]), length

            def accumulate(at: ir.Value, so_far: Values) -> Values:
                total = build.op(name, so_far[0], build.load(buffer, at))
                build.store(buffer, [at], total)
                return [total]

            def scan_run() -> None:
                first = ir.ZERO if length >= self.items else build.op("mul", item, length)
                stop = build.op("min", build.op("add", first, length), self.items)
                build.for_(first, stop, 1, [zero], accumulate)

            build.if_(build.op("lt", item, -(-self.items // length)), scan_run)
            build.barrier()
            value = build.load(buffer, item)
        if length < self.items:
            own = build.op("quot", item, length)

            def add_if_earlier(run: ir.Value, so_far: Values) -> Values:
                total = build.load(buffer, build.multiply_add(run, spacing, spacing - 1))
                term = build.op("select", build.op("lt", run, own), total, zero)
                return [build.op(name, so_far[0], term)]

            # Every item takes all the turns, as a loop of a known length needs fewer registers.
            (before,) = build.for_(0, (self.items - 1) // length, 1, [zero], add_if_earlier)
            value = build.op(name, before, value)
        build.barrier()
        return value

    def broadcast(self, build: Builder, value: ir.Value, source: ir.Value) -> ir.Value:
        (buffer,) = self._publish(build, [value])
        # An item that has failed may ask for anything.
        result = build.load(buffer, build.op("max", build.op("min", source, self.items - 1), 0))
        build.barrier()
        return result

    def shuffle(self, build: Builder, value: ir.Value, lane: ir.Value) -> ir.Value:
        lane = build.op("and", lane, SUBGROUP - 1)
        if not self.has_warps:
            first = build.op("and", flat_id(build, self.size), -SUBGROUP)
            return self.broadcast(build, value, build.op("add", first, lane))
        type: Type = value.type
        if type in (U32, U64):
            return build.collective("shuffle", value, lane)
        bits = value if type == BOOL else build.op("bitcast", value, type=unsigned(type))
        moved = build.collective(
            "shuffle", build.cast(bits, U64 if type.itemsize > 4 else U32), lane
        )
        if type == BOOL:
            return build.op("ne", moved, 0)
        return build.op("bitcast", build.cast(moved, unsigned(type)), type=type)

    def ballot(self, build: Builder, flag: ir.Value) -> ir.Value:
        if self.has_warps:
            return build.collective("ballot", flag, type=U32)
        item = flat_id(build, self.size)
        lane, first = build.op("and", item, SUBGROUP - 1), build.op("and", item, -SUBGROUP)
        (buffer,) = self._publish(
            build, [build.op("shl", build.cast(flag, U32), build.cast(lane, U32))]
        )

        def gather() -> None:
            stop = build.op("min", build.op("add", item, SUBGROUP), self.items)
            (bits,) = build.for_(
                *(item, stop, 1, [ir.constant(0, U32)]),
                lambda at, so_far: [build.op("or", so_far[0], build.load(buffer, at))],
            )
            build.store(buffer, [item], bits)

        build.if_(build.op("eq", lane, 0), gather)
        build.barrier()
        result = build.load(buffer, first)
        build.barrier()
        return result

    def match(self, build: Builder, value: ir.Value) -> ir.Value:
        if self.has_warps:
            return self._match_in_warp(build, value)
        first = build.op("and", flat_id(build, self.size), -SUBGROUP)
        value = build.cast(value, unsigned(value.type))
        (buffer,) = self._publish(build, [value])

        def compare(lane: ir.Value, so_far: Values) -> Values:
            at = build.op("add", first, lane)
            exists = build.op("lt", at, self.items) if self.items % SUBGROUP else ir.TRUE
            other = build.load(buffer, build.op("select", exists, at, first))
            same = build.cast(build.op("and", exists, build.op("eq", other, value)), U32)
            return [build.op("or", so_far[0], build.op("shl", same, build.cast(lane, U32)))]

        (peers,) = build.for_(0, SUBGROUP, 1, [ir.constant(0, U32)], compare)
        build.barrier()
        return peers

    def _match_in_warp(self, build: Builder, value: ir.Value) -> ir.Value:
        """The instruction takes a turn for each distinct value, so a byte goes by its bits."""
        bits = build.cast(value, U64 if value.type.itemsize > 4 else U32)
        if value.type.itemsize > 1:
            return build.collective("match", bits, type=U32)
        peers: ir.Value = ir.constant(-1, U32)
        for place in range(1 if value.type == BOOL else 8):
            peers = build.op(
                "and", peers, build.collective("agree", bits, ir.constant(1 << place, U32))
            )
        return peers


def _load(build: Builder, buffers: Sequence[ir.Buffer], at: ir.Value) -> Values:
    return [build.load(buffer, at) for buffer in buffers]


def _store(build: Builder, buffers: Sequence[ir.Buffer], at: ir.Value, values: Values) -> None:
    for buffer, value in zip(buffers, values, strict=True):
        build.store(buffer, [at], value)
