"""Lifts regions out of the branches around them, and serial arrays into the frame.

Afterwards a region stands only at the top, or at the top of a serial loop that does so too.
One that its branch does not take has no iterations, and such a serial loop has no turns.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.requests import Leg
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL


class Flat(NamedTuple):
    """After a serial loop around parallel ones, its carried values stand for its results.

    `in_place_of` has the loops that exclude the one before them and can share its launch, with the
    condition on which each runs.
    """

    statements: Sequence[ir.Statement]
    in_place_of: dict[ir.RegionId, ir.Value]
    lifted: set[ir.RegionId]  # out of a branch


class _Lifted(NamedTuple):
    taken: ir.Value
    region: ir.Region


def flatten(block: ir.Block) -> Flat:
    flat = _Flattener(block)
    flat.flatten(block)
    return Flat(flat.build.draft.statements, flat.in_place_of, flat.lifted)


class _Flattener(Rewriter):
    def __init__(self, block: ir.Block) -> None:
        super().__init__()
        regions = ir.find(block, ir.Parallel, ir.Groups)
        inner = {s.buffer for region in regions for s in ir.find(region.body, ir.Declare)}
        outer = (s.buffer for s in ir.find(block, ir.Declare) if s.buffer not in inner)
        self.moved = {buffer: replace(buffer, space="frame") for buffer in outer}
        self.in_place_of: dict[ir.RegionId, ir.Value] = {}
        self.lifted: set[ir.RegionId] = set()

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.moved.get(old, old)

    def rewrite(self, s: ir.Statement) -> Values:
        return () if isinstance(s, ir.Declare) and s.buffer in self.moved else super().rewrite(s)

    def flatten(self, block: ir.Block) -> None:
        for versions in self._lift(block, ir.TRUE):
            loops = [self._only_if(*version) for version in versions]
            for before, loop, (taken, _) in zip(loops, loops[1:], versions[1:], strict=False):
                if _can_share_a_launch(before, loop):
                    self.in_place_of[loop.id] = taken
            for loop in loops:
                self.visit(loop)

    def _only_if(self, taken: ir.Value, loop: ir.Region) -> ir.Region:
        if taken is not ir.TRUE:
            self.lifted.add(loop.id)
        counts = [self.build.op("select", taken, count, 0) for count in self.values(loop.counts)]
        return replace(loop, counts=tuple(counts))

    def _lift(self, block: ir.Block, taken: ir.Value) -> Iterator[list[_Lifted]]:
        """Emit serial code, and pause wherever the caller has to emit regions.

        The two sides of a branch exclude each other, so their code may be interleaved at will.
        """
        run: list[ir.Statement] = []
        for s in block.statements:
            if not ir.holds_region(s):
                run.append(s)
                continue
            self._run_if(taken, run)
            run, build = [], self.build
            if isinstance(s, ir.Region):
                yield [_Lifted(taken, s)]
            elif isinstance(s, ir.Loop):
                has_region = ir.find(s.head, ir.Parallel, ir.Groups)
                self._repeat(with_plain_head(s) if has_region else s, taken)
            elif isinstance(s, ir.If):
                condition = self.value(s.condition)
                then = self._lift(s.then, build.op("and", taken, condition))
                otherwise = self._lift_unless(s.otherwise, taken, condition)
                if ir.has_versions(s):
                    pairs = itertools.zip_longest(then, otherwise, fillvalue=list[_Lifted]())
                    yield from (first + second for first, second in pairs)
                else:
                    yield from itertools.chain(then, otherwise)
                sides = zip(*(self.values(side.yields) for side in s.blocks), strict=True)
                self.bind(s.results, [build.op("select", condition, *pair) for pair in sides])
        self._run_if(taken, run)

    def _lift_unless(
        self, block: ir.Block, taken: ir.Value, condition: ir.Value
    ) -> Iterator[list[_Lifted]]:
        yield from self._lift(block, self.build.op("and", taken, self.build.op("not", condition)))

    def _run_if(self, taken: ir.Value, run: Sequence[ir.Statement]) -> None:
        block = ir.Block(tuple(run), tuple(value for s in run for value in s.defined))
        # Operations never trap. Out of the branch, they need no serial stage of their own.
        if taken is ir.TRUE:
            self.inline(block)
        elif all(isinstance(s, ir.Op | ir.Check) for s in run):
            for s in run:
                if isinstance(s, ir.Check):
                    passes = self.build.op(
                        "or", self.build.op("not", taken), self.value(s.condition)
                    )
                    s = replace(s, condition=passes)
                self.visit(s)
        else:
            unseen = [None] * len(block.yields)
            self.bind(
                block.yields, self.build.if_(taken, lambda: self.inline(block), lambda: unseen)
            )

    def _repeat(self, loop: ir.Loop, taken: ir.Value) -> None:
        build, initial = self.build, self.values(loop.initial)
        span = loop.span and ir.Span(*self.fresh([loop.span.counter]), *self.values(loop.span[1:]))
        carried = self.fresh(loop.carried)
        with build.inside(Draft(repeats=True)) as head:
            self._run_if(taken, loop.head.statements)
            goes_on = build.op("and", taken, self.value(loop.head.yields[0]))
            with build.inside(Draft()) as body:
                self.flatten(loop.body)
        build.at, yields = loop.at, self.values(loop.body.yields)
        build.loop(span, carried, initial, head.close([goes_on]), body.close(yields))
        self.bind(loop.results, carried)


def in_its_branch(region: ir.Region) -> tuple[ir.Value, ir.Region]:
    """The condition on which a lifted region runs, and the region as it then is."""
    selects = [
        count.args
        for count in region.counts
        if isinstance(count, ir.Op) and count.name == "select" and count.args[2] is ir.ZERO
    ]
    if len(selects) < len(region.counts) or len({taken for taken, _, _ in selects}) != 1:
        return ir.TRUE, region
    return selects[0][0], replace(region, counts=tuple(count for _, count, _ in selects))


def _can_share_a_launch(a: ir.Region, b: ir.Region) -> bool:
    def outline(loop: ir.Region) -> object:
        if isinstance(loop, ir.Groups):
            local = {s.buffer for s in ir.accesses(loop.body) if s.buffer.space == "local"}
            return loop.at, loop.size, {(b.name, b.type, b.size) for b in local}
        types = [value.type for value in loop.carried]
        # Each array of a tile takes stack, unless the versions have it in common.
        tiles = {s.buffer for s in ir.find(loop.body, ir.Declare)} if loop.is_coarse else None
        form = len(loop.counts), loop.team, tiles, not ir.find(loop.body, ir.Parallel)
        return loop.at, form, loop.reductions, types

    return outline(a) == outline(b) and not isinstance(a.id, Leg)  # the host must tell those apart


def with_plain_head(loop: ir.Loop) -> ir.Loop:
    """Moves a loop's test into its body, as one like `while sweep(u) > limit` needs."""
    copy, goes_on = Rewriter(Builder(loop.at)), ir.Variable(BOOL)
    (passed,) = copy.inline(loop.head)
    yields = copy.build.if_(passed, lambda: copy.inline(loop.body), lambda: loop.carried)
    return replace(
        loop,
        carried=(*loop.carried, goes_on),
        initial=(*loop.initial, ir.TRUE),
        head=ir.Block((), (goes_on,)),
        body=copy.build.draft.close([*yields, passed]),
        results=(*loop.results, ir.Variable(BOOL)),
    )
