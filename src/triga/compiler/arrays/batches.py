"""Runs a parallel loop a batch at a time, if its temporaries would otherwise take too much memory.

Each iteration has its own layer of a temporary. Over n bodies, a `pos - pos[i]` in each would so
take the square of what NumPy does. In batches, only the iterations of one batch need layers.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft, Values
from triga.compiler.ir.rewriter import Rewriter

Batches: TypeAlias = frozenset[tuple[ir.RegionId, int]]  # loops, each with its iterations at a time

_FEWEST_ITERATIONS = 16  # or there would be too little for the threads to share
_LARGEST_CREDIBLE = 2**22  # A bound beyond this and the budget says only that the data decide.


def choose_batches(layered: Iterable[tuple[ir.RegionId, Sequence[int]]], budget: int) -> Batches:
    """`layered` has the largest shape of each such temporary, whose first axis is its loop's."""
    each: Counter[ir.RegionId] = Counter()
    counts = {}
    for loop, (count, *rest) in layered:
        if math.prod(rest) <= max(budget, _LARGEST_CREDIBLE):
            each[loop], counts[loop] = each[loop] + math.prod(rest), count
    # Powers of two, so that launches of about one size share their code.
    fitting = {loop: 1 << (budget // size).bit_length() >> 1 for loop, size in (+each).items()}
    sizes = {loop: max(size, _FEWEST_ITERATIONS) for loop, size in fitting.items()}
    return frozenset((loop, size) for loop, size in sizes.items() if counts[loop] > 2 * size)


def in_batches(block: ir.Block, batches: Batches) -> ir.Block:
    sizes = dict(batches)

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if isinstance(s, ir.Parallel) and s.id in sizes:
            return _batched(copy, s, sizes[s.id])
        return None

    return Rewriter(rule=rule).run(block)


def _batched(copy: Rewriter, loop: ir.Parallel, size: int) -> Values:
    build, (count, *others) = copy.build, copy.values(loop.counts)

    def batch(start: ir.Value, totals: Values) -> Values:
        counts = build.op("min", build.op("sub", count, start), size), *others
        counters, carried = copy.fresh(loop.counters), copy.fresh(loop.carried)
        with build.inside(Draft(repeats=True)) as draft:
            copy.bind(loop.counters[:1], [build.op("add", start, counters[0])])
            body = draft.close(copy.inline(loop.body))
        results = copy.fresh(loop.results)
        new = replace(loop, counters=counters, counts=counts, body=body, results=results)
        build.emit(replace(new, carried=carried, initial=tuple(totals)))
        return results

    return build.for_(0, count, size, copy.values(loop.initial), batch)
