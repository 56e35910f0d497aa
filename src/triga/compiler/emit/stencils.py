"""Which rows of a stencil are not worth prefetching.

Only those at its front come from memory. The others were at the front a few rows or planes ago,
and asking for each of them again takes as long as the loads do.
"""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Collection, Hashable
from typing import Any

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.folding import is_op

MOST_ROWS_PREFETCHED = 5


def trailing_loads(loop: ir.Loop, row_counters: Collection[ir.Value]) -> set[ir.Load]:
    """Those that another load from the same array is ahead of, or level with, on every axis.

    `row_counters` are those of the loops around it that go up by one.
    """
    row_by_row = [{(counter, 1)} for counter in row_counters]
    stencils: dict[tuple[Any, ...], dict[ir.Load, tuple[int, ...]]] = defaultdict(dict)
    axes: dict[Hashable, int] = {}
    for load in ir.find(loop.body, ir.Load):
        shifts = dict(_shift(*term) for term in form_of(load.index[0]).terms)
        order = sorted(shifts, key=lambda axis: axes.setdefault(axis, len(axes)))
        stencils[load.buffer, *order][load] = tuple(shifts[axis] for axis in order)
    trailing: set[ir.Load] = set()
    for (_, *order), stencil in stencils.items():
        rows = set(stencil.values())
        # Rows along one axis alone may be the unrolled turns of a loop, and so all be new.
        spread = [a for a, *shifts in zip(order, *rows, strict=True) if len(set(shifts)) > 1]
        is_plane = len(spread) == 1 and spread[0][0] in row_by_row
        if is_plane or (len(rows) > MOST_ROWS_PREFETCHED and len(spread) > 1):
            behind = {a for a in rows for b in rows if a != b and all(map(operator.le, a, b))}
            trailing.update(load for load, row in stencil.items() if row in behind)
    return trailing


def _shift(term: ir.Value, weight: int) -> tuple[Hashable, int]:
    """Of `(i + 2) * stride`: what names its axis, and the 2."""
    if not is_op(term, "mul"):
        return (term, weight), 0
    position = form_of(term.args[0])
    return (position.terms, term.args[1], weight), position.offset
