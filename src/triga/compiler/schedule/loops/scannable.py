"""Which serial loops are scans that may be run in blocks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import starmap

from triga.compiler.analysis.carries import Carries
from triga.compiler.analysis.cursors import is_filled_in_order
from triga.compiler.analysis.effects import Effects
from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.paths import dependents
from triga.compiler.analysis.reductions import name_of
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.positions import product, unravel
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import F16, I64
from triga.compiler.transform.forwarding import forward, lags_in
from triga.compiler.transform.reductions import count_turns, pruned
from triga.compiler.transform.scans import find_scan
from triga.compiler.transform.serialise import serialised


@dataclass(frozen=True, eq=False)
class ScanLoop:
    """A loop that may be run in blocks. `before` loads what it needs beyond the source's loop."""

    before: ir.Block
    loop: ir.Loop
    totals: ir.Loop  # which carries only the running values, and writes nothing
    operations: tuple[str, ...]  # of those
    others: Carries

    @property
    def names(self) -> str:
        return " and ".join(map(name_of, self.totals.carried))

    @property
    def is_exact(self) -> bool:
        """Whether the running values are those of the serial loop."""
        return not any(map(_rounds, self.totals.carried, self.operations))

    @property
    def has_float_sums(self) -> bool:
        return not self.is_exact or any(starmap(_rounds, self.others.plain.items()))


def _rounds(value: ir.Value, operation: str) -> bool:
    return value.type.kind in "fc" and operation == "add"


def as_scan(source: ir.Loop, variant: Variant, collapsed: bool) -> ScanLoop | str | None:
    """A phrase says what keeps a scan serial. None means that the loop is no scan.

    If it is `collapsed`, a rectangular nest counts as one loop.
    """
    (loop,) = serialised(ir.Block((source,), source.results)).statements
    assert isinstance(loop, ir.Loop)
    build, effects, ids = Builder(loop.at), Effects(loop.body, variant.aliased), {loop.id}
    while collapsed and (inner := _only_inner_loop(loop)):
        loop, ids = _collapse(build, loop, inner), ids | {inner.id}
    recurrences = [each for each in variant.recurrences if each.loop in ids]
    if len(recurrences) < len(ids) or any(each.elements for each in recurrences):
        return None
    arrays = {array for each in recurrences for array in each.arrays}
    for array in sorted(arrays, key=lambda array: array.number):
        if effects.is_aliased(array):
            return None
        if not is_filled_in_order(loop, array):
            lags = lags_in(loop, array) or {}
            if {*lags.values()} - {0} != {1}:
                return None
            loop = forward(build, loop, {load: 1 for load, lag in lags.items() if lag})
    if not (found := find_scan(loop := pruned(loop))):
        return None
    totals = found.running.loop
    assert isinstance(totals, ir.Loop)
    operations = tuple(map(found.running.operation_of, totals.carried))
    scan = ScanLoop(build.draft.close(), loop, totals, operations, found.others)
    return next(_obstacles(scan, variant), scan)


def _only_inner_loop(loop: ir.Loop) -> ir.Loop | None:
    """One of a fixed length, which takes over all that the outer loop carries and hands it back."""
    rest = [s for s in loop.body.statements if not isinstance(s, ir.Op)]
    if len(rest) != 1 or not (isinstance(inner := rest[0], ir.Loop) and inner.span):
        return None
    varying, uses = ir.definitions(ir.Block((loop,))), Counter(ir.uses(loop.body))
    passed = set(zip(inner.initial, inner.results, strict=True))
    is_perfect = passed == set(zip(loop.carried, loop.body.yields, strict=True))
    is_fixed = all(ir.is_invariant(bound, varying) for bound in inner.span[1:])
    return inner if is_perfect and is_fixed and all(uses[v] == 1 for v in loop.carried) else None


def _collapse(build: Builder, loop: ir.Loop, inner: ir.Loop) -> ir.Loop:
    assert loop.span is not None
    assert inner.span is not None
    varying, counter = ir.definitions(loop.body), ir.Variable(I64)
    bounds = (Rewriter(build).recompute(bound, varying) for bound in inner.span[1:])
    spans = loop.span, ir.Span(inner.span.counter, *bounds)
    counts = [count_turns(build, span) for span in spans]

    def one_turn(copy: Rewriter, s: ir.Statement) -> Values | None:
        if s is not inner:
            return None
        copy.bind(inner.carried, inner.initial)
        return copy.inline(inner.body)

    copy = Rewriter(Builder(loop.at), one_turn)
    for span, turn in zip(spans, unravel(copy.build, counter, counts), strict=True):
        copy.bind([span.counter], [copy.build.multiply_add(turn, span.step, span.start)])
    span = ir.Span(counter, ir.ZERO, product(build, counts), ir.ONE)
    return replace(loop, span=span, body=copy.run(loop.body))


def _obstacles(scan: ScanLoop, variant: Variant) -> Iterator[str]:
    loop, names = scan.loop, scan.names
    if not (scan.is_exact or loop.regroups):
        yield f"the running sum {names} would round differently, which only `tg.parallel` allows"
    has_halves = any(value.type == F16 for value in scan.totals.carried)
    if has_halves and {"add", "mul"}.intersection(scan.operations):
        yield f"{names} is a float16, whose running total depends on the order"
    if not (loop.regroups or all(check.fault.implicit for check in ir.find(loop.body, ir.Check))):
        yield "the first turn to raise must win"
    own = {s.buffer for s in ir.find(loop.body, ir.Declare)}
    written = {s.buffer for s in ir.find(loop.body, ir.Store, ir.Atomic)} - own
    is_shared = any(buffer.space == "private" for buffer in written)
    if is_shared or any(s.buffer.space == "frame" for s in ir.accesses(loop.body)):
        yield "its turns share scratch memory"
    # The terms are read before any store, and before the checks that need the running values, which
    # may be what kept those reads in range. An index counts whether it is checked or not, so that
    # `checked=False` gets the same schedule.
    early, late = set(ir.walk(scan.totals.body)), dependents(loop.body, loop.carried)
    writes: list[ir.Statement] = []
    is_guarded = False
    for s in ir.walk(loop.body):
        if not isinstance(s, ir.If):
            writes += ir.find(ir.Block((s,)), ir.Store, ir.Atomic)
        if isinstance(s, ir.Access) and s in early and s.buffer not in own:
            is_intact = Effects(ir.Block(tuple(writes)), variant.aliased).is_read_only(s.buffer)
            if is_guarded or not is_intact:
                yield f"the terms of {names} are read after a store or a check that they may need"
        is_guarded |= isinstance(s, ir.Check) and s in late and not s.fault.implicit
        is_guarded |= isinstance(s, ir.Access) and not late.isdisjoint(s.index)
