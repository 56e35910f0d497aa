"""Copies the rows and columns that an assignment both broadcasts and overwrites.

The right side of `a -= np.outer(a[:, k], a[k])` has to be stored whole, since the assignment
changes that column and that row. Once they are copied, the rest can be worked out in place.
"""

from __future__ import annotations

from triga.compiler.arrays.outline import Outline
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.rewriter import Rewriter


def take_snapshots(block: ir.Block) -> tuple[ir.Block, list[ir.Buffer]]:
    """Gives the copies too, which must be stored."""
    outline = Outline(block)
    loops = {loop: loads for b in outline.temporaries() for loop, loads in _broadcast(outline, b)}
    copies: dict[ir.Statement, tuple[ir.Buffer, list[ir.Variable]]] = {}

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if s in copies:
            buffer, counters = copies[s]
            return [copy.build.load(buffer, *copy.values(counters))]
        if isinstance(s, ir.Parallel):
            copies.update({load: _snapshot(copy, s, load) for load in loops.get(s, ())})
        return None

    return Rewriter(rule=rule).run(block) if loops else block, [b for b, _ in copies.values()]


def _broadcast(outline: Outline, buffer: ir.Buffer) -> list[tuple[ir.Parallel, list[ir.Load]]]:
    """The loop that fills a temporary, if such loads are what keeps it from its one reader."""
    loop, readers = outline.filling(buffer), outline.reads[buffer]
    if not loop or len(readers) != 1 or ir.find(loop.body, ir.Check):
        return []
    around = outline.loops_between(loop, readers[0])
    if len(around) != 1 or not isinstance(around[0], ir.Parallel):
        return []
    overwritten = {store.buffer for store in ir.find(around[0].body, ir.Store)}
    loads = [s for s in ir.find(loop.body, ir.Load) if s.buffer in overwritten]
    repeated = [s for s in loads if 0 < len(_followed(loop, s)) < len(loop.counters)]
    others = {(s.buffer, s.index) for s in loads if s not in repeated}
    return [(loop, repeated)] if repeated and len(others) <= 1 else []


def _followed(loop: ir.Parallel, load: ir.Load) -> list[ir.Variable]:
    """The counters that go into its index. None, unless it is always made and needs no other."""
    inside = ir.definitions(loop.body)
    if load not in loop.body.statements or not all(ir.is_invariant(i, inside) for i in load.index):
        return []
    return [
        c for c in loop.counters if not all(ir.is_invariant(i, {c, *inside}) for i in load.index)
    ]


def _snapshot(
    outer: Rewriter, loop: ir.Parallel, load: ir.Load
) -> tuple[ir.Buffer, list[ir.Variable]]:
    """If the loop is empty its indices may be out of range, so nothing is copied then."""
    build, followed = outer.build, _followed(loop, load)
    counts = dict(zip(loop.counters, outer.values(loop.counts), strict=True))
    runs = build.all(build.op("lt", 0, n) for c, n in counts.items() if c not in followed)
    lengths = tuple(build.op("select", runs, counts[counter], 0) for counter in followed)
    buffer = ir.Buffer(load.buffer.name, "temporary", load.type)
    build.emit(ir.Allocate(buffer, lengths, at=loop.at))
    copy = outer.fork()
    counters, inside = copy.fresh(followed), ir.definitions(loop.body)
    with build.inside(Draft(repeats=True)) as body:
        index = (copy.recompute(position, inside) for position in load.index)
        build.store(buffer, counters, build.load(load.buffer, *index))
    build.emit(ir.Parallel(counters, lengths, (), (), body.close(), (), at=loop.at))
    return buffer, followed
