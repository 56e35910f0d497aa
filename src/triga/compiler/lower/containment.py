"""Keeps a GPU item that has failed in step with its group, which may be waiting for it.

Where there are no barriers a failing item simply returns. Where there are, it clears its `ok` flag
and goes on, touching no memory and turning no loops of its own. Its values are rubbish from then
on, so before any branch or loop that holds a barrier, the group agrees on whether all are well.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any

from triga.compiler.analysis.variance import synchronises
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import BOOL
from triga.compiler.lower.marks import spell_out_marks


def contain_failures(block: ir.Block, ok_at_first: ir.Value, splits_branches: bool) -> ir.Block:
    block = spell_out_marks(block)  # as an item that has failed must leave none
    container = _Container(bool(ir.find(block, ir.Check)), splits_branches)
    container.build.declare(container.flag)
    container.set_ok(ok_at_first)
    return container.run(block)


def fail_together(build: Builder) -> None:
    """From here on, all of a group's items have failed if one has.

    That is needed where items go on with a value that another has checked.
    """
    build.barrier()
    build.emit(ir.Check(ir.FALSE, ir.EARLIER_FAULT, (), at=build.at))


def _is_plain(s: ir.Statement) -> bool:
    return isinstance(s, ir.Op | ir.Access)


class _Container(Rewriter):
    def __init__(self, can_fail: bool, splits_branches: bool) -> None:
        super().__init__()
        self.splits_branches = splits_branches
        self.can_fail = can_fail  # or else all the flags stay as they began, and agree
        self.flag = ir.Buffer("ok", "private", BOOL, 1)

    def ok(self) -> ir.Value:
        return self.build.load(self.flag, ir.ZERO)

    def set_ok(self, value: ir.Value) -> None:
        self.build.store(self.flag, [ir.ZERO], value)

    def still(self, condition: ir.Value, together: bool) -> ir.Value:
        if together and self.can_fail:
            self.set_ok(self.build.collective("and", self.ok()))
        return self.build.op("and", self.ok(), condition)

    def inline(self, block: ir.Block) -> list[ir.Value]:
        """One test covers a whole run of accesses, which can then be in flight together."""
        for is_plain, run in itertools.groupby(block.statements, _is_plain):
            statements = tuple(run)
            if is_plain and any(isinstance(s, ir.Access) for s in statements):
                self._if_ok(statements)
            else:
                super().inline(ir.Block(statements))
        return self.values(block.yields)

    def _if_ok(self, statements: tuple[ir.Statement, ...]) -> None:
        """Only what needs a load waits for the test: the rest may steer the group's barriers."""
        fetched: dict[Any, None] = {}
        for s in statements:
            if isinstance(s, ir.Access) or any(value in fetched for value in s.operands):
                fetched[s] = None
            else:
                self.visit(s)
        defined = tuple(value for s in fetched for value in s.defined)
        zeros, copy = [ir.constant(0, value.type) for value in defined], super().inline
        guarded = ir.Block(tuple(fetched), defined)
        self.bind(defined, self.build.if_(self.ok(), lambda: copy(guarded), lambda: zeros))

    def rewrite(self, s: ir.Statement) -> Values:
        build, copy = self.build, super().rewrite
        if isinstance(s, ir.Check) and s.fault is ir.EARLIER_FAULT:
            self.still(ir.TRUE, together=True)
            return ()
        if isinstance(s, ir.Check):
            ok, condition = self.ok(), self.value(s.condition)
            passed = build.op("or", build.op("not", ok), condition)
            build.check(passed, s.fault, self.values(s.saved), stops=False)
            self.set_ok(build.op("and", ok, condition))
            return ()
        if isinstance(s, ir.If) and synchronises(s):
            condition = self.still(self.value(s.condition), together=True)
            if self.splits_branches:
                return self._side_after_side(s, condition)
            return copy(replace(s, condition=condition))
        return copy(s)

    def _side_after_side(self, branch: ir.If, condition: ir.Value) -> Values:
        """Each side becomes a branch of its own that ends with a barrier, and one stands between.

        After a barrier that a group may skip, PoCL can otherwise send all items the way of the
        first. And where both sides have barriers, it can lose the stores of one.
        """
        build, zeros = self.build, [ir.constant(0, result.type) for result in branch.results]

        def closed(side: ir.Block) -> Values:
            yields = self.inline(side)
            build.barrier()
            return yields

        yes = build.if_(condition, lambda: closed(branch.then), lambda: zeros)
        if not (branch.otherwise.statements or branch.results):
            return yes
        build.barrier()
        no = build.if_(build.op("not", condition), lambda: closed(branch.otherwise), lambda: zeros)
        return [build.op("select", condition, *pair) for pair in zip(yes, no, strict=True)]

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
