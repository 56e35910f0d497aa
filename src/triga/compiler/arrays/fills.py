"""Drops the loop that fills a temporary with a constant, if the next one updates every element.

`t = zeros(n); t += x` then reads the constant in place of the element, and is a plain filling,
which fusion may do without. Reverse mode starts every shadow so.
"""

from __future__ import annotations

from typing import Any

from triga.compiler.arrays.outline import Outline
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference
from triga.compiler.ir.builder import Values
from triga.compiler.ir.rewriter import Rewriter


def absorb_fills(block: ir.Block) -> ir.Block:
    outline, news = Outline(block), dict[ir.Statement, Values]()
    for buffer in outline.temporaries():
        uses = sorted(
            (*outline.writes[buffer], *outline.reads[buffer]), key=outline.start.__getitem__
        )
        if [*map(type, uses[:4])] == [ir.Allocate, ir.Store, ir.Load, ir.Store]:
            news |= _absorbed(outline, *uses[:5])
    return Rewriter(rule=lambda _, s: news.get(s)).run(block) if news else block


def _absorbed(outline: Outline, *uses: Any) -> dict[ir.Statement, Values]:
    """What replaces the fill and the load, given the first uses of one temporary."""
    birth, fill, load, update, *later = uses
    first, second = (_sweep(outline, birth, store) for store in (fill, update))
    if not (first and second and first.body.statements == (fill,) and not first.carried):
        return {}
    is_alone = all(outline.start[s] > outline.end[second] for s in later)
    is_update = outline.block[load] is second.body and load.index == update.index
    is_sound = is_alone and is_update and isinstance(fill.value, ir.Constant)
    return {first: (), load: [fill.value]} if is_sound else {}


def _sweep(outline: Outline, birth: ir.Allocate, store: ir.Store) -> ir.Parallel | None:
    """The loop beside the birth in which a store sets each element once."""
    loop = next(reversed(outline.loops[store]), None)
    if not (isinstance(loop, ir.Parallel) and loop.counters == store.index):
        return None
    is_whole = all(
        constant_difference(*pair) == 0 for pair in zip(loop.counts, birth.lengths, strict=True)
    )
    is_beside = outline.block[loop] is outline.block[birth] and outline.block[store] is loop.body
    return loop if is_whole and is_beside else None
