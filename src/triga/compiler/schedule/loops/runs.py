"""Runs of neighbouring iterations, whose accesses a GPU's item can make with wide instructions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.schedule.loops.cache_tiles import parallel
from triga.compiler.schedule.loops.nest import LoopMove, LoopNest
from triga.compiler.schedule.loops.tiles import fused


@dataclass(frozen=True)
class Runs(LoopMove):
    """Gives each item `length` neighbours along the last axis, in straight code.

    Elements of two bytes then move up to 16 bytes at a time, where `analysis.bundles` finds them
    aligned. It costs registers and `length` more copies of the body, and regroups reductions.
    """

    length: int
    is_final = True

    def is_legal(self, nest: LoopNest) -> bool:
        is_flat = not ir.find(nest.loop.body, ir.Loop, ir.Parallel, ir.Atomic)
        has_own_arrays = ir.find(nest.loop.body, ir.Declare)
        return nest.target.has_groups and is_flat and not has_own_arrays and self.length > 0

    def apply(self, nest: LoopNest, build: Builder) -> Values:
        loop = fused(nest).loop
        *outer, width = loop.counts

        def iterate(counters: Values, carried: Values) -> Values:
            *others, run = counters
            first = build.op("mul", run, self.length)

            def one(column: ir.Value, so_far: Values) -> Values:
                copy = Rewriter(build)
                copy.bind(ir.bound_inside(loop), [*others, column, *so_far])
                return copy.inline(loop.body)

            return build.if_(
                build.op("le", build.op("add", first, self.length), width),
                partial(self._whole, loop, build, others, first, carried),
                lambda: build.for_(first, width, 1, carried, one),
            )

        return parallel(build, [*outer, build.ceil_div(width, self.length)], iterate, loop)

    def _whole(
        self, loop: ir.Parallel, build: Builder, others: Values, first: ir.Value, carried: Values
    ) -> Values:
        """All iterations take each step together, so that no store stands between their loads.

        From the first step that needs a running value, they go on one after another.
        """
        copies = [Rewriter(build) for _ in range(self.length)]
        for n, copy in enumerate(copies):
            copy.bind(loop.counters, [*others, build.op("add", first, n)])
        steps = list(loop.body.statements)
        while steps and {*loop.carried}.isdisjoint(ir.uses(ir.Block((steps[0],)))):
            step = steps.pop(0)
            for copy in copies:
                copy.visit(step)
        for copy in copies:
            copy.bind(loop.carried, carried)
            carried = copy.inline(ir.Block(tuple(steps), loop.body.yields))
        return carried

    def __str__(self) -> str:
        return f"in runs of {self.length} iterations"
