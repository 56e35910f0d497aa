"""Turns parallel loops into serial ones, which is always one way to run them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter


def as_serial(loop: ir.Parallel, holds_scan: bool = False) -> ir.Loop:
    """A loop for each axis, with the same results. They remember that they were parallel."""

    def along(axis: int, initial: Values, results: tuple[ir.Variable, ...]) -> ir.Loop:
        carried, body = loop.carried, loop.body
        if axis + 1 < len(loop.counters):
            carried = tuple(map(replace, loop.carried))
            inner = along(axis + 1, carried, tuple(map(replace, results)))
            body = ir.Block((inner,), inner.results)
        span = ir.Span(loop.counters[axis], ir.ZERO, loop.counts[axis], ir.ONE)
        parts = span, carried, tuple(initial), ir.Block((), (ir.TRUE,)), body, results
        id, reductions = (
            (loop.id, axis) if axis else loop.id,
            None if holds_scan else loop.reductions,
        )
        return ir.Loop(*parts, reductions, at=loop.at, id=id, regroups=holds_scan)

    return along(0, loop.initial, loop.results)


def serialised(block: ir.Block, wanted: Callable[[ir.Parallel], bool] = lambda _: True) -> ir.Block:
    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        return copy.rewrite(as_serial(s)) if isinstance(s, ir.Parallel) and wanted(s) else None

    is_needed = any(map(wanted, ir.find(block, ir.Parallel)))
    return Rewriter(Builder(block.statements[0].at), rule).run(block) if is_needed else block


def serialise_inner_loops(block: ir.Block) -> ir.Block:
    """So that no analysis meets a region in a region. A schedule may make them parallel again."""
    outermost = set(ir.regions(block))
    return serialised(block, lambda loop: loop not in outermost)
