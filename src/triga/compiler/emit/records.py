"""Prefetching for loops over short rows, in which each `a[..., row]` is a record of many rows.

The hardware loses track of these: every turn of the loop takes a little from each part of the
record. So while one record is worked on, the next is fetched from its start to its end, a cache
line at a time, evenly through the turns and through the body of each. It goes to the second level
of cache, since in the first it would push out the records that are in use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference
from triga.compiler.ir.folding import is_op, known

Slope: TypeAlias = Callable[[ir.Value], int | None]

CACHE_LINE = 64
FEWEST_PARTS = 8


@dataclass
class Record:
    """The parts of a record that one block takes a vector from, in the order that it does so."""

    accesses: list[ir.Access]
    start: int  # of the record, counted from the first access in the loop's first turn
    stride: ir.Value  # to the next record
    counter: ir.Value


def find_records(loop: ir.Loop, slope: Slope) -> dict[ir.Statement, Record]:
    span, records = loop.span, dict[ir.Statement, Record]()
    width = known(span.stop.args[1]) if span and is_op(span.stop, "min") else None
    if span is None or width is None or width < 1:
        return records
    inputs = {v for v in ir.uses(loop.body) if isinstance(v, ir.Input) and v.name == "stride"}
    strides = {each.key[0]: each for each in sorted(inputs, key=lambda v: v.key)}  # each last one
    for block in (loop.body, *(inner for s in ir.walk(loop.body) for inner in s.blocks)):
        for family in _families(block, slope):
            accesses, places = list(family), sorted(family.values())
            stride = strides.get(accesses[0].buffer.number)
            is_packed = places == list(range(places[0], places[0] + len(places) * width, width))
            if is_packed and len(places) >= FEWEST_PARTS and stride is not None:
                records |= dict.fromkeys(
                    accesses, Record(accesses, places[0], stride, span.counter)
                )
    return records


def _families(block: ir.Block, slope: Slope) -> Iterator[dict[ir.Access, int]]:
    """Vector accesses that lie at fixed distances, each with its distance from the first."""
    accesses = [s for s in block.statements if isinstance(s, ir.Load | ir.Store)]
    left = [s for s in accesses if s.buffer.space == "argument" and slope(s.index[0]) == 1]
    while left:
        same = (s for s in left if s.buffer.number == left[0].buffer.number)
        distances = {s: constant_difference(s.index[0], left[0].index[0]) for s in same}
        family: dict[ir.Access, int] = {s: d for s, d in distances.items() if d is not None}
        left = [s for s in left[1:] if s not in family]
        if family:
            yield family
