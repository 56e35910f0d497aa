"""Carries an element from one turn to the next in a variable, as in `out[i] = out[i - 1] + a[i]`.

The turns then no longer meet in that array, and what they carry may turn out to be a scan.
"""

from __future__ import annotations

from dataclasses import replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference, form_of
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.folding import known
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.reductions import count_turns


def forward(build: Builder, loop: ir.Loop, array: ir.Buffer) -> ir.Loop | None:
    """The loop with one more carried value, whose first value is loaded by `build`.

    Every turn must make one store to the array, to an element of its own, and read only that
    element or the one before. The caller must know that the array has no other name.
    """
    accesses = [s for s in ir.accesses(loop.body) if s.buffer is array]
    store, *others = [s for s in accesses if not isinstance(s, ir.Load)]
    if others or not (isinstance(store, ir.Store) and store in loop.body.statements and loop.span):
        return None
    varying, step = ir.definitions(ir.Block((loop,))), known(loop.span.step) or 0
    slopes = [_slope(index, loop.span.counter, varying) for index in store.index]
    if None in slopes or not any(slopes) or not step or array.space != "argument":
        return None
    back = [-step * (slope or 0) for slope in slopes]
    lags = {s: [*map(constant_difference, s.index, store.index)] for s in accesses}
    earlier = [s for s, lag in lags.items() if any(each != 0 for each in lag)]
    if not earlier or any(lags[s] != back for s in earlier):
        return None
    first = _load_before(build, loop, earlier[0], varying)
    carried, result = (ir.Variable(array.type, array.name) for _ in range(2))
    copy = Rewriter(Builder(loop.at), lambda _, s: [carried] if s in earlier else None)
    return replace(
        loop,
        carried=(*loop.carried, carried),
        initial=(*loop.initial, first),
        body=copy.run(replace(loop.body, yields=(*loop.body.yields, store.value))),
        results=(*loop.results, result),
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
