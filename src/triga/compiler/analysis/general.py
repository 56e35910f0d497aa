"""One analysis for all the launches of a kernel, whatever their sizes, strides and scalars.

It is that of a launch with less to go on. Each length is an interval, so nearly every check stays,
and only the device knows a loop's extent. Arrays have notional layouts, so dependences are found
from indices alone. No race is ever proved: what is suspect is watched as the kernel runs, in cells
that the launch provides.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from triga.compiler.analysis.dependence import Dependences
from triga.compiler.analysis.independence import counted_loops
from triga.compiler.analysis.launch import (
    MOST_WIDENED,
    Analyser,
    Analysis,
    Variant,
    WideSums,
    narrow_sums,
)
from triga.compiler.analysis.overflow import masked_checks
from triga.compiler.analysis.ranges import Interval
from triga.compiler.analysis.transactions import Transaction, find_transactions
from triga.compiler.analysis.walk import Extent, Walk
from triga.compiler.analysis.watches import Watch
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import component
from triga.compiler.signature import LONGEST_AXIS, Layout, Triple


class Unknown(NamedTuple):
    """The little that the launches have in common. No array that is written overlaps itself."""

    strides: tuple[tuple[int | None, ...], ...]  # as a variant has them
    overlapping: frozenset[int]  # the arrays that may share memory, in any way
    groups: Triple | None


def bounds_of_extents(dimensions: Sequence[int]) -> dict[ir.Value, Interval]:
    axes = ((number, axis) for number, count in enumerate(dimensions) for axis in range(count))
    return {ir.input_("extent", *key): (0, LONGEST_AXIS) for key in axes}


def analyse_any(analyser: Analyser, unknown: Unknown) -> Analysis:
    """The kernel's last array is for the cells of its watches."""
    kernel, body = analyser.kernel, analyser.body
    inputs: Mapping[ir.Value, int] = {
        ir.input_("num_groups", d): count for d, count in enumerate(unknown.groups or ())
    }
    walk = Walk(body, inputs, bounds_of_extents([len(each) for each in unknown.strides]))
    walk.unproved -= masked_checks(body, walk.ranges)
    layouts = [_notional(array, unknown) for array in kernel.arrays]
    atomic: set[ir.Store] = set()
    totals: set[ir.Store] = set()
    widened: set[WideSums] = set()
    remedies: list[Transaction | Watch] = []
    for region in walk.extents:
        dependences = Dependences(region, walk, layouts, analyser.updates)
        atomic |= (updates := dependences.atomic_updates())
        totals |= dependences.totals(updates)
        for array in narrow_sums(dependences, updates, totals):
            ndim = len(unknown.strides[array.number])
            widened.add(WideSums(region.id, array, range(MOST_WIDENED), ndim))
        if isinstance(region, ir.Parallel) and dependences.suspects:
            remedies += dependences.remedies(find_transactions(region), kernel.name)
    transactions = frozenset(each for each in remedies if isinstance(each, Transaction))
    watches = [each for each in remedies if isinstance(each, Watch) and analyser.checked]
    watches = _sharing(kernel.arrays[-1], watches) if watches else []
    atomic -= {access for each in transactions for access in each.accesses}
    extents = {region.id: extent for region, extent in walk.extents.items()}
    extents |= {watch.clearing: Extent((watch.cells,), not watch.room, 4) for watch in watches}
    extents |= {loop: sums.extent for sums in widened for loop in sums.loops}
    updated = {store: analyser.updates[store] for store in atomic}
    variant = Variant(
        checks=frozenset(walk.unproved),
        cheaper=frozenset(walk.cheaper.items()),
        atomic=frozenset(atomic),
        summed=frozenset({store.at for store in totals} - {store.at for store in atomic - totals}),
        widened=frozenset(widened),
        transactions=transactions,
        watches=tuple(watches),
        strides=unknown.strides,
        aliased=unknown.overlapping,
        open_ended=frozenset(id for id, extent in extents.items() if not extent.is_exact),
        alignments=(1,) * len(layouts),
        recurrences=frozenset(s.recurrences(walk, layouts, updated) for s in counted_loops(body)),
    )
    no_boxes = ((),) * len(layouts)
    return Analysis(no_boxes, no_boxes, variant, extents, inputs, walk.work)


def _notional(array: ir.Buffer, unknown: Unknown) -> Layout:
    count = len(unknown.strides[array.number])
    strides = tuple(array.type.itemsize * LONGEST_AXIS**axis for axis in reversed(range(count)))
    label = min(unknown.overlapping) if array.number in unknown.overlapping else array.number
    return Layout((LONGEST_AXIS,) * count, strides, label, is_notional=True)


def _sharing(room: ir.Buffer, watches: Sequence[Watch]) -> list[Watch]:
    """The watches of arguments mark one array of cells, in which no two arguments meet by chance.

    Complex numbers are aligned only as their parts are, so a grain is no larger than those.
    """
    shared = [watch for watch in watches if watch.offsets[0][0].space == "argument"]
    sizes = [component(array.type).itemsize for watch in shared for array, _ in watch.offsets]
    return [
        watch._replace(
            grain=min(sizes), reach=LONGEST_AXIS, entries=0, is_repeated=False, room=room
        )
        if watch in shared
        else watch
        for watch in watches
    ]
