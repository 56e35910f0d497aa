"""Makes sums into elements as accurate as those into variables.

Atomics would add each term to the whole, and a float32 stops growing by ones at 2**24. So a sum
that all iterations make into one element becomes a reduction, which needs no atomic for each term.
Many sums into a small float32 array go to a float64 one, which is added to it after their region.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from triga.compiler.analysis.launch import WideSums
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.items import flat_id
from triga.compiler.ir.operations import identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import C128, F64, I64, Type, for_totals
from triga.compiler.signature import Target
from triga.compiler.transform.promote import promote

Element: TypeAlias = tuple[ir.Buffer, tuple[ir.Value, ...]]

# Each partial sum takes local memory on a GPU. Any further elements are left to their atomics.
_MOST_PARTS = 16


def gather_totals(block: ir.Block, summed: Collection[ir.Location], target: Target) -> ir.Block:
    """`summed` locates the atomics that may be put off until their region ends."""
    if not summed:
        return block
    gatherer = _Gatherer(summed, is_wide=target.float64 and target.atomics64)
    return promote(gatherer.run(block), only=gatherer.declared, reduction="add")


class _Gatherer(Rewriter):
    def __init__(self, summed: Collection[ir.Location], is_wide: bool) -> None:
        super().__init__()
        self.summed, self.is_wide = summed, is_wide
        self.declared: set[ir.Buffer] = set()
        self.partial_of: dict[ir.Statement, ir.Buffer] = {}

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Atomic) and s in self.partial_of:
            _add_to(self.build, self.partial_of[s], [ir.ZERO], self.value(s.args[0]))
            return [identity("add", s.type)]  # which nothing reads
        if isinstance(s, ir.Parallel) and (partials := self._plan(s)):
            self._start(partials.values())
            padded = replace(s, reductions=(*s.reductions, *["add"] * len(partials)))
            results = super().rewrite(padded)
            self._finish(s, partials)
            return results
        if isinstance(s, ir.Groups) and (partials := self._plan(s)):
            self._groups(s, partials)
            return ()
        return super().rewrite(s)

    def _plan(self, region: ir.Region) -> dict[Element, ir.Buffer]:
        """A private partial sum for each element."""
        partials: dict[Element, ir.Buffer] = {}
        used, varying = set(ir.uses(region.body)), ir.varying_in(region)
        in_tests = {s for loop in ir.find(region.body, ir.Loop) for s in ir.walk(loop.head)}
        parts = 0
        for s in ir.find(region.body, ir.Atomic):
            is_sum = s.at in self.summed and s.name == "add" and s not in used and s not in in_tests
            if not (is_sum and all(ir.is_invariant(position, varying) for position in s.index)):
                continue
            if (element := (s.buffer, s.index)) not in partials and parts < _MOST_PARTS:
                partials[element] = ir.Buffer("total", "private", for_totals(s.type), 1)
                parts += 2 if s.type.kind == "c" else 1
            if element in partials:
                self.partial_of[s] = partials[element]
        self.declared.update(partials.values())
        return partials

    def _start(self, sums: Collection[ir.Buffer]) -> None:
        for buffer in sums:
            if buffer.space == "private":
                self.build.declare(buffer)
            self.build.store(buffer, [ir.ZERO], identity("add", buffer.type))

    def _groups(self, groups: ir.Groups, partials: dict[Element, ir.Buffer]) -> None:
        """Each group adds up its items' sums, and adds that to a total of double precision."""
        build, totals = self.build, {}
        for element, own in partials.items():
            type = _wide(own.type) if self.is_wide else own.type
            totals[element] = ir.Buffer("total", "frame", type, 1)
        self._start(totals.values())
        counts, counters = tuple(self.values(groups.counts)), self.fresh(groups.counters)
        with build.inside(Draft(repeats=True)) as body:
            self._start(partials.values())
            self.inline(groups.body)
            build.at = groups.at
            shares = [build.collective("add", build.load(p, ir.ZERO)) for p in partials.values()]

            def hand_in() -> None:
                for total, share in zip(totals.values(), shares, strict=True):
                    build.atomic("add", total, [ir.ZERO], build.cast(share, total.type))

            build.if_(build.op("eq", flat_id(build, groups.size, counters[3:]), 0), hand_in)
        build.emit(replace(groups, counters=counters, counts=counts, body=body.close()))
        self._finish(groups, totals)

    def _finish(self, region: ir.Region, totals: dict[Element, ir.Buffer]) -> None:
        build, inside = self.build, ir.definitions(region.body)
        build.at = region.at

        def again(value: ir.Value) -> ir.Value:
            if isinstance(value, ir.Op) and value in inside:
                return build.op(value.name, *map(again, value.args), type=value.type)
            return self.value(value)

        for (buffer, index), total in totals.items():
            _hand_over(build, buffer, [*map(again, index)], build.load(total, ir.ZERO))


def widen_sums(block: ir.Block, widened: Collection[WideSums], target: Target) -> ir.Block:
    is_possible = target.float64 and target.atomics64
    return _Widener(widened).run(block) if widened and is_possible else block


class _Widener(Rewriter):
    def __init__(self, widened: Collection[WideSums]) -> None:
        super().__init__()
        self.wide = {
            sums: ir.Buffer("sums", "frame", _wide(sums.array.type), len(sums.addresses))
            for sums in sorted(widened, key=lambda sums: sums.array.number)
        }
        self.open: dict[ir.Buffer, WideSums] = {}  # of the region that is being copied

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Atomic) and (sums := self.open.get(s.buffer)):
            self._add(sums, self.index(s)[0], self.value(s.args[0]))
            return [identity("add", s.type)]  # which nothing reads
        if self.open or not isinstance(s, ir.Parallel | ir.Groups):
            return super().rewrite(s)
        atomic = {update.buffer for update in ir.find(s.body, ir.Atomic)}  # a move may leave none
        self.open = {w.array: w for w in self.wide if w.region == s.id and w.array in atomic}
        for sums in self.open.values():
            self._at_each_address(sums, self._clear, sums.loops[0], s.at)
        results = super().rewrite(s)
        for sums in self.open.values():
            self._at_each_address(sums, self._finish, sums.loops[1], s.at)
        self.open = {}
        return results

    def _span(self, sums: WideSums) -> tuple[ir.Value, ir.Value]:
        """The first of the addresses, and their number. That is zero if they would not fit."""
        op, room = self.build.op, ir.constant(len(sums.addresses))
        first: ir.Value = ir.constant(sums.addresses.start)
        if sums.ndim is None:
            return first, room
        count: ir.Value = ir.ONE
        for axis in range(sums.ndim):
            length, stride = (ir.input_(n, sums.array.number, axis) for n in ("extent", "stride"))
            end = op("mul", op("sub", length, 1), stride)
            first, count = op("add", first, op("min", end, 0)), op("add", count, op("abs", end))
        return first, op("select", op("le", count, room), count, 0)

    def _add(self, sums: WideSums, address: ir.Value, term: ir.Value) -> None:
        build, (first, count) = self.build, self._span(sums)

        def add_to(buffer: ir.Buffer, position: ir.Value) -> None:
            build.atomic("add", buffer, [position], build.cast(term, buffer.type))

        build.if_(
            build.op("lt", 0, count),
            lambda: add_to(self.wide[sums], build.op("sub", address, first)),
            lambda: add_to(sums.array, address),
        )

    def _at_each_address(
        self,
        sums: WideSums,
        action: Callable[[WideSums, ir.Value], None],
        id: ir.RegionId,
        at: ir.Location,
    ) -> None:
        self.build.at = at
        position, (_, count) = ir.Variable(I64), self._span(sums)
        with self.build.inside(Draft(repeats=True)) as body:
            action(sums, position)
        self.build.emit(ir.Parallel((position,), (count,), (), (), body.close(), (), at=at, id=id))

    def _clear(self, sums: WideSums, position: ir.Value) -> None:
        self.build.store(self.wide[sums], [position], identity("add", self.wide[sums].type))

    def _finish(self, sums: WideSums, position: ir.Value) -> None:
        address = self.build.op("add", position, self._span(sums)[0])
        _hand_over(self.build, sums.array, [address], self.build.load(self.wide[sums], position))


def _wide(type: Type) -> Type:
    return C128 if type.kind == "c" else F64


def _hand_over(build: Builder, buffer: ir.Buffer, index: Values, total: ir.Value) -> None:
    """A place that nothing was added to may be no element at all, so it is not touched."""
    change = build.cast(total, buffer.type)
    build.if_(build.op("ne", change, 0), partial(_add_to, build, buffer, index, change))


def _add_to(build: Builder, buffer: ir.Buffer, index: Sequence[ir.Value], term: ir.Value) -> None:
    total = build.op("add", build.load(buffer, *index), build.cast(term, buffer.type))
    build.store(buffer, index, total)
