"""Runs the interior of a region while messages travel, and its rim once they have come.

The interior is the box of iterations that touches nothing which is touched between the sending and
the region: the halos that are unpacked, above all. The same walk that finds a launch's footprints
tells whether a box will do, so any indices that it can bound are served.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.requests import Leg, legs_in, makes_request
from triga.compiler.ir.rewriter import Rewriter, renaming
from triga.compiler.transform.prune import prune

Rims: TypeAlias = tuple[tuple[int, int], ...]  # the iterations left out at each end of each axis


@dataclass(frozen=True, eq=False)
class Overlap:
    """`work` is a region, or a branch between the versions of one."""

    send: ir.Statement
    between: Sequence[ir.Statement]
    work: ir.Statement

    @cached_property
    def regions(self) -> list[ir.Region]:
        return list(ir.regions(ir.Block((self.work,))))

    def is_legal(self) -> bool:
        """Only operations may stand in its way, which can be worked out earlier."""
        passed = ir.definitions(ir.Block(tuple(self.between)))
        alone = ir.Block((self.work,))
        forms = {(type(r), len(r.counts), getattr(r, "reductions", ())) for r in self.regions}
        return (
            len(forms) == 1
            and _is_one_region(alone)
            and not ir.contains(self.work, ir.Fence)  # as its groups may wait for those of a rim
            and all(ir.is_invariant(value, passed) for value in ir.free_values(alone))
            and all(s.buffer.space != "frame" for s in ir.accesses(alone))
        )

    def is_clear(
        self, body: ir.Block, rims: Rims, inputs: Mapping[ir.Value, int], variant: Variant
    ) -> bool:
        """Whether the iterations inside these rims can go first."""
        between = ir.Block(tuple(self.between))
        passed, inside = ir.accesses(between), ir.accesses(ir.Block((self.work,)))
        # No access shows that parcels are filled, and a later temporary may have their room.
        filled = {each.array for leg in legs_in(between) for each in leg.received}
        if any(access.buffer in filled for access in inside):
            return False
        walk = _WalkOfInterior(body, inputs, dict.fromkeys(self.regions, rims))
        ours, theirs = (
            [t for t in walk.touches if t.access in own] for own in (set(inside), set(passed))
        )
        return not any(_conflict(*pair, variant) for pair in itertools.product(ours, theirs))

    def emit_interior(self, copy: Rewriter, rims: Rims) -> Values:
        """Gives its share of the reductions."""
        early, passed = copy.fork(), ir.definitions(ir.Block(tuple(self.between)))
        for value in ir.free_values(ir.Block((self.work,))):
            early.mapping[value] = copy.recompute(value, passed)

        def emit(block: ir.Block) -> Values:
            *lead, last = _up_to_region(block)
            early.inline(ir.Block(tuple(lead)))
            if isinstance(last, ir.If):
                then, otherwise = (partial(emit, side) for side in last.blocks)
                return copy.build.if_(early.value(last.condition), then, otherwise)
            assert isinstance(last, ir.Region)
            return _emit_part(early, last, rims, None)

        return emit(ir.Block((self.work,)))


def candidates(block: ir.Block, variant: Variant) -> Iterator[list[Overlap]]:
    """For each sending, the work after it, in order."""
    if variant.watches or variant.widened:  # which name their regions
        return
    for number, send in enumerate(block.statements):
        for inner in () if isinstance(send, ir.Region) else send.blocks:
            yield from candidates(inner, variant)
        if isinstance(send, ir.Groups) and isinstance(send.id, Leg) and not send.id.sending:
            later = block.statements[number + 1 :]
            free = tuple(itertools.takewhile(_can_be_passed, later))
            yield [
                Overlap(send, later[:place], work)
                for place, work in enumerate(later[: len(free) + 1])
                if any(region.at != send.at for region in ir.regions(ir.Block((work,))))
            ]


def _can_be_passed(s: ir.Statement) -> bool:
    """Work may rely on a check. And nothing shows what a library's routine or a replay touches."""
    others = (region for region in ir.regions(ir.Block((s,))) if not isinstance(region.id, Leg))
    return not ir.contains(s, ir.Check) and not any(makes_request(each.body) for each in others)


def overlapped(body: ir.Block, moves: Sequence[tuple[Overlap, Rims]]) -> ir.Block:
    sends = {move.send: (move, rims) for move, rims in moves}
    begun: dict[ir.Statement, tuple[Values, Rims]] = {}

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if s in sends:
            move, rims = sends[s]
            copy.rewrite(s)
            begun.update(dict.fromkeys(move.regions, (move.emit_interior(copy, rims), rims)))
            return ()
        if s not in begun:
            return None
        assert isinstance(s, ir.Region)
        totals, rims = begun[s]
        for axis in (axis for axis, widths in enumerate(rims) if any(widths)):
            part = replace(s, id=(s.id, "rim", axis))
            part = replace(part, initial=tuple(totals)) if isinstance(part, ir.Parallel) else part
            totals = _emit_part(renaming(copy.fork()), part, rims, axis)
        return totals

    return prune(Rewriter(rule=rule).run(body))


def _emit_part(copy: Rewriter, region: ir.Region, rims: Rims, across: int | None) -> Values:
    """The interior; or both rims of one axis, without those of the axes before it."""
    build = copy.build
    build.at = region.at
    counts, counters = copy.values(region.counts), copy.fresh(region.counters)
    if isinstance(region, ir.Parallel):
        carried, results = copy.fresh(region.carried), copy.fresh(region.results)
        initial = tuple(copy.values(region.initial))
        region = replace(region, initial=initial, carried=carried, results=results)
    trimmed = rims if across is None else rims[: across + 1]
    inner = [build.op("max", build.op("sub", counts[n], sum(r)), 0) for n, r in enumerate(trimmed)]
    for axis, count in enumerate(inner):
        counts[axis] = build.op("sub", counts[axis], count) if axis == across else count
    with build.inside(Draft(repeats=True)) as draft:
        for axis, (low, _) in enumerate(trimmed):
            counter = counters[axis]
            place = build.op("add", counter, inner[axis] if axis == across else low)
            if axis == across:
                place = build.op("select", build.op("lt", counter, low), counter, place)
            copy.mapping[region.counters[axis]] = place
        yields = copy.inline(region.body)
    part = replace(region, counters=counters, counts=tuple(counts), body=draft.close(yields))
    build.emit(part)
    return part.defined


def _up_to_region(block: ir.Block) -> Sequence[ir.Statement]:
    return block.statements[: 1 + list(map(ir.holds_region, block.statements)).index(True)]


def _is_one_region(block: ir.Block) -> bool:
    """On every path, and with only operations before it."""
    if sum(map(ir.holds_region, block.statements)) != 1:
        return False
    *lead, last = _up_to_region(block)
    has_one = (
        all(map(_is_one_region, last.blocks))
        if isinstance(last, ir.If)
        else isinstance(last, ir.Region)
    )
    return has_one and all(isinstance(s, ir.Op) for s in lead)


class _WalkOfInterior(Walk):
    def __init__(
        self, body: ir.Block, inputs: Mapping[ir.Value, int], rims: Mapping[ir.Region, Rims]
    ) -> None:
        self._rims = rims
        super().__init__(body, inputs, {})

    def span_of(self, region: ir.Region, axis: int, count: int) -> tuple[int, int]:
        rims = self._rims.get(region, ())
        low, high = rims[axis] if axis < len(rims) else (0, 0)
        return low, count - 1 - high


def _conflict(one: Touch, other: Touch, variant: Variant) -> bool:
    if isinstance(one.access, ir.Load) and isinstance(other.access, ir.Load):
        return False
    buffers = one.access.buffer, other.access.buffer
    if all(each.space == "argument" and each.number in variant.aliased for each in buffers):
        return True
    return buffers[0] is buffers[1] and all(
        any(a <= d and c <= b for (a, b), (c, d) in itertools.product(*axis))
        for axis in zip(one.stretches, other.stretches, strict=True)
    )
