"""Makes perfect nests, in which one parallel loop has all the axes, so any can get the lanes.

Each function gives what replaces a loop, or None if it does not apply. None changes the order in
which any one element is written.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from triga.compiler.analysis.effects import Effects, are_private
from triga.compiler.analysis.independence import Recurrences
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.operations import CALL, OPERATIONS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.prune import prune

_LONGEST_PREAMBLE = 48  # that is worth running again in each inner iteration


def collapse(loop: ir.Parallel, aliased: Collection[int]) -> ir.Block | None:
    """Joins a parallel loop with the one that ends its body."""
    if not (found := _only_inner(loop, aliased)):
        return None
    inner, build = found, Builder(loop.at)
    if inner.initial != loop.carried or inner.results != loop.body.yields:
        return None
    if any(value in loop.carried for value in ir.uses(_body_within(loop, inner))):
        return None
    whole = replace(
        loop,
        counters=loop.counters + inner.counters,
        counts=loop.counts + _counts_outside(build, loop, inner),
        carried=inner.carried,
        body=_body_within(loop, inner),
    )
    return build.draft.close(build.emit(whole).results)


def sink(loop: ir.Loop, aliased: Collection[int]) -> ir.Block | None:
    """Moves a serial loop into the parallel one that is its body.

    That is sound if each iteration of the parallel loop keeps to elements of its own, such as one
    column, in all the turns: nothing else ever sees them.
    """
    inner = _only_inner(loop, aliased)
    if not inner or not loop.span or loop.head.yields != (ir.TRUE,) or loop.carried + inner.carried:
        return None
    effects, body = Effects(loop.body, aliased), _body_within(loop, inner)
    if not all(check.fault.implicit for check in ir.find(body, ir.Check)):
        return None  # the first turn to raise must win
    own = {s.buffer for s in ir.find(body, ir.Declare)}
    changing = [s for s in ir.accesses(body) if not effects.is_read_only(s.buffer)]
    moving = {loop.span.counter, *ir.definitions(body)}
    for buffer in {s.buffer for s in changing} - own:
        accesses = [s for s in changing if s.buffer is buffer]
        is_plain = not any(isinstance(s, ir.Atomic) for s in accesses)
        if effects.is_aliased(buffer) or not (is_plain and are_private(accesses, inner, moving)):
            return None
    build = Builder(loop.at)
    counts, serial = _counts_outside(build, loop, inner), replace(loop, body=body)
    build.emit(replace(inner, counts=counts, body=ir.Block((serial,))))
    return build.draft.close()


def separate(
    loop: ir.Loop, recurrences: Recurrences, aliased: Collection[int]
) -> tuple[ir.Loop, ir.Loop] | None:
    """Two loops in place of one. The second makes the stores through which turns depend on each
    other, and the first makes the rest.

    The second may read what the first stores in the same turn, if it did so afterwards anyway.
    """
    effects, stores = Effects(loop.body, aliased), ir.find(loop.body, ir.Store)
    later = {s for s in stores if s.buffer in recurrences.arrays}
    earlier = {s for s in stores if s.buffer.space == "argument"} - later
    if (
        loop.carried
        or not earlier
        or ir.find(loop.body, ir.Atomic)
        or any(map(effects.is_aliased, effects.written))
    ):
        return None
    own = {s.buffer for s in ir.find(loop.body, ir.Declare)}
    if any(buffer.space != "argument" for buffer in effects.written - own):
        return None
    first, second = (prune(ir.Block((loop,)), unwanted) for unwanted in (later, earlier))
    if any(s.buffer in recurrences.arrays for s in ir.accesses(first)):
        return None
    handed_on = {s for s in ir.find(second, ir.Load) if s.buffer in {e.buffer for e in earlier}}
    order = [set(ir.walk(ir.Block((s,)))) for s in loop.body.statements]
    last_store = max(n for n, part in enumerate(order) if part & earlier)
    is_early = any(part & handed_on for part in order[: last_store + 1])
    if is_early or any(load.buffer in recurrences.elements for load in handed_on):
        return None
    loops = [s for s in (*first.statements, *second.statements) if isinstance(s, ir.Loop)]
    return (loops[0], loops[1]) if len(loops) == 2 else None


def distribute(loop: ir.Parallel, aliased: Collection[int]) -> ir.Block | None:
    """Gives an inner nest a copy of the loop around it, and the code on either side another each.

    Iterations are independent, so it does not matter that all finish one part before the next.
    """
    statements, varying = loop.body.statements, ir.varying_in(loop)
    deep = (s for s in statements if isinstance(s, ir.Parallel) and _is_deep(s, varying))
    if loop.carried or ir.find(loop.body, ir.Atomic) or not (inner := next(deep, None)):
        return None
    effects, at = Effects(loop.body, aliased), statements.index(inner)
    before, after = statements[:at], statements[at + 1 :]
    shared: list[ir.Statement] = []  # which the later parts work out again
    lost = ir.definitions(ir.Block(before))
    for s in before:
        is_cheap = not ir.contains(s, ir.Loop, ir.Parallel)
        if is_cheap and effects.is_repeatable(s) and _needs_none(s, lost):
            shared.append(s)
            lost.difference_update(s.defined)
    parts = [ir.Block((*shared, inner))]
    if any(ir.contains(s, ir.Store, ir.Check) for s in before if s not in shared):
        parts.insert(0, ir.Block(before))
    if ir.find(ir.Block(after), ir.Store, ir.Check):
        parts.append(ir.Block((*shared, *after)))
    has_arrays = any(isinstance(s, ir.Declare) for s in statements)
    if len(parts) < 2 or has_arrays or not all(_needs_none(s, lost) for s in (inner, *after)):
        return None
    copy = Rewriter(Builder(loop.at))
    for number, part in enumerate(parts):
        copy.visit(replace(loop, body=part, id=(loop.id, "part", number)))
    return copy.build.draft.close()


def _needs_none(statement: ir.Statement, values: Collection[ir.Value]) -> bool:
    return not any(value in values for value in ir.free_values(ir.Block((statement,))))


def _is_deep(inner: ir.Parallel, varying: Collection[ir.Value]) -> bool:
    """A single inner loop is better left with its neighbours, whose data it finds in the cache."""
    is_deep = len(inner.counters) > 1 or bool(ir.find(inner.body, ir.Loop, ir.Parallel))
    return is_deep and not inner.carried and _is_rectangular(inner, varying)


def _is_rectangular(inner: ir.Parallel, varying: Collection[ir.Value]) -> bool:
    return all(ir.is_invariant(count, varying) for count in inner.counts)


def _only_inner(loop: ir.Loop | ir.Parallel, aliased: Collection[int]) -> ir.Parallel | None:
    """The rectangular loop that ends a body, if all before it could as well stand inside it."""
    if not loop.body.statements or not isinstance(inner := loop.body.statements[-1], ir.Parallel):
        return None
    is_light = _is_light(loop.body.statements[:-1], Effects(loop.body, aliased))
    return inner if is_light and _is_rectangular(inner, ir.definitions(ir.Block((loop,)))) else None


def _is_light(preamble: Sequence[ir.Statement], effects: Effects) -> bool:
    """An inner loop may be empty, so it must not take in a `raise`."""
    inside = list(ir.walk(ir.Block(tuple(preamble))))
    heavy = (
        isinstance(s, ir.Loop | ir.Parallel)
        or (isinstance(s, ir.Op) and OPERATIONS[s.name].cost >= CALL)
        or (isinstance(s, ir.Check) and not s.fault.implicit)
        for s in inside
    )
    is_short = (
        sum(
            isinstance(s, ir.Load) or (isinstance(s, ir.Op) and s.type.kind in "fc") for s in inside
        )
        <= _LONGEST_PREAMBLE
    )
    return is_short and not any(heavy) and all(map(effects.is_repeatable, preamble))


def _body_within(loop: ir.Loop | ir.Parallel, inner: ir.Parallel) -> ir.Block:
    return ir.Block(loop.body.statements[:-1] + inner.body.statements, inner.body.yields)


def _counts_outside(
    build: Builder, loop: ir.Loop | ir.Parallel, inner: ir.Parallel
) -> tuple[ir.Value, ...]:
    copy, inside = Rewriter(build), ir.definitions(loop.body)
    return tuple(copy.recompute(count, inside) for count in inner.counts)
