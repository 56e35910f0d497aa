"""Loops and arrays, as the passes of this package emit them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.types import I64, Type


def zero(like: ir.Value | ir.Buffer) -> ir.Constant:
    return ir.constant(0, like.type)


def new_temporary(type: Type, name: str) -> ir.Buffer:
    return ir.Buffer(name, "temporary", type)


def add_to(build: Builder, buffer: ir.Buffer, index: Values, value: ir.Value) -> ir.Value:
    """Gives the old element, as an atomic does."""
    old = build.load(buffer, *index)
    build.store(buffer, index, build.op("add", old, value))
    return old


def in_parallel(
    build: Builder, counts: Values, body: Callable[[Values], Values | None], initial: Values = ()
) -> Values:
    """A parallel loop that adds up, from `initial`, the terms that its body gives."""

    def turn(counters: Values, totals: Values) -> Values:
        terms = body(counters) or ()
        build.at = at
        return [build.op("add", *pair) for pair in zip(totals, terms, strict=True)]

    at = build.at
    if not counts:
        return turn((), initial)
    counters = tuple(ir.Variable(I64) for _ in counts)
    carried, results = (tuple(ir.Variable(value.type) for value in initial) for _ in range(2))
    with build.inside(Draft(repeats=True)) as draft:
        block = draft.close(turn(counters, carried))
    parts = counters, tuple(counts), carried, tuple(initial), block, results
    build.emit(ir.Parallel(*parts, at=at, is_implicit=True))
    return results


def fill(
    build: Builder,
    buffer: ir.Buffer,
    lengths: Values,
    element: Callable[[Values], ir.Value],
    layer: Values = (),
) -> None:
    """All of an array, or of one `layer` of it."""
    in_parallel(build, lengths, lambda at: build.store(buffer, [*layer, *at], element(at)))


def repeat_while(
    build: Builder,
    test: Callable[[Values], ir.Value],
    body: Callable[[Values], Values],
    initial: Values,
) -> Values:
    at, carried = build.at, [ir.Variable(value.type) for value in initial]
    with build.inside(Draft(repeats=True)) as head:
        goes_on = test(carried)
        with build.inside(Draft()) as draft:
            yields = body(carried)
    build.at = at
    return build.loop(None, carried, initial, head.close([goes_on]), draft.close(yields))


def recipe(value: ir.Value, depth: int = 24) -> Hashable:
    """Equal for values that are worked out alike, wherever that is done."""
    if depth and isinstance(value, ir.Op):
        return value.name, *(recipe(arg, depth - 1) for arg in value.args)
    return value
