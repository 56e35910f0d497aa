"""Keeps a GPU item that has failed in step with its group, which may be waiting for it.

Where there are no barriers a failing item simply returns. Where there are, it clears its `ok` flag
and goes on, touching no memory and turning no loops of its own. Its values are rubbish from then
on, so before any branch or loop that holds a barrier, the group agrees on whether all are well.
"""

from __future__ import annotations

from dataclasses import replace

from triga.compiler.analysis.variance import synchronises
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL


def contain_failures(block: ir.Block, ok_at_first: ir.Value) -> ir.Block:
    container = _Container()
    container.build.declare(container.flag)
    container.set_ok(ok_at_first)
    return container.run(block)


class _Container(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.flag = ir.Buffer("ok", "private", BOOL, 1)

    def ok(self) -> ir.Value:
        return self.build.load(self.flag, ir.ZERO)

    def set_ok(self, value: ir.Value) -> None:
        self.build.store(self.flag, [ir.ZERO], value)

    def still(self, condition: ir.Value, together: bool) -> ir.Value:
        if together:
            self.set_ok(self.build.collective("and", self.ok()))
        return self.build.op("and", self.ok(), condition)

    def rewrite(self, s: ir.Statement) -> Values:
        build, copy = self.build, super().rewrite
        if isinstance(s, ir.Check):
            ok, condition = self.ok(), self.value(s.condition)
            passed = build.op("or", build.op("not", ok), condition)
            build.check(passed, s.fault, self.values(s.saved), stops=False)
            self.set_ok(build.op("and", ok, condition))
            return ()
        if isinstance(s, ir.Access):
            zeros = [ir.constant(0, value.type) for value in s.defined]
            return build.if_(self.ok(), lambda: copy(s), lambda: zeros)
        if isinstance(s, ir.If) and synchronises(s):
            return copy(replace(s, condition=self.still(self.value(s.condition), together=True)))
        return copy(s)

    def rewrite_loop(self, loop: ir.Loop) -> Values:
        build, together, initial = self.build, synchronises(loop), self.values(loop.initial)
        bounds = self.values(loop.span[1:]) if loop.span else []
        if bounds and together:  # a failed item must not skip the agreement at the loop's head
            ok = self.still(ir.TRUE, together)
            bounds[1] = build.op("select", ok, bounds[1], bounds[0])
        span = loop.span and ir.Span(*self.fresh([loop.span.counter]), *bounds)
        carried = self.fresh(loop.carried)
        with build.inside(Draft(repeats=True)) as head:
            going_on = self.still(self.inline(loop.head)[0], together)
            with build.inside(Draft()) as body:
                yields = self.inline(loop.body)
        build.at = loop.at
        return build.loop(span, carried, initial, head.close([going_on]), body.close(yields))
