"""The functions of Python and NumPy that make one series from others."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from triga.compiler.frontend import conversions, series
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.python_functions import operate
from triga.compiler.frontend.registry import builtin
from triga.compiler.frontend.reshaping import as_shape, flat
from triga.compiler.frontend.storage import as_view
from triga.compiler.frontend.values import Range, Series, describe, number
from triga.compiler.ir.positions import unravel


@builtin(enumerate)
def _enumerate(context: Context, iterable: Any, start: Any = 0) -> Series:
    items = series.series_of(context, iterable)
    return dataclasses.replace(
        items, item=lambda n: (operate(context, np.add, n, start), items.item(n))
    )


@builtin(zip)
def _zip(context: Context, first: Any, *others: Any, strict: bool = False) -> Series:
    columns = [series.series_of(context, each) for each in (first, *others)]
    lengths = [conversions.index(context, column.length) for column in columns]
    if strict:
        context.require(
            context.build.all(context.build.op("eq", length, lengths[0]) for length in lengths),
            "the lengths are equal",
            lambda: ValueError("the arguments of zip() differ in length"),
        )
    shortest = functools.reduce(functools.partial(context.build.op, "min"), lengths)
    fixed = any(column.fixed for column in columns)
    return Series(
        number(shortest), lambda n: tuple(column.item(n) for column in columns), fixed, columns
    )


@builtin(map)
def _map(context: Context, function: Any, /, *iterables: Any) -> Series:
    rows = _zip(context, *iterables)
    return dataclasses.replace(
        rows, item=lambda n: context.call(function, *rows.item(n)), source=(function, rows)
    )


builtin(iter)(series.series_of)


@builtin(reversed)
def _reversed(context: Context, sequence: Any, /) -> Any:
    items = series.series_of(context, sequence)
    last = operate(context, np.subtract, items.length, 1)
    if isinstance(sequence, Range) and sequence.step == 1:
        start, stop = (operate(context, np.subtract, x, 1) for x in (sequence.stop, sequence.start))
        return Range(start, stop, -1)
    return dataclasses.replace(
        items, item=lambda n: items.item(operate(context, np.subtract, last, n))
    )


@builtin(itertools.product)
def _product(context: Context, *iterables: Any, repeat: Any = 1) -> Series:
    """Python reads them all before the first turn, so each must be something that cannot change."""
    for each in iterables:
        if not isinstance(each, Range | tuple | list):
            context.refuse(
                f"In a kernel, `itertools.product` cannot take {describe(each)}.",
                "Give it ranges, tuples or lists, or write a loop for each.",
            )
    if (repeat := context.static_int(repeat, "`repeat`")) < 0:
        context.refuse("`repeat` cannot be negative.", "Give a count.")
    frozen = (each if isinstance(each, Range) else tuple(each) for each in iterables)
    axes = [series.series_of(context, each) for each in frozen] * repeat
    lengths = [axis.length for axis in axes]
    counts = [conversions.index(context, length) for length in lengths]

    def item(position: Any) -> tuple[Any, ...]:
        index = unravel(context.build, conversions.index(context, position), counts, "floordiv")
        return tuple(axis.item(number(at)) for axis, at in zip(axes, index, strict=True))

    length = functools.reduce(functools.partial(operate, context, np.multiply), lengths, 1)
    return Series(length, item, any(axis.fixed for axis in axes), axes)


@builtin(np.ndindex)
def _ndindex(context: Context, *shape: Any) -> Series:
    lengths = as_shape(context, shape[0] if len(shape) == 1 else shape)
    return _product(context, *(series.make_range(context, number(length)) for length in lengths))


@builtin(np.ndenumerate)
def _ndenumerate(context: Context, arr: Any) -> Series:
    view = as_view(context, arr)
    return _zip(context, _ndindex(context, context.call(np.shape, view)), flat(context, view))
