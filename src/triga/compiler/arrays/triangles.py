"""Works out the sums of a triangular product many rows at a time, as a product of matrices.

    for i in range(n):                      for each block of rows:
        c[i, i:] = a[:, i] @ b[:, i:]           sums = a[:, block].T @ b[:, block.start :]
                                                for i in block: c[i, i:] = a part of sums

A row alone reads all of `b` for one multiplication with each element, so it waits for memory. A
block also makes a small triangle of sums that nobody wants. It reads only what the loop would: each
row that is not empty, and the columns of the longest, among which those of the others lie.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.folding import is_op
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.prune import prune
from triga.compiler.transform.turns import is_counted

ROWS = 256  # of a block


@dataclass(frozen=True)
class _Triangle:
    rows: ir.Loop
    columns: ir.Parallel
    total: ir.Parallel  # which sums the products of the two loads
    of_row: ir.Load
    of_column: ir.Load
    growth: int  # of a row's length from one to the next: 1 or -1
    shift: int  # of its first column: 0, or 1 if the rows shrink


def in_blocks_of_rows(block: ir.Block) -> ir.Block:
    """No two arguments may overlap."""
    inner = {s for region in ir.regions(block) for s in ir.find(region.body, ir.Loop)}
    loops = (loop for loop in ir.find(block, ir.Loop) if loop not in inner and not loop.routine)
    found = {each.rows: each for loop in loops for each in _triangles(loop)}

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        return _blocked(copy, found[s]) if isinstance(s, ir.Loop) and s in found else None

    return prune(Rewriter(rule=rule).run(block)) if found else block


def _triangles(rows: ir.Loop) -> Iterator[_Triangle]:
    """A check that remains may be what keeps a load in range, so there must be none."""
    if not (is_counted(rows) and rows.span and rows.span.step is ir.ONE) or ir.contains(
        rows, ir.Check
    ):
        return
    i, varying = rows.span.counter, ir.definitions(ir.Block((rows,)))
    written = {s.buffer for s in ir.find(rows.body, ir.Store, ir.Atomic)}
    for columns in rows.body.statements:
        if not (isinstance(columns, ir.Parallel) and len(columns.counts) == 1):
            continue
        growth = _weights(columns.counts[0], [i], varying)
        for total in columns.body.statements if growth in ((1,), (-1,)) else ():
            if not (isinstance(total, ir.Parallel) and (loads := _factors(total, varying))):
                continue
            counters, moving = [i, *columns.counters], varying - {*total.counters}
            for of_row, of_column in loads, loads[::-1]:
                along, across = (
                    {_weights(index, counters, moving) for index in load.index} - {(0, 0)}
                    for load in (of_row, of_column)
                )
                shift = int(growth == (-1,) and across == {(1, 1)})
                is_kept = written.isdisjoint(load.buffer for load in loads)
                if growth and is_kept and along == {(1, 0)} and across == {(shift, 1)}:
                    yield _Triangle(rows, columns, total, of_row, of_column, growth[0], shift)


def _weights(
    value: ir.Value, counters: Values, varying: Collection[ir.Value]
) -> tuple[int, ...] | None:
    """Of the counters in an integer, if all else in it stays the same."""
    terms = dict(form_of(value).terms)
    weights = tuple(terms.pop(counter, 0) for counter in counters)
    return weights if all(ir.is_invariant(term, varying) for term in terms) else None


def _factors(total: ir.Parallel, varying: Collection[ir.Value]) -> tuple[ir.Load, ...]:
    """Of a sum of products that is as long for every row and column."""
    if len(total.carried) != 1 or not all(ir.is_invariant(v, varying) for v in total.operands):
        return ()
    (new,) = total.body.yields
    if not (is_op(new, "add") and new.args[0] is total.carried[0] and is_op(new.args[1], "mul")):
        return ()
    loads = tuple(each for each in new.args[1].args if isinstance(each, ir.Load))
    is_alone = [s for s in total.body.statements if not isinstance(s, ir.Op)]
    return loads if len(loads) == 2 and {*loads} == {*is_alone} else ()


def _blocked(outer: Rewriter, found: _Triangle) -> Values:
    build, rows, span = outer.build, found.rows, found.rows.span
    assert span is not None
    varying, (start, stop) = ir.definitions(ir.Block((rows,))), outer.values(span[1:3])

    def at(row: ir.Value, column: ir.Value = ir.ZERO) -> Rewriter:
        copy = outer.fork()
        copy.mapping |= {span.counter: row, found.columns.counters[0]: column}
        return copy

    def extent(first: ir.Value, end: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """Of the rows between these that are not empty: the first, how many, and the longest."""
        (count,) = found.columns.counts
        length = at(ir.ZERO).recompute(count, varying)
        if found.growth > 0:
            first = build.op("max", first, build.op("sub", 1, length))
        else:
            end = build.op("min", end, length)
        longest = build.op("add", end, -1) if found.growth > 0 else first
        height = build.op("min", build.op("max", build.op("sub", end, first), 0), ROWS)
        return first, height, build.op("max", at(longest).recompute(count, varying), 0)

    sums = ir.Buffer("sums", "temporary", found.total.carried[0].type)
    build.emit(ir.Allocate(sums, extent(start, stop)[1:], at=found.total.at))

    def block(first: ir.Value, carried: Values) -> Values:
        end = build.op("min", build.op("add", first, ROWS), stop)
        top, *counts = extent(first, end)
        row, column = counters = ir.Variable(I64), ir.Variable(I64)
        with build.inside(Draft(repeats=True)) as body:
            sides = {found.of_row: at(build.op("add", top, row)), found.of_column: at(top, column)}
            build.store(sums, counters, _total(outer, found.total, sides, varying))
        build.emit(ir.Parallel(counters, (*counts,), (), (), body.close(), (), at=found.total.at))

        def look_up(copy: Rewriter, s: ir.Statement) -> Values | None:
            if s is not found.total:
                return None
            down = build.op("sub", copy.value(span.counter), top)
            across = build.multiply_add(down, found.shift, copy.value(found.columns.counters[0]))
            return [build.load(sums, down, across)]

        return outer.fork(look_up).rewrite(
            replace(rows, span=span._replace(start=first, stop=end), initial=(*carried,))
        )

    return build.for_(start, stop, ROWS, outer.values(rows.initial), block)


def _total(
    outer: Rewriter, total: ir.Parallel, sides: dict[ir.Load, Rewriter], varying: set[ir.Value]
) -> ir.Value:
    """The sum, in which each load has its index from a copier of its own."""
    build = outer.build
    carried, counters = (tuple(map(replace, each)) for each in (total.carried, total.counters))
    counts, initial = (
        tuple(outer.recompute(value, varying) for value in values)
        for values in (total.counts, total.initial)
    )
    with build.inside(Draft(repeats=True)) as body:
        factors = []
        for load, copy in sides.items():
            copy.bind(total.counters, counters)
            index = [copy.recompute(position, varying) for position in load.index]
            factors.append(build.load(load.buffer, *index))
        new = build.op("add", carried[0], build.op("mul", *factors))
    parts = counters, counts, carried, initial, body.close([new]), tuple(map(replace, carried))
    return build.emit(ir.Parallel(*parts, total.reductions, at=total.at)).results[0]
