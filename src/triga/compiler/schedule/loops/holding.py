"""Holds an element that a loop keeps updating in a variable, and updates it once afterwards.

The variable starts from the identity of its operation, so the loop need not read the element. If it
still holds that at the end, the element is not touched: no update may have happened, and then its
index may be out of range.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from triga.compiler.analysis.effects import accumulators
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.operations import REDUCTIONS, identity
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import C128, F64, Type, for_totals
from triga.compiler.transform.promote import promote
from triga.compiler.transform.reductions import as_parallel, has_terms

Element: TypeAlias = tuple[ir.Buffer, tuple[ir.Value, ...]]

_MOST_HELD = 16  # as each takes a register, and local memory where lanes join theirs


def parallel_holding(loop: ir.Loop, arrays: Collection[ir.Buffer]) -> ir.Block | None:
    """A loop as a parallel one, if its variables and its fixed elements in `arrays` are reductions.

    The caller vouches that nothing else reaches those elements, and that nothing else recurs.
    """
    whole = ir.Block((loop,), loop.results)
    varying = ir.definitions(whole)
    stores = (s for s in ir.find(whole, ir.Store) if s.buffer in arrays)
    fixed = [(s.buffer, s.index) for s in stores if _is_fixed(s, varying)]
    cells = {element: ir.Buffer("held", "private", element[0].type, 1) for element in fixed}
    accesses = [s for s in ir.accesses(whole) if (s.buffer, s.index) in cells]
    in_regions = {s for inner in ir.find(whole, ir.Parallel) for s in ir.accesses(inner.body)}
    if len(cells) > _MOST_HELD or not in_regions.isdisjoint(accesses):
        return None
    if any(s.buffer in arrays for s in ir.find(whole, ir.Atomic)):
        return None  # whatever they compute, those of one iteration come in order

    starts = [ir.Variable(cell.type) for cell in cells.values()]
    unnamed = replace(loop, reductions=None) if cells else loop
    held = _with_cells(unnamed, {s: cells[s.buffer, s.index] for s in accesses}, cells, starts)
    (carrying,), trial = held.statements, Builder(loop.at)
    assert isinstance(carrying, ir.Loop)
    if (results := as_parallel(trial, carrying)) is None:
        return None
    made = trial.draft.close(results)
    (parallel,) = (s for s in made.statements if isinstance(s, ir.Parallel))
    names = dict(zip(parallel.initial, parallel.reductions, strict=True))
    is_only_start = sum(value in starts for value in ir.uses(made)) == len(starts)
    if not is_only_start or not all(names.get(start) in REDUCTIONS for start in starts):
        return None

    copy, own = Rewriter(Builder(loop.at)), len(loop.results)
    copy.bind(starts, [identity(names[start], start.type) for start in starts])
    copy.bind(carrying.results, copy.inline(made))
    ends = copy.values(held.yields)
    for (buffer, index), start, total in zip(cells, starts, ends[own:], strict=True):
        place = tuple(copy.recompute(each, varying) for each in index)
        _hand_over(copy.build, names[start], (buffer, place), total, is_atomic=False)
    return copy.build.draft.close(ends[:own])


def accumulate(
    loop: ir.Parallel, widened: Collection[ir.Buffer], aliased: Collection[int], is_inner: bool
) -> ir.Block | None:
    """Moves the axes along which atomics keep to one element into an inner loop, which holds it.

    Each element then gets one atomic in place of many. Sums into `widened` are held in float64.
    """
    atomics = _deferrable(loop, aliased)
    varying, inside = ir.varying_in(loop), ir.definitions(loop.body) | {*loop.carried}
    followed = (
        {counter for counter in loop.counters if not _is_fixed(s, {counter, *inside})}
        for s in atomics
        if _is_fixed(s, inside)
    )
    options = [axes for axes in followed if len(axes) < len(loop.counters) and (axes or is_inner)]
    if not options:
        return None
    outer = max(options, key=len)
    held = [s for s in atomics if _is_fixed(s, varying - outer)]
    if len({(s.buffer, s.index) for s in held}) > _MOST_HELD:
        return None
    if not outer:
        return _holding_atomics(loop, held, widened)

    def along(is_outer: bool) -> ir.Parallel:
        return loop.with_axes([n for n, c in enumerate(loop.counters) if (c in outer) == is_outer])

    carried, results = (tuple(map(replace, each)) for each in (loop.carried, loop.results))
    inner = replace(along(False), initial=carried, results=results, id=object())
    body = _holding_atomics(inner, held, widened)
    return ir.Block((replace(along(True), carried=carried, body=body),), loop.results)


def _holding_atomics(
    loop: ir.Parallel, atomics: Sequence[ir.Atomic], widened: Collection[ir.Buffer]
) -> ir.Block:
    names = {(s.buffer, s.index): s.name for s in atomics}
    cells = {to: ir.Buffer("held", "private", _type_of(to[0], widened), 1) for to in names}
    starts = {ir.Variable(cell.type): names[to] for to, cell in cells.items()}
    held = _with_cells(loop, {s: cells[s.buffer, s.index] for s in atomics}, cells, [*starts])
    (carrying,), own = held.statements, len(loop.results)
    assert isinstance(carrying, ir.Parallel)
    added = (starts[start] for start in carrying.initial[own:] if isinstance(start, ir.Variable))

    copy, varying = Rewriter(Builder(loop.at)), ir.varying_in(loop)
    copy.bind([*starts], [identity(name, start.type) for start, name in starts.items()])
    copy.visit(replace(carrying, reductions=(*loop.reductions, *added)))
    ends = copy.values(held.yields)
    for ((buffer, index), name), total in zip(names.items(), ends[own:], strict=True):
        place = tuple(copy.recompute(each, varying) for each in index)
        _hand_over(copy.build, name, (buffer, place), total, is_atomic=True)
    return copy.build.draft.close(ends[:own])


def _is_fixed(access: ir.Access, varying: Collection[ir.Value]) -> bool:
    return all(ir.is_invariant(index, varying) for index in access.index)


def _type_of(array: ir.Buffer, widened: Collection[ir.Buffer]) -> Type:
    if array not in widened:
        return for_totals(array.type)
    return C128 if array.type.kind == "c" else F64


def _deferrable(loop: ir.Parallel, aliased: Collection[int]) -> list[ir.Atomic]:
    """The updates of accumulators, but for those in an inner parallel loop or in a loop's test."""
    arrays = accumulators(loop.body, aliased)
    nested = {s for inner in ir.find(loop.body, ir.Parallel) for s in ir.accesses(inner.body)}
    nested |= {s for inner in ir.find(loop.body, ir.Loop) for s in ir.accesses(inner.head)}
    return [s for s in ir.find(loop.body, ir.Atomic) if s.buffer in arrays and s not in nested]


def _with_cells(
    loop: ir.Loop | ir.Parallel,
    redirected: Mapping[ir.Access, ir.Buffer],
    cells: Mapping[Element, ir.Buffer],
    starts: Values,
) -> ir.Block:
    """The loop, carrying a variable for each cell after its own. The block yields them all."""

    def redirect(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not isinstance(s, ir.Access) or s not in redirected:
            return None
        build, cell = copy.build, redirected[s]
        if isinstance(s, ir.Load):
            return [build.load(cell, ir.ZERO)]
        value = build.cast(copy.value(s.operands[-1]), cell.type)
        if isinstance(s, ir.Atomic):
            value = build.op(s.name, build.load(cell, ir.ZERO), value)
        build.store(cell, [ir.ZERO], value)
        return [ir.constant(0, each.type) for each in s.defined]  # which nothing reads

    copy = Rewriter(Builder(loop.at), redirect)
    for cell, start in zip(cells.values(), starts, strict=True):
        copy.build.store(copy.build.declare(cell), [ir.ZERO], start)
    results = copy.inline(ir.Block((loop,), loop.results))
    ends = [copy.build.load(cell, ir.ZERO) for cell in cells.values()]
    return promote(copy.build.draft.close([*results, *ends]), only=cells.values())


def _hand_over(build: Builder, name: str, to: Element, total: ir.Value, is_atomic: bool) -> None:
    buffer, index = to

    def update() -> None:
        change = build.cast(total, buffer.type)
        if is_atomic:
            build.atomic(name, buffer, index, change)
        else:
            build.store(buffer, index, build.op(name, build.load(buffer, *index), change))

    build.if_(has_terms(build, name, total), update)
