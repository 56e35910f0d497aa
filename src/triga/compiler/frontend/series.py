"""Everything that can be looped over, as a length and a way to get the item at a position."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from triga.compiler.frontend import arithmetic, arrays, conversions, mixed, overflow, storage, views
from triga.compiler.frontend.alternatives import (
    alternatives_of,
    is_modest_literal,
    meeting_kind,
    stands_for,
)
from triga.compiler.frontend.context import LONGEST_FIXED_AXIS, Context
from triga.compiler.frontend.dicts import Entries
from triga.compiler.frontend.values import (
    LongList,
    ParallelRanges,
    Range,
    Scalar,
    Series,
    View,
    describe,
    is_number,
    is_static,
    items_of,
    make_record,
    number,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import known
from triga.compiler.ir.types import F32


def make_range(context: Context, *args: Any) -> Range:
    if not 1 <= len(args) <= 3:
        context.refuse("`range` takes one to three integers.", "Give a stop, at least.")
    bounds = [conversions.index(context, arg, "A bound of a range") for arg in args]
    start, stop, step = ([ir.ZERO, *bounds, ir.ONE] if len(args) == 1 else [*bounds, ir.ONE])[:3]
    context.require(
        context.build.op("ne", step, 0),
        "the step is not zero",
        lambda: ValueError("range() arg 3 must not be zero"),
    )
    if known(step) not in (1, -1):  # A longer step could carry the counter around the end of int64.
        build = context.build
        pairs = [pair for x in (start, stop, step) for pair in ((-(2**62), x), (x, 2**62))]
        context.require(
            build.all(build.op("lt", *pair) for pair in pairs),
            "the range does not overflow",
            lambda: OverflowError("a range with a step must have bounds and a step below 2**62"),
        )
    return Range(number(start), number(stop), number(step))


def bounds_of(context: Context, span: Range) -> list[ir.Value]:
    return [conversions.index(context, bound) for bound in (span.start, span.stop, span.step)]


def length_of(context: Context, span: Range) -> ir.Value:
    build = context.build
    start, stop, step = bounds_of(context, span)
    forward = build.op("lt", 0, step)
    distance = build.op(
        "select", forward, build.op("sub", stop, start), build.op("sub", start, stop)
    )
    stride = build.op("abs", step)
    if known(stride) == 1:
        ends = (stop, start) if known(forward) else (start, stop)
        overflow.require_fit(context, "sub", *ends, distance)
        return build.op("max", distance, 0)
    # Rounding up by adding the stride first could overflow.
    last = build.op("sub", build.op("max", distance, 0), 1)
    return build.op("add", build.op("floordiv", last, stride), 1)


def item_of(context: Context, span: Range, position: ir.Value) -> Any:
    start, _, step = bounds_of(context, span)
    return number(context.build.multiply_add(position, step, start))


def series_of(context: Context, value: Any) -> Series:
    context.require_ordinary(value, "__iter__")
    value = value.names if isinstance(value, Entries) else value
    match context.usable(value):
        case Series():
            return value  # type: ignore[no-any-return]
        case Range():
            length = number(length_of(context, value))
            return Series(length, lambda n: item_of(context, value, conversions.index(context, n)))
        case View() if value.axes:
            length, name = views.shape(context, value)[0], value.buffer.name
            return Series(length, lambda n: arrays.subscript(context, value, n, name), source=value)
        case LongList():
            length = number(value.columns[0].shape[0])
            return Series(length, lambda n: part_of(context, value, n, "the list"), source=value)
        case tuple() | list() | str():
            return Series(len(value), value.__getitem__, fixed=True, source=value)
        case ParallelRanges():
            context.refuse(
                "`tg.parallel` can only be the whole subject of a `for` statement.",
                "Write `for i in tg.parallel(n):`, and reduce into a variable.",
            )
    return context.refuse(
        f"A kernel cannot loop over or unpack {describe(value)}.",
        "Use a range, a tuple or an array.",
        TypeError if is_number(value) or value is None or isinstance(value, View) else None,
    )


def part_of(context: Context, items: LongList, key: Any, text: str) -> Any:
    """An item or a slice."""
    if not isinstance(key, slice):
        conversions.index(context, key, "An index into a list")
    parts = [arrays.subscript(context, column, key, text) for column in items.columns]
    if isinstance(key, slice):
        copies = [context.call(np.copy, part) for part in parts]
        for part, copy in zip(parts, copies, strict=True):
            storage.mark_twins(context, part.buffer, copy.buffer, shared=False)
        context.long_lists.update(copy.buffer for copy in copies if copy.ndim > 1)
        return dataclasses.replace(items, columns=tuple(copies))
    if items.depth > 1:
        return dataclasses.replace(items, columns=tuple(parts), depth=items.depth - 1)
    pairs = zip(parts, items.kinds, strict=True)
    fields = [arithmetic.weaken(part) if kind.weak else part for part, kind in pairs]
    return make_record(items.record, fields) if items.record else fields[0]


def is_long(context: Context, items: Any) -> bool:
    """Whether there are too many to write out, or may be."""
    length = conversions.index(context, series_of(context, items).length)
    return known(context.fix_if_small([length], LONGEST_FIXED_AXIS)[0]) is None


def unpack(context: Context, value: Any) -> list[Any]:
    """All the items, which must be of a known number."""
    series = series_of(context, value)
    length = context.static_int(series.length, "The number of items here")
    context.spend(0, expected=length)
    return [series.item(position) for position in range(length)]


def look_up(context: Context, items: tuple[Any, ...] | list[Any], position: Any, text: str) -> Any:
    """A tuple's item at a position that is not known until run time."""
    rows = [items_of(item) or () for item in items]
    if (
        len({(type(item), len(row)) for item, row in zip(items, rows, strict=True)}) == 1
        and rows[0]
    ):
        columns = zip(*rows, strict=True)
        return make_record(type(items[0]), [look_up(context, c, position, text) for c in columns])
    if not items or not all(map(is_number, items)):
        return items[context.static_int(position, "An index into a tuple of other than numbers")]
    kind = meeting_kind(*items)
    if any(alternatives_of(item) or not stands_for(kind, item) for item in items):
        places = tuple(range(len(items)))
        return mixed.pick(context, look_up(context, places, position, text), items)
    if is_static(items):
        data = np.array([conversions.as_kind(context, item, kind) for item in items], kind.type)
        view = views.whole(ir.Buffer("table", "table", kind.type, len(data), data=data), data.shape)
    else:
        view = storage.from_grid(context, storage.read(context, items), kind.type)
    item = arrays.subscript(context, view, position, text)
    if not (kind.weak and isinstance(item, Scalar)):
        return arithmetic.weaken(item) if kind.weak else item
    return Scalar(item.value, True, is_literal=all(is_modest_literal(each, F32) for each in items))
