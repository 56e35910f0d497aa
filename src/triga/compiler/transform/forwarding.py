"""Carries elements from turn to turn in variables, as in `out[i] = out[i - 1] + a[i]`.

A turn then need not wait for the store of the one before to come back from memory. And the turns no
longer meet in that array, so what they carry may turn out to be a scan.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference, form_of
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.reductions import count_turns
from triga.compiler.transform.turns import is_counted

_LONGEST_LAG = 4


def forward_recurrences(block: ir.Block, aliased: Collection[int]) -> ir.Block:
    """In every innermost loop that only computes, loads and stores.

    Its first turn then surely makes the loads that are now made before it.
    """
    wanted: dict[ir.Statement, list[ir.Buffer]] = {}
    for loop in ir.find(block, ir.Loop):
        is_plain = all(
            isinstance(s, ir.Op | ir.Load | ir.Store | ir.If) for s in ir.walk(loop.body)
        )
        if is_plain and is_counted(loop):
            written = dict.fromkeys(s.buffer for s in ir.find(loop.body, ir.Store))
            if arrays := [a for a in written if a.number not in aliased and _sure_lags(loop, a)]:
                wanted[loop] = arrays

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Loop) and s in wanted):
            return None
        loop, before = s, Builder(s.at)
        for array in wanted[s]:
            if lags := _sure_lags(loop, array):
                loop = forward(before, loop, lags)
        copy.inline(before.draft.close())
        return copy.rewrite(loop)[: len(s.results)]

    return Rewriter(rule=rule).run(block) if wanted else block


def _sure_lags(loop: ir.Loop, array: ir.Buffer) -> dict[ir.Load, int]:
    """Of the loads that reach no further back than every turn does, with no gap."""
    lags = {s: lag for s, lag in (lags_in(loop, array) or {}).items() if lag is not None}
    sure = {lag for s, lag in lags.items() if s in loop.body.statements}
    depth = next(n for n in range(_LONGEST_LAG + 1) if n + 1 not in sure)
    return {s: lag for s, lag in lags.items() if 0 < lag <= depth}


def lags_in(loop: ir.Loop, array: ir.Buffer) -> dict[ir.Load, int | None] | None:
    """For each load of an array, how many turns ago its element was stored, if that is known.

    There are none unless every turn stores to one element of its own, and changes no other. The
    caller must know that the array has no other name.
    """
    accesses = [s for s in ir.accesses(loop.body) if s.buffer is array]
    stores = [s for s in accesses if not isinstance(s, ir.Load)]
    are_sure = all(isinstance(s, ir.Store) and s in loop.body.statements for s in stores)
    if not (are_sure and len({s.index for s in stores}) == 1 and loop.span):
        return None
    varying, step = ir.definitions(ir.Block((loop,))), known(loop.span.step) or 0
    slopes = [_slope(index, loop.span.counter, varying) for index in stores[0].index]
    if None in slopes or not any(slopes) or not step or array.space != "argument":
        return None
    lags: dict[tuple[int | None, ...], int] = {
        tuple(-n * step * (slope or 0) for slope in slopes): n for n in range(_LONGEST_LAG + 1)
    }
    loads = (s for s in accesses if isinstance(s, ir.Load))
    return {s: lags.get((*map(constant_difference, s.index, stores[0].index),)) for s in loads}


def forward(build: Builder, loop: ir.Loop, lags: Mapping[ir.Load, int]) -> ir.Loop:
    """The loop, carrying what these loads of one array would read. Their lags run from one up with
    no gap. The first values are loaded by `build`."""
    varying, earliest = ir.definitions(ir.Block((loop,))), {lag: s for s, lag in lags.items()}
    loads = [earliest[lag] for lag in sorted(earliest)]
    array = loads[0].buffer
    *_, store = (s for s in ir.find(loop.body, ir.Store) if s.buffer is array)
    carried, results = (tuple(ir.Variable(array.type, array.name) for _ in loads) for _ in range(2))
    variables: dict[ir.Statement, Values] = {s: [carried[lag - 1]] for s, lag in lags.items()}
    copy = Rewriter(Builder(loop.at), lambda _, s: variables.get(s))
    return replace(
        loop,
        carried=loop.carried + carried,
        initial=(*loop.initial, *(_load_before(build, loop, load, varying) for load in loads)),
        body=copy.run(replace(loop.body, yields=(*loop.body.yields, store.value, *carried[:-1]))),
        results=loop.results + results,
    )


def _slope(index: ir.Value, counter: ir.Value, varying: set[ir.Value]) -> int | None:
    weights = dict(form_of(index).terms)
    slope = weights.pop(counter, 0)
    is_plain = abs(slope) <= 1 and all(ir.is_invariant(term, varying) for term in weights)
    return slope if is_plain else None


def _load_before(
    build: Builder, loop: ir.Loop, load: ir.Access, varying: set[ir.Value]
) -> ir.Value:
    """What the first turn would load. If that is out of range, the turn's own check will say so."""
    assert loop.span is not None
    copy, array = Rewriter(build), load.buffer
    copy.bind([loop.span.counter], [loop.span.start])
    index = [copy.recompute(position, varying) for position in load.index]
    tests = [build.op("lt", 0, count_turns(build, loop.span))]
    for axis, position in enumerate(index):
        extent = ir.input_("extent", array.number, axis)
        tests += [build.op("le", 0, position), build.op("lt", position, extent)]
    nothing: Values = [ir.constant(0, array.type)]
    return build.if_(build.all(tests), lambda: [build.load(array, *index)], lambda: nothing)[0]
