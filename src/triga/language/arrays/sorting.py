"""A stable merge sort, and what is read off sorted arrays: medians and quantiles.

Short runs are sorted first, by counting the keys that go before each. Every pass then merges pairs
of runs. Its output is cut into pieces, and each piece finds by a binary search where its keys start
in the two runs. So all passes are parallel loops, however few runs are left.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from triga.language.arrays.axes import (
    array_and_axis,
    checked_axes,
    checked_axis,
    delivered,
    inexact,
    unrounded,
)
from triga.language.arrays.primitives import (
    Array,
    Index,
    Number,
    is_known,
    refuse,
    routine,
    static,
    tabulate,
)
from triga.language.arrays.registry import implements
from triga.language.arrays.searching import partition_point, precedes
from triga.language.derivatives import is_differentiated
from triga.language.loops import parallel

RUN = 16  # keys in each of the first runs, and in each piece of a merge


class _Rows(NamedTuple):
    """Keys that are sorted along each row, with the columns that they came from if those matter."""

    keys: Array
    origins: Array

    def side(self, which: Number) -> _Rows:
        return _Rows(self.keys[which], None if self.origins is None else self.origins[which])


def _sort_runs(target: _Rows, keys: Array) -> None:
    for row, i in parallel(*keys.shape):
        key, first = keys[row, i], np.intp(i) & -RUN
        place = first
        for k in range(min(RUN, keys.shape[1])):
            other = keys[row, _within(first + k, keys)]
            goes_first = precedes(other, key) | (first + k < i) & ~precedes(key, other)
            place += goes_first & (first + k < keys.shape[1])
        target.keys[row, _within(place, keys)] = key
        if target.origins is not None:
            target.origins[row, _within(place, keys)] = i


def _within(column: Number, keys: Array) -> Number:
    """This lets a search look past the end of a run, and shows that no index needs a check."""
    return np.minimum(np.maximum(column, 0), keys.shape[1] - 1)


def _merge_piece(target: _Rows, source: _Rows, row: Number, start: Number, width: Number) -> None:
    keys, length = source.keys, np.intp(source.keys.shape[1])
    first = start & -(2 * width)
    middle, end = min(first + width, length), min(first + 2 * width, length)

    def key(column: Number) -> Number:
        return keys[row, _within(column, keys)]

    # The keys before this piece end at `left` in one run, and at `both - left` in the other.
    both = start + middle
    least, most = max(first, both - end), min(start, middle)
    left = least + partition_point(
        most - least, lambda k: ~precedes(key(both - least - k - 1), key(least + k))
    )
    for place in range(start, min(start + RUN, length)):
        right = middle + place - left
        earlier, later = key(left), key(right)
        from_left = (left < middle) & ~((right < end) & precedes(later, earlier))
        target.keys[row, place] = earlier if from_left else later
        if target.origins is not None:
            taken = _within(left if from_left else right, keys)
            target.origins[row, place] = source.origins[row, taken]
        left += from_left


def sorted_rows(keys: Array, tracks: bool) -> _Rows:
    return _merged(keys, True) if tracks else _Rows(_sorted_along_last(keys), None)


def _sorted_along_last(a: Array, is_stable: bool = False) -> Array:
    """A library may do it, unless the order of equal keys such as 0.0 and -0.0 matters."""

    def in_place(keys: Array) -> None:
        keys[...] = _merged(_as_rows(keys, (a.ndim - 1,)), False).keys.reshape(a.shape)

    keys = a.copy()
    if is_stable or a.dtype.kind == "c" or _is_one_run(a.shape[-1]):
        in_place(keys)
    else:
        routine("sort", in_place, keys)
    return keys


def _merged(keys: Array, tracks: bool) -> _Rows:
    rows, length = keys.shape
    is_one_run = _is_one_run(length)
    # The passes go to and fro between two sides, since arrays cannot be swapped in a parallel loop.
    shape = 1 if is_one_run else 2, rows, length
    room = _Rows(np.empty(shape, keys.dtype), np.empty(shape, np.intp) if tracks else None)
    _sort_runs(room.side(0), keys)
    passes = np.intp(0)
    if not is_one_run:
        while np.intp(RUN) << passes < length:
            source, target = room.side(passes & 1), room.side(1 - (passes & 1))
            for row, start in parallel(rows, range(0, length, RUN)):
                _merge_piece(target, source, row, np.intp(start), np.intp(RUN) << passes)
            passes += 1
    return room.side(passes & 1)


def _as_rows(a: Array, axes: tuple[int, ...]) -> Array:
    """A matrix with these axes along its rows, and the others down its columns."""
    others = tuple([k for k in range(a.ndim) if k not in axes])
    rows, length = [math.prod([a.shape[k] for k in group]) for group in (others, axes)]
    return a.transpose(others + axes).reshape(rows, length)


def _from_last(a: Array, axis: int) -> Array:
    return a if axis == a.ndim - 1 else np.moveaxis(a, -1, axis).copy()


def _is_one_run(length: Number) -> Any:
    return is_known(length) and length <= RUN


def _wants_stable(kind: str | None, stable: bool | None) -> bool:
    return kind in ("stable", "mergesort") or stable is True


def _check_method(kind: str | None, order: Any, stable: bool | None) -> None:
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise ValueError(f"there is no sort of kind {kind!r}")
    if kind is not None and stable is not None:
        raise ValueError("give either `kind` or `stable`, and not both")
    if order is not None:
        raise ValueError("`order` names fields, and this array has none")


@implements("numpy.sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    _check_method(kind, order, stable)
    if axis is not None:
        checked_axis(axis, np.ndim(a))
    a, axis = array_and_axis(a, axis)
    is_stable = a.dtype.kind == "f" and _wants_stable(kind, stable)
    return _from_last(_sorted_along_last(np.moveaxis(a, axis, -1), is_stable), axis)


@implements("ndarray.sort")
def sort_in_place(
    a: Array, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    a[...] = sort(a, checked_axis(axis, a.ndim), kind, order, stable=stable)


@implements("numpy.argsort", "ndarray.argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Array:
    _check_method(kind, order, stable)
    a, axis = array_and_axis(a, axis)

    def find(keys: Array, origins: Array) -> None:
        origins[...] = _merged(_as_rows(keys, (a.ndim - 1,)), True).origins.reshape(keys.shape)

    keys = np.moveaxis(a, axis, -1).copy()
    origins = np.empty(keys.shape, np.intp)
    if _wants_stable(kind, stable) or _is_one_run(keys.shape[-1]):
        find(keys, origins)
    else:
        routine("argsort", find, keys, origins)
    return _from_last(origins, axis)


@implements("numpy.lexsort")
def lexsort(keys: Any, axis: Any = -1) -> Array:
    order = argsort(keys[0], axis, stable=True)
    for key in keys[1:]:
        among = argsort(np.take_along_axis(np.asarray(key), order, axis), axis, stable=True)
        order = np.take_along_axis(order, among, axis)
    return order


@implements("numpy.partition")
def partition(a: Any, kth: Any, axis: Any = -1) -> Array:
    """NumPy promises no order on either side, so a sorted array will do."""
    _check_places(kth, *array_and_axis(a, axis))
    return sort(a, axis)


@implements("numpy.argpartition", "ndarray.argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Array:
    _check_places(kth, *array_and_axis(a, axis))
    return argsort(a, axis)


def _check_places(kth: Any, a: Array, axis: int) -> None:
    if a.size and np.any((np.asarray(kth) < -a.shape[axis]) | (np.asarray(kth) >= a.shape[axis])):
        raise ValueError(f"`kth` is out of bounds for an axis of length {a.shape[axis]}")


def _order_statistic(
    a: Array, axis: Any, keepdims: bool, front: Index, read: Any, dtype: Any, skips_nan: bool
) -> Any:
    """Has `read(sorted values, index into the front axes)` in place of the axes that it reduces."""
    axes = checked_axes(axis, a.ndim)
    rows = sorted_rows(_as_rows(a, axes), False).keys

    def element(index: Index) -> Number:
        row = rows[index[-1]]
        values = row[: partition_point(len(row), lambda k: row[k] == row[k])] if skips_nan else row
        if len(values) and values[-1] != values[-1]:
            return dtype(values[-1])
        return dtype(np.nan) if skips_nan and not len(values) else read(values, index[:-1])

    table = tabulate((*front, len(rows)), element, dtype)
    if static(keepdims, "`keepdims`"):
        kept = [1 if k in axes else a.shape[k] for k in range(a.ndim)]
    else:
        kept = [a.shape[k] for k in range(a.ndim) if k not in axes]
    return table.reshape((*front, *kept)) if front or kept else table[0]


@implements("numpy.median")
def median(
    a: Any,
    axis: Any = None,
    out: Array = None,
    overwrite_input: Any = False,
    keepdims: Any = False,
    *,
    skips_nan: bool = False,
) -> Any:
    a = np.asarray(a)
    kind = inexact(a.dtype).type

    def middle(values: Array, _: Index) -> Number:
        n = len(values)
        if n == 0:
            return kind(np.nan)
        upper = kind(values[n // 2])
        return upper if n % 2 else kind((kind(values[(n - 1) // 2]) + unrounded(upper)) / 2)

    return delivered(_order_statistic(a, axis, keepdims, (), middle, kind, skips_nan), out)


@implements("numpy.quantile")
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Array = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    skips_nan: bool = False,
) -> Any:
    if method != "linear":
        refuse(f"A kernel has no quantiles by the method {method!r}.", "Use 'linear'.")
    a, fractions = np.asarray(a), np.asarray(q)
    if a.dtype.kind in "bc":
        raise TypeError(f"an array of {a.dtype} has no quantiles")
    if not np.all((fractions >= 0) & (fractions <= 1)):
        raise ValueError("a quantile must be from 0 to 1, and a percentile from 0 to 100")
    kind = np.result_type(a.dtype, fractions.dtype if isinstance(q, tuple | list) else q).type

    def between(values: Array, index: Index) -> Number:
        last = len(values) - 1
        position = abs(last * fractions[index])  # `abs` keeps it from fusing with the difference
        below = min(int(position), last)
        if fractions.dtype.kind != "f":
            return kind(values[below])
        if is_differentiated():  # the greatest value has its slope from below
            below = max(min(below, last - 1), 0)
        low, high = kind(values[below]), kind(values[min(below + 1, last)])
        share = kind(position - below)
        # From the nearer end, so that the result never leaves the interval.
        return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)

    return delivered(
        _order_statistic(
            a, axis, keepdims, fractions.shape, between, kind, skips_nan and a.dtype.kind == "f"
        ),
        out,
    )


@implements("numpy.percentile")
def percentile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Array = None,
    overwrite_input: Any = False,
    method: str = "linear",
    keepdims: Any = False,
    *,
    skips_nan: bool = False,
) -> Any:
    fractions = (np.asarray(q) if isinstance(q, tuple | list) else q) / 100
    return quantile(a, fractions, axis, out, overwrite_input, method, keepdims, skips_nan=skips_nan)


def _skipping_nan(function: Any) -> Any:
    return lambda *args, **keywords: function(*args, **keywords, skips_nan=True)


for _function in median, quantile, percentile:
    implements(f"numpy.nan{_function.__name__}")(_skipping_nan(_function))
