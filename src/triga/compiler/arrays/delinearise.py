"""Gives a loop over a flattened array that array's axes back, so that it needs no division.

`quot` marks the divisions that the front end wrote, whose divisors are lengths.
"""

from __future__ import annotations

from dataclasses import replace

from triga.compiler.arrays.shapes import cancelled
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.prune import prune


def delinearise(block: ir.Block) -> ir.Block:
    has_any = any(op.name == "quot" for op in ir.find(block, ir.Op))
    return prune(Rewriter(rule=_as_python).run(_Splitter().run(block))) if has_any else block


def _as_python(copy: Rewriter, s: ir.Statement) -> Values | None:
    """Of those that remain, which the analysis of a launch can then make cheaper."""
    is_quotient = isinstance(s, ir.Op) and s.name == "quot"
    return [copy.build.op("floordiv", *copy.values(s.operands))] if is_quotient else None


class _Splitter(Rewriter):
    def rewrite(self, s: ir.Statement) -> Values:
        news = super().rewrite(s)
        if isinstance(s, ir.Op) and s.name == "sub" and s.type == I64:
            return [cancelled(self.build, news[0])]
        return news

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        varying = ir.varying_in(loop)
        divisions = (
            op
            for op in ir.find(loop.body, ir.Op)
            if op.name == "quot" and op.args[0] in loop.counters
            if ir.is_invariant(op.args[1], varying)
        )
        is_scan = any(value.type == I64 for value in loop.carried)  # or may be, and wants one axis
        has_layers = ir.find(loop.body, ir.Allocate)  # whose number its present axes give
        if is_scan or has_layers or (division := next(divisions, None)) is None:
            return super().rewrite_parallel(loop)
        return self.rewrite_parallel(self._split(loop, division, varying))

    def _split(self, loop: ir.Parallel, division: ir.Op, varying: set[ir.Value]) -> ir.Parallel:
        build, axis = self.build, loop.counters.index(division.args[0])
        count, length = self.value(loop.counts[axis]), self.recompute(division.args[1], varying)
        is_whole = is_op(count, "mul") and length in count.args
        if is_whole and isinstance(count, ir.Op):
            counts = [count.args[count.args[0] is length], length]
        else:
            # If the array is empty, the division stands in a branch, and the loop may still run.
            length = build.op("max", length, 1)
            last = build.op("floordiv", build.op("sub", count, 1), length)
            counts = [build.op("add", last, 1), build.op("min", length, count)]
        row, column = ir.Variable(I64), ir.Variable(I64)

        def divided(_: Rewriter, s: ir.Statement) -> Values | None:
            is_same = isinstance(s, ir.Op) and (s.name, s.args) == (division.name, division.args)
            return [row] if is_same else None

        copy = self.fork(divided)
        with build.inside(Draft(repeats=True)) as draft:
            copy.mapping[division.args[0]] = position = build.multiply_add(row, length, column)
            if is_whole:
                yields = copy.inline(loop.body)
            else:
                is_due = build.op("lt", position, count)
                yields = build.if_(is_due, lambda: copy.inline(loop.body), lambda: loop.carried)
        return replace(
            loop,
            counters=(*loop.counters[:axis], row, column, *loop.counters[axis + 1 :]),
            counts=(*loop.counts[:axis], *counts, *loop.counts[axis + 1 :]),
            body=draft.close(yields),
        )
